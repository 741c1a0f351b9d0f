package guest

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

const (
	whyTooLarge   = "past the limit on the size or number of changes"
	whySpecial    = "a pipe, socket or device"
	whyGone       = "no such file"
	whyUnreadable = "unreadable"
	whyBadName    = "its name or target is too long or not UTF-8"
)

// change is an entry that differs from what was placed.
type change struct {
	filetree.Entry
	// sparseOrLinked marks a file that takes less room than its size: it is sparse, or a hard link.
	sparseOrLinked bool
	fits           bool
	fingerprint    fingerprint
}

// scan compares a folder with what was placed in it.
type scan struct {
	*folder
	changes []change
	// hints, if set, limit the scan to what may have changed.
	hints *hints
	// found counts the placed entries that are still there.
	found int
	// settled is the time before which a file's times can be trusted to change with its next use.
	// The kernel's clock is coarse, so a later use may get the same ones.
	settled unix.Timespec
	// unlocked holds the folders whose modes were changed, so that they could be read.
	unlocked []filetree.Entry
	skipped  protocol.SkipList
	// skippedContent means that a skipped path may hold content. The script may have moved a file
	// there, so no deletion is reported.
	skippedContent bool
}

// untouchedAndEmpty reports cheaply that there can be no changes.
func (f *folder) untouchedAndEmpty() bool {
	if len(f.placed) > 0 {
		return false
	}
	names, err := f.listNames(".")
	return err == nil && len(names) == 0
}

func (f *folder) listNames(dir string) (names []string, err error) {
	file, err := f.open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var buffer [8 << 10]byte
	for {
		n, err := unix.ReadDirent(int(file), buffer[:])
		if n <= 0 {
			slices.Sort(names)
			return names, err
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
}

// sendChanges writes the changed entries in depth-first order, then the deletions, then what it
// left out. The next call finds only what has changed since, and what this one left out.
func (f *folder) sendChanges(w io.Writer, maxBytes int64) error {
	f.scans++
	s := &scan{folder: f, settled: filetree.TimeOf(time.Now().Add(-20 * time.Millisecond)).Timespec()}
	if f.watcher != nil {
		s.hints = f.watcher.take(f)
	}
	defer func() {
		// What was left out must be found again.
		isLoss := func(skipped filetree.Skipped) bool { return !skipped.Special }
		if f.watcher != nil && slices.ContainsFunc(s.skipped.Items(), isLoss) {
			f.watcher.blind = true
		}
		for _, dir := range slices.Backward(s.unlocked) {
			_ = f.chmod(dir.Path, dir.Mode)
		}
	}()
	if f.tops == nil {
		_ = unix.Fchmod(f.fd, 0o755) // the script may have locked it
		s.visitChildren(".")
	}
	for _, top := range f.tops {
		s.visitChildren(top)
	}
	missing := s.missing()

	budget := protocol.NewBudget(maxBytes)
	s.chooseWithinBudget(budget)
	for _, change := range s.changes {
		if err := s.send(w, change); err != nil {
			return err
		}
	}
	for _, name := range s.deletions(missing) {
		if !budget.Spend(filetree.Entry{Path: name}) {
			s.skipped.Add(name, whyTooLarge)
			continue
		}
		delete(f.placed, name)
		if err := protocol.Send(w, &protocol.Deleted{Path: name}); err != nil {
			return err
		}
	}
	for _, skipped := range s.skipped.Items() {
		skipped.Path = shorten(skipped.Path)
		if err := protocol.Send(w, &protocol.Skipped{Skipped: skipped}); err != nil {
			return err
		}
	}
	return nil
}

// missing returns the placed paths that the scan did not find, in order.
func (s *scan) missing() (names []string) {
	// Going through all that was placed is needed only if a whole folder may be gone.
	candidates := maps.Keys(s.placed)
	if s.hints != nil {
		anyFolder := false
		for name := range s.hints.replaced {
			anyFolder = anyFolder || s.placed[name] != nil && s.placed[name].Kind == filetree.Dir
		}
		if !anyFolder {
			candidates = maps.Keys(s.hints.replaced)
		}
	} else if s.found == len(s.placed) {
		return nil
	}
	for name := range candidates {
		if record := s.placed[name]; record != nil && record.seen != s.scans && (s.hints == nil || s.hints.covers(name)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// chooseWithinBudget marks the changes that fit. Ordinary files go first, so that a huge sparse
// file cannot crowd them out.
func (s *scan) chooseWithinBudget(budget *protocol.Budget) {
	for _, sparseOrLinked := range []bool{false, true} {
		for i := range s.changes {
			if change := &s.changes[i]; change.sparseOrLinked == sparseOrLinked {
				change.fits = budget.Spend(change.Entry)
			}
		}
	}
}

func (s *scan) deletions(deleted []string) []string {
	if !s.skippedContent {
		return deleted
	}
	var fits []filetree.Entry
	for _, change := range s.changes {
		if change.fits {
			fits = append(fits, change.Entry)
		}
	}
	return s.skipped.Withhold(deleted, fits)
}

// skipContent skips a path that may hold content.
func (s *scan) skipContent(name, why string) {
	s.skipped.Add(name, why)
	s.skippedContent = true
}

// visitChildren visits what is in a folder, or what may have changed there.
func (s *scan) visitChildren(dir string) {
	var children []string
	if s.hints != nil && !s.hints.covers(dir) {
		children = slices.Sorted(slices.Values(s.hints.children[dir]))
	} else {
		if s.watcher != nil {
			s.watcher.add(s.folder, dir)
		}
		var err error
		if children, err = s.listNames(dir); err != nil && !errors.Is(err, unix.ENOENT) {
			s.skipContent(dir, whyUnreadable)
		}
	}
	for _, child := range children {
		s.visit(path.Join(dir, child))
	}
}

// visit compares the entry at name, and all beneath it, with what was placed.
func (s *scan) visit(name string) {
	var stat unix.Stat_t
	entry, why := s.describe(name, &stat)
	switch why {
	case "":
	case whyGone:
		return
	case whySpecial:
		s.skipped.AddSpecial(name)
		return
	default:
		s.skipped.Add(name, why)
		s.skippedContent = s.skippedContent || why == whyUnreadable || s.holdsContent(name, &stat)
		return
	}
	old := s.placed[name]
	if old != nil {
		old.seen = s.scans
		s.found++
	}
	target, borrowed := s.borrowed[name]
	borrowed = borrowed && old == nil && entry.Kind != filetree.File && entry.Target == target
	changed := !borrowed && (old == nil || old.Undated() != entry.Undated() || old.timeChanged(entry))

	now := fingerprintOf(&stat)
	if entry.Kind == filetree.File && !changed && old.fingerprint != now {
		if changed = !s.hasSum(entry, old.sum); !changed {
			old.fingerprint = s.trusted(now)
		}
	}
	if changed {
		sparseOrLinked := entry.Kind == filetree.File && (stat.Blocks*512 < stat.Size || stat.Nlink > 1)
		s.changes = append(s.changes, change{Entry: entry, sparseOrLinked: sparseOrLinked, fingerprint: s.trusted(now)})
	}
	if entry.Kind != filetree.Dir {
		return
	}
	if entry.Mode&0o500 != 0o500 && s.chmod(name, 0o700) == nil {
		s.unlocked = append(s.unlocked, entry)
	}
	before := s.found + len(s.changes)
	s.visitChildren(name)
	// With its contents gone, nothing else would imply the folder.
	if !changed && old != nil && old.implied && s.found+len(s.changes) == before {
		if names, err := s.listNames(name); err == nil && len(names) == 0 {
			s.changes = append(s.changes, change{Entry: entry})
		}
	}
}

// trusted returns the fingerprint, or one that matches no file if the next use may not change it.
func (s *scan) trusted(f fingerprint) fingerprint {
	// With relatime, only the first access after a change is recorded.
	stuck := s.relatime && f.accessed.Nano() > max(f.modified.Nano(), f.changed.Nano())
	if stuck || max(f.accessed.Nano(), f.changed.Nano()) >= s.settled.Nano() {
		return fingerprint{}
	}
	return f
}

func (s *scan) holdsContent(name string, stat *unix.Stat_t) bool {
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		names, err := s.listNames(name)
		return err != nil || len(names) > 0
	}
	return stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Size > 0
}

// describe returns the entry at name, or why a tree cannot hold it.
func (f *folder) describe(name string, stat *unix.Stat_t) (filetree.Entry, string) {
	if err := unix.Fstatat(f.fd, name, stat, unix.AT_SYMLINK_NOFOLLOW); errors.Is(err, unix.ENOENT) {
		return filetree.Entry{}, whyGone
	} else if err != nil {
		return filetree.Entry{}, whyUnreadable
	}
	entry := filetree.Entry{
		Path: name, Mode: fs.FileMode(stat.Mode).Perm(), Size: stat.Size, Modified: filetree.ModifiedAt(stat),
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFDIR:
		entry.Kind = filetree.Dir
	case unix.S_IFLNK:
		entry.Kind = filetree.Link
		entry.Target, _ = os.Readlink(f.path(name)) // Clean refuses an empty one
	default:
		return filetree.Entry{}, whySpecial
	}
	entry, err := entry.Clean()
	if err != nil {
		return filetree.Entry{}, whyBadName
	}
	return entry, ""
}

// read opens a file whatever its mode. It puts the mode back, which other
// links to the file share.
func (s *scan) read(entry filetree.Entry) (descriptor, error) {
	if entry.Mode&0o400 == 0 && s.chmod(entry.Path, 0o400) == nil {
		defer func() { _ = s.chmod(entry.Path, entry.Mode) }()
	}
	return s.open(entry.Path)
}

func (s *scan) hasSum(entry filetree.Entry, want uint64) bool {
	file, err := s.read(entry)
	if err != nil {
		return false
	}
	defer file.Close()
	sum, err := s.sum(file, entry.Size)
	return err == nil && sum == want
}

// send sends a change, and records it as placed.
func (s *scan) send(w io.Writer, change change) error {
	if !change.fits {
		s.skipContent(change.Path, whyTooLarge)
		return nil
	}
	record := &placed{Entry: change.Entry, fingerprint: change.fingerprint, seen: s.scans}
	var content io.Reader = zeros{}
	if change.Size > 0 {
		file, err := s.read(change.Entry)
		if err != nil {
			s.skipContent(change.Path, whyUnreadable)
			return nil
		}
		defer file.Close()
		s.noteCompiled(change.Path, int(file))
		content = padded(file)
	}
	s.placed[change.Path] = record
	err := protocol.Send(w, &protocol.Entry{Entry: change.Entry})
	if err == nil {
		record.sum, err = s.sum(io.TeeReader(content, w), change.Size)
	}
	return err
}

// padded yields zeros once a file ends or fails. A session's process can shorten a file after its
// size has been sent, and the next scan then sends it again.
func padded(file io.Reader) io.Reader {
	return iofunc.Reader(func(p []byte) (int, error) {
		if n, _ := file.Read(p); n > 0 {
			return n, nil
		}
		file = zeros{}
		return file.Read(p)
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
