package search

import (
	"cmp"
	"context"
	"slices"
	"unicode/utf8"
)

const (
	// maxQueryBytes and maxQueryTerms bound the work; what lies past them is ignored.
	maxQueryBytes = 64 << 10
	maxQueryTerms = 1024
	// maxTypedTerms is the longest query that is taken as typed by hand, and so
	// is checked for typos and unfinished words.
	maxTypedTerms = 8
	maxNearWords  = 32
	// characterWeight discounts one Chinese character against a pair, which is mostly a word.
	characterWeight = 0.3
)

// Query is a few words or the whole text of a task. Any word may match, and no
// character has a special meaning.
type Query struct {
	Text string
	// Limit is the most hits to return.
	Limit int
	// Similarity, if set, adds meaning to the words.
	Similarity Similarity
	// Tuning is zero for DefaultTuning.
	Tuning Tuning
}

// Hit is a document that matches.
type Hit struct {
	Name string
	// Index is the position, among those searched, of the index that holds it.
	Index int
	// Score is positive, and compares only within one search.
	Score float64
}

// Search ranks the documents of several indexes as if they were one set, the
// best first. A name in an earlier index shadows the same name in later ones.
// Only the documents that could be returned affect the scores.
//
// Nil indexes are skipped. All searches must give any two indexes in the same
// order, since they are locked in that order. The only error is the end of ctx.
func Search(ctx context.Context, query Query, indexes ...*Index) ([]Hit, error) {
	text := query.Text[:min(len(query.Text), maxQueryBytes)]
	terms := parseQuery(text)
	r := ranking{Tuning: cmp.Or(query.Tuning, DefaultTuning())}
	for position, index := range indexes {
		if index != nil && !slices.Contains(indexes[:position], index) {
			index.mu.RLock()
			defer index.mu.RUnlock()
			r.include(index, position)
		}
	}
	if r.size == 0 || query.Limit <= 0 {
		return nil, nil
	}
	r.normalize()
	misspelt := false
	for _, term := range terms {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if !r.score(term.term, term.weight()) && len(terms) <= maxTypedTerms {
			misspelt = true
			r.scoreNearWords(term.word)
		}
	}
	if query.Similarity != nil {
		r.fuse(query.Similarity, len(terms))
	}
	r.promoteName(text, misspelt)
	return r.best(query.Limit), nil
}

type queryTerm struct {
	word, term string
	count      int
}

// weight counts each repetition, since a task repeats what it is about.
func (t queryTerm) weight() float32 {
	weight := float32(t.count)
	if r, size := utf8.DecodeRuneInString(t.word); size == len(t.word) && isUnspaced(r) {
		weight *= characterWeight
	}
	return weight
}

func parseQuery(text string) []queryTerm {
	var terms []queryTerm
	positions := map[string]int{}
	for word := range words(text) {
		term := stem(string(word))
		if at, ok := positions[term]; ok {
			terms[at].count++
		} else if term != "" && len(terms) < maxQueryTerms {
			positions[term] = len(terms)
			terms = append(terms, queryTerm{string(word), term, 1})
		}
	}
	return terms
}
