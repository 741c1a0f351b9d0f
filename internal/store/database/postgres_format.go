package database

import (
	"fmt"
	"io/fs"

	"github.com/skilld/skilld/fault"
)

// formatLock is the advisory lock that a migration takes alone, and a replica shares while it joins.
// It spells "skilld".
const formatLock = 0x736b696c6c64

// migratePostgres brings the database to the latest format in one transaction, while older replicas
// serve. A format that they cannot use says so by raising store_format.oldest, and is refused until
// they have stopped.
func (s schema) migratePostgres(conn *postgresConn) error {
	migration := *conn
	migration.timeout = 0
	migration.queue("BEGIN")
	migration.queue("SELECT pg_advisory_xact_lock(?)", formatLock)
	// A schema change that waits for a table blocks every later query of it, so the wait is short.
	migration.queue("SET LOCAL lock_timeout = '3s'")
	err := migration.transact(func(tx *Tx) error {
		if err := checkServer(tx); err != nil {
			return err
		}
		have, err := s.postgresFormat(tx)
		if err != nil || have >= s.latest() {
			return err
		}
		for format := have + 1; format <= s.latest(); format++ {
			names, _ := fs.Glob(s, fmt.Sprintf("schema/postgres/%d/*.sql", format)) // Only a bad pattern fails.
			for _, name := range names {
				statements, err := fs.ReadFile(s, name)
				if err == nil {
					err = migration.script(string(statements))
				}
				if err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
			}
		}
		if _, err := tx.Exec(`UPDATE store_format SET latest = ?`, s.latest()); err != nil {
			return err
		}
		return s.checkNoneTooOld(tx)
	})
	if err != nil {
		return err
	}
	return migration.commit()
}

func checkServer(tx *Tx) error {
	var (
		version  int
		encoding string
	)
	_, err := tx.Get([]any{&version, &encoding},
		`SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding')`)
	if err == nil && (version < minServerVersion || encoding != "UTF8") {
		return fault.New(fault.InvalidConfig,
			"this is PostgreSQL %d with the encoding %s: use %d or later, and create the database with ENCODING 'UTF8'",
			version, encoding, minServerVersion)
	}
	return err
}

// postgresFormat returns the database's format, which is zero if it is empty, or refuses one that
// this release must not use. A later format is fine if it has only added to ours.
func (s schema) postgresFormat(tx *Tx) (latest int, err error) {
	var (
		exists bool
		oldest int
	)
	if _, err = tx.Get([]any{&exists}, `SELECT to_regclass('store_format') IS NOT NULL`); exists {
		_, err = tx.Get([]any{&latest, &oldest}, `SELECT latest, oldest FROM store_format`)
	}
	if oldest > s.latest() {
		return 0, newerFormat(latest, s.latest())
	}
	return latest, err
}

func (s schema) checkNoneTooOld(tx *Tx) error {
	var tooOld int
	_, err := tx.Get([]any{&tooOld},
		`SELECT count(*) FROM replicas, store_format WHERE format < oldest AND expires >= unix_nanos()`)
	if tooOld > 0 {
		return fault.New(fault.InvalidConfig,
			"%d replicas of an older skilld are running, and could not use format %d, so nothing was changed: "+
				"stop them all, and then start this one", tooOld, s.latest())
	}
	return err
}
