package guest

import (
	"errors"
	"hash/maphash"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// folder fills a directory and remembers what it put there. A session's processes may change it
// meanwhile. They can then only spoil their own files, since the init has no more rights than they.
type folder struct {
	root string
	// fd is the open folder. Paths are relative to it, since an absolute path passes through the
	// image's root, which is slow on a FUSE file system.
	fd int
	// tops, if set, are the only names in root that belong to the folder.
	tops   []string
	placed map[string]*placed
	// borrowed has the targets of the links that are there only for the script's sake, and "" for the
	// folders that hold them.
	borrowed map[string]string
	// fresh holds what has been put since the times were last finished.
	fresh []*placed
	// relatime says that the scratch folders are mounted so, as a pod's are.
	relatime bool
	// scans counts the searches for changes.
	scans int
	// watcher is nil unless the folder is a session's, and large.
	watcher *watcher
	// mapped is what noteMapped was last given.
	mapped []string
	seed   maphash.Seed
	// copyTime is every file's time of access, and the time of an entry that came with none.
	copyTime filetree.Time
	// compiled holds the seconds at which the .pyc files here say that their sources were modified.
	compiled map[uint32]bool
}

// placed is an entry as the daemon last sent it or heard of it.
type placed struct {
	filetree.Entry
	// implied marks a folder that was made only to hold something.
	implied     bool
	fingerprint fingerprint
	sum         uint64
	// seen is the last scan that found it.
	seen int
}

// fingerprint stays the same as long as a file is not written, replaced or even read, which saves
// comparing its content. Reading counts, because on tmpfs a write through mmap changes no time but
// that of access.
type fingerprint struct {
	inode                       uint64
	accessed, modified, changed unix.Timespec
}

func fingerprintOf(stat *unix.Stat_t) fingerprint {
	return fingerprint{stat.Ino, stat.Atim, stat.Mtim, stat.Ctim}
}

func makeFolder(root string) (*folder, error) {
	if err := os.Mkdir(root, 0o755); err != nil && root != protocol.SkillsDir {
		return nil, err
	}
	return openFolder(root)
}

func openFolder(root string, tops ...string) (*folder, error) {
	fd, err := unix.Open(root, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: root, Err: err}
	}
	var disk unix.Statfs_t
	return &folder{
		relatime: unix.Statfs(protocol.WorkspaceDir, &disk) != nil || disk.Flags&unix.ST_RELATIME != 0,
		root:     strings.TrimSuffix(root, "/"),
		fd:       fd,
		tops:     tops,
		placed:   map[string]*placed{},
		borrowed: map[string]string{},
		seed:     maphash.MakeSeed(),
		compiled: map[uint32]bool{},
	}, nil
}

func (f *folder) path(name string) string { return f.root + "/" + name }

func (f *folder) chmod(name string, mode fs.FileMode) error {
	return unix.Fchmodat(f.fd, name, uint32(mode), 0)
}

// open opens for reading, and leaves the time of access alone. It does not wait for a pipe that has
// just taken a file's place.
func (f *folder) open(name string) (descriptor, error) {
	fd, err := unix.Openat(f.fd, name, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NOFOLLOW|unix.O_NOATIME|unix.O_NONBLOCK, 0)
	return descriptor(fd), err
}

// put writes an entry whose path has been cleaned. It replaces whatever is in its way.
func (f *folder) put(entry filetree.Entry, content io.Reader) error {
	if err := f.makeParents(entry.Path); err != nil {
		return err
	}
	old := f.placed[entry.Path]
	if old != nil && (old.Kind != filetree.Dir || entry.Kind != filetree.Dir) {
		if err := f.remove(entry.Path); err != nil {
			return err
		}
	}
	delete(f.borrowed, entry.Path)
	record := &placed{Entry: entry}
	err := f.create(record, content)
	// These come before any content is read, from what a session's processes did since the last scan.
	for _, obstacle := range []unix.Errno{unix.EEXIST, unix.ENOENT, unix.ENOTDIR, unix.EACCES} {
		if errors.Is(err, obstacle) {
			err = errors.Join(f.clearWay(entry.Path), f.create(record, content))
			break
		}
	}
	if err != nil {
		return &fs.PathError{Op: "write", Path: f.path(entry.Path), Err: err}
	}
	f.placed[entry.Path], f.fresh = record, append(f.fresh, record)
	return nil
}

func (f *folder) create(record *placed, content io.Reader) error {
	switch record.Kind {
	case filetree.Dir:
		// The owner keeps its rights, since the folder's contents come after it.
		record.Mode |= 0o700
		if err := unix.Mkdirat(f.fd, record.Path, uint32(record.Mode)); err != nil && !f.isDir(record.Path) {
			return err
		}
		return f.chmod(record.Path, record.Mode)
	case filetree.Link:
		if err := unix.Symlinkat(record.Target, f.fd, record.Path); err != nil {
			return err
		}
		return f.setTimes(record.Entry)
	default:
		return f.write(record, content)
	}
}

func (f *folder) isDir(name string) bool {
	var stat unix.Stat_t
	return unix.Fstatat(f.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

// clearWay makes a path's parents writable folders, and removes what is at the path.
func (f *folder) clearWay(name string) error {
	for parent := range filetree.Parents(name) {
		if !f.isDir(parent) {
			if err := errors.Join(f.removeAll(parent), unix.Mkdirat(f.fd, parent, 0o755)); err != nil {
				return err
			}
		} else if unix.Faccessat(f.fd, parent, unix.W_OK|unix.X_OK, 0) != nil {
			_ = f.chmod(parent, 0o755)
		}
	}
	return f.removeAll(name)
}

func (f *folder) makeParents(name string) error {
	parent := path.Dir(name)
	if old := f.placed[parent]; parent == "." || slices.Contains(f.tops, parent) || old != nil && old.Kind == filetree.Dir {
		return nil
	}
	if err := f.put(filetree.Entry{Path: parent, Kind: filetree.Dir, Mode: 0o755}, nil); err != nil {
		return err
	}
	f.placed[parent].implied = true
	return nil
}

// remove removes a path and all beneath it, and forgets them.
func (f *folder) remove(name string) error {
	if old := f.placed[name]; old != nil && old.Kind == filetree.Dir {
		prefix := name + "/"
		maps.DeleteFunc(f.placed, func(other string, _ *placed) bool { return strings.HasPrefix(other, prefix) })
	}
	delete(f.placed, name)
	if f.removeAll(name) == nil {
		return nil
	}
	return f.clearWay(name)
}

// removeAll is os.RemoveAll for folders that may be read-only, as Go's module cache is.
func (f *folder) removeAll(name string) error {
	if os.RemoveAll(f.path(name)) == nil {
		return nil
	}
	_ = filepath.WalkDir(f.path(name), func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(f.path(name))
}

// write makes a file, and records its checksum and fingerprint.
func (f *folder) write(record *placed, content io.Reader) error {
	fd, err := unix.Openat(f.fd, record.Path, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if record.sum, err = f.sum(io.TeeReader(content, descriptor(fd)), record.Size); err != nil {
		return err
	}
	f.noteCompiled(record.Path, fd)
	var stat unix.Stat_t
	err = errors.Join(unix.Fchmod(fd, uint32(record.Mode)), f.setTimes(record.Entry), unix.Fstat(fd, &stat))
	record.fingerprint = fingerprintOf(&stat)
	return err
}

// sum returns a checksum of exactly size bytes. The script cannot know its seed.
func (f *folder) sum(content io.Reader, size int64) (uint64, error) {
	var hash maphash.Hash
	hash.SetSeed(f.seed)
	copied, err := filetree.Copy(&hash, io.LimitReader(content, size))
	if err == nil && copied < size {
		err = io.ErrUnexpectedEOF
	}
	return hash.Sum64(), err
}

// descriptor is an open file that stays out of Go's poller, which would cost four more system calls.
type descriptor int

func (d descriptor) Close() error { return unix.Close(int(d)) }

func (d descriptor) Read(p []byte) (int, error) {
	n, err := unix.Read(int(d), p)
	if n == 0 && len(p) > 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

func (d descriptor) Write(p []byte) (int, error) {
	for written := 0; written < len(p); {
		n, err := unix.Write(int(d), p[written:])
		if err != nil && !errors.Is(err, unix.EINTR) {
			return written, err
		}
		written += max(n, 0)
	}
	return len(p), nil
}
