package prompt_test

import (
	"encoding/xml"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/skilld/skilld/internal/catalog/prompt"
)

func skills(count int) []prompt.Entry {
	entries := make([]prompt.Entry, count)
	for i := range entries {
		entries[i] = prompt.Entry{Name: fmt.Sprintf("skill-%05d", i), Description: strings.Repeat("does a thing ", 18)}
	}
	return entries
}

func described(entries []prompt.Entry) int {
	return len(slices.DeleteFunc(slices.Clone(entries), func(e prompt.Entry) bool { return e.Description == "" }))
}

func TestTokens(t *testing.T) {
	for text, want := range map[string]int{"": 0, "a": 1, "read the pdf": 3, "<A>\n": 2, "2026": 4, "отчёт": 3, "表格": 3, "😀": 3} {
		if got := prompt.Tokens(text); got != want {
			t.Errorf("%q: %d tokens, want %d", text, got, want)
		}
	}
}

func TestASmallSetIsListedWholeAndEscaped(t *testing.T) {
	all := []prompt.Entry{{Name: "a<b", Description: "x & y </description></skill> ---\x1b"}, {Name: "c", Description: strings.Repeat("z", 3000)}}
	want := "<available_skills>\n<skill><name>a&lt;b</name><description>x &amp; y &lt;/description&gt;&lt;/skill&gt; --- </description></skill>\n" +
		"<skill><name>c</name><description>" + all[1].Description + "</description></skill>\n</available_skills>"
	exact := prompt.Tokens(want)
	for _, budget := range []int{exact, math.MaxInt} {
		if diff := cmp.Diff(prompt.Listing{Text: want, Tokens: exact, Entries: all}, prompt.Catalog(all, nil, budget)); diff != "" {
			t.Errorf("budget %d (-want +got):\n%s", budget, diff)
		}
	}
}

func TestNoSkillsOrNoRoomGiveNoText(t *testing.T) {
	if got := prompt.Catalog(nil, nil, 2000); !cmp.Equal(got, prompt.Listing{}) {
		t.Errorf("no skills: %+v", got)
	}
	if got := prompt.Catalog(skills(3), nil, 5); !cmp.Equal(got, prompt.Listing{Omitted: 3}) {
		t.Errorf("no room: %+v", got)
	}
}

func TestRelevantSkillsComeWholeThenShortenedThenNamesThenACount(t *testing.T) {
	all := skills(10000)
	relevant := slices.Clone(all[9000:9200])
	slices.Reverse(relevant)
	got := prompt.Catalog(all, relevant, 2000)
	whole := slices.IndexFunc(got.Entries, func(e prompt.Entry) bool { return !slices.Contains(relevant, e) })
	shown := described(got.Entries)
	sameName := func(a, b prompt.Entry) bool { return a.Name == b.Name }
	if whole < 10 || shown < 30 || described(got.Entries[:shown]) != shown || len(got.Entries) <= shown ||
		!slices.EqualFunc(got.Entries, relevant[:len(got.Entries)], sameName) {
		t.Errorf("%d whole and %d described in:\n%s", whole, shown, got.Text)
	}
	if got.Omitted != len(all)-len(got.Entries) || !strings.Contains(got.Text, fmt.Sprintf(" %d more", got.Omitted)) {
		t.Errorf("omitted %d in:\n%s", got.Omitted, got.Text)
	}
	if got := prompt.Catalog(all, relevant[:2], 2000); described(got.Entries) != 2 || got.Entries[2].Name != all[0].Name {
		t.Errorf("two relevant skills:\n%s", got.Text)
	}
}

func TestDescriptionsAreShortenedBeforeAnyIsDropped(t *testing.T) {
	all := skills(30)
	all[3].Description = "Is brief."
	for budget := 1100; budget <= 2400; budget += 100 {
		for _, relevant := range [][]prompt.Entry{nil, all[20:]} {
			got := prompt.Catalog(all, relevant, budget)
			if described(got.Entries) != len(all) || !slices.Contains(got.Entries, all[3]) || got.Tokens < budget-25 {
				t.Fatalf("%d of %d tokens:\n%s", got.Tokens, budget, got.Text)
			}
			for _, entry := range got.Entries {
				kept, isCut := strings.CutSuffix(entry.Description, "…")
				if isCut && (len(kept) < 30 || !strings.HasPrefix(all[0].Description, kept+" ")) {
					t.Fatalf("budget %d: cut to %q", budget, entry.Description)
				}
			}
		}
	}
	if got := prompt.Catalog(all, all[20:], 1400); got.Entries[0] != all[20] {
		t.Errorf("the most relevant skill is cut:\n%s", got.Text)
	}
}

func TestWithNoTask(t *testing.T) {
	if got := prompt.Catalog(skills(80), nil, 2000); got.Omitted != 0 || described(got.Entries) == 0 {
		t.Errorf("all names fit, with room to spare:\n%s", got.Text)
	}
	got := prompt.Catalog(skills(10000), nil, 2000)
	if whole := described(got.Entries); whole < 10 || len(got.Entries) < 3*whole || got.Text != prompt.Catalog(skills(10000), nil, 2000).Text {
		t.Errorf("%d whole in:\n%s", whole, got.Text)
	}
}

func TestAHugeDescriptionDoesNotStarveTheRest(t *testing.T) {
	for _, filler := range []string{"x", "<", "表"} {
		all := skills(10)
		all[0].Description = strings.Repeat(filler, 100_000)
		for _, relevant := range [][]prompt.Entry{all, nil} {
			got := prompt.Catalog(all, relevant, 2000)
			if !strings.HasSuffix(got.Entries[0].Description, filler+"…") || !slices.Equal(got.Entries[1:], all[1:]) {
				t.Errorf("%q:\n%s", filler, got.Text)
			}
		}
	}
}

func TestAnyCatalogIsWithinBudgetAndMatchesItsData(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := skills(rapid.IntRange(1, 120).Draw(t, "skills"))
		for i := range all {
			all[i].Description = strings.Repeat(rapid.StringMatching(`[a-z <&>"я表😀]{0,9}`).Draw(t, "text"), rapid.IntRange(1, 99).Draw(t, "times"))
		}
		relevant := rapid.Permutation(all).Draw(t, "order")[:rapid.IntRange(0, len(all)).Draw(t, "relevant")]
		budget := rapid.IntRange(0, 4000).Draw(t, "budget")
		got := prompt.Catalog(all, relevant, budget)
		if got.Tokens > budget || got.Tokens != prompt.Tokens(got.Text) || len(got.Entries)+got.Omitted != len(all) {
			t.Fatalf("%+v", got)
		}
		if got.Text == "" {
			return
		}
		type entry struct {
			Name        string `xml:"name"`
			Description string `xml:"description"`
		}
		var read struct {
			Skills []entry `xml:"skill"`
		}
		err := xml.Unmarshal([]byte(got.Text), &read)
		if err != nil || !slices.EqualFunc(read.Skills, got.Entries, func(a entry, b prompt.Entry) bool { return prompt.Entry(a) == b }) {
			t.Fatalf("%v: %+v", err, got)
		}
	})
}

func BenchmarkCatalog(b *testing.B) {
	for _, count := range []int{1000, 10000} {
		all := skills(count)
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				prompt.Catalog(all, all[count-200:], 2000)
			}
		})
	}
}
