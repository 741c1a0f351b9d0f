package initproto

import (
	"fmt"

	"github.com/skilld/skilld/internal/filetree"
)

// SkipList gathers what a run left out, in at most MaxSkipped items.
type SkipList struct {
	items []filetree.Skipped
	more  int
}

// Add names a path, or only counts it once the list is full.
func (l *SkipList) Add(path, why string) {
	if len(l.items) == MaxSkipped-1 {
		l.more++
		return
	}
	l.items = append(l.items, filetree.Skipped{Path: path, Why: why})
}

// Items ends with the number of those that are not named, if there are any.
func (l *SkipList) Items() []filetree.Skipped {
	if l.more == 0 {
		return l.items
	}
	return append(l.items, filetree.Skipped{Path: "…", Why: fmt.Sprintf("%d more", l.more)})
}
