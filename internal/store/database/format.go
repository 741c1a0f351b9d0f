package database

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/skilld/skilld/internal/store/disk"
)

//go:embed schema
var schemaFiles embed.FS

// schema holds schema/N/*.sql: the statements that lead from format N-1 to N,
// run in the order of their names. audit.sql is for audit.db, and the others
// are for skilld.db. schema/postgres/N/*.sql do the same for PostgreSQL, which
// began at format 3. A released format's files never change.
type schema struct{ fs.FS }

func embeddedSchema() schema { return schema{schemaFiles} }

func (s schema) latest() int {
	format := 0
	for len(s.files(format+1)) > 0 {
		format++
	}
	return format
}

func (s schema) files(format int) []string {
	names, _ := fs.Glob(s, fmt.Sprintf("schema/%d/*.sql", format)) // Only a bad pattern fails.
	return names
}

// migrate brings one SQLite file to the latest format in one transaction.
func (s schema) migrate(db *sqliteFile) error {
	return db.write(context.Background(), everything, func(tx *Tx) error {
		var have int
		if _, err := tx.Get([]any{&have}, "PRAGMA user_version"); err != nil {
			return err
		}
		if have > s.latest() {
			return newerFormat(have, s.latest())
		}
		for format := have + 1; format <= s.latest(); format++ {
			for _, name := range s.files(format) {
				forAudit := path.Base(name) == "audit.sql"
				if forAudit != (db.name == auditName) {
					continue
				}
				statements, err := fs.ReadFile(s, name)
				if err == nil {
					_, err = tx.Exec(string(statements))
				}
				if err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
			}
			if _, err := tx.Exec("PRAGMA user_version = " + strconv.Itoa(format)); err != nil {
				return err
			}
		}
		return nil
	})
}

func newerFormat(have, latest int) error {
	return fmt.Errorf(
		"%w (format %d; this one reads up to %d): upgrade skilld, or restore a backup", ErrNewerFormat, have, latest)
}

// checkAndMarkFormat refuses a folder that this release must not touch, and otherwise
// marks it with the latest format. The mark comes before the migrations, so an
// older release never opens a folder that is half migrated.
func checkAndMarkFormat(dir string, latest int) error {
	text, err := os.ReadFile(filepath.Join(dir, formatName))
	if errors.Is(err, fs.ErrNotExist) {
		if err := prepareFirstUse(dir); err != nil {
			return err
		}
		return writeFormat(dir, latest)
	}
	if err != nil {
		return err
	}
	have, err := strconv.Atoi(strings.TrimSpace(string(text)))
	switch {
	case err != nil || have < 1:
		return fmt.Errorf(
			"%w: its file %q holds no format number; choose another --data-dir, or restore a backup",
			ErrForeign, formatName)
	case have > latest:
		return newerFormat(have, latest)
	case have < latest:
		return writeFormat(dir, latest)
	}
	return nil
}

func writeFormat(dir string, format int) error {
	return disk.Replace(filepath.Join(dir, formatName), fmt.Appendf(nil, "%d\n", format))
}

// prepareFirstUse prepares a folder for first use. Someone else's files may stay beside
// skilld's, but not under a name that skilld empties or sweeps.
func prepareFirstUse(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		switch entry.Name() {
		case recordsName, auditName, skillsName, filesName, environmentsName, tempName:
			return fmt.Errorf("%w: it has %q but no file %q, like an unfinished backup or another program's folder; "+
				"give --data-dir an empty folder",
				ErrForeign, entry.Name(), formatName)
		}
	}
	if len(entries) > 0 {
		// Others use this folder, so its mode stays. All that skilld puts in it is private.
		return nil
	}
	if err := os.Chmod(dir, 0o700); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	// The daemon can often write to a mounted volume, but not change its mode.
	return nil
}
