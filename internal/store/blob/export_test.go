package blob

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
)

func (s *Store) StagingDir() string { return s.medium.stagingDir() }

func (s *Store) Cache() *Cache { return s.medium.(*shared).cache }

func (s *Store) EmptyCache() {
	if bucket, ok := s.medium.(*shared); ok {
		bucket.cache.drop(func(cacheKey) bool { return true })
	}
}

// Spoil replaces a blob's durable bytes behind the store's back, or removes them if there is no text.
func (s *Store) Spoil(hash filetree.Hash, text string) error {
	if folder, ok := s.medium.(local); ok {
		if text == "" {
			return os.Remove(folder.path(hash))
		}
		return os.WriteFile(folder.path(hash), []byte(text), 0o600)
	}
	ctx, bucket := context.Background(), s.medium.(*shared)
	object, err := bucket.find(ctx, hash)
	if err = errors.Join(err, bucket.objects.Delete(ctx, bucket.nameOf(object))); err != nil || text == "" {
		return err
	}
	return bucket.objects.Put(ctx, bucket.nameOf(object), io.NewSectionReader(strings.NewReader(text), 0, int64(len(text))))
}

// LoseLease does what the eviction of its replica does to a batch.
func (b *Batch) LoseLease() { b.lease.Release() }

// BeforeCondemning holds up a sweep after it has found out what is in use.
func (s *Store) BeforeCondemning(do func()) {
	bucket := s.medium.(*shared)
	bucket.index = slowIndex{bucket.index, do}
}

type slowIndex struct {
	Index
	do func()
}

func (x slowIndex) Condemn(ctx context.Context, objects []Object) ([]Object, error) {
	x.do()
	return x.Index.Condemn(ctx, objects)
}
