// Package skillstore owns the immutable versions of skills, and the record of which tenant's name
// points at which of them.
//
// A version is a manifest, kept as a blob under its own digest, and the blobs of its files. Blobs
// are durable before a record names them. They are removed only when no record names them and no
// reader holds them, so a crash at any moment leaves each name whole.
//
// The database decides. Memory has a copy of each tenant's records (set.go), which every use checks
// against their revision (cache.go). record.go defines a record, write.go changes records, and
// maintain.go collects and verifies the files.
package skillstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
)

// versionLeases is the resource whose leases each cover one version's digest.
const versionLeases = "skill-versions"

// ErrRemoved means that no record names a version any more.
var ErrRemoved = errors.New("the skill's version was removed")

// Store holds every tenant's skills. It is safe for concurrent use.
type Store struct {
	db     *database.DB
	leases *database.Leases
	blobs  *blob.Store

	// mu guards the two maps and the sets' contents. It is never held across I/O.
	mu   sync.RWMutex
	sets map[string]*Sets
	// namedBy gives the sets that have each version. A set appears once for each of its records
	// that has it.
	namedBy map[filetree.Hash][]*Set
}

// Sets are one tenant's two sets of names.
type Sets struct {
	Installed *Set
	// Served mirrors folders that are read again at each start, so its records
	// are not written to the database.
	Served *Set
}

// Open reads the records, so that a damaged one shows at the start.
func Open(ctx context.Context, folder *database.Folder) (*Store, error) {
	s := &Store{
		db: folder.Records, leases: folder.Leases, blobs: folder.Skills,
		sets: map[string]*Sets{}, namedBy: map[filetree.Hash][]*Set{},
	}
	_, err := s.All(ctx)
	return s, err
}

// Sets returns a tenant's sets as last committed. They begin empty and are kept
// for good, so the tenant's name must not come from a caller unchecked.
func (s *Store) Sets(tenant string) (*Sets, error) {
	s.mu.RLock()
	sets := s.sets[tenant]
	s.mu.RUnlock()
	if sets == nil {
		s.mu.Lock()
		if s.sets[tenant] == nil {
			s.sets[tenant] = &Sets{Installed: s.newSet(tenant, true), Served: s.newSet(tenant, false)}
		}
		sets = s.sets[tenant]
		s.mu.Unlock()
	}
	return sets, sets.Installed.refresh()
}

// All returns the sets of every tenant that may have a skill, by tenant.
func (s *Store) All(ctx context.Context) (map[string]*Sets, error) {
	s.mu.RLock()
	all := maps.Clone(s.sets)
	s.mu.RUnlock()
	err := s.db.Each(ctx, func(rows database.Rows) error {
		var tenant string
		err := rows.Scan(&tenant)
		all[tenant] = nil
		return err
	}, "SELECT tenant FROM counters WHERE name = ?", string(skillsRevision))
	if err != nil {
		return nil, fmt.Errorf("read skills: %w", err)
	}
	for tenant := range all {
		if all[tenant], err = s.Sets(tenant); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Term ends when this replica loses its leases. The files of served skills may then be collected,
// so their folders must be served again.
func (s *Store) Term() context.Context { return s.leases.Membership() }

// Hold keeps a version's files until release is called, which may be done more
// than once. If nothing names the version any more, the error is ErrRemoved. It
// checks no access, so the digest must come from a record that the caller may read.
func (s *Store) Hold(digest filetree.Hash) (release func(), err error) {
	// The lease is taken before the record is checked. A collection that begins later then sees the
	// lease, and one that is under way has seen the record.
	if release, err = s.leases.Take(versionLeases, digest[:]); err == nil {
		err = s.checkNamed(digest)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// checkNamed returns ErrRemoved unless some record names a version. Memory may be stale, so it
// refreshes a set that has the version, and looks again.
func (s *Store) checkNamed(digest filetree.Hash) error {
	var fresh *Set
	for {
		s.mu.RLock()
		sets := s.namedBy[digest]
		named, confirmed := len(sets) > 0, slices.Contains(sets, fresh)
		if named {
			fresh = sets[0]
		}
		s.mu.RUnlock()
		switch {
		case confirmed:
			return nil
		case !named:
			return ErrRemoved
		}
		if err := fresh.refresh(); err != nil {
			return err
		}
	}
}

// removeNamedBy removes one appearance of a set from namedBy. The caller holds mu.
func (s *Store) removeNamedBy(digest filetree.Hash, by *Set) {
	i := slices.Index(s.namedBy[digest], by)
	s.namedBy[digest] = slices.Delete(s.namedBy[digest], i, i+1)
	if len(s.namedBy[digest]) == 0 {
		delete(s.namedBy, digest)
	}
}

// Tree returns a version's files, which can be read while the version is held.
func (s *Store) Tree(digest filetree.Hash) (filetree.Tree, error) {
	encoded, err := s.blobs.ReadAll(digest)
	if err != nil {
		return filetree.Tree{}, err
	}
	manifest, err := filetree.Decode(encoded)
	return s.blobs.Tree(manifest), err
}

// ReadAt fills buffer from an offset in a file of a version that is held.
func (s *Store) ReadAt(entry filetree.Entry, buffer []byte, offset int64) error {
	file, err := s.blobs.Open(entry.Hash)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.ReadAt(buffer, offset); err != nil {
		return fmt.Errorf("read %s: %w", entry.Path, err)
	}
	return nil
}
