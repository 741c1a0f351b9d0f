package secret

import (
	"context"
	"errors"
	"fmt"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
)

const selectRows = `SELECT tenant, name, key_id, value FROM secrets`

func scanRows(visit func(row) error) func(database.Rows) error {
	return func(rows database.Rows) error {
		var r row
		if err := rows.Scan(&r.tenant, &r.name, &r.keyID, &r.value); err != nil {
			return err
		}
		return visit(r)
	}
}

// rekey puts every secret under the current key in one transaction, so after a crash either all
// have it or none has. A key that does not fit changes nothing.
func (s *Store) rekey(ctx context.Context) error { return s.db.Write(ctx, s.rekeyIn) }

func (s *Store) rekeyIn(tx *database.Tx) error {
	var sealed []row
	err := tx.Each(scanRows(func(r row) error {
		value, err := s.keys.open(r)
		if err != nil {
			return s.cannotRekey(r, err)
		}
		sealed = append(sealed, s.keys.Current.seal(r.tenant, r.name, value))
		return nil
	}), selectRows+` WHERE key_id != ?`, s.keys.Current.id)
	if err != nil || len(sealed) == 0 {
		return err
	}
	err = database.ExecEach(tx, `UPDATE secrets SET key_id = ?, value = ? WHERE tenant = ? AND name = ?`, sealed,
		func(r row) []any { return []any{r.keyID, r.value, r.tenant, r.name} })
	if err != nil {
		return err
	}
	_, err = tx.Exec(`INSERT INTO secrets_to_purge (pending) VALUES (1) ON CONFLICT DO NOTHING`)
	return err
}

func (s *Store) cannotRekey(r row, why error) error {
	const lastResort = "Nothing was changed. If the key is lost, run `skilld drop-lost-secrets`"
	switch {
	case errors.Is(why, errDamaged):
		return fault.New(fault.StoreCorrupt,
			"the secret %s of tenant %s is damaged, so the key cannot be changed: "+
				"run `skilld drop-lost-secrets`, and set it again", r.name, r.tenant)
	case s.keys.Current.IsZero():
		return fault.New(fault.InvalidConfig,
			"the store's secrets are encrypted, and there is no key: name its file in store.key_file. %s", lastResort)
	}
	return fault.New(fault.InvalidConfig,
		"store.key_file has the wrong key: the store's secrets are encrypted with another. "+
			"Put that one back or, to change keys, name it in store.old_key_file. %s", lastResort)
}

// purge removes the copies that rekey left in the file. It is repeated at each start until it has finished.
func (s *Store) purge(ctx context.Context) error {
	pending, err := database.Exists(s.db.Latest(), `SELECT pending FROM secrets_to_purge`)
	if !pending {
		return err
	}
	if err := s.db.Compact(ctx); err != nil {
		return fmt.Errorf("remove the secrets' earlier copies: %w", err)
	}
	_, err = s.db.Exec(ctx, `DELETE FROM secrets_to_purge`)
	return err
}

// eachLost visits the secrets that the keys cannot open, each with a line that says so.
func (s *Store) eachLost(ctx context.Context, visit func(r row, line string)) error {
	return s.db.Each(ctx, scanRows(func(r row) error {
		if _, err := s.keys.open(r); err != nil {
			visit(r, fmt.Sprintf("the secret %s of tenant %s %v", r.name, r.tenant, err))
		}
		return nil
	}), selectRows+` ORDER BY tenant, name`)
}

// Verify returns a line for each secret that cannot be read.
func (s *Store) Verify(ctx context.Context) (problems []string, err error) {
	err = s.eachLost(ctx, func(_ row, line string) { problems = append(problems, line+": set it again") })
	return problems, err
}

// Lost returns a line for each secret that the keys cannot open, in a folder that Open may refuse.
// With drop, it removes them.
func Lost(ctx context.Context, folder *database.Folder, keys Keys, drop bool) (lines []string, err error) {
	s := &Store{db: folder.Records, keys: keys}
	var lost []row
	err = s.eachLost(ctx, func(r row, line string) { lost, lines = append(lost, r), append(lines, line) })
	if err != nil || !drop {
		return lines, err
	}
	return lines, s.db.Write(ctx, func(tx *database.Tx) error {
		return database.ExecEach(tx, `DELETE FROM secrets WHERE tenant = ? AND name = ?`, lost,
			func(r row) []any { return []any{r.tenant, r.name} })
	})
}
