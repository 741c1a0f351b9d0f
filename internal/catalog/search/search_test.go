package search_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/skilld/skilld/internal/catalog/search"
)

func indexOf(documents ...search.Document) *search.Index {
	var index search.Index
	for _, doc := range documents {
		index.Put(doc)
	}
	return &index
}

func find(text string, indexes ...*search.Index) []search.Hit {
	return rank(search.Query{Text: text, Limit: 100}, indexes...)
}

func names(hits []search.Hit) []string {
	var found []string
	for _, hit := range hits {
		found = append(found, hit.Name)
	}
	return found
}

func library() *search.Index {
	return indexOf([]search.Document{
		{Name: "pdf", Description: "Reads documents.", Body: "Merge pages with qpdf."},
		{Name: "pdf-forms", Description: "Fills PDF forms. PDF fields, PDF flattening.", Body: "pdf pdf"},
		{Name: "Pytest_Skill", Description: "Runs a project's tests.", Body: "Fixtures and coverage."},
		{Name: "kubernetes-deploy", Description: "Rolls out services.", Body: "A café of manifests."},
		{Name: "PubChem", Description: "Looks up molecules."},
		{Name: "cpp", Description: "Builds C++ programs."},
		{Name: "dotnet", Description: "Builds C# programs."},
		{Name: "clang", Description: "Builds C programs."},
		{Name: "Проверка", Description: "Ищет ошибки в годовых отчётах."},
		{Name: "tables-zh", Description: "从Excel文件中提取表格数据"},
		{Name: "images-zh", Description: "生成封面图片，格式和表情"},
		{Name: "how-to", Description: "Writes guides."},
	}...)
}

func TestTheBestHit(t *testing.T) {
	index := library()
	for query, want := range map[string]string{
		"PDF": "pdf", "fill a pdf form": "pdf-forms", "qpdf": "pdf", "merging": "pdf", "cafe": "kubernetes-deploy",
		"pytest skill": "Pytest_Skill", "pytestskill": "Pytest_Skill", "chem": "PubChem", "how-to": "how-to",
		"pytset": "Pytest_Skill", "kuberentes": "kubernetes-deploy", "kubrnetis": "kubernetes-deploy", "pfd": "pdf", "pdf-froms": "pdf-forms",
		"kube": "kubernetes-deploy", "pyt": "Pytest_Skill",
		"c++": "cpp", "C#": "dotnet", "c": "clang",
		"годовой отчет": "Проверка", "ОШИБКА": "Проверка", "проверить": "Проверка", "праверка": "Проверка",
		"表格": "tables-zh", "帮我提取这个表格": "tables-zh", "图": "images-zh", "ｅｘｃｅｌ": "tables-zh",
		`"molecules" AND (NOT*) -x:y^ \`: "PubChem", "\xffcoverage\x00": "Pytest_Skill",
	} {
		if got := names(find(query, index)); len(got) == 0 || got[0] != want {
			t.Errorf("%q found %q, want %q first", query, got, want)
		}
	}
	for _, query := range []string{"", "   ", "*", `"(`, "the of", "zeppelin", strings.Repeat("z", 1<<20)} {
		if got := find(query, index); got != nil {
			t.Errorf("%.20q found %v", query, got)
		}
	}
}

func TestFieldsRankInOrder(t *testing.T) {
	index := indexOf(
		search.Document{Name: "a-one", Description: "Other words", Body: "Some zebra"},
		search.Document{Name: "b-two", Description: "Zebra words", Body: "Some text"},
		search.Document{Name: "c-zebra", Description: "Other words", Body: "Some text"},
	)
	if diff := cmp.Diff([]string{"c-zebra", "b-two", "a-one"}, names(find("zebras", index))); diff != "" {
		t.Error(diff)
	}
}

func TestMeaningIsFusedWithWords(t *testing.T) {
	own := indexOf(
		search.Document{Name: "both", Description: "Zebra herds"}, search.Document{Name: "words", Description: "Zebra crossings"},
		search.Document{Name: "meaning", Description: "Striped horses"}, search.Document{Name: "neither", Description: "Tax forms", Body: "Declaración de la renta"},
		search.Document{Name: "hidden", Description: "Quaggas", Hidden: true},
	)
	shared := indexOf(search.Document{Name: "neither", Description: "Shadowed"}, search.Document{Name: "new", Description: "Zebra foals"})
	// Models differ in their scales, which must not matter.
	for _, scale := range [][2]float32{{0, 1}, {0.8, 0.1}, {-1, 0.5}} {
		similarity := func(index int, name string) (float32, bool) {
			known := []map[string]float32{{"both": 0.9, "meaning": 0.8, "words": 0.1, "neither": 0, "hidden": 1}, {"neither": 1}}
			value, ok := known[index][name]
			return scale[0] + scale[1]*value, ok
		}
		for text, want := range map[string][]string{
			"zebra": {"both", "new", "words", "meaning"}, "斑马": {"both", "meaning"},
			"manada de cebras": {"both", "meaning", "neither"}, "neither": {"neither", "both", "meaning"},
		} {
			if got := names(rank(search.Query{Text: text, Limit: 9, Similarity: similarity}, own, shared)); !slices.Equal(got, want) {
				t.Errorf("%q on the scale %v found %q, want %q", text, scale, got, want)
			}
		}
	}
}

func TestALimitKeepsTheBestInOrder(t *testing.T) {
	index := indexOf(corpus(300, 20)...)
	all := rank(search.Query{Text: "w1 w2 w30", Limit: 1 << 40}, index)
	for _, limit := range []int{0, 1, 7, 100} {
		if got := rank(search.Query{Text: "w1 w2 w30", Limit: limit}, index); !slices.Equal(got, all[:limit]) {
			t.Errorf("limit %d: %v", limit, got)
		}
	}
}

func TestEarlierIndexesShadowLaterOnes(t *testing.T) {
	own := indexOf(search.Document{Name: "PDF", Description: "Own zebra"}, search.Document{Name: "quiet", Description: "zebra", Hidden: true})
	shared := indexOf(
		search.Document{Name: "pdf", Description: "Shared zebra okapi"},
		search.Document{Name: "quiet", Description: "zebra"},
		search.Document{Name: "other", Description: "zebra"},
	)
	where := func(hits []search.Hit) map[string]int {
		found := map[string]int{}
		for _, hit := range hits {
			found[hit.Name] += hit.Index + 1
		}
		return found
	}
	if got := where(find("zebra", own, nil, shared, shared)); !maps.Equal(got, map[string]int{"PDF": 1, "other": 3}) {
		t.Errorf("found %v", got)
	}
	if got := find("okapi", own, shared); got != nil {
		t.Errorf("a shadowed skill was found: %v", got)
	}
	if got := find("quiet", own, shared); got != nil {
		t.Errorf("a hidden skill was found: %v", got)
	}
}

// Scores depend on the documents in view alone: not on what was deleted,
// replaced or shadowed, nor on which index holds each.
func TestHistoryLeavesNoTrace(t *testing.T) {
	text := rapid.StringMatching(`((alpha|beta|gamma|delta|表格) ){0,6}`)
	name := rapid.StringMatching(`(alpha|beta|gamma)-[12]`)
	rapid.Check(t, func(t *rapid.T) {
		indexes := []*search.Index{{}, {}}
		held := []map[string]search.Document{{}, {}}
		for range rapid.IntRange(0, 40).Draw(t, "steps") {
			at := rapid.IntRange(0, 1).Draw(t, "index")
			doc := search.Document{Name: name.Draw(t, "name"), Description: text.Draw(t, "description"), Body: text.Draw(t, "body")}
			if rapid.Bool().Draw(t, "delete") {
				indexes[at].Delete(strings.ToUpper(doc.Name))
				delete(held[at], doc.Name)
			} else {
				indexes[at].Put(doc)
				held[at][doc.Name] = doc
			}
		}
		maps.Copy(held[1], held[0])
		query := text.Draw(t, "query") + rapid.SampledFrom([]string{"", "gam", "alhpa"}).Draw(t, "typed")
		got, want := find(query, indexes...), find(query, indexOf(slices.Collect(maps.Values(held[1]))...))
		if !slices.EqualFunc(got, want, func(a, b search.Hit) bool { return a.Name == b.Name && a.Score == b.Score }) {
			t.Fatalf("got %v, a fresh index gives %v", got, want)
		}
	})
}

func TestConcurrentUse(t *testing.T) {
	own, shared := library(), library()
	var group sync.WaitGroup
	for _, index := range []*search.Index{own, shared} {
		group.Go(func() {
			for _, doc := range corpus(200, 10) {
				index.Put(doc)
				index.Delete(doc.Name)
			}
		})
		group.Go(func() {
			for range 200 {
				if got := names(find("pytset", own, shared)); !slices.Equal(got, []string{"Pytest_Skill"}) {
					t.Errorf("found %q", got)
				}
			}
		})
	}
	group.Wait()
}

func TestSuggest(t *testing.T) {
	all := []string{"pdf", "pdf-forms", "Pytest_Skill", "xlsx", "Проверка", "表格提取"}
	for typed, want := range map[string][]string{
		"pfd": {"pdf"}, "pdf-form": {"pdf-forms", "pdf"}, "pytest": {"Pytest_Skill"}, "pytset-skil": {"Pytest_Skill"},
		"праверка": {"Проверка"}, "表格提去": {"表格提取"}, "owner/repo/xlsx": {"xlsx"}, "docker": nil, "": nil,
	} {
		if got := search.Suggest(typed, slices.Values(all), 3); !slices.Equal(got, want) {
			t.Errorf("%q: %q, want %q", typed, got, want)
		}
	}
	if got := search.Suggest("pdf-form", slices.Values(all), 1); len(got) != 1 {
		t.Errorf("limit 1: %q", got)
	}
}

// corpus makes documents whose words are distributed roughly as in prose.
func corpus(size, bodyWords int) []search.Document {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.2, 8, 200_000)
	text := func(length int) string {
		var words strings.Builder
		for range length {
			fmt.Fprintf(&words, "w%d ", zipf.Uint64())
		}
		return words.String()
	}
	documents := make([]search.Document, size)
	for i := range documents {
		documents[i] = search.Document{Name: fmt.Sprint(text(2), i), Description: text(35), Body: text(bodyWords)}
	}
	return documents
}

func BenchmarkIndex(b *testing.B) {
	for _, size := range []int{1000, 10000} {
		documents := corpus(size, 1200)
		var index *search.Index
		b.Run(fmt.Sprint("build/", size), func(b *testing.B) {
			for b.Loop() {
				index = indexOf(documents...)
			}
		})
		for _, query := range [][2]string{{"short", "w3 w50 w700"}, {"typo", "w3 ww5000"}, {"task", documents[0].Body[:1500]}} {
			b.Run(fmt.Sprint(query[0], "/", size), func(b *testing.B) {
				if index == nil {
					index = indexOf(documents...)
				}
				for b.Loop() {
					rank(search.Query{Text: query[1], Limit: 10}, index)
				}
			})
		}
	}
}

// rank searches with a context that never ends, and so cannot fail.
func rank(query search.Query, indexes ...*search.Index) []search.Hit {
	hits, _ := search.Search(context.Background(), query, indexes...)
	return hits
}

func TestRankingEndsWithItsCall(t *testing.T) {
	var index search.Index
	index.Put(search.Document{Name: "pdf"})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	hits, err := search.Search(ended, search.Query{Text: "pdf", Limit: 1}, &index)
	if len(hits) > 0 || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, %v", hits, err)
	}
}
