package localdir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// watcher learns from inotify which paths have changed. It reads the kernel's queue only
// when asked, and to its end. So it knows of every change that was made before the
// question, which a library that delivers events on a channel cannot promise.
//
// A nil watcher reports nothing.
type watcher struct {
	file    *os.File // nil once some folder could not be watched
	fd      int
	folders map[int32]string
}

// newWatcher returns nil if the system gives none.
func newWatcher() *watcher {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil
	}
	return &watcher{file: os.NewFile(uintptr(fd), "inotify"), fd: fd, folders: map[int32]string{}}
}

// add watches a folder beneath top. It must come before the folder is listed.
func (w *watcher) add(top, name string) {
	if w == nil || w.file == nil {
		return
	}
	const events = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_ATTRIB |
		unix.IN_CLOSE_WRITE | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW | unix.IN_EXCL_UNLINK
	dir := filepath.Join(top, name)
	id, err := unix.InotifyAddWatch(w.fd, dir, events)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.EACCES):
		// The scan cannot list it either, and its parent reports when that changes.
	case err != nil || !isLocal(dir):
		w.close()
	default:
		w.folders[int32(id)] = name
	}
}

// isLocal reports whether all changes to a folder pass through this kernel. Those of
// another host, or of a virtual machine's host, raise no event.
func isLocal(dir string) bool {
	const zfsMagic = 0x2fc12fc1
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return false
	}
	switch uint32(stat.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.BCACHEFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfsMagic:
		return true
	}
	return false
}

// changes returns the paths that have changed since the last call, and whether those are all.
func (w *watcher) changes() (paths []string, all bool) {
	if w == nil || w.file == nil {
		return nil, false
	}
	buffer := make([]byte, 64<<10)
	// The bound ends the loop beside a program that writes faster than this reads.
	for range maxEntries / 1000 {
		n, err := unix.Read(w.fd, buffer)
		if err != nil {
			return paths, errors.Is(err, unix.EAGAIN)
		}
		for events := buffer[:n]; len(events) > 0; {
			id, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
			name := bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")
			switch dir, watched := w.folders[id]; {
			case mask&(unix.IN_Q_OVERFLOW|unix.IN_UNMOUNT) != 0, mask&unix.IN_IGNORED != 0 && dir == ".":
				return nil, false
			case mask&unix.IN_IGNORED != 0:
				delete(w.folders, id)
			case watched && len(name) > 0:
				paths = append(paths, path.Join(dir, string(name)))
			}
			events = events[end:]
		}
	}
	return nil, false
}

func (w *watcher) close() {
	if w != nil && w.file != nil {
		_ = w.file.Close()
		w.file = nil
	}
}
