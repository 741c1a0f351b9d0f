package skillstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
)

// Tx holds the changes of one update to a set. Its reads see those changes.
type Tx struct {
	set     *Set
	changes map[string]*Record
	usage   Usage
	// WorkspaceBytes is the rest of the tenant's storage. It cannot change during the update.
	WorkspaceBytes int64
}

// Get returns the record whose name has a key, or nil.
func (tx *Tx) Get(key string) *Record {
	if record, changed := tx.changes[key]; changed {
		return record
	}
	return tx.set.records[key]
}

// Put sets the record whose name has a key, or removes it if record is nil.
// Each of its versions must be in the update's batch, or in the record that it replaces.
func (tx *Tx) Put(key string, record *Record) {
	tx.usage.replace(tx.Get(key), record)
	tx.changes[key] = record
}

// Usage returns what the set takes, with the changes so far.
func (tx *Tx) Usage() Usage { return tx.usage }

// Update makes all the changes that change asks for or, on an error, none.
// No other write comes between what change sees and the commit, so it must be
// quick. The batch brings the versions that are new, and may be nil.
func (s *Set) Update(ctx context.Context, batch *Batch, change func(*Tx) error) error {
	if batch != nil {
		if err := batch.blobs.Commit(); err != nil {
			return err
		}
		wanted := change
		change = func(tx *Tx) error { return cmp.Or(batch.blobs.Check(), wanted(tx)) }
	}
	select {
	case s.writing <- struct{}{}:
		defer func() { <-s.writing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if s.durable {
		return s.updateStored(ctx, change)
	}
	return s.updateServed(change)
}

func (s *Set) updateStored(ctx context.Context, change func(*Tx) error) error {
	tx := &Tx{set: s, changes: map[string]*Record{}}
	var revision int64
	err := s.store.db.WriteFor(ctx, s.tenant, func(rows *database.Tx) (err error) {
		if err := s.reloadIfStale(rows); err != nil {
			return err
		}
		tx.usage = s.usage
		if tx.WorkspaceBytes, err = database.WorkspaceBytes.Get(rows, s.tenant); err != nil {
			return err
		}
		if err := change(tx); err != nil || len(tx.changes) == 0 {
			return err
		}
		if _, err := database.SkillBytes.Add(rows, s.tenant, tx.usage.Bytes-s.usage.Bytes); err != nil {
			return err
		}
		if revision, err = skillsRevision.Add(rows, s.tenant, +1); err != nil {
			return err
		}
		return tx.persist(rows)
	})
	if err == nil && len(tx.changes) > 0 {
		s.apply(tx.changes, revision)
	}
	return err
}

// updateServed changes a set that has no rows. It leases the versions, or another handle would
// collect them.
func (s *Set) updateServed(change func(*Tx) error) error {
	tx := &Tx{set: s, changes: map[string]*Record{}, usage: s.usage}
	if err := change(tx); err != nil {
		return err
	}
	// These are the new leases until the change is made, and then those that it replaced.
	unneeded := map[string]*database.Lease{}
	defer func() {
		for _, lease := range unneeded {
			if lease != nil {
				lease.Release()
			}
		}
	}()
	for key, record := range tx.changes {
		unneeded[key] = s.store.leases.New(versionLeases)
		for version := range record.Versions() {
			if err := unneeded[key].Add(version.Digest[:]); err != nil {
				return fmt.Errorf("lease served skill: %w", err)
			}
		}
	}
	s.apply(tx.changes, 0)
	for key, record := range tx.changes {
		s.leases[key], unneeded[key] = unneeded[key], s.leases[key]
		if record == nil {
			delete(s.leases, key)
		}
	}
	return nil
}

// persist writes the changes. Rows are stored by name, since a later version of Unicode may give a
// name another key.
func (tx *Tx) persist(rows *database.Tx) error {
	for key, record := range tx.changes {
		if old := tx.set.records[key]; old != nil {
			_, err := rows.Exec("DELETE FROM skills WHERE tenant = ? AND name = ?", tx.set.tenant, old.Head().Name)
			if err != nil {
				return err
			}
		}
		if record == nil {
			continue
		}
		encoded, err := json.Marshal(record)
		if err != nil {
			return err
		}
		_, err = rows.Exec("INSERT INTO skills (tenant, name, record) VALUES (?, ?, ?)",
			tx.set.tenant, record.Head().Name, string(encoded))
		if err != nil {
			return err
		}
	}
	return nil
}

// Batch stages the files of new versions, and keeps them from collection until
// a record names them. It is for one goroutine at a time.
type Batch struct {
	blobs *blob.Batch
}

// NewBatch returns an empty batch, which the caller must release after the update.
func (s *Store) NewBatch() *Batch { return &Batch{blobs: s.blobs.NewBatch()} }

// Add stages a version, checking each file against its manifest. Adding one
// that is stored already mends what was found damaged in it.
func (b *Batch) Add(tree filetree.Tree) error {
	if err := b.blobs.PutTree(tree); err != nil {
		return err
	}
	encoded := tree.Manifest.Encode()
	entry := filetree.Entry{Size: int64(len(encoded)), Hash: filetree.HashOf(encoded)}
	_, err := b.blobs.PutEntry(entry, bytes.NewReader(encoded))
	return err
}

// Release gives up whatever no record names.
func (b *Batch) Release() { b.blobs.Release() }
