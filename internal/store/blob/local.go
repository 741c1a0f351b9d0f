package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/disk"
)

const (
	stagingName  = "staging"
	namesPerRead = 1024
	// concurrentSyncs is how many files are synced at once. A journalling file system serves them all
	// with one commit.
	concurrentSyncs = 32
)

// local keeps each blob as a file in one host's folder, named by its hash.
type local struct {
	dir    string
	leases Leases
}

// Prepare makes a blob folder if need be, and removes what a crash left half
// written. Nothing may be using the folder.
func Prepare(dir string) error {
	staging := filepath.Join(dir, stagingName)
	err := errors.Join(os.RemoveAll(staging), os.MkdirAll(staging, 0o700))
	// The syncs cover a new folder, and names that a killed process never flushed.
	err = errors.Join(err, disk.Sync(dir), disk.Sync(filepath.Dir(dir)))
	if err != nil {
		return disk.Classify(fmt.Errorf("open blob folder: %w", err))
	}
	return nil
}

// New returns a handle on a folder that was prepared.
func New(dir string, leases Leases, collector *Collector) *Store {
	return newStore(local{dir, leases}, leases, collector)
}

func (l local) path(hash filetree.Hash) string { return filepath.Join(l.dir, hash.Hex()) }

func (l local) stagingDir() string { return filepath.Join(l.dir, stagingName) }

func (l local) has(lease Lease, hash filetree.Hash, size int64) (bool, error) {
	// Commit relies on this lease too.
	if err := lease.Add(hash[:]); err != nil {
		return false, fmt.Errorf("lease blob: %w", err)
	}
	// A writer marks a blob as suspect before it names the file, so the file is looked at first.
	if info, err := os.Stat(l.path(hash)); err != nil || info.Size() != size {
		return false, nil //nolint:nilerr // Storing it again mends whatever is wrong.
	}
	suspect, err := l.leases.IsSuspect(hash)
	return err == nil && !suspect, nil
}

// commit syncs the bytes before it gives them their names, so that a named blob is always whole.
func (l local) commit(_ Lease, staged map[filetree.Hash]stagedFile) error {
	paths := make([]string, 0, len(staged))
	for _, file := range staged {
		paths = append(paths, file.path)
	}
	if err := syncAll(paths); err != nil {
		return err
	}
	for hash, file := range staged {
		if err := l.leases.SetSuspect(hash, true); err != nil {
			return err
		}
		if err := os.Rename(file.path, l.path(hash)); err != nil {
			return err
		}
	}
	if err := disk.Sync(l.dir); err != nil {
		return err
	}
	for hash := range staged {
		// A mark that stays only makes the next writer store the blob again.
		_ = l.leases.SetSuspect(hash, false)
	}
	return nil
}

func syncAll(paths []string) error {
	var group errgroup.Group
	group.SetLimit(concurrentSyncs)
	for _, path := range paths {
		group.Go(func() error { return disk.Sync(path) })
	}
	return group.Wait()
}

func (l local) open(hash filetree.Hash) (*os.File, error) { return openFile(l.path(hash)) }

func openFile(path string) (*os.File, error) {
	// To a regular file O_NONBLOCK means nothing, and it spares Go four system calls.
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func (l local) opener(filetree.Manifest) func(filetree.Entry) (*os.File, error) {
	return func(entry filetree.Entry) (*os.File, error) { return l.open(entry.Hash) }
}

func (l local) distrust(hash filetree.Hash) error { return l.leases.SetSuspect(hash, true) }

func (l local) sweep(ctx context.Context, live Live) (Usage, error) {
	// The watch begins before the records are read. A batch that was released before it has its
	// record by now, and the watch sees every other.
	stop, err := l.leases.Watch()
	if err != nil {
		return Usage{}, err
	}
	defer stop()
	kept, err := liveSet(live)
	if err != nil {
		return Usage{}, err
	}
	var freed Usage
	err = l.each(ctx, func(hash filetree.Hash) error {
		if kept.has(hash) {
			return nil
		}
		return l.removeUnlessLeased(hash, kept, &freed)
	})
	return freed, err
}

// removeUnlessLeased removes a blob, unless it has been leased since the sweep began. It adds the
// blobs that it finds leased to kept.
func (l local) removeUnlessLeased(hash filetree.Hash, kept hashSet, freed *Usage) error {
	// An open file's blocks are freed when it is closed, which keeps that slow
	// part from holding up leases.
	file, err := os.Open(l.path(hash))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return l.leases.Decide(hash, func(leased [][]byte) (removed bool, err error) {
		kept.addJoined(leased)
		if kept.has(hash) {
			return false, nil
		}
		if err := os.Remove(file.Name()); err != nil {
			return false, err
		}
		freed.add(info.Size())
		return true, nil
	})
}

// each visits the blobs in the folder, and ignores any other name.
func (l local) each(ctx context.Context, visit func(filetree.Hash) error) error {
	dir, err := os.Open(l.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(namesPerRead)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, name := range names {
			hash, ok := parseName(name)
			if !ok {
				continue
			}
			if err := context.Cause(ctx); err != nil {
				return err
			}
			if err := visit(hash); err != nil {
				return err
			}
		}
	}
}

// parseName returns the hash of the blob whose file has this name.
func parseName(name string) (filetree.Hash, bool) {
	hash, err := filetree.ParseHash("sha256:" + name)
	return hash, err == nil && hash.Hex() == name
}

func (l local) read(_ context.Context, hash filetree.Hash, to io.Writer) error {
	file, err := l.open(hash)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = filetree.Copy(to, file)
	return err
}

// link makes a hard link. That takes no room, and is safe since a blob never changes.
func (l local) link(hash filetree.Hash, target string) bool {
	return os.Link(l.path(hash), target) == nil
}

func (l local) parallelism() int { return 1 }
