package workspace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	manifestIdleTime = 10 * time.Minute
	maxProblems      = 1000
)

// Collect removes workspaces that were idle past their tenant's expiry (zero
// means never), expired contents, and then the blobs that nothing names or holds.
func (s *Store) Collect(ctx context.Context, idleExpiry func(tenant string) time.Duration) (blob.Usage, error) {
	s.mu.Lock()
	s.manifests.dropIdle(manifestIdleTime)
	s.mu.Unlock()
	// On a full disk the records cannot change, and the sweep is needed most.
	expiryErr := errors.Join(s.expireWorkspaces(ctx, idleExpiry), s.expireContents(ctx))
	freed, err := s.blobs.Sweep(ctx, s.live(ctx))
	return freed, errors.Join(expiryErr, err)
}

func (s *Store) expireWorkspaces(ctx context.Context, idleExpiry func(string) time.Duration) error {
	var due []record
	err := s.db.Each(ctx, func(rows database.Rows) error {
		var found record
		err := rows.Scan(found.targets()...)
		if expiry := idleExpiry(found.tenant); expiry > 0 && time.Since(time.Unix(0, found.used)) > expiry {
			due = append(due, found)
		}
		return err
	}, selectRecords)
	for i := 0; i < len(due) && err == nil; i++ {
		err = s.expire(ctx, due[i].tenant, due[i].name, idleExpiry(due[i].tenant))
	}
	return err
}

// expire removes a workspace unless it has a writer, or turns out to have been used in time.
func (s *Store) expire(ctx context.Context, tenant, name string, expiry time.Duration) error {
	unlock, err := s.leases.Lock(ctx, lockName(tenant, name), 0)
	if errors.Is(err, database.ErrContended) {
		return nil
	} else if err != nil {
		return err
	}
	defer unlock()
	found, err := find(s.db.Latest(), tenant, name)
	if found.id == 0 || expiry == 0 {
		return err
	}
	if used, err := s.lastUse(found); err != nil || time.Since(used) <= expiry {
		return err
	}
	return s.remove(ctx, tenant, name)
}

// expireContents removes expired contents and saves the renewals. It frees the memory of a tenant's
// cache that had no renewal.
func (s *Store) expireContents(ctx context.Context) error {
	tenants, err := s.lines(ctx, `SELECT DISTINCT tenant FROM contents`)
	for _, tenant := range tenants {
		now, renewed := time.Now(), map[contentKey]cachedContent{}
		plan := func(cache *contentCache) (_ map[contentKey]cachedContent, expired []contentKey) {
			for key, cached := range cache.items {
				if cached.expired(now) {
					expired = append(expired, key)
				} else if cached.renewed {
					renewed[key] = cachedContent{size: cached.size, used: cached.used}
				}
			}
			return renewed, expired
		}
		err = errors.Join(err, s.changeContents(ctx, tenant, nil, plan))
		if len(renewed) == 0 {
			cache := s.lockContents(tenant)
			cache.items = nil
			cache.mu.Unlock()
		}
	}
	return err
}

func (s *Store) live(ctx context.Context) blob.Live {
	return func(keep func(filetree.Hash)) error {
		return s.db.Each(ctx, func(rows database.Rows) error {
			var hash storedHash
			err := rows.Scan(&hash)
			keep(hash.Hash)
			return err
		}, `SELECT hash FROM workspace_entries WHERE hash IS NOT NULL UNION ALL SELECT hash FROM contents`)
	}
}

// lines returns a query's one column of text.
func (s *Store) lines(ctx context.Context, query string) ([]string, error) {
	var lines []string
	err := s.db.Each(ctx, database.AppendTo(&lines), query)
	return lines, err
}

// Verify reads every stored byte, and returns a line for each problem, up to
// 1,000. Cached contents that prove bad are forgotten, so callers send them again.
func (s *Store) Verify(ctx context.Context) ([]string, error) {
	report, err := s.blobs.Verify(ctx, s.live(ctx))
	if err != nil {
		return nil, err
	}
	problems, err := s.lines(ctx, `SELECT 'workspace ' || tenant || '/' || name || ': its totals differ from its entries'
		FROM workspaces
		WHERE (entries, bytes) != (SELECT count(*), coalesce(sum(size), 0) FROM workspace_entries WHERE workspace = id)
		UNION ALL SELECT 'tenant ' || tenant || ': its totals differ from its workspaces' FROM (
			SELECT tenant, 'workspaces' AS name, 1 AS value FROM workspaces
			UNION ALL SELECT tenant, 'workspace_bytes', bytes FROM workspaces
			UNION ALL SELECT tenant, 'workspace_entries', entries FROM workspaces
			UNION ALL SELECT tenant, name, -value FROM counters WHERE name LIKE 'workspace%'
		) AS totals GROUP BY tenant, name HAVING sum(value) != 0`)
	if err != nil || len(report.Bad) == 0 {
		return problems, err
	}
	cached := map[string][]contentKey{}
	err = s.db.Each(ctx, func(rows database.Rows) error {
		var (
			tenant, user, name, path string
			hash                     storedHash
		)
		err := rows.Scan(&tenant, &user, &name, &path, &hash)
		switch how, bad := report.Bad[hash.Hash]; {
		case bad && name == "":
			cached[tenant] = append(cached[tenant], contentKey{user, hash.Hash})
			problems = append(problems,
				fmt.Sprintf("content cache of %s: %s was %s, and is now forgotten", tenant, hash.Hash, how))
		case bad:
			problems = append(problems, fmt.Sprintf("workspace %s/%s: %q is %s", tenant, name, path, how))
		}
		problems = problems[:min(len(problems), maxProblems)]
		return err
	}, `SELECT tenant, '', name, path, hash FROM workspace_entries JOIN workspaces ON workspace = id
		UNION ALL SELECT tenant, end_user, '', '', hash FROM contents`)
	for tenant, keys := range cached {
		forget := func(*contentCache) (map[contentKey]cachedContent, []contentKey) { return nil, keys }
		err = errors.Join(err, s.changeContents(ctx, tenant, nil, forget))
	}
	slices.Sort(problems)
	return problems, err
}
