package blob

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

const (
	// concurrentRequests is how many objects one call moves at once.
	concurrentRequests = 16
	// objectsPerStep bounds the objects in one transaction of the index.
	objectsPerStep = 1000
)

// shared keeps blobs as objects that all replicas reach.
//
// Nothing can recall a request to a bucket, so a replica's delete may arrive long after the others
// have given it up for dead. Each upload of a blob therefore gets a name of its own, and the index
// says which are in use. An object is deleted only once the index has it as garbage, which is final.
// Objects that the index does not list, such as another installation's, are never touched.
type shared struct {
	// name sets this store's objects apart from the other stores'.
	name    string
	objects Objects
	index   Index
	leases  Leases
	cache   *Cache
}

// NewShared returns a handle on the store of this name among objects.
func NewShared(name string, objects Objects, index Index, leases Leases, cache *Cache, collector *Collector) *Store {
	return newStore(&shared{name, objects, index, leases, cache}, leases, collector)
}

func (s *shared) nameOf(object Object) string {
	return s.name + "/" + object.Hash.Hex() + "." + object.Upload
}

func (s *shared) stagingDir() string { return s.cache.stagingDir() }

// has leaves the question to commit, which asks it of all blobs at once.
func (s *shared) has(Lease, filetree.Hash, int64) (bool, error) { return false, nil }

func (s *shared) commit(lease Lease, staged map[filetree.Hash]stagedFile) error {
	hashes := slices.Collect(maps.Keys(staged))
	joined := make([]byte, 0, len(hashes)*hashBytes)
	for _, hash := range hashes {
		joined = append(joined, hash[:]...)
	}
	if err := lease.Add(joined); err != nil {
		return fmt.Errorf("lease blobs: %w", err)
	}
	for step := range slices.Chunk(hashes, objectsPerStep) {
		// What the first round finds lost, the second uploads.
		for len(step) > 0 {
			var err error
			if step, err = s.store(context.Background(), step, staged); err != nil {
				return err
			}
		}
	}
	for hash, file := range staged {
		s.cache.adopt(cacheKey{s.name, hash}, file)
	}
	return nil
}

// store uploads the blobs that the index lacks. Of the others it returns those whose objects prove lost.
func (s *shared) store(
	ctx context.Context, hashes []filetree.Hash, staged map[filetree.Hash]stagedFile,
) (lost []filetree.Hash, err error) {
	upload, wanted := rand.Text()[:16], make([]Object, len(hashes))
	for i, hash := range hashes {
		wanted[i] = Object{Hash: hash, Upload: upload, Size: staged[hash].size}
	}
	stored, err := s.index.Claim(ctx, wanted)
	if err != nil {
		return nil, err
	}
	var (
		mu      sync.Mutex
		written []Object
	)
	err = inParallel(ctx, concurrentRequests, slices.Values(wanted), func(ctx context.Context, object Object) error {
		earlier, listed := stored[object.Hash]
		if !listed {
			mu.Lock()
			written = append(written, object)
			mu.Unlock()
			return s.upload(ctx, object, staged[object.Hash].path)
		}
		size, err := s.objects.Size(ctx, s.nameOf(earlier))
		if err = classify(err); (err == nil && size == object.Size) || (err != nil && !errors.Is(err, errLost)) {
			return err
		}
		mu.Lock()
		lost = append(lost, object.Hash)
		mu.Unlock()
		return s.index.Distrust(ctx, earlier)
	})
	if err != nil || len(written) == 0 {
		return lost, err
	}
	ok, err := s.index.Publish(ctx, written)
	if err == nil && !ok {
		err = fault.New(fault.StoreUnavailable,
			"the daemon lost touch with its database while it stored files: try again")
	}
	return lost, err
}

func (s *shared) upload(ctx context.Context, object Object, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return classify(s.objects.Put(ctx, s.nameOf(object), io.NewSectionReader(file, 0, object.Size)))
}

func (s *shared) distrust(hash filetree.Hash) error {
	s.cache.doubt(cacheKey{s.name, hash})
	found, err := s.index.Find(context.Background(), []filetree.Hash{hash})
	if object, ok := found[hash]; ok {
		return s.index.Distrust(context.Background(), object)
	}
	return err
}

func (s *shared) sweep(ctx context.Context, live Live) (freed Usage, err error) {
	// The versions are read first. A writer that relies on an object before this has its lease or
	// its record seen below, and one that does so later makes Condemn spare the object. So nothing
	// depends on how long the rest takes, or on this replica's still being a member by then.
	listed, err := s.index.All(ctx)
	if err != nil {
		return Usage{}, err
	}
	kept, leased, err := s.inUse(live)
	if err != nil {
		return Usage{}, err
	}
	s.cache.drop(func(key cacheKey) bool { return key.store == s.name && !kept.has(key.hash) && !leased.has(key.hash) })
	unused := slices.DeleteFunc(listed, func(object Object) bool {
		// An unfinished upload is of use only to a writer.
		return object.State != Garbage && (leased.has(object.Hash) || object.State != Writing && kept.has(object.Hash))
	})
	for step := range slices.Chunk(unused, objectsPerStep) {
		garbage, err := s.index.Condemn(ctx, step)
		if err != nil {
			return freed, err
		}
		err = inParallel(ctx, concurrentRequests, slices.Values(garbage), s.delete)
		if err == nil {
			err = s.index.Forget(ctx, garbage)
		}
		if err != nil {
			return freed, err
		}
		for _, object := range garbage {
			freed.add(object.Size)
		}
	}
	return freed, nil
}

func (s *shared) delete(ctx context.Context, object Object) error {
	return classify(s.objects.Delete(ctx, s.nameOf(object)))
}

// inUse returns the blobs that records name, and those that were leased at any time while it read the records.
func (s *shared) inUse(live Live) (named, leased hashSet, err error) {
	stop, err := s.leases.Watch()
	if err != nil {
		return nil, nil, err
	}
	defer stop()
	if named, err = liveSet(live); err != nil {
		return nil, nil, err
	}
	leased = hashSet{}
	return named, leased, s.leases.Decide(filetree.Hash{}, func(watched [][]byte) (bool, error) {
		leased.addJoined(watched)
		return false, nil
	})
}

func (s *shared) each(ctx context.Context, visit func(filetree.Hash) error) error {
	listed, err := s.index.All(ctx)
	for i := 0; i < len(listed) && err == nil; i++ {
		if listed[i].State == Stored || listed[i].State == Suspect {
			err = visit(listed[i].Hash)
		}
	}
	return err
}

func (s *shared) read(ctx context.Context, hash filetree.Hash, to io.Writer) error {
	// A check of the store is also the time to doubt this replica's copy.
	s.cache.doubt(cacheKey{s.name, hash})
	object, err := s.find(ctx, hash)
	if err != nil {
		return err
	}
	return classify(s.objects.Get(ctx, s.nameOf(object), to))
}

func (s *shared) find(ctx context.Context, hash filetree.Hash) (Object, error) {
	found, err := s.index.Find(ctx, []filetree.Hash{hash})
	object, ok := found[hash]
	if err == nil && !ok {
		err = errLost
	}
	return object, err
}

func (s *shared) link(filetree.Hash, string) bool { return false }

func (s *shared) parallelism() int { return concurrentRequests }
