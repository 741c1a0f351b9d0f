// Package search owns the ranking of installed skills: an in-memory BM25F index
// over name, description and body, and the near names to offer for a name that
// does not exist. An index holds no text but names, and is rebuilt at start.
//
// words.go makes terms of text, index.go and postings.go store them, query.go and
// ranking.go score a query, fusion.go adds meaning to the scores, and names.go
// matches misspelt and unfinished names.
package search

import (
	"slices"
	"strings"
	"sync"

	"github.com/skilld/skilld/internal/skill"
)

const (
	// maxDocumentTerms bounds the memory that one skill can take.
	maxDocumentTerms = 16384
	// maxKnownWords bounds the cache that spares most words their stemming.
	maxKnownWords = 1 << 16
	stopTerm      = -1
)

// Document is what is indexed of one skill.
type Document struct {
	// Name identifies the document, by its skill.Key.
	Name        string
	Description string
	Body        string
	// Hidden keeps the document out of every search. It still shadows documents of the same name.
	Hidden bool
}

// Index is a set of documents. The zero value is empty and ready, and it is
// safe for concurrent use.
type Index struct {
	mu sync.RWMutex
	// ids gives each document's position in documents, by the skill.Key of its name.
	ids map[string]uint32
	// documents has a gap for each deleted one, until compact.
	documents []indexed
	// terms gives each term's number, which is its position in postings and pending.
	terms    map[string]int32
	postings []postings
	// nameWords has each word of the documents' names once, and hasWord has their texts.
	nameWords []nameWord
	hasWord   map[string]bool

	// known caches the term of each word, which spares most words their stemming.
	known map[string]int32
	// pending counts the terms of the document that is being added.
	pending []counts
}

// indexed is what an index keeps of a document, beside its postings.
type indexed struct {
	name     string
	squeezed string
	lengths  lengths
	state    state
}

type state uint8

const (
	deleted state = iota
	hidden
	visible
)

// lengths holds a number of terms for each field.
type lengths struct{ name, description, body float32 }

// Put adds a document, or replaces the one of the same name.
func (x *Index) Put(doc Document) {
	key := skill.Key(doc.Name)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.remove(key)
	if x.ids == nil {
		x.ids, x.terms = map[string]uint32{}, map[string]int32{}
		x.hasWord, x.known = map[string]bool{}, map[string]int32{}
	}

	var terms []int32
	count := func(text string, raise func(*counts)) (length float32) {
		for word := range words(text) {
			if len(terms) == maxDocumentTerms {
				break
			}
			if term := x.termOf(word); term != stopTerm {
				if x.pending[term] == (counts{}) {
					terms = append(terms, term)
				}
				raise(&x.pending[term])
				length++
			}
		}
		return length
	}
	inName := func(c *counts) { c.name = 1 }
	otherSpellings := spellings(doc.Name)
	count(otherSpellings, inName)
	entry := indexed{name: strings.Clone(doc.Name), squeezed: squeeze(doc.Name), state: visible, lengths: lengths{
		name:        count(doc.Name, inName),
		description: count(doc.Description, func(c *counts) { c.description = min(c.description+1, maxHeadCount) }),
		body:        count(doc.Body, func(c *counts) { c.body = min(c.body+1, maxBodyCount) }),
	}}
	if doc.Hidden {
		entry.state = hidden
	}
	id := uint32(len(x.documents))
	x.ids[key] = id
	x.documents = append(x.documents, entry)
	for _, term := range terms {
		x.postings[term].add(id, x.pending[term])
		x.pending[term] = counts{}
	}
	for word := range words(doc.Name + " " + otherSpellings) {
		if !x.hasWord[string(word)] {
			near := newNameWord(string(word))
			x.hasWord[near.text] = true
			x.nameWords = append(x.nameWords, near)
		}
	}
}

// Delete removes the document of that name, if there is one.
func (x *Index) Delete(name string) {
	key := skill.Key(name)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.remove(key)
}

// termOf returns the number of a word's term, which it adds if that is new.
func (x *Index) termOf(word []byte) int32 {
	if term, ok := x.known[string(word)]; ok {
		return term
	}
	if len(x.known) == maxKnownWords {
		clear(x.known)
	}
	text := string(word)
	stemmed := stem(text)
	term, ok := x.terms[stemmed]
	if stemmed == "" {
		term = stopTerm
	} else if !ok {
		term = int32(len(x.postings))
		x.terms[stemmed] = term
		x.postings = append(x.postings, postings{})
		x.pending = append(x.pending, counts{})
	}
	x.known[text] = term
	return term
}

func (x *Index) remove(key string) {
	id, ok := x.ids[key]
	if !ok {
		return
	}
	delete(x.ids, key)
	x.documents[id] = indexed{}
	if len(x.documents)-len(x.ids) > len(x.ids)/2 {
		x.compact()
	}
}

// compact frees all that only deleted documents use.
func (x *Index) compact() {
	moved := make([]uint32, len(x.documents))
	documents := make([]indexed, 0, len(x.ids))
	for id, doc := range x.documents {
		if doc.state != deleted {
			moved[id], documents = uint32(len(documents)), append(documents, doc)
		}
	}
	for key, id := range x.ids {
		x.ids[key] = moved[id]
	}

	terms := map[string]int32{}
	var lists []postings
	for text, term := range x.terms {
		var kept postings
		for id, c := range x.postings[term].all() {
			if x.documents[id].state != deleted {
				kept.add(moved[id], c)
			}
		}
		if kept.data != nil {
			terms[text], lists = int32(len(lists)), append(lists, kept)
		}
	}
	x.documents, x.terms, x.postings = documents, terms, lists
	x.known, x.pending = map[string]int32{}, make([]counts, len(lists))
	x.nameWords = slices.DeleteFunc(x.nameWords, func(word nameWord) bool {
		_, used := terms[word.term]
		if !used {
			delete(x.hasWord, word.text)
		}
		return !used
	})
}
