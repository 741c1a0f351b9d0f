package localdir

import (
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/skilld/skilld/internal/cli/localdir/history"
	"github.com/skilld/skilld/internal/filetree"
)

// index keeps a folder's last snapshot, and scans again only what the system says has
// changed. Where it cannot know, it scans everything.
type index struct {
	// watches is false where there will be no second scan.
	watches bool
	watcher *watcher
	last    *Snapshot // nil if it cannot be built on
	// linked holds the files with other hard links, through which a change raises no event here.
	linked map[string]bool

	// The rest decides what a snapshot has, and is changed where nothing watches.
	rules             []stamp
	gitIndex          string
	gitStamp, written stamp
	tracked           map[string]bool // nil until a scan has needed it
}

// scan returns the folder's snapshot as it is now. The files that options.hashes wants have hashes.
func (x *index) scan(ctx context.Context, root *os.Root, options scanOptions) (Snapshot, error) {
	if !x.watches {
		return scan(ctx, root, options)
	}
	location, err := locationOf(root)
	if err != nil {
		return Snapshot{}, err
	}
	// Recovery changes files, so it comes before the question of which have changed.
	notices, err := recoverEarlier(ctx, root)
	if err != nil {
		return Snapshot{Notices: notices}, err
	}
	changed, all := x.changes(ctx, location, options.hashes)
	last := x.last
	if x.last = nil; all {
		options.only = within(changed)
	} else {
		x.restart(ctx, location)
	}
	options.onFolder = func(name string) { x.watcher.add(location.real, name) }
	options.onHardLink = func(name string) { x.linked[name] = true }
	options.tracked = &x.tracked
	snapshot, err := scan(ctx, root, options)
	snapshot.Notices = append(notices, snapshot.Notices...)
	if err == nil && all {
		snapshot.fillFrom(last, changed)
		err = limits().Check(len(snapshot.Manifest), snapshot.Manifest.Bytes())
	}
	if err == nil {
		x.last = &snapshot
	}
	return snapshot, err
}

// restart forgets all that the index knows, before a scan of everything.
func (x *index) restart(ctx context.Context, location location) {
	x.watcher.close()
	*x = index{watches: true, watcher: newWatcher(), linked: map[string]bool{}, rules: outerRules(location)}
	x.gitIndex = history.IndexFile(ctx, location.real)
	x.gitStamp, x.written = stampAt(x.gitIndex), writtenStamp(location)
	x.watcher.add(location.real, ".")
}

// changes returns the paths to scan again, with all beneath them, and whether those are all.
func (x *index) changes(ctx context.Context, location location, hashes func(string) bool) (map[string]bool, bool) {
	paths, all := x.watcher.changes()
	changesRules := func(name string) bool { return path.Base(name) == ".gitignore" || name == gitFolder }
	if !all || x.last == nil || slices.ContainsFunc(paths, changesRules) ||
		!slices.Equal(x.rules, outerRules(location)) {
		return nil, false
	}
	changed := x.linked
	x.linked = map[string]bool{}
	for _, name := range paths {
		changed[name] = true
	}
	if now := stampAt(x.gitIndex); now != x.gitStamp && x.tracked != nil {
		tracked := pathsAndParents(history.Tracked(ctx, location.real))
		addDifferences(changed, x.tracked, tracked)
		x.gitStamp, x.tracked = now, tracked
	}
	if now := writtenStamp(location); now != x.written {
		addDifferences(changed, x.last.written, loadWritten(location))
		x.written = now
	}
	for _, entry := range x.last.Manifest {
		if entry.Kind == filetree.File && entry.Hash.IsZero() && (hashes == nil || hashes(entry.Path)) {
			changed[entry.Path] = true
		}
	}
	return changed, true
}

// outerRules stamps the folder itself, and the files outside its snapshot that say what git ignores.
func outerRules(folder location) []stamp {
	top, self := enclosingRepository(folder.real), stampAt(folder.real)
	stamps := []stamp{{Device: self.Device, Inode: self.Inode}, stampAt(filepath.Join(top, ".git/info/exclude"))}
	for dir := folder.real; ; dir = filepath.Dir(dir) {
		if stamps = append(stamps, stampAt(filepath.Join(dir, ".gitignore"))); dir == top {
			return stamps
		}
	}
}

// addDifferences adds the keys that only one of two maps has, or whose values differ.
func addDifferences[M ~map[string]V, V comparable](to map[string]bool, a, b M) {
	for _, one := range []M{a, b} {
		for name := range one {
			if a[name] != b[name] {
				to[name] = true
			}
		}
	}
}

// isWithin reports whether a path is one of a set, or beneath one.
func isWithin(name string, tops map[string]bool) bool {
	for parent := range filetree.Parents(name) {
		if tops[parent] {
			return true
		}
	}
	return tops[name]
}

// within returns a filter for a scan of some paths, with the folders above and all beneath them.
func within(tops map[string]bool) func(name string) bool {
	onTheWay := pathsAndParents(slices.Collect(maps.Keys(tops)))
	return func(name string) bool { return onTheWay[name] || isWithin(name, tops) }
}

// fillFrom completes a snapshot of the changed paths with the rest of an earlier one.
func (s *Snapshot) fillFrom(last *Snapshot, changed map[string]bool) {
	s.Manifest = last.Manifest.Apply(s.Manifest, withAllBeneath(last.Manifest, slices.Collect(maps.Keys(changed))))
	for _, skipped := range last.Skipped {
		if !isWithin(skipped.Path, changed) && !slices.Contains(s.Skipped, skipped) {
			s.Skipped = append(s.Skipped, skipped)
		}
	}
	for dir := range last.partial {
		s.partial[dir] = s.partial[dir] || !isWithin(dir, changed)
	}
	maps.DeleteFunc(s.partial, func(_ string, is bool) bool { return !is })
}

// withAllBeneath returns some paths, and those of a manifest that lie beneath them.
func withAllBeneath(manifest filetree.Manifest, paths []string) []string {
	all := slices.Clone(paths)
	for _, name := range paths {
		for _, entry := range manifest.Under(name) {
			all = append(all, entry.Path)
		}
	}
	return all
}
