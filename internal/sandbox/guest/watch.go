package guest

import (
	"encoding/binary"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/filetree"
)

// watchFrom is the number of entries from which a session's folder is watched. A smaller one is
// scanned in about a millisecond, and the host has few inotify instances for all containers.
const watchFrom = 500

const (
	writeEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB
	nameEvents  = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO
)

// watcher tells a scan where to look, so that its cost follows what has changed.
type watcher struct {
	fd   int
	dirs map[int32]string
	// blind means that something may have changed with no event, so the next scan must see everything.
	blind bool
	// suspects are files that the next scan must visit, with or without an event.
	suspects []string
}

// hints are the paths that may have changed since the last scan.
type hints struct {
	// children has, for each folder that leads to such a path, the names to visit.
	children map[string][]string
	// replaced holds the paths that may be gone or new, with all beneath them.
	replaced map[string]bool
}

// watchIfLarge starts to watch a folder, unless it is small or the host has no instance to spare.
func (f *folder) watchIfLarge() {
	if f.watcher != nil || len(f.placed) < watchFrom {
		return
	}
	if fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err == nil {
		f.watcher = &watcher{fd: fd, dirs: map[int32]string{}, blind: true}
	}
}

// add watches a folder. It must come before the folder is listed.
func (w *watcher) add(f *folder, dir string) {
	id, err := unix.InotifyAddWatch(w.fd, f.path(dir), writeEvents|nameEvents|unix.IN_ONLYDIR|unix.IN_DONT_FOLLOW)
	if w.blind = w.blind || err != nil; err == nil {
		w.dirs[int32(id)] = dir
	}
}

// eachEvent passes on the events that are waiting.
func (w *watcher) eachEvent(use func(name string, mask uint32)) {
	// Processes may make events as fast as they are read. The kernel keeps those that are left.
	const maxReads = 64
	var buffer [64 << 10]byte
	for range maxReads {
		n, _ := unix.Read(w.fd, buffer[:])
		if n <= 0 {
			return
		}
		for events := buffer[:n]; len(events) > 0; {
			id, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			base := strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00")
			switch events = events[end:]; {
			case mask&unix.IN_Q_OVERFLOW != 0:
				w.blind = true
			case mask&unix.IN_IGNORED != 0:
				delete(w.dirs, id)
			case base != "":
				use(path.Join(w.dirs[id], base), mask)
			}
		}
	}
	w.blind = true
}

// take returns the hints for a scan, or nil if it must see everything.
func (w *watcher) take(f *folder) *hints {
	// An event names only one of a file's hard links. So a file that was written must still be there,
	// with no other name.
	touched, written, replaced := map[string]bool{}, map[string]bool{}, map[string]bool{}
	w.eachEvent(func(name string, mask uint32) {
		touched[name] = true
		if mask&nameEvents != 0 {
			replaced[name] = true
		}
		if mask&unix.IN_ISDIR == 0 {
			w.blind = w.blind || written[name] && mask&(unix.IN_DELETE|unix.IN_MOVED_TO) != 0
			written[name] = mask&(writeEvents|unix.IN_MOVED_TO) != 0
		}
	})
	for _, name := range w.suspects {
		touched[name] = true
	}
	w.suspects = nil
	found, listed := &hints{children: map[string][]string{}, replaced: replaced}, map[string]bool{}
	for name := range touched {
		var stat unix.Stat_t
		if written[name] && (unix.Fstatat(f.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Nlink > 1) {
			w.blind = true
		}
		if record := f.placed[name]; record != nil {
			record.fingerprint = fingerprint{} // a write through mmap may have changed no time
		}
		for _, name := range append(slices.Collect(filetree.Parents(name)), name) {
			if dir := path.Dir(name); !listed[name] {
				listed[name], found.children[dir] = true, append(found.children[dir], path.Base(name))
			}
		}
	}
	if w.blind {
		w.blind = false
		return nil
	}
	return found
}

// covers reports whether a path is at or beneath one that was replaced.
func (h *hints) covers(name string) bool {
	for parent := range filetree.Parents(name) {
		if h.replaced[parent] {
			return true
		}
	}
	return h.replaced[name]
}
