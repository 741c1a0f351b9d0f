package workspace

import (
	"maps"
	"path"
	"slices"
	"time"

	"github.com/skilld/skilld/internal/filetree"
)

// assignTimes sets the times in after as a file system would. An entry that came with none gets
// now, and so does a folder that gained or lost an entry. It returns how after then differs from before.
func assignTimes(before, after filetree.Manifest, now time.Time) (set filetree.Manifest, deleted []string) {
	changed, deleted := filetree.Compare(before, after)
	touched := map[string]bool{}
	for _, name := range deleted {
		touched[path.Dir(name)] = true
	}
	for _, entry := range changed {
		if _, existed := before.Find(entry.Path); !existed {
			touched[path.Dir(entry.Path)] = true
		}
	}
	names := slices.AppendSeq(appendPaths(nil, changed), maps.Keys(touched))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		rest := after.From(name)
		if len(rest) == 0 || rest[0].Path != name {
			continue
		}
		entry := &rest[0]
		old, _ := before.Find(name)
		switch {
		case entry.Modified != 0 && (entry.Kind != filetree.Dir || !touched[name]):
		case entry.Modified != 0 && entry.Modified != old.Modified: // it came with a time of its own
		case entry.Undated() == old.Undated() && !touched[name]:
			entry.Modified = old.Modified
		default:
			entry.Modified = timeOfEdit(old, *entry, now)
		}
		if *entry != old {
			set = append(set, *entry)
		}
	}
	return set, deleted
}

// timeOfEdit returns now, or the next second if Python would otherwise miss the edit. Python trusts
// a .pyc that has its source's size and second, and an agent can edit and run twice within one
// second.
func timeOfEdit(old, edited filetree.Entry, now time.Time) filetree.Time {
	next := old.Modified.Std().Truncate(time.Second).Add(time.Second)
	if path.Ext(edited.Path) == ".py" && old.Size == edited.Size && next.After(now) {
		return filetree.TimeOf(next)
	}
	return filetree.TimeOf(now)
}
