package search

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/skill"
)

// Tuning holds the ranking's parameters.
type Tuning struct {
	// Name and Body weigh a word in these fields against one in the description.
	Name, Body float32
	// Saturation and LengthEffect are BM25's k1 and b.
	Saturation, LengthEffect float32
	// Meaning is the share of a score that similarity decides, when a query has it.
	Meaning float32
}

// DefaultTuning departs from BM25F's usual values only in LengthEffect: no other
// change holds up when test/searcheval cross-validates it.
func DefaultTuning() Tuning {
	return Tuning{Name: 3, Body: 0.1, Saturation: 1.2, LengthEffect: 0.9, Meaning: 0.5}
}

// ranking is the state of one search.
type ranking struct {
	Tuning
	parts   []part
	size    int
	total   lengths
	matches []match
	// termsInHeads counts the query's terms that some name or description holds.
	termsInHeads int
}

// part is one index's share of a ranking.
type part struct {
	*Index
	position   int
	candidates []candidate // by id
}

// candidate is one document's state during a search.
type candidate struct {
	// worth is what one occurrence counts for in each field; zero for a
	// document that takes no part.
	worth lengths
	score float32
}

// match is a candidate that holds a term, with the term's weighted frequency in it.
type match struct {
	candidate *candidate
	frequency float32
	inHead    bool
}

func (c *candidate) takesPart() bool { return c.worth.name != 0 }

// include makes candidates of an index's visible documents, but for those that an earlier index shadows.
func (r *ranking) include(index *Index, position int) {
	p := part{index, position, make([]candidate, len(index.documents))}
	for id := range index.documents {
		if index.documents[id].state == visible {
			p.candidates[id].worth.name = 1
		}
	}
	for _, earlier := range r.parts {
		fewer, more := earlier.ids, index.ids
		if len(fewer) > len(more) {
			fewer, more = more, fewer
		}
		for key := range fewer {
			if _, shadowed := more[key]; shadowed {
				p.candidates[index.ids[key]] = candidate{}
			}
		}
	}
	for id := range p.candidates {
		if p.candidates[id].takesPart() {
			own := index.documents[id].lengths
			r.total = lengths{r.total.name + own.name, r.total.description + own.description, r.total.body + own.body}
			r.size++
		}
	}
	r.parts = append(r.parts, p)
}

// normalize weighs each field by its length against that field's average.
func (r *ranking) normalize() {
	scale := func(total float32) float32 { return r.LengthEffect * float32(r.size) / max(total, 1) }
	name, description, body := scale(r.total.name), scale(r.total.description), scale(r.total.body)
	for _, p := range r.parts {
		for id := range p.candidates {
			if c, own := &p.candidates[id], &p.documents[id].lengths; c.takesPart() {
				c.worth = lengths{
					name:        r.Name / (1 - r.LengthEffect + name*own.name),
					description: 1 / (1 - r.LengthEffect + description*own.description),
					body:        r.Body / (1 - r.LengthEffect + body*own.body),
				}
			}
		}
	}
}

// match fills r.matches with the candidates that hold a term.
func (r *ranking) match(text string, onlyNames bool) {
	r.matches = r.matches[:0]
	for _, p := range r.parts {
		term, ok := p.terms[text]
		if !ok {
			continue
		}
		r.matches = slices.Grow(r.matches, min(len(p.postings[term].data)/2, len(p.candidates)))
		for id, n := range p.postings[term].all() {
			if c := &p.candidates[id]; c.takesPart() && (n.name > 0 || !onlyNames) {
				frequency := float32(n.name)*c.worth.name +
					float32(n.description)*c.worth.description +
					float32(n.body)*c.worth.body
				r.matches = append(r.matches, match{c, frequency, n.name|n.description != 0})
			}
		}
	}
}

// gain is the inverse document frequency of a term that so many candidates hold: the most that it adds to a score.
func (r *ranking) gain(holders int) float32 {
	found := float64(holders)
	return float32(math.Log(1 + (float64(r.size)-found+0.5)/(found+0.5)))
}

func (r *ranking) strength(m match) float32 { return m.frequency / (r.Saturation + m.frequency) }

// score adds a term's share to each candidate that holds it, and reports whether any does.
func (r *ranking) score(term string, weight float32) bool {
	r.match(term, false)
	gain := weight * r.gain(len(r.matches))
	for _, m := range r.matches {
		m.candidate.score += gain * r.strength(m)
	}
	if slices.ContainsFunc(r.matches, func(m match) bool { return m.inHead }) {
		r.termsInHeads++
	}
	return len(r.matches) > 0
}

// scoreNearWords credits each name with its word that is most like the typed one.
func (r *ranking) scoreNearWords(text string) {
	typed := newNameWord(text)
	likeness := map[string]float32{}
	for _, p := range r.parts {
		for i := range p.nameWords {
			word := &p.nameWords[i]
			like := word.completes(&typed)
			if like == 0 {
				like = word.corrects(&typed)
			}
			if like > 0 && word.term != typed.term {
				likeness[word.term] = max(like, likeness[word.term])
			}
		}
	}
	terms := slices.SortedFunc(maps.Keys(likeness), func(a, b string) int {
		return cmp.Or(cmp.Compare(likeness[b], likeness[a]), len(a)-len(b), cmp.Compare(a, b))
	})
	gains := map[*candidate]float32{}
	for _, term := range terms[:min(len(terms), maxNearWords)] {
		r.match(term, true)
		gain := likeness[term] * r.gain(len(r.matches))
		for _, m := range r.matches {
			gains[m.candidate] = max(gains[m.candidate], gain*r.strength(m))
		}
	}
	for c, gain := range gains {
		c.score += gain
	}
}

// top returns the highest score so far.
func (r *ranking) top() (top float32) {
	for _, p := range r.parts {
		for id := range p.candidates {
			if score := p.candidates[id].score; score > top {
				top = score
			}
		}
	}
	return top
}

// promoteName puts first the document that the query names, next those whose
// names differ from it only in punctuation, and then by a typo, if one is likely.
func (r *ranking) promoteName(text string, typos bool) {
	if len(text) > skill.MaxNameBytes {
		return
	}
	top := r.top()
	key, typed := skill.Key(text), newNameWord(squeeze(text))
	for _, p := range r.parts {
		for i := 0; typos && i < len(p.nameWords); i++ {
			if like := p.nameWords[i].corrects(&typed); like > 0 {
				p.setScore(p.nameWords[i], top+like)
			}
		}
		p.setScore(typed, top+1)
		if id, ok := p.ids[key]; ok && p.candidates[id].takesPart() {
			p.candidates[id].score = top + 2
		}
	}
}

// setScore scores the documents whose whole name, squeezed, is the given word.
func (p part) setScore(name nameWord, score float32) {
	term, ok := p.terms[name.term]
	if !ok {
		return
	}
	for id, n := range p.postings[term].all() {
		if c := &p.candidates[id]; n.name > 0 && c.takesPart() && p.documents[id].squeezed == name.text {
			c.score = score
		}
	}
}

// best returns the hits with the highest scores. It does not sort them all: once it has
// enough, any score below the lowest of those is dropped at once.
func (r *ranking) best(limit int) []Hit {
	limit = min(limit, r.size)
	var hits []Hit
	var floor float32
	trim := func() {
		slices.SortFunc(hits, func(a, b Hit) int {
			if a.Score != b.Score {
				return cmp.Compare(b.Score, a.Score)
			}
			return strings.Compare(a.Name, b.Name)
		})
		hits = hits[:min(len(hits), limit)]
	}
	for _, p := range r.parts {
		for id := range p.candidates {
			if score := p.candidates[id].score; score > 0 && score >= floor {
				hits = append(hits, Hit{p.documents[id].name, p.position, float64(score)})
				if len(hits) == 2*limit {
					trim()
					floor = float32(hits[limit-1].Score)
				}
			}
		}
	}
	trim()
	return hits
}
