package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
)

var errWriterEnded = errors.New("workspace: used after its commit or its end")

// lockLost is for a writer whose replica was evicted, and its lock with it.
func lockLost() error {
	return fault.New(fault.StoreUnavailable,
		"the workspace changed while this replica was out of touch with its database: try again").Retry(time.Second)
}

// editFunc returns the entries that a commit leaves.
type editFunc func(exists bool, before filetree.Manifest) (filetree.Manifest, error)

// commit replaces a workspace's manifest with what edit makes of it. The
// caller has had the lock since it read base, and has committed the batch of new blobs.
func (s *Store) commit(ctx context.Context, base record, batch *blob.Batch, limits Limits, edit editFunc) (Info, error) {
	tenant, name := base.tenant, base.name
	old, before, err := s.load(ctx, tenant, name)
	if err != nil {
		return Info{}, err
	}
	if old.commitID != base.commitID {
		return Info{}, fmt.Errorf("commit workspace %s: %w", name, lockLost())
	}
	after, err := edit(old.id != 0, before)
	if err != nil {
		return Info{}, err
	}
	set, deleted := assignTimes(before, after, time.Now())
	if old.id != 0 && len(set)+len(deleted) == 0 {
		s.noteUse(ctx, &old)
		return old.info(), nil
	}
	names := nameBytes(after)
	if len(after) > maxEntries || names > maxNameBytes {
		return Info{}, tooManyEntries()
	}
	next := record{tenant: tenant, name: name, bytes: after.Bytes(), entries: len(after), used: time.Now().UnixNano()}
	err = s.db.WriteFor(ctx, tenant, func(tx *database.Tx) error {
		if err := cmp.Or(batch.Check(), next.replace(tx, old)); err != nil {
			return err
		}
		if err := updateUsage(tx, old, next, limits); err != nil {
			return err
		}
		return writeEntries(tx, next.id, set, deleted)
	})
	if errors.Is(err, fault.QuotaExceeded) {
		return Info{}, err
	} else if err != nil {
		return Info{}, fmt.Errorf("commit workspace %s: %w", name, err)
	}
	s.cache(next.commitID, after, names)
	return next.info(), nil
}

// replace stores the record as the workspace's next revision, unless the workspace has changed since
// old was read.
func (r *record) replace(tx *database.Tx, old record) error {
	latest, err := find(tx, r.tenant, r.name)
	if err != nil {
		return err
	}
	if latest.commitID != old.commitID {
		return lockLost()
	}
	if r.revision = old.revision + 1; old.id == 0 {
		// A caller that remembers a revision must not find it in another daemon's store.
		r.revision = rand.Int64N(1 << 48)
	}
	_, err = tx.Get([]any{&r.id}, `INSERT INTO workspaces (tenant, name, revision, bytes, entries, used)
		VALUES (?1, ?2, ?3, ?4, ?5, ?6)
		ON CONFLICT (tenant, name) DO UPDATE SET revision = ?3, bytes = ?4, entries = ?5, used = ?6 RETURNING id`,
		r.tenant, r.name, r.revision, r.bytes, r.entries, r.used)
	return err
}

func writeEntries(tx *database.Tx, id int64, set filetree.Manifest, deleted []string) error {
	// PostgreSQL cannot index the longest paths, so its key has their hashes.
	key, ofPath := tx.Dialect("path", "path_key"), tx.Dialect("?", "path_key(?)")
	err := database.ExecEach(tx, `DELETE FROM workspace_entries WHERE workspace = ? AND `+key+` = `+ofPath,
		deleted, func(name string) []any { return []any{id, name} })
	if err != nil {
		return err
	}
	return database.ExecEach(tx,
		`INSERT INTO workspace_entries (workspace, path, kind, mode, size, hash, target, modified)
		VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (workspace, `+key+`)
		DO UPDATE SET kind = ?3, mode = ?4, size = ?5, hash = ?6, target = ?7, modified = ?8`,
		set, func(entry filetree.Entry) []any {
			var hash any
			if entry.Kind == filetree.File {
				hash = entry.Hash[:]
			}
			return []any{id, entry.Path, entry.Kind, entry.Mode, entry.Size, hash, entry.Target, entry.Modified}
		})
}

// remove deletes a workspace's record. The caller has the lock.
func (s *Store) remove(ctx context.Context, tenant, name string) error {
	var old record
	err := s.db.WriteFor(ctx, tenant, func(tx *database.Tx) (err error) {
		if old, err = find(tx, tenant, name); old.id == 0 {
			return err
		}
		if _, err := tx.Exec(`DELETE FROM workspaces WHERE id = ?`, old.id); err != nil {
			return err
		}
		return updateUsage(tx, old, record{}, Limits{})
	})
	if err != nil {
		return fmt.Errorf("remove workspace %s: %w", name, err)
	}
	if old.id == 0 {
		return notFound(name)
	}
	s.forgetUse(old)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.manifests.drop(old.id)
	return nil
}
