package prompt

import (
	"fmt"
	"math"
	"strings"

	"github.com/skilld/skilld/internal/skill"
)

const (
	opening = "<available_skills>\n"
	closing = "</available_skills>"
	cutMark = "…"

	// A description may take a quarter of the budget, or this many tokens if
	// that is more: about the format's 1,024 characters.
	usualDescriptionTokens = 320
	// A description is shortened to briefTokens, about a sentence, so that more relevant
	// skills fit. Below shortestTokens it would say no more than the name.
	briefTokens    = 20
	shortestTokens = 10
	// namesShare is the part of the budget, one in so many, that relevant
	// descriptions leave for names.
	namesShare = 20
	// smallestEntryTokens is below the cost of any entry.
	smallestEntryTokens = 10
)

// Entry is one skill of a catalog.
type Entry struct {
	Name string
	// Description is empty in a listing that has room for the name only, and
	// ends in "…" if it was cut.
	Description string
}

// Listing is a catalog as text and as data.
type Listing struct {
	// Text is empty if there are no skills, or the budget holds not even their number.
	Text   string
	Tokens int
	// Entries are the skills in Text, in its order and unescaped.
	Entries []Entry
	// Omitted is the number of skills that only a search can find.
	Omitted int
}

// Capacity returns the most entries that a budget can hold, and so the most
// that are worth ranking.
func Capacity(budget int) int { return max(budget, 0) / smallestEntryTokens }

// Catalog lists skills within a budget of tokens. The caller gives all skills in
// a stable order, by name say, and those of them that are relevant to the task,
// the best first; none if there is no task. It reads only as far into either as
// the budget reaches, and equal input gives equal bytes.
//
// Descriptions are shortened before any is dropped, and dropped before any name is.
// Only when not all skills can be described do the relevant ones crowd out the others.
func Catalog(all, relevant []Entry, budget int) Listing {
	if len(all) == 0 {
		return Listing{}
	}
	budget = min(max(budget, 0), math.MaxInt32)
	entries, ranked := candidates(all, relevant, Capacity(budget))
	room := cost(budget)*token - costOf(opening+closing)
	if len(entries) == len(all) && fits(entries, math.MaxInt, room) {
		return render(entries, 0)
	}
	if room -= costOf(more(len(all))); room < 0 {
		return Listing{Omitted: len(all)}
	}

	p := page{candidates: entries, room: room, longest: cost(max(budget/4, usualDescriptionTokens)) * token}
	switch {
	case len(entries) == len(all) && fits(entries, shortestTokens*token, room):
		p.add(len(entries), shortestTokens*token, 0)
		p.lengthenBest(ranked, p.room/2)
	case ranked > 0:
		p.add(ranked, p.longest, room/2)
		p.add(ranked, briefTokens*token, room/namesShare)
	case !fits(entries, 0, room):
		p.add(len(entries), briefTokens*token, room/2)
	}
	p.add(len(entries), 0, 0)
	for i := range p.entries {
		p.lengthen(i, shortestTokens*token)
	}
	p.lengthenEvenly()
	return render(p.entries, len(all)-len(p.entries))
}

// candidates returns up to limit skills, and how many at the start are relevant.
func candidates(all, relevant []Entry, limit int) (entries []Entry, ranked int) {
	seen := map[string]bool{}
	take := func(from []Entry) {
		for _, entry := range from {
			if len(entries) == min(limit, len(all)) {
				return
			}
			if !seen[entry.Name] {
				entry.Description = skill.Visible(entry.Description)
				seen[entry.Name], entries = true, append(entries, entry)
			}
		}
	}
	take(relevant)
	ranked = len(entries)
	take(all)
	return entries, ranked
}

// fits reports whether there is room for all entries, with their descriptions cut to a length.
func fits(entries []Entry, length, room cost) bool {
	for _, entry := range entries {
		if room -= costOf(line(entry.cut(length))); room < 0 {
			return false
		}
	}
	return true
}

// cut shortens the description until its escaped form and the mark cost no more than length.
func (e Entry) cut(length cost) Entry {
	end, markCost := 0, costOf(cutMark)
	for i, r := range e.Description {
		if length >= markCost {
			end = i
		}
		length -= price(r)
		if r == '&' || r == '<' || r == '>' {
			length -= escapedCost(string(r)) - price(r)
		}
		if length >= 0 {
			continue
		}
		if end == 0 {
			return Entry{Name: e.Name}
		}
		// Half a word is noise, but some scripts have no spaces to cut at.
		if space := strings.LastIndexAny(e.Description[:end+1], " \n"); space > end*2/3 {
			end = space
		}
		return Entry{e.Name, e.Description[:end] + cutMark}
	}
	return e
}

func escapedCost(text string) cost { return costOf(skill.Escape(text)) }

// line is an entry's text in a catalog.
func line(entry Entry) string {
	text := "<skill><name>" + skill.Escape(entry.Name) + "</name>"
	if entry.Description != "" {
		text += "<description>" + skill.Escape(entry.Description) + "</description>"
	}
	return text + "</skill>\n"
}

func more(omitted int) string {
	return fmt.Sprintf("<more>Search can find %d more.</more>\n", omitted)
}

func render(entries []Entry, omitted int) Listing {
	var text strings.Builder
	text.WriteString(opening)
	for _, entry := range entries {
		text.WriteString(line(entry))
	}
	if omitted > 0 {
		text.WriteString(more(omitted))
	}
	text.WriteString(closing)
	return Listing{Text: text.String(), Tokens: Tokens(text.String()), Entries: entries, Omitted: omitted}
}
