// Package filetree describes a folder by its [Manifest], and reads and writes such folders safely.
//
// manifest.go, path.go and hash.go check and compare entries, and encoding.go gives a manifest its
// digest. tree.go adds the files' bytes. cursor.go, scan.go and create.go work on the disk without
// following links, and spool.go holds files that arrive over a stream.
//
// The sandbox's init imports this package, so it must not import net or os/user, which link against
// the host's libc.
package filetree

import (
	"cmp"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/skilld/skilld/fault"
)

// Kind says what an entry is.
type Kind uint8

// The kinds of entry. Pipes, sockets and devices have none: trees leave them out.
const (
	File Kind = iota
	Dir
	Link
)

// Entry describes one file, folder or symbolic link.
type Entry struct {
	Path   string // clean, relative and separated by slashes
	Kind   Kind
	Mode   fs.FileMode // permission bits only
	Size   int64       // files only
	Hash   Hash        // files only
	Target string      // links only; data that is never followed
	// Modified is no part of a tree's digest, and a skill's entries have none.
	Modified Time
}

// Manifest lists a tree's entries, sorted by path. A folder needs no entry of
// its own unless it is empty or its mode matters.
type Manifest []Entry

// Limits bounds a tree. The zero value allows only an empty one.
type Limits struct {
	Entries int
	Bytes   int64
}

// Check refuses a count or total size that is past the limits.
func (l Limits) Check(entries int, bytes int64) error {
	if entries > l.Entries {
		return fault.New(fault.TooLarge, "more than %d files: leave out what is not needed", l.Entries).
			With("limit", "files").With("max", strconv.Itoa(l.Entries))
	}
	if bytes < 0 || bytes > l.Bytes {
		return fault.New(fault.TooLarge, "files total more than %d bytes: leave out what is not needed", l.Bytes).
			With("limit", "bytes").With("max", strconv.FormatInt(l.Bytes, 10))
	}
	return nil
}

// NewManifest checks untrusted entries and returns them cleaned and sorted. It
// refuses a path that appears twice or lies beneath a file or link.
func NewManifest(entries []Entry, limits Limits) (Manifest, error) {
	if err := limits.Check(len(entries), 0); err != nil {
		return nil, err
	}
	manifest := make(Manifest, 0, len(entries))
	var total int64
	for _, entry := range entries {
		entry, err := entry.Clean()
		if err != nil {
			return nil, err
		}
		total += entry.Size
		if err := limits.Check(len(entries), total); err != nil {
			return nil, err
		}
		manifest = append(manifest, entry)
	}
	manifest.sort()
	for i, entry := range manifest {
		if i > 0 && manifest[i-1].Path == entry.Path {
			return nil, fault.New(fault.InvalidPath, "path %q appears twice: send it once", entry.Path)
		}
		if entry.Kind == Dir {
			continue
		}
		if beneath := manifest.Under(entry.Path); len(beneath) > 0 {
			return nil, fault.New(fault.InvalidPath,
				"path %q lies beneath %q, which is not a folder: rename one", beneath[0].Path, entry.Path)
		}
	}
	return manifest, nil
}

// Clean checks an untrusted entry and clears the fields that its kind does not
// use, so that equal entries compare equal.
func (e Entry) Clean() (Entry, error) {
	cleaned, err := CleanPath(e.Path)
	if err != nil {
		return Entry{}, err
	}
	switch e.Kind {
	case File:
		if e.Size < 0 {
			return Entry{}, fault.New(fault.InvalidArgument, "file %q has a negative size", cleaned)
		}
		return Entry{Path: cleaned, Mode: e.Mode.Perm(), Size: e.Size, Hash: e.Hash, Modified: e.Modified}, nil
	case Dir:
		return Entry{Path: cleaned, Kind: Dir, Mode: e.Mode.Perm(), Modified: e.Modified}, nil
	case Link:
		isText := utf8.ValidString(e.Target) && !strings.ContainsRune(e.Target, 0)
		if e.Target == "" || len(e.Target) > MaxPathBytes || !isText {
			return Entry{}, fault.New(fault.InvalidPath,
				"link %q needs a target of 1 to %d bytes of UTF-8", cleaned, MaxPathBytes)
		}
		return Entry{Path: cleaned, Kind: Link, Mode: fs.ModePerm, Target: e.Target, Modified: e.Modified}, nil
	default:
		return Entry{}, fault.New(fault.InvalidArgument, "%q is not a file, folder or link", cleaned)
	}
}

func (m Manifest) sort() {
	slices.SortFunc(m, func(a, b Entry) int { return cmp.Compare(a.Path, b.Path) })
}

func (m Manifest) search(name string) (int, bool) {
	return slices.BinarySearchFunc(m, name, func(e Entry, name string) int { return cmp.Compare(e.Path, name) })
}

// Find returns the entry at a clean path.
func (m Manifest) Find(name string) (Entry, bool) {
	if i, ok := m.search(name); ok {
		return m[i], true
	}
	return Entry{}, false
}

// Under returns the entries beneath a folder, with their paths unchanged.
func (m Manifest) Under(dir string) Manifest {
	from, to := m.span(dir)
	return m[from:to:to]
}

// From returns the entry at a path, and all that come after it.
func (m Manifest) From(name string) Manifest {
	i, _ := m.search(name)
	return m[i:]
}

// span returns the range of the entries beneath a folder. It ends at the first path that has, in
// place of the slash, the character after it.
func (m Manifest) span(dir string) (from, to int) {
	from, _ = m.search(dir + "/")
	to, _ = m.search(dir + string(rune('/'+1)))
	return from, to
}

// Bytes returns the total size of the files.
func (m Manifest) Bytes() int64 {
	var total int64
	for i := range m {
		total += m[i].Size
	}
	return total
}

// Compare returns the entries of after that are new or differ from before, and the paths
// of before that have no entry in after.
func Compare(before, after Manifest) (changed Manifest, missing []string) {
	for len(before) > 0 || len(after) > 0 {
		switch {
		case len(before) > 0 && len(after) > 0 && before[0].Path == after[0].Path:
			if before[0] != after[0] {
				changed = append(changed, after[0])
			}
			before, after = before[1:], after[1:]
		case len(after) == 0 || (len(before) > 0 && before[0].Path < after[0].Path):
			missing, before = append(missing, before[0].Path), before[1:]
		default:
			changed, after = append(changed, after[0]), after[1:]
		}
	}
	return changed, missing
}

// Diff is Compare, but a folder that has lost only its own entry is not gone.
func Diff(before, after Manifest) (changed Manifest, deleted []string) {
	changed, missing := Compare(before, after)
	for _, name := range missing {
		if len(after.Under(name)) == 0 {
			deleted = append(deleted, name)
		}
	}
	return changed, deleted
}

// Apply returns m with exactly the deleted paths removed and the changed
// entries set. A change wins over what it clashes with: a file replaces a
// folder and all in it, and an entry beneath a file replaces that file.
// Of several entries with one path, any one is set.
// With no change at all, the result shares m's memory.
func (m Manifest) Apply(changed Manifest, deleted []string) Manifest {
	if len(changed)+len(deleted) == 0 {
		return slices.Clip(m)
	}
	gone := make([]bool, len(m))
	for _, name := range deleted {
		if i, ok := m.search(name); ok {
			gone[i] = true
		}
	}
	for _, entry := range changed {
		if i, ok := m.search(entry.Path); ok {
			gone[i] = true
		}
		if entry.Kind != Dir {
			for i, end := m.span(entry.Path); i < end; i++ {
				gone[i] = true
			}
		}
		for parent := range Parents(entry.Path) {
			if i, ok := m.search(parent); ok && m[i].Kind != Dir {
				gone[i] = true
			}
		}
	}
	// The two are merged, since sorting a large manifest anew would cost more than all the rest.
	changed = slices.Clone(changed)
	changed.sort()
	changed = slices.CompactFunc(changed, func(a, b Entry) bool { return a.Path == b.Path })
	result := make(Manifest, 0, len(m)+len(changed))
	from := 0
	for _, entry := range changed {
		to, _ := m.search(entry.Path)
		result, from = append(appendKept(result, m[from:to], gone[from:to]), entry), to
	}
	return appendKept(result, m[from:], gone[from:])
}

// appendKept appends the entries that are not gone, copying each run of them at once.
func appendKept(result, entries Manifest, gone []bool) Manifest {
	for i := slices.Index(gone, true); i >= 0; i = slices.Index(gone, true) {
		result, entries, gone = append(result, entries[:i]...), entries[i+1:], gone[i+1:]
	}
	return append(result, entries...)
}
