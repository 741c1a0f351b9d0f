// Package blob owns stores of immutable files, each named by its SHA-256.
//
// It knows nothing of tenants: its owner records who may read a blob, and says which blobs are
// live. To write, put blobs in a [Batch], commit the batch, commit the record that names them, and
// only then release the batch. To read, call [Store.Hold], and then check that the record still
// exists.
//
// A store keeps its blobs in one host's folder (local.go), or in [Objects] that replicas share
// (shared.go), of which each has a [Cache]. maintain.go sweeps, verifies and copies a store, and
// garbage.go decides when to sweep. lease.go keeps the blobs that are in use from a sweep.
package blob

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

type hashSet map[filetree.Hash]struct{}

// medium is where a store keeps its blobs. For one that is not there, its error is fs.ErrNotExist.
type medium interface {
	// stagingDir is a local folder for the files that commit takes.
	stagingDir() string
	// has reports whether a writer need not stage a blob. If so, it has added the blob to the lease.
	has(lease Lease, hash filetree.Hash, size int64) (bool, error)
	// commit makes staged blobs durable under the lease. If it succeeds, their files are gone.
	commit(lease Lease, staged map[filetree.Hash]stagedFile) error

	open(hash filetree.Hash) (*os.File, error)
	// opener is open for a manifest's files, which are likely to be read in order.
	opener(manifest filetree.Manifest) func(filetree.Entry) (*os.File, error)
	// distrust makes the next writer of a blob store it again.
	distrust(hash filetree.Hash) error

	// The rest are called under the maintenance lock.

	sweep(ctx context.Context, live Live) (Usage, error)
	each(ctx context.Context, visit func(filetree.Hash) error) error
	// read writes the bytes that are durable, never those of a cache. They may be damaged.
	read(ctx context.Context, hash filetree.Hash, to io.Writer) error
	// link gives a blob a second name, if that is possible without copying it.
	link(hash filetree.Hash, target string) bool
	// parallelism is how many calls of read are worth making at once.
	parallelism() int
}

// Store is a handle on one set of blobs. It is safe for concurrent use.
type Store struct {
	medium    medium
	leases    Leases
	collector *Collector

	// mu guards holds, which only lets readers share a lease. The leases decide what is kept.
	mu    sync.Mutex
	holds map[manifestID]*hold
}

func newStore(medium medium, leases Leases, collector *Collector) *Store {
	return &Store{medium: medium, leases: leases, collector: collector, holds: map[manifestID]*hold{}}
}

// Open returns a blob's bytes. Records name only blobs that exist, so a missing
// one is fault.StoreCorrupt.
func (s *Store) Open(hash filetree.Hash) (*os.File, error) {
	file, err := s.medium.open(hash)
	return file, explainMissing(hash, err)
}

// ReadAll returns the bytes of a blob that is known to be small, such as a
// manifest, and checks them against the hash.
func (s *Store) ReadAll(hash filetree.Hash) ([]byte, error) {
	file, err := s.Open(hash)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var data bytes.Buffer
	if info, err := file.Stat(); err == nil {
		data.Grow(int(info.Size()) + bytes.MinRead)
	}
	if _, err := data.ReadFrom(file); err != nil {
		return nil, err
	}
	if filetree.HashOf(data.Bytes()) != hash {
		return nil, corrupt(hash, "damaged").Because(s.medium.distrust(hash))
	}
	return data.Bytes(), nil
}

func explainMissing(hash filetree.Hash, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return corrupt(hash, "missing").Because(err)
	}
	return err
}

func corrupt(hash filetree.Hash, how string) *fault.Error {
	return fault.New(fault.StoreCorrupt, "stored content %s is %s: run `skillctl admin verify`", hash, how)
}

// Tree returns a tree whose files are read from the store. It takes no hold.
func (s *Store) Tree(manifest filetree.Manifest) filetree.Tree {
	open := s.medium.opener(manifest)
	return filetree.Tree{Manifest: manifest, Open: func(entry filetree.Entry) (io.ReadCloser, error) {
		file, err := open(entry)
		if err != nil {
			return nil, explainMissing(entry.Hash, err)
		}
		return file, nil
	}}
}
