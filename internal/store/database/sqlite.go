package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/disk"
)

const (
	maxReaders     = 4
	readerIdleTime = time.Minute
	// maxWALBytes is a size that the write-ahead log exceeds only if reads keep checkpoints from ending.
	maxWALBytes = 20 << 20
)

// sqliteFile is the engine for one SQLite file in WAL mode.
type sqliteFile struct {
	*writer
	name string
	path string
	// readers serves queries of many rows, and lookups those of one row. They are apart so that a
	// look-up, which every call makes, never waits for a scan.
	readers, lookups *sql.DB
	lookupStatements statements
	searching        mutex
}

func openSQLite(dir, name string, schema schema, onFull func(), pragmas ...string) (*DB, error) {
	path := filepath.Join(dir, name)
	// SQLite would make the file readable by all. Its WAL takes the file's mode.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	db := &sqliteFile{name: name, path: path, searching: newMutex()}
	for _, pool := range []**sql.DB{&db.readers, &db.lookups} {
		if *pool, err = connect(path, "query_only(ON)"); err != nil {
			return nil, err
		}
		(*pool).SetMaxOpenConns(maxReaders)
		(*pool).SetMaxIdleConns(maxReaders)
	}
	db.readers.SetConnMaxIdleTime(readerIdleTime)
	db.lookupStatements.on = db.lookups
	// On macOS only a full sync reaches the disk. Elsewhere the setting does nothing.
	pragmas = append(pragmas, "fullfsync(ON)")
	pragmas = append(pragmas, "journal_mode(WAL)", fmt.Sprintf("journal_size_limit(%d)", maxWALBytes))
	if db.writer, err = openWriter(path, onFull, pragmas...); err != nil {
		return nil, errors.Join(err, db.readers.Close(), db.lookups.Close())
	}
	if err := schema.migrate(db); err != nil {
		return nil, errors.Join(err, db.close())
	}
	return &DB{db}, nil
}

func connect(path string, pragmas ...string) (*sql.DB, error) {
	options := url.Values{"_pragma": append(pragmas, "busy_timeout(2000)")}
	address := url.URL{Scheme: "file", Path: path, OmitHost: true, RawQuery: options.Encode()}
	return sql.Open("sqlite", address.String())
}

// close closes the writer last, so that it moves the WAL's contents into the file.
func (d *sqliteFile) close() error {
	return errors.Join(d.readers.Close(), d.lookupStatements.close(), d.lookups.Close(), d.writer.close())
}

func (d *sqliteFile) Read(ctx context.Context, read func(tx *Tx) error) error {
	tx, err := d.readers.BeginTx(ctx, nil)
	if err != nil {
		return classify(err)
	}
	defer func() { _ = tx.Rollback() }()
	return classify(read(&Tx{&sqliteConn{ctx, tx.PrepareContext}}))
}

func (d *sqliteFile) Latest() Querier {
	return &sqliteConn{context.Background(), d.lookupStatements.prepare}
}

func (d *sqliteFile) Each(ctx context.Context, scan func(Rows) error, query string, args ...any) error {
	rows, err := d.readers.QueryContext(ctx, query, args...)
	if err != nil {
		return classify(err)
	}
	return classify(scanAll(rows, scan))
}

// Search also empties the WAL, which a flood of searches would keep from ever being reused.
func (d *sqliteFile) Search(ctx context.Context, scan func(Rows) error, query string, args ...any) error {
	if err := d.searching.lock(ctx); err != nil {
		return err
	}
	defer d.searching.unlock()
	if wal, err := os.Stat(d.path + "-wal"); err == nil && wal.Size() > maxWALBytes {
		d.Scrub()
	}
	return d.Each(ctx, scan, query, args...)
}

// Scrub overwrites the last copies of deleted rows, by moving the WAL's contents into the file and
// emptying it. If a long read or a full disk prevents that, the copies stay until the WAL is
// reused, the next Scrub, or a clean stop. The rows are deleted either way, so there is no error to
// report.
func (d *sqliteFile) Scrub() {
	_, _ = (&DB{d}).Exec(context.Background(), "PRAGMA wal_checkpoint(TRUNCATE)")
}

// Compact writes the file anew and empties the WAL. Unlike Scrub, it also clears the copies that
// SQLite leaves in a page when it moves rows. It needs room for a second copy of the database.
func (d *sqliteFile) Compact(ctx context.Context) error {
	return d.use(ctx, func(tx *Tx) error {
		if _, err := tx.Exec("VACUUM"); err != nil {
			return err
		}
		var busy bool
		_, err := tx.Get([]any{&busy, new(int), new(int)}, "PRAGMA wal_checkpoint(TRUNCATE)")
		if busy {
			return fmt.Errorf("another program is reading %s: close it", d.name)
		}
		return err
	})
}

// sqliteMemory is the engine for a database in memory, which has only its writer's connection.
type sqliteMemory struct{ *writer }

func (m sqliteMemory) Read(ctx context.Context, read func(*Tx) error) error { return m.use(ctx, read) }
func (m sqliteMemory) Latest() Querier                                      { return m }
func (sqliteMemory) Scrub()                                                 {}
func (sqliteMemory) Compact(context.Context) error                          { return nil }

func (m sqliteMemory) Get(targets []any, query string, args ...any) (found bool, err error) {
	err = m.use(context.Background(), func(tx *Tx) error {
		found, err = tx.Get(targets, query, args...)
		return err
	})
	return found, err
}

func (m sqliteMemory) Each(ctx context.Context, scan func(Rows) error, query string, args ...any) error {
	return m.use(ctx, func(tx *Tx) error { return tx.Each(scan, query, args...) })
}

func (m sqliteMemory) Search(ctx context.Context, scan func(Rows) error, query string, args ...any) error {
	return m.Each(ctx, scan, query, args...)
}

// classify turns a full disk or a damaged file into a fault with that reason.
func classify(err error) error {
	failure, ok := errors.AsType[*sqlite.Error](err)
	if _, classified := errors.AsType[*fault.Error](err); !ok || classified {
		return disk.Classify(err)
	}
	switch primary := failure.Code() & 0xff; {
	case primary == sqlite3.SQLITE_FULL, failure.Code() == sqlite3.SQLITE_IOERR_SHMSIZE:
		return disk.Full(err)
	case primary == sqlite3.SQLITE_CORRUPT, primary == sqlite3.SQLITE_NOTADB:
		return damaged(err)
	}
	return fmt.Errorf("database: %w", err)
}
