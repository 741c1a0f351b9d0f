package workspace

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

// overlay returns before with the added entries applied in order, each replacing whatever it
// clashes with. For speed, it first finds the entries that no later one replaces, and applies those
// together.
func overlay(before filetree.Manifest, added []filetree.Entry) filetree.Manifest {
	var (
		winners filetree.Manifest
		cleared []string
		// The loop goes backwards. These are the paths of later entries: all, the files and links,
		// and the parents.
		taken   = map[string]bool{}
		leaves  = map[string]bool{}
		folders = map[string]bool{}
	)
	for _, entry := range slices.Backward(added) {
		isLeaf := entry.Kind != filetree.Dir
		lost := taken[entry.Path] || (isLeaf && folders[entry.Path])
		for parent := range filetree.Parents(entry.Path) {
			lost = lost || leaves[parent]
			folders[parent] = true
		}
		if !lost {
			winners = append(winners, entry)
		} else if isLeaf && !leaves[entry.Path] {
			// A later entry replaces this one, but what this one replaced is still gone.
			cleared = append(cleared, entry.Path)
			cleared = appendPaths(cleared, before.Under(entry.Path))
		}
		taken[entry.Path] = true
		leaves[entry.Path] = leaves[entry.Path] || isLeaf
	}
	return before.Apply(winners, cleared)
}

func appendPaths(paths []string, entries filetree.Manifest) []string {
	for _, entry := range entries {
		paths = append(paths, entry.Path)
	}
	return paths
}

// insert adds entries, and refuses any that would destroy an entry at another path.
func insert(before filetree.Manifest, added []filetree.Entry) (filetree.Manifest, error) {
	entries, err := filetree.NewManifest(added, filetree.Limits{Entries: math.MaxInt, Bytes: math.MaxInt64})
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if entry.Kind != filetree.Dir && len(before.Under(entry.Path)) > 0 {
			return nil, fault.New(fault.InvalidPath,
				"%.200q is a folder in the workspace: remove it first, or put the file inside it", entry.Path)
		}
		for parent := range filetree.Parents(entry.Path) {
			if old, ok := before.Find(parent); ok && old.Kind != filetree.Dir {
				return nil, fault.New(fault.InvalidPath,
					"%.200q is not a folder in the workspace: remove it first, or choose another path", parent)
			}
		}
	}
	return before.Apply(entries, nil), nil
}

// prune removes untrusted paths and all beneath them.
func prune(before filetree.Manifest, paths []string) (filetree.Manifest, error) {
	cleaned := make([]string, len(paths))
	for i, name := range paths {
		var err error
		if cleaned[i], err = filetree.CleanPath(name); err != nil {
			return nil, err
		}
	}
	// Parents go first, so that a path repeated or within another costs nothing more.
	slices.SortFunc(cleaned, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
	gone := map[string]bool{}
	for _, name := range cleaned {
		if gone[name] {
			continue
		}
		found, err := subtree(before, name)
		if err != nil {
			return nil, err
		}
		gone[name] = true
		for _, entry := range found {
			gone[entry.Path] = true
		}
	}
	return before.Apply(nil, slices.Collect(maps.Keys(gone))), nil
}
