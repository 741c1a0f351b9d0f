package database

import (
	"context"
	"database/sql"
	"errors"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/skilld/skilld/fault"
)

// maxBeginAttempts bounds the wait for another handle's writer. Each attempt lasts SQLite's busy timeout.
const maxBeginAttempts = 15

// writer is a handle's one connection that writes to a database.
//
// A context bounds only the wait for it. Once a write has begun it runs to its
// end, so an error always means that nothing was written.
type writer struct {
	pool       *sql.DB
	conn       *sql.Conn
	statements statements
	// inUse is a lock on conn.
	inUse mutex
	// onFull is called when a write found no room.
	onFull func()
}

func openWriter(path string, onFull func(), pragmas ...string) (*writer, error) {
	pool, err := connect(path, append(pragmas, "foreign_keys(ON)")...)
	if err != nil {
		return nil, err
	}
	conn, err := pool.Conn(context.Background())
	if err != nil {
		return nil, errors.Join(classify(err), pool.Close())
	}
	return &writer{
		pool:       pool,
		conn:       conn,
		statements: statements{on: conn},
		inUse:      newMutex(),
		onFull:     onFull,
	}, nil
}

func (w *writer) close() error {
	w.inUse <- struct{}{}
	defer w.inUse.unlock()
	err := w.statements.close()
	if closeErr := w.conn.Close(); !errors.Is(closeErr, sql.ErrConnDone) {
		err = errors.Join(err, closeErr)
	}
	return errors.Join(err, w.pool.Close())
}

// use waits for the connection and calls work with it. Outside a transaction, each statement
// commits by itself.
func (w *writer) use(ctx context.Context, work func(*Tx) error) error {
	if err := w.inUse.lock(ctx); err != nil {
		return err
	}
	defer w.inUse.unlock()
	err := classify(work(&Tx{&sqliteConn{context.Background(), w.statements.prepare}}))
	if errors.Is(err, fault.DiskFull) {
		w.onFull()
	}
	return err
}

// write ignores the scope: SQLite has one writer at a time.
func (w *writer) write(ctx context.Context, _ scope, change func(tx *Tx) error) error {
	return w.use(ctx, func(tx *Tx) (err error) {
		if err := begin(tx); err != nil {
			return err
		}
		committed := false
		defer func() {
			if !committed {
				// This fails only if SQLite has rolled back by itself, as on a full disk.
				_, _ = tx.Exec("ROLLBACK")
			}
		}()
		if err := change(tx); err != nil {
			return err
		}
		_, err = tx.Exec("COMMIT")
		committed = err == nil
		return err
	})
}

func begin(tx *Tx) (err error) {
	for range maxBeginAttempts {
		_, err = tx.Exec("BEGIN IMMEDIATE")
		if failure, ok := errors.AsType[*sqlite.Error](err); !ok || failure.Code() != sqlite3.SQLITE_BUSY {
			break
		}
	}
	return err
}

func (w *writer) writeOne(ctx context.Context, _ scope, statement func(*Tx) error) error {
	return w.use(ctx, statement)
}
