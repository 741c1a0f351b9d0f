package prompt

import (
	"cmp"
	"slices"
)

// page is a catalog being filled. Its entries are always the first of the
// candidates, so a skill never gives way to a less relevant one.
type page struct {
	candidates []Entry
	entries    []Entry
	room       cost
	// longest is the most that one description may cost.
	longest cost
}

// add lists more of the first count candidates, with descriptions cut to a length,
// while that leaves the reserve. The very first may take from the reserve.
func (p *page) add(count int, length, reserve cost) {
	for _, entry := range p.candidates[len(p.entries):count] {
		entry = entry.cut(length)
		left := p.room - costOf(line(entry))
		if left < 0 || left < reserve && len(p.entries) > 0 {
			return
		}
		p.entries, p.room = append(p.entries, entry), left
	}
}

// lengthen cuts an entry's description anew, if that makes it longer and there is room.
func (p *page) lengthen(i int, length cost) {
	entry := p.candidates[i].cut(min(length, p.longest))
	if extra := costOf(line(entry)) - costOf(line(p.entries[i])); extra > 0 && extra <= p.room {
		p.entries[i], p.room = entry, p.room-extra
	}
}

// lengthenBest gives the first count entries their whole descriptions, while that leaves the reserve.
func (p *page) lengthenBest(count int, reserve cost) {
	for i := 0; i < count && p.room > reserve; i++ {
		p.lengthen(i, escapedCost(p.entries[i].Description)+p.room-reserve)
	}
}

// lengthenEvenly shares the room among the descriptions that are cut. The shortest
// go first, so that what they do not need is left for the others.
func (p *page) lengthenEvenly() {
	var cut []int
	for i, entry := range p.entries {
		if entry.Description != "" && entry != p.candidates[i] {
			cut = append(cut, i)
		}
	}
	slices.SortStableFunc(cut, func(a, b int) int {
		return cmp.Compare(len(p.candidates[a].Description), len(p.candidates[b].Description))
	})
	for done, i := range cut {
		p.lengthen(i, escapedCost(p.entries[i].Description)+p.room/cost(len(cut)-done))
	}
}
