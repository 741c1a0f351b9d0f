// Package tenancy owns the tenants and grants that were made through the API. It keeps their
// settings as text, and does not read them.
package tenancy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	maxTenants = 10_000
	// maxGrants and maxGrantBytes are for each tenant.
	maxGrants     = 1000
	maxGrantBytes = 4 << 20
	// maxWaiters bounds the changes that wait for one tenant's lock.
	maxWaiters = 16

	// writer is the owner that WriteFor is given for these tables, in place of a tenant.
	writer = "/tenancy"
	// revision counts the changes of all tenants together.
	revision database.Counter = "tenancy_revision"
)

// State says where a tenant is in its life. The values are stored.
type State string

// The states. A removed tenant's row stays, for its Since.
const (
	Active   State = "active"
	Removing State = "removing"
	Removed  State = "removed"
)

// Tenant is a stored tenant.
type Tenant struct {
	Name     string
	State    State
	Settings string
	// Since separates its audit records from those of an earlier tenant of that name.
	Since time.Time
}

// Grant is a stored grant.
type Grant struct{ ID, Tenant, Settings string }

// NewGrant returns a grant with its id, which is the same for the same settings.
func NewGrant(tenant, settings string) Grant {
	hash := sha256.Sum256([]byte(tenant + "\n" + settings))
	return Grant{fmt.Sprintf("grant_%x", hash[:10]), tenant, settings}
}

// Snapshot is all that is stored at one revision.
type Snapshot struct {
	Revision int64
	Tenants  map[string]Tenant
	// Grants has the newest first.
	Grants []Grant
}

// Store is safe for concurrent use.
type Store struct {
	db     *database.DB
	leases *database.Leases
}

// New returns the folder's tenants and grants.
func New(folder *database.Folder) *Store { return &Store{folder.Records, folder.Leases} }

// Revision returns a number that grows with every change, by any handle.
func (s *Store) Revision() (int64, error) { return revision.Get(s.db.Latest(), "") }

// Read returns all that is stored.
func (s *Store) Read(ctx context.Context) (all Snapshot, err error) {
	all.Tenants = map[string]Tenant{}
	err = s.db.Read(ctx, func(tx *database.Tx) (err error) {
		if all.Revision, err = revision.Get(tx, ""); err != nil {
			return err
		}
		err = tx.Each(func(rows database.Rows) error {
			var t Tenant
			var since int64
			err := rows.Scan(&t.Name, &t.State, &t.Settings, &since)
			t.Since = time.Unix(0, since)
			all.Tenants[t.Name] = t
			return err
		}, `SELECT name, state, settings, since FROM tenants`)
		if err != nil {
			return err
		}
		return tx.Each(func(rows database.Rows) error {
			var g Grant
			err := rows.Scan(&g.ID, &g.Tenant, &g.Settings)
			all.Grants = append(all.Grants, g)
			return err
		}, `SELECT id, tenant, settings FROM grants ORDER BY revision DESC`)
	})
	if err != nil {
		return Snapshot{}, fmt.Errorf("read tenants and grants: %w", err)
	}
	return all, nil
}

// Lock waits until no handle is changing a tenant. PutTenant, AddGrant and Revoke need it.
func (s *Store) Lock(ctx context.Context, tenant string) (unlock func(), err error) {
	unlock, err = s.leases.Lock(ctx, "tenant/"+tenant, maxWaiters)
	if errors.Is(err, database.ErrContended) {
		err = fault.New(fault.QueueFull, "%d changes to this tenant are waiting: try again", maxWaiters)
	}
	return unlock, err
}

func (s *Store) change(ctx context.Context, change func(tx *database.Tx, revision int64) error) error {
	return saving(s.db.WriteFor(ctx, writer, func(tx *database.Tx) error {
		next, err := revision.Add(tx, "", +1)
		if err != nil {
			return err
		}
		return change(tx, next)
	}))
}

func saving(err error) error {
	if err != nil {
		return fmt.Errorf("save tenants and grants: %w", err)
	}
	return nil
}

// PutTenant adds or replaces a tenant's row.
func (s *Store) PutTenant(ctx context.Context, t Tenant) error {
	return s.change(ctx, func(tx *database.Tx, _ int64) error { return putTenant(tx, t) })
}

func putTenant(tx *database.Tx, t Tenant) error {
	var others int
	_, err := tx.Get([]any{&others}, `SELECT count(*) FROM tenants WHERE state = 'active' AND name != ?`, t.Name)
	if err != nil {
		return err
	}
	if t.State == Active && others >= maxTenants {
		return fault.New(fault.QuotaExceeded, "there are %d stored tenants: remove some", others).
			With("limit", "tenants")
	}
	var since int64
	if !t.Since.IsZero() {
		since = t.Since.UnixNano()
	}
	_, err = tx.Exec(`INSERT INTO tenants (name, state, settings, since) VALUES (?, ?, ?, ?) ON CONFLICT (name)
		DO UPDATE SET state = excluded.state, settings = excluded.settings, since = excluded.since`,
		t.Name, string(t.State), t.Settings, since)
	return err
}

// Revoke begins a tenant's removal. Its rights go in one transaction, so that no crash leaves some.
func (s *Store) Revoke(ctx context.Context, tenant string) error {
	defer s.db.Scrub()
	// This keeps out all other writes, since it changes both the tenant's rows and this package's.
	return saving(s.db.Write(ctx, func(tx *database.Tx) error {
		if _, err := revision.Add(tx, "", +1); err != nil {
			return err
		}
		for _, table := range []string{"tokens", "secrets", "grants", "package_pins"} {
			if _, err := tx.Exec(`DELETE FROM `+table+` WHERE tenant = ?`, tenant); err != nil {
				return err
			}
		}
		return putTenant(tx, Tenant{Name: tenant, State: Removing, Since: time.Now()})
	}))
}

// Holdings names the kinds of thing that are stored for a tenant's name, leaving out records and caches.
func (s *Store) Holdings(tenant string) (kinds []string, err error) {
	for _, table := range []string{"tokens", "secrets", "grants", "skills", "workspaces", "sessions"} {
		found, err := database.Exists(s.db.Latest(), `SELECT 1 FROM `+table+` WHERE tenant = ? LIMIT 1`, tenant)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", table, err)
		}
		if found {
			kinds = append(kinds, table)
		}
	}
	return kinds, nil
}

// AddGrant stores a grant, unless it is there.
func (s *Store) AddGrant(ctx context.Context, g Grant) error {
	return s.change(ctx, func(tx *database.Tx, revision int64) error {
		var others, bytes int
		_, err := tx.Get([]any{&others, &bytes},
			`SELECT count(*), coalesce(sum(length(settings)), 0) FROM grants WHERE tenant = ? AND id != ?`,
			g.Tenant, g.ID)
		if err != nil {
			return err
		}
		if others >= maxGrants || bytes+len(g.Settings) > maxGrantBytes {
			return fault.New(fault.QuotaExceeded, "a tenant may have %d stored grants, of %d MiB in all: remove some",
				maxGrants, maxGrantBytes>>20).With("limit", "grants")
		}
		_, err = tx.Exec(`INSERT INTO grants (id, tenant, settings, revision) VALUES (?, ?, ?, ?)
			ON CONFLICT (id) DO UPDATE SET revision = excluded.revision`, g.ID, g.Tenant, g.Settings, revision)
		return err
	})
}

// RemoveGrant removes one of a tenant's grants, or anyone's if tenant is empty, and returns what it was.
func (s *Store) RemoveGrant(ctx context.Context, tenant, id string) (g Grant, err error) {
	err = s.change(ctx, func(tx *database.Tx, _ int64) error {
		found, err := tx.Get([]any{&g.ID, &g.Tenant, &g.Settings},
			`DELETE FROM grants WHERE id = ? AND ? IN (tenant, '') RETURNING id, tenant, settings`, id, tenant)
		if err == nil && !found {
			err = fault.New(fault.GrantNotFound,
				"there is no stored grant %.40q: list the grants, and remove one that has no id from the file", id)
		}
		return err
	})
	return g, err
}
