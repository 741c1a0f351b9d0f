package workspace

import (
	"context"
	"time"

	"github.com/skilld/skilld/internal/store/database"
)

// useGranularity is how far a record's time of last use may lag, so that most
// reads write nothing to the disk. The exact time is kept beside the leases.
const useGranularity = time.Minute

// noteUse postpones a workspace's expiry. A failure is no reason to refuse a
// read, and the next use tries again.
func (s *Store) noteUse(ctx context.Context, used *record) {
	if used.id == 0 {
		return
	}
	now := time.Now().UnixNano()
	_, _ = s.leases.Exec(context.WithoutCancel(ctx),
		`INSERT INTO workspace_uses (tenant, name, used) VALUES (?, ?, ?)
		ON CONFLICT (tenant, name) DO UPDATE SET used = excluded.used`, used.tenant, used.name, now)
	if time.Duration(now-used.used) >= useGranularity {
		_, _ = s.db.Exec(ctx, `UPDATE workspaces SET used = ? WHERE id = ?`, now, used.id)
	}
	used.used = now
}

// forgetUse deletes a removed workspace's time of last use. One that stays does no harm.
func (s *Store) forgetUse(removed record) {
	_, _ = s.leases.Exec(context.Background(), `DELETE FROM workspace_uses WHERE tenant = ? AND name = ?`,
		removed.tenant, removed.name)
}

// lastUses returns the exact times, by name, of a tenant's workspaces that were used since the
// folder was opened.
func (s *Store) lastUses(ctx context.Context, tenant string) (map[string]int64, error) {
	uses := map[string]int64{}
	return uses, s.leases.Each(ctx, func(rows database.Rows) error {
		var (
			name string
			used int64
		)
		err := rows.Scan(&name, &used)
		uses[name] = used
		return err
	}, `SELECT name, used FROM workspace_uses WHERE tenant = ?`, tenant)
}

func (s *Store) lastUse(of record) (time.Time, error) {
	var exact int64
	_, err := s.leases.Latest().Get([]any{&exact},
		`SELECT used FROM workspace_uses WHERE tenant = ? AND name = ?`, of.tenant, of.name)
	return time.Unix(0, max(exact, of.used)), err
}
