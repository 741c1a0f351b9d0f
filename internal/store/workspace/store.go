// Package workspace owns the files that tenants keep between runs: named workspaces, and a cache of
// contents by hash. Both keep their bytes in the blob folder files/, and a tenant reaches a blob
// only through its own records.
//
// The database decides. Memory holds only copies that are checked against a revision.
//
// name.go has the forms of names. snapshot.go reads a workspace, through the cache in manifest.go. writer.go takes a workspace's
// lock and stages files; edit.go and times.go work out the new manifest, and commit.go stores it
// within quota.go's limits. content.go and upload.go are the cache of contents. use.go and
// maintain.go expire and verify both.
package workspace

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
)

// Info describes a workspace.
type Info struct {
	Name    string
	Bytes   int64
	Entries int
	LastUse time.Time
	// Revision differs after each change.
	Revision string
}

// Store holds every tenant's workspaces and cached contents. It is safe for
// concurrent use, and has no goroutine of its own.
type Store struct {
	db     *database.DB
	leases *database.Leases
	blobs  *blob.Store

	// mu guards the caches, and is never held across I/O.
	mu        sync.Mutex
	manifests manifestCache
	contents  map[string]*contentCache
}

// New returns the folder's workspaces.
func New(folder *database.Folder) *Store {
	return &Store{db: folder.Records, leases: folder.Leases, blobs: folder.Files, contents: map[string]*contentCache{}}
}

// record is a row of workspaces. An id of zero means that there is none.
type record struct {
	tenant, name string
	commitID
	bytes   int64
	entries int
	// used is the time of last use, in Unix nanoseconds. It may be up to useGranularity behind.
	used int64
}

// commitID identifies one state of one workspace. Ids are never reused, so it is safe as a cache's
// key.
type commitID struct{ id, revision int64 }

// String returns the revision that callers see.
func (c commitID) String() string {
	if c.id == 0 {
		return "0"
	}
	return fmt.Sprintf("%d.%d", c.id, c.revision)
}

const selectRecords = `SELECT tenant, name, id, revision, bytes, entries, used FROM workspaces`

func (r *record) targets() []any {
	return []any{&r.tenant, &r.name, &r.id, &r.revision, &r.bytes, &r.entries, &r.used}
}

func (r *record) info() Info {
	return Info{Name: r.name, Bytes: r.bytes, Entries: r.entries, LastUse: time.Unix(0, r.used), Revision: r.String()}
}

func find(from database.Querier, tenant, name string) (record, error) {
	found := record{tenant: tenant, name: name}
	if _, err := from.Get(found.targets(), selectRecords+` WHERE tenant = ? AND name = ?`, tenant, name); err != nil {
		return record{}, fmt.Errorf("read workspace %s: %w", name, err)
	}
	return found, nil
}

func notFound(name string) error {
	return fault.New(fault.WorkspaceNotFound,
		"there is no workspace %q: list the workspaces, or make it by putting a file or running in it", ShortName(name))
}

// List returns a tenant's workspaces by name.
func (s *Store) List(ctx context.Context, tenant string) ([]Info, error) {
	uses, err := s.lastUses(ctx, tenant)
	if err != nil {
		return nil, err
	}
	var infos []Info
	err = s.db.Each(ctx, func(rows database.Rows) error {
		var found record
		err := rows.Scan(found.targets()...)
		found.used = max(found.used, uses[found.name])
		infos = append(infos, found.info())
		return err
	}, selectRecords+` WHERE tenant = ? ORDER BY name`, tenant)
	if err != nil {
		return nil, fmt.Errorf("list workspaces: %w", err)
	}
	return infos, nil
}

// Usage returns the size of a tenant's skills and workspaces, which its storage bounds.
// Equal files count each time, so the figure reveals nothing of other tenants.
func (s *Store) Usage(tenant string) (int64, error) {
	used, err := readStorage(s.db.Latest(), tenant)
	return used.skills + used.workspaces, err
}
