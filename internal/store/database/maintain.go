package database

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/disk"
)

// sqliteFiles returns the folder's database files, of which a replica has none.
func (f *Folder) sqliteFiles() []*sqliteFile {
	if f.Shared() {
		return nil
	}
	return []*sqliteFile{f.Records.engine.(*sqliteFile), f.Audit.engine.(*sqliteFile)}
}

// Check returns a line for each fault in the structure of the two SQLite files. PostgreSQL checks its own.
// The blob folders are checked by their owners, who know what is live.
func (f *Folder) Check(ctx context.Context) ([]string, error) {
	const query = `SELECT integrity_check FROM pragma_integrity_check WHERE integrity_check != 'ok'
		UNION ALL SELECT DISTINCT 'rows of ' || "table" || ' refer to nothing in ' || parent
		FROM pragma_foreign_key_check`
	var problems []string
	for _, db := range f.sqliteFiles() {
		err := db.Each(ctx, func(rows Rows) error {
			var problem string
			err := rows.Scan(&problem)
			problems = append(problems, db.name+": "+problem)
			return err
		}, query)
		if errors.Is(err, fault.StoreCorrupt) {
			problems = append(problems, db.name+": "+errors.Unwrap(err).Error())
		} else if err != nil {
			return nil, fmt.Errorf("check %s: %w", db.name, err)
		}
	}
	return problems, nil
}

// Backup writes a consistent copy of the live folder to dir, which must not
// exist, and returns the blobs that it copied. The copy is a single host's data
// folder, wherever the store is. A backup that fails is removed, and Open refuses one that was cut short.
func (f *Folder) Backup(ctx context.Context, dir string) (blob.Usage, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return blob.Usage{}, err
	}
	if err := disk.Classify(os.Mkdir(dir, 0o700)); errors.Is(err, fault.DiskFull) {
		return blob.Usage{}, err
	} else if err != nil {
		return blob.Usage{}, fault.New(fault.InvalidArgument, "%v: name a new folder where the daemon may write", err)
	}
	copied, err := f.copyTo(ctx, dir)
	if err != nil {
		return blob.Usage{}, classify(errors.Join(fmt.Errorf("back up: %w", err), os.RemoveAll(dir)))
	}
	return copied, nil
}

func (f *Folder) copyTo(ctx context.Context, dir string) (total blob.Usage, err error) {
	// Sweeps are paused before the snapshot, so every blob that it names stays.
	// The order is fixed, so that two backups cannot wait for each other.
	for _, store := range []*blob.Store{f.Skills, f.Files, f.Environments} {
		resume, err := store.Pause(ctx)
		if err != nil {
			return total, err
		}
		defer resume()
	}
	for name, db := range map[string]*DB{recordsName: f.Records, auditName: f.Audit} {
		if err := f.export(ctx, db, dir, name); err != nil {
			return total, err
		}
	}
	for name, store := range f.blobFolders() {
		copied, err := (*store).CopyTo(ctx, filepath.Join(dir, name))
		if err != nil {
			return total, err
		}
		total = total.Plus(copied)
	}
	if err := errors.Join(disk.Sync(dir), disk.Sync(filepath.Dir(dir))); err != nil {
		return total, err
	}
	return total, writeFormat(dir, embeddedSchema().latest())
}

// export writes one database to a new SQLite file in dir.
func (f *Folder) export(ctx context.Context, from *DB, dir, name string) error {
	if file, ok := from.engine.(*sqliteFile); ok {
		if err := file.snapshot(ctx, filepath.Join(dir, name)); err != nil || f.options.Blobs == nil {
			return err
		}
	}
	to, err := openSQLite(dir, name, embeddedSchema(), func() {}, "synchronous(FULL)")
	if err != nil {
		return err
	}
	file := to.engine.(*sqliteFile)
	err = to.Write(ctx, func(tx *Tx) (err error) {
		if f.Shared() {
			_, err = copyTables(ctx, file, from, tx)
		}
		if err != nil || name != recordsName {
			return err
		}
		// These say where the original is, and are not true of the copy.
		_, err = tx.Exec(`DELETE FROM counters WHERE name = ?`, string(migratedFrom))
		if err == nil {
			_, err = tx.Exec(`DELETE FROM objects`)
		}
		return err
	})
	return errors.Join(err, file.close())
}

// snapshot copies the database to a file. It opens a connection of its own, since the readers may
// not write any file, and the writer must stay free.
func (d *sqliteFile) snapshot(ctx context.Context, target string) error {
	if err := os.WriteFile(target, nil, 0o600); err != nil {
		return err
	}
	source, err := connect(d.path)
	if err != nil {
		return err
	}
	_, err = source.ExecContext(ctx, "VACUUM INTO ?", target)
	return errors.Join(err, source.Close(), disk.Sync(target))
}
