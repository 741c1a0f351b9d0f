package blob

import (
	"context"
	"slices"
	"sync"

	"github.com/skilld/skilld/internal/filetree"
)

// Leases is where all users of one blob folder record which blobs they are using, and which
// they must not trust.
type Leases interface {
	// New returns an empty lease.
	New() Lease
	// Lock lets one sweep, check or backup go on at a time.
	Lock(ctx context.Context) (unlock func(), err error)
	// Watch begins to record every blob that is leased, now or at any moment until stop. It needs the Lock.
	Watch() (stop func(), err error)
	// Decide gives remove what the watch has recorded since the last call, and lets nobody take a
	// lease until remove returns. A blob that was removed is no longer suspect.
	Decide(blob filetree.Hash, remove func(leased [][]byte) (removed bool, err error)) error

	// SetSuspect marks or unmarks a blob that may be in the folder, but must not be used in place
	// of a new copy: its name is not yet durable, or it was found damaged.
	SetSuspect(blob filetree.Hash, suspect bool) error
	// IsSuspect reports whether any user of the folder has marked a blob.
	IsSuspect(blob filetree.Hash) (bool, error)
}

// Lease keeps blobs from being swept.
type Lease interface {
	// Add takes any number of hashes, end to end.
	Add(hashes []byte) error
	// Check fails if the lease has lapsed.
	Check() error
	// Release may be called more than once.
	Release()
}

// manifestID tells manifests apart by their place in memory.
type manifestID struct {
	first  *filetree.Entry
	length int
}

// hold is the lease that all readers of one manifest share, so that a large one is stored once.
type hold struct {
	readers int
	lease   Lease
	take    func() error
}

// Hold keeps a manifest's files from being swept until release is called, which may be done more
// than once. The manifest must not change meanwhile.
//
// The files may have been swept before the call. So after it, check that the record that names them
// still exists.
func (s *Store) Hold(manifest filetree.Manifest) (release func(), err error) {
	if len(manifest) == 0 {
		return func() {}, nil
	}
	id := manifestID{&manifest[0], len(manifest)}
	s.mu.Lock()
	shared := s.holds[id]
	if shared == nil {
		lease := s.leases.New()
		take := sync.OnceValue(func() error { return lease.Add(joinHashes(manifest)) })
		shared = &hold{lease: lease, take: take}
		s.holds[id] = shared
	}
	shared.readers++
	s.mu.Unlock()

	release = sync.OnceFunc(func() {
		s.mu.Lock()
		shared.readers--
		last := shared.readers == 0
		if last {
			delete(s.holds, id)
		}
		s.mu.Unlock()
		if last {
			shared.lease.Release()
		}
	})
	if err := shared.take(); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

const hashBytes = len(filetree.Hash{})

func joinHashes(manifest filetree.Manifest) []byte {
	joined := make([]byte, 0, len(manifest)*hashBytes)
	for i := range manifest {
		joined = append(joined, manifest[i].Hash[:]...)
	}
	return joined
}

func (set hashSet) has(hash filetree.Hash) bool {
	_, ok := set[hash]
	return ok
}

func (set hashSet) addJoined(lists [][]byte) {
	for _, joined := range lists {
		for hash := range slices.Chunk(joined, hashBytes) {
			set[filetree.Hash(hash)] = struct{}{}
		}
	}
}
