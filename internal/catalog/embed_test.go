package catalog_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/catalog/embedding"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/databasetest"
)

// encoder is a model that knows three animals, in two languages. It refuses "poison",
// and never answers "hang".
type encoder struct {
	url, keyFile string
	isDown       atomic.Bool
	// extra is the number of further dimensions.
	extra atomic.Int32

	mu    sync.Mutex
	texts []string
}

func newEncoder(t *testing.T) *encoder {
	e := &encoder{keyFile: filepath.Join(t.TempDir(), "key")}
	check(t, os.WriteFile(e.keyFile, []byte("s3cret\n"), 0o600))
	server := httptest.NewServer(e)
	t.Cleanup(server.Close)
	e.url = server.URL + "/v1"
	return e
}

func (e *encoder) config(model, more string) string {
	return fmt.Sprintf("embeddings: {url: %q, model: %s, key_file: %q, %s}\n", e.url, model, e.keyFile, more)
}

func (e *encoder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct{ Input []string }
	_ = json.NewDecoder(r.Body).Decode(&request)
	e.mu.Lock()
	e.texts = append(e.texts, request.Input...)
	e.mu.Unlock()
	switch all := strings.Join(request.Input, " "); {
	case r.URL.Path != "/v1/embeddings" || r.Header.Get("Authorization") != "Bearer s3cret":
		w.WriteHeader(http.StatusUnauthorized)
	case e.isDown.Load() || strings.Contains(all, "poison"):
		w.WriteHeader(http.StatusInternalServerError)
	case strings.Contains(all, "hang"):
		<-r.Context().Done()
	default:
		var data []any
		for _, text := range request.Input {
			vector := append(make([]int, e.extra.Load()), 1)
			for _, animal := range [][2]string{{"cats", "猫"}, {"dogs", "狗"}, {"fish", "鱼"}} {
				vector = append(vector, strings.Count(text, animal[0])+strings.Count(text, animal[1]))
			}
			data = append(data, map[string]any{"embedding": vector})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"data": data})
	}
}

// saw counts the texts with a word.
func (e *encoder) saw(word string) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(e.texts), func(text string) bool { return !strings.Contains(text, word) }))
}

func (c caller) comesToFind(query string, want ...string) {
	c.t.Helper()
	eventually(c.t, fmt.Sprint(query, " finds ", want), func() bool { return slices.Equal(names(c.search(query).Results), want) })
}

func (w *world) awaitEmbedded(t *testing.T, skills int) {
	eventually(t, "the skills are embedded", func() bool {
		logged := w.Logs.FilterMessage("skills are embedded").All()
		return len(logged) > 0 && logged[len(logged)-1].ContextMap()["skills"] == int64(skills)
	})
}

func TestMeaningFindsOnlyWhatATenantMaySee(t *testing.T) {
	t.Parallel()
	e := newEncoder(t)
	w, _ := start(t, e.config("m", "")+"tenants: {a: {}, b: {}}")
	a, b := w.member(t, "a"), w.member(t, "b")
	w.operator(t, policy.SharedOwner).upload("pond", "Feeds fish.")
	a.upload("zoo", "Feeds cats.")
	a.upload("kennel", "Feeds dogs.")
	daemontest.Upload(t, a.Client, "manual", files{"SKILL.md": "---\nname: manual\ndescription: Bathes cats.\ndisable-model-invocation: true\n---\n"})
	b.upload("kennel", "Feeds dogs.")
	a.comesToFind("猫", "zoo")
	a.comesToFind("鱼", "pond")
	b.comesToFind("狗", "kennel")
	equal(t, a.catalog("猫", 0).Skills[0].Name, "zoo")
	equal(t, slices.Contains(names(b.search("猫").Results), "zoo"), false)
	// Neither a skill's vector nor a query's is shared, and each is asked for once.
	same(t, []int{e.saw("kennel"), e.saw("猫"), e.saw("Bathes")}, 2, 2, 0)

	a.upload("zoo", "Feeds fish.")
	a.comesToFind("鱼", "pond", "zoo")
	check(t, a.tryRemove("zoo"))
	same(t, names(a.search("鱼").Results), "pond")
}

func TestVectorsOutliveARestartUntilUnused(t *testing.T) {
	t.Parallel()
	e, w := newEncoder(t), newWorld(t)
	options := daemontest.Options{NoEngine: true, DataDir: t.TempDir()}
	// stored runs a daemon, and returns the vectors that a collection leaves.
	stored := func(config string, use func(caller)) (left []string) {
		options.Config = config
		c := w.start(t, options)
		use(c)
		c.collect()
		w.Close()
		folder := databasetest.Open(t, options.DataDir)
		keys, err := embedding.NewStore(folder).Keys(t.Context())
		check(t, err)
		check(t, folder.Close())
		for _, key := range keys {
			left = append(left, key.Model+" "+key.Name)
		}
		slices.Sort(left)
		return left
	}
	same(t, stored(e.config("m", ""), func(c caller) {
		c.upload("zoo", "Feeds fish.")
		c.upload("kennel", "Feeds dogs.")
		c.upload("gone", "Feeds nothing.")
		w.awaitEmbedded(t, 3)
		c.upload("zoo", "Feeds cats.")
		check(t, c.tryRemove("gone"))
		w.awaitEmbedded(t, 2)
	}), "m kennel", "m zoo")
	same(t, stored(e.config("m", ""), func(c caller) {
		c.comesToFind("猫", "zoo")
		equal(t, e.saw("Feeds"), 4)
		e.extra.Store(1)
		says(t, fmt.Sprint(c.search("狗").Warnings), "embeddings.model")
	}), "m kennel", "m zoo")
	same(t, stored(e.config("next", ""), func(c caller) {
		w.awaitEmbedded(t, 2)
		same(t, names(c.search("狗").Results), "kennel")
	}), "next kennel", "next zoo")
	same(t, stored("", func(c caller) { same(t, names(c.search("狗").Results)) }))
}

func TestAFailingEndpointCostsOnlyMeaning(t *testing.T) {
	t.Parallel()
	e := newEncoder(t)
	e.isDown.Store(true)
	w, c := start(t, e.config("m", ""))
	c.upload("adder", "Has poison.")
	c.upload("kennel", "Feeds dogs.")
	c.upload("zoo", "Feeds cats.")
	eventually(t, "a failure is logged", func() bool { return w.Logs.FilterMessage("skills could not be embedded").Len() > 0 })
	same(t, names(c.search("cats").Results), "zoo")

	e.isDown.Store(false)
	c.comesToFind("猫", "zoo")
	c.comesToFind("狗", "kennel")
	got := c.search("poison")
	same(t, names(got.Results), "adder")
	says(t, fmt.Sprint(got.Warnings), "words only")
	equal(t, c.catalog("cats", 0).Skills[0].Name, "zoo")
}

func TestASearchThatWaitsForTheEndpointHoldsNoSlot(t *testing.T) {
	t.Parallel()
	e := newEncoder(t)
	w, c := start(t, e.config("m", "timeout: 1h"))
	c.upload("zoo", "Feeds cats.")
	c.comesToFind("猫", "zoo")
	ctx, cancel := context.WithCancel(t.Context())
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer cancel()
	for range 2 * runtime.NumCPU() {
		waiting.Go(func() { _, _ = c.Skills.Search(ctx, &v1.SearchRequest{Query: "hang"}) })
		waiting.Go(func() { _, _ = c.Skills.GetCatalog(ctx, &v1.GetCatalogRequest{Query: "hang"}) })
	}
	eventually(t, "four queries hang", func() bool { return e.saw("hang") == 4 })
	same(t, names(w.operator(t, "").search("猫").Results), "zoo")
}
