package blob

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/disk"
)

// Batch adds blobs and makes them durable together. All that it has committed is
// safe from sweeps until Release. It is for one goroutine at a time.
type Batch struct {
	store  *Store
	lease  Lease
	staged map[filetree.Hash]stagedFile
}

// stagedFile holds a blob's bytes until they are committed.
type stagedFile struct {
	path string
	size int64
}

// NewBatch returns an empty batch, which the caller must release.
func (s *Store) NewBatch() *Batch {
	return &Batch{store: s, lease: s.leases.New(), staged: map[filetree.Hash]stagedFile{}}
}

// Put stages all that content yields, and returns its hash and size. The
// caller bounds content.
func (b *Batch) Put(content io.Reader) (filetree.Hash, int64, error) {
	var file *os.File
	err := b.store.collector.retryIfFull(func() (err error) {
		file, err = os.CreateTemp(b.store.medium.stagingDir(), "")
		return err
	})
	if err != nil {
		return filetree.Hash{}, 0, disk.Classify(fmt.Errorf("stage blob: %w", err))
	}
	hash, size, err := filetree.HashReader(io.TeeReader(content, retryingWriter{file, b.store.collector}))
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(file.Name())
		return filetree.Hash{}, 0, disk.Classify(fmt.Errorf("stage blob: %w", err))
	}
	if present, err := b.atHand(hash, size); present || err != nil {
		return hash, size, errors.Join(err, os.Remove(file.Name()))
	}
	b.staged[hash] = stagedFile{file.Name(), size}
	return hash, size, nil
}

// atHand reports whether a blob's bytes need not be staged.
func (b *Batch) atHand(hash filetree.Hash, size int64) (bool, error) {
	if _, staged := b.staged[hash]; staged {
		return true, nil
	}
	return b.store.medium.has(b.lease, hash, size)
}

// PutEntry stages a file's content and returns the entry with its hash; other kinds pass through.
// Content must have the entry's size, and its hash unless that is zero, or the error is
// fault.DigestMismatch.
//
// Content is read and checked even if the blob exists, or a caller who knew only a hash could get
// another tenant's file.
func (b *Batch) PutEntry(entry filetree.Entry, content io.Reader) (filetree.Entry, error) {
	if entry.Kind != filetree.File {
		return entry, nil
	}
	read := b.Put
	if !entry.Hash.IsZero() {
		present, err := b.atHand(entry.Hash, entry.Size)
		if err != nil {
			return filetree.Entry{}, err
		}
		if present {
			read = filetree.HashReader
		}
	}
	stagedBefore := len(b.staged)
	hash, size, err := read(io.LimitReader(content, entry.Size+1))
	if err != nil {
		return filetree.Entry{}, err
	}
	if size != entry.Size || (hash != entry.Hash && !entry.Hash.IsZero()) {
		if len(b.staged) > stagedBefore {
			b.unstage(hash)
		}
		return filetree.Entry{}, fault.New(fault.DigestMismatch,
			"%.200q does not have the size and digest stated for it: if it changed while being read, send it again",
			entry.Path)
	}
	entry.Hash = hash
	return entry, nil
}

// PutTree stages every file of a tree, as PutEntry does.
func (b *Batch) PutTree(tree filetree.Tree) error {
	return tree.Walk(func(entry filetree.Entry, content io.Reader) error {
		_, err := b.PutEntry(entry, content)
		return err
	})
}

// Commit makes what was staged readable and durable. The batch may take more afterwards.
func (b *Batch) Commit() error {
	if len(b.staged) == 0 {
		return nil
	}
	if err := b.store.medium.commit(b.lease, b.staged); err != nil {
		return disk.Classify(fmt.Errorf("commit blobs: %w", err))
	}
	var written int64
	for _, file := range b.staged {
		written += file.size
	}
	b.store.collector.noteWritten(written)
	clear(b.staged)
	return nil
}

// Check fails if the batch's blobs may have been swept, as after its replica was cut off. Call it
// inside the transaction that names them.
func (b *Batch) Check() error { return b.lease.Check() }

// Release drops what was not committed, and ends the protection from sweeps.
// It may be called more than once.
func (b *Batch) Release() {
	for hash := range b.staged {
		b.unstage(hash)
	}
	b.lease.Release()
}

func (b *Batch) unstage(hash filetree.Hash) {
	// What cannot be removed now goes at the next start.
	_ = os.Remove(b.staged[hash].path)
	delete(b.staged, hash)
}
