package bench

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

// randomVectors stands for a hosted model, with vectors of a common size.
func randomVectors(w http.ResponseWriter, r *http.Request) {
	var request struct{ Input []string }
	_ = json.NewDecoder(r.Body).Decode(&request)
	var data []any
	for _, text := range request.Input {
		random, vector := rand.New(rand.NewChaCha8(sha256.Sum256([]byte(text)))), make([]int, 1536)
		for i := range vector {
			vector[i] = random.IntN(201) - 100
		}
		data = append(data, map[string]any{"embedding": vector})
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"data": data})
}

// BenchmarkMeaning shows what vectors cost the daemon, with an endpoint that answers at once.
func BenchmarkMeaning(b *testing.B) {
	endpoint := httptest.NewServer(http.HandlerFunc(randomVectors))
	defer endpoint.Close()
	count := sized(10_000, 200)
	table := results.table(fmt.Sprintf("Search among %d skills", count), "By", "Search, ms", "To words alone", "Daemon's peak")
	var baseline time.Duration
	for _, config := range []string{"", fmt.Sprintf("embeddings: {url: %q, model: random}", endpoint.URL)} {
		d := startDaemon(b, "docker", config)
		descriptions, _ := installSkills(d, count)
		by := "Words"
		if config != "" {
			by = "Words and meaning"
			d.AwaitLog(fmt.Sprintf(`"skills":%d`, count))
		}
		var searches samples
		for i := range sized(300, 10) {
			searches.take(b, func() error {
				query := strings.Join(strings.Fields(descriptions[i])[:3], " ")
				found, err := d.Skills.Search(b.Context(), &v1.SearchRequest{Query: query})
				if err == nil && (len(found.Results) == 0 || len(found.Warnings) > 0) {
					err = fmt.Errorf("%q found %v", query, found)
				}
				return err
			})
		}
		if config == "" {
			baseline = searches.median()
		}
		peak := d.peakMiB()
		table.add(by, millis(searches.median()), figure(ratio(searches.median(), baseline)), showMiB(peak))
		results.atMost(fmt.Sprintf("Memory with %d skills, searched by %s", count, strings.ToLower(by)), 300, peak, " MiB")
		d.Stop()
	}
}
