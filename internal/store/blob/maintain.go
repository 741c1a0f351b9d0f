package blob

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/internal/store/disk"
)

// Live calls keep for each blob that the owner's records name, repeats
// allowed. It must read the records when it is called, not before.
type Live func(keep func(filetree.Hash)) error

// Usage counts blobs and their bytes.
type Usage struct {
	Blobs int
	Bytes int64
}

// Plus returns the sum of two usages.
func (u Usage) Plus(other Usage) Usage { return Usage{u.Blobs + other.Blobs, u.Bytes + other.Bytes} }

func (u *Usage) add(size int64) {
	u.Blobs++
	u.Bytes += size
}

// Pause waits for a sweep, check or backup in progress, and holds off others
// until resume is called. No blob disappears meanwhile.
func (s *Store) Pause(ctx context.Context) (resume func(), err error) {
	return s.leases.Lock(ctx)
}

// Sweep removes the blobs that are not live and were not leased at any time
// during the sweep, and returns what it freed. Writers and readers carry on.
// If live fails, nothing is removed.
func (s *Store) Sweep(ctx context.Context, live Live) (Usage, error) {
	resume, err := s.Pause(ctx)
	if err != nil {
		return Usage{}, err
	}
	defer resume()
	return s.medium.sweep(ctx, live)
}

func liveSet(live Live) (hashSet, error) {
	hashes := hashSet{}
	if err := live(func(hash filetree.Hash) { hashes[hash] = struct{}{} }); err != nil {
		return nil, fmt.Errorf("list live blobs: %w", err)
	}
	return hashes, nil
}

// inParallel calls work for each item, up to limit at once, and stops at the first error.
func inParallel[T any](ctx context.Context, limit int, items iter.Seq[T], work func(context.Context, T) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for item := range items {
		if groupCtx.Err() != nil {
			break
		}
		group.Go(func() error { return work(groupCtx, item) })
	}
	err := group.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Report is the result of Verify.
type Report struct {
	// Intact counts the live blobs whose bytes have their hash.
	Intact Usage
	// Bad says of each other live blob whether it is "missing", "unreadable"
	// or "damaged". Storing its content again mends it.
	Bad map[filetree.Hash]string
}

// Verify reads every live blob and compares it with its hash.
func (s *Store) Verify(ctx context.Context, live Live) (Report, error) {
	resume, err := s.Pause(ctx)
	if err != nil {
		return Report{}, err
	}
	defer resume()
	hashes, err := liveSet(live)
	if err != nil {
		return Report{}, err
	}
	var mu sync.Mutex
	report := Report{Bad: map[filetree.Hash]string{}}
	limit := s.medium.parallelism()
	err = inParallel(ctx, limit, maps.Keys(hashes), func(ctx context.Context, hash filetree.Hash) error {
		size, flaw, err := s.examine(ctx, hash)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		if flaw == "" {
			report.Intact.add(size)
			return nil
		}
		report.Bad[hash] = flaw
		return s.medium.distrust(hash)
	})
	if err != nil {
		return Report{}, err
	}
	return report, nil
}

// examine says what is wrong with a blob, if anything is. An outage says nothing about it, and is an error.
func (s *Store) examine(ctx context.Context, hash filetree.Hash) (size int64, flaw string, err error) {
	digest := sha256.New()
	err = s.medium.read(ctx, hash, iofunc.Writer(func(data []byte) (int, error) {
		size += int64(len(data))
		return digest.Write(data)
	}))
	switch {
	case ctx.Err() != nil:
		return 0, "", context.Cause(ctx)
	case errors.Is(err, fault.StoreUnavailable):
		return 0, "", err
	case errors.Is(err, fs.ErrNotExist):
		flaw = "missing"
	case err != nil:
		flaw = "unreadable"
	case filetree.Hash(digest.Sum(nil)) != hash:
		flaw = "damaged"
	}
	return size, flaw, nil
}

// all returns every blob in the store, live or not.
func (s *Store) all(ctx context.Context) (hashSet, error) {
	hashes := hashSet{}
	return hashes, s.medium.each(ctx, func(hash filetree.Hash) error {
		hashes[hash] = struct{}{}
		return nil
	})
}

// CopyTo makes a durable copy of the store in a new blob folder. Called within a
// Pause, it copies every blob that a record named at any time since the pause
// began, and with them whatever the next sweep would have removed.
func (s *Store) CopyTo(ctx context.Context, dir string) (Usage, error) {
	hashes, err := s.all(ctx)
	if err = errors.Join(err, os.Mkdir(dir, 0o700)); err != nil {
		return Usage{}, err
	}
	var (
		mu     sync.Mutex
		copied Usage
	)
	err = inParallel(ctx, concurrentSyncs, maps.Keys(hashes), func(ctx context.Context, hash filetree.Hash) error {
		size, err := s.copyFile(ctx, hash, filepath.Join(dir, hash.Hex()))
		if errors.Is(err, errLost) {
			// The copy lacks what the store lacks, and Verify says so of both.
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		copied.add(size)
		return err
	})
	if err != nil {
		return Usage{}, disk.Classify(err)
	}
	return copied, disk.Sync(dir)
}

func (s *Store) copyFile(ctx context.Context, hash filetree.Hash, target string) (size int64, err error) {
	if !s.medium.link(hash, target) {
		file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return 0, err
		}
		if err := errors.Join(s.medium.read(ctx, hash, file), file.Close()); err != nil {
			_ = os.Remove(target)
			return 0, err
		}
	}
	info, err := os.Stat(target)
	if err != nil {
		return 0, err
	}
	return info.Size(), disk.Sync(target)
}
