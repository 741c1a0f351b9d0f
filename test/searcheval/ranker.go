package main

import (
	"context"
	"net/http"
	"net/url"
	"path"
	"slices"

	"github.com/skilld/skilld/internal/catalog/embedding"
	"github.com/skilld/skilld/internal/catalog/search"
)

// meaning has one model's similarities, by query and skill's name.
type meaning struct {
	model      string
	similarity map[string]map[string]float32
}

// embedAll sends the texts that the daemon would, through the daemon's client.
func embedAll(endpoint, model string, skills []search.Document, queries []query) (meaning, error) {
	base, err := url.Parse(endpoint)
	if err != nil {
		return meaning{}, err
	}
	var texts []string
	for _, doc := range skills {
		texts = append(texts, embedding.SkillText(doc.Name, doc.Description, doc.Body))
	}
	for _, q := range queries {
		texts = append(texts, embedding.Clip(q.Query))
	}
	client := embedding.NewClient(embedding.Options{URL: base, Model: model, HTTP: http.DefaultClient})
	var vectors []embedding.Vector
	for batch := range slices.Chunk(texts, embedding.MaxBatch) {
		made, err := client.Embed(context.Background(), batch)
		if err != nil {
			return meaning{}, err
		}
		vectors = append(vectors, made...)
	}
	m := meaning{path.Base(model), map[string]map[string]float32{}}
	for i, q := range queries {
		m.similarity[q.Query] = map[string]float32{}
		for j, doc := range skills {
			m.similarity[q.Query][doc.Name], _ = vectors[len(skills)+i].Cosine(vectors[j])
		}
	}
	return m, nil
}

// ranker is one way to search. With a zero meaning it matches words alone.
type ranker struct {
	index *search.Index
	search.Tuning
	meaning
}

func (r ranker) rank(q query, limit int) []string {
	asked := search.Query{Text: q.Query, Limit: limit, Tuning: r.Tuning}
	if byName := r.similarity[q.Query]; byName != nil {
		asked.Similarity = func(_ int, name string) (float32, bool) { return byName[name], true }
	}
	// Only the end of its context can fail a search.
	hits, _ := search.Search(context.Background(), asked, r.index)
	var names []string
	for _, hit := range hits {
		names = append(names, hit.Name)
	}
	return names
}

// reciprocalRanks gives each query one over the place of its first relevant result, or zero.
func (r ranker) reciprocalRanks(queries []query) []float64 {
	ranks := make([]float64, len(queries))
	for i, q := range queries {
		if at := slices.IndexFunc(r.rank(q, depth), q.wants); at >= 0 {
			ranks[i] = 1 / float64(at+1)
		}
	}
	return ranks
}
