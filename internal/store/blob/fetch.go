package blob

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"os"
	"sync/atomic"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/internal/store/disk"
)

// A reader of a tree gets more files ahead with each miss, up to these bounds. So one who
// wants a single file fetches only that, and one who wants all waits for few round trips.
const (
	readAheadGrowth   = 8
	maxReadAheadFiles = 512
	maxReadAheadBytes = 64 << 20
)

func (s *shared) open(hash filetree.Hash) (*os.File, error) {
	return s.cache.open(cacheKey{s.name, hash}, func(to *os.File) error {
		ctx := context.Background()
		object, err := s.find(ctx, hash)
		if err != nil {
			return err
		}
		return s.fetch(ctx, object, to)
	})
}

func (s *shared) opener(manifest filetree.Manifest) func(filetree.Entry) (*os.File, error) {
	var window atomic.Int64
	return func(entry filetree.Entry) (*os.File, error) {
		if !s.cache.has(cacheKey{s.name, entry.Hash}) {
			files := window.Load()
			window.Store(min(max(files, 2)*readAheadGrowth, maxReadAheadFiles))
			// Only an outage is this file's concern. Another's damage shows when that one is read.
			if err := s.readAhead(manifest, entry, int(files)); errors.Is(err, fault.StoreUnavailable) {
				return nil, err
			}
		}
		return s.open(entry.Hash)
	}
}

// readAhead caches up to so many of a manifest's files, from an entry on.
func (s *shared) readAhead(manifest filetree.Manifest, from filetree.Entry, files int) error {
	var wanted []filetree.Hash
	room := min(maxReadAheadBytes, s.cache.limit/4)
	for _, entry := range manifest.From(from.Path) {
		if entry.Kind != filetree.File || s.cache.has(cacheKey{s.name, entry.Hash}) {
			continue
		}
		if room -= cost(entry.Size); room < 0 || len(wanted) == files {
			break
		}
		wanted = append(wanted, entry.Hash)
	}
	if len(wanted) < 2 {
		return nil
	}
	found, err := s.index.Find(context.Background(), wanted)
	if err != nil {
		return err
	}
	fetchOne := func(ctx context.Context, object Object) error {
		// Other readers may be waiting for this fetch, so a neighbour's failure must not cancel it.
		ctx = context.WithoutCancel(ctx)
		key := cacheKey{s.name, object.Hash}
		file, err := s.cache.open(key, func(to *os.File) error { return s.fetch(ctx, object, to) })
		if err != nil {
			return err
		}
		return file.Close()
	}
	return inParallel(context.Background(), concurrentRequests, maps.Values(found), fetchOne)
}

// fetch downloads a blob into an empty file, and checks it against its hash.
func (s *shared) fetch(ctx context.Context, object Object, to *os.File) error {
	for {
		err := s.download(ctx, object, to)
		if !errors.Is(err, errLost) && !errors.Is(err, fault.StoreCorrupt) {
			return err
		}
		// A writer may have replaced the object since it was looked up.
		latest, findErr := s.find(ctx, object.Hash)
		if findErr != nil {
			return findErr
		}
		if latest.Upload == object.Upload {
			// If the mark cannot be made, the next reader or Verify makes it.
			_ = s.index.Distrust(ctx, object)
			return err
		}
		if err := to.Truncate(0); err != nil {
			return err
		}
		object = latest
	}
}

func (s *shared) download(ctx context.Context, object Object, to *os.File) error {
	var writeErr error
	digest, file, left := sha256.New(), io.NewOffsetWriter(to, 0), object.Size
	err := s.objects.Get(ctx, s.nameOf(object), iofunc.Writer(func(data []byte) (written int, err error) {
		if left -= int64(len(data)); left < 0 {
			return 0, corrupt(object.Hash, "damaged")
		}
		digest.Write(data)
		written, writeErr = file.Write(data)
		return written, writeErr
	}))
	switch {
	case writeErr != nil:
		return disk.Classify(writeErr)
	case err == nil && filetree.Hash(digest.Sum(nil)) != object.Hash:
		return corrupt(object.Hash, "damaged")
	}
	return classify(err)
}
