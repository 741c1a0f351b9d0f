package database

import (
	"context"

	"github.com/skilld/skilld/fault"
)

// DB is a handle on a set of tables, in SQLite or in PostgreSQL.
//
// A query is written once, in the SQL that both share, with ? or ?N for its arguments. Statements
// stay prepared, so their texts must be constants. Text may hold any bytes, and sorts by them.
//
// A full disk is fault.DiskFull, damage is fault.StoreCorrupt, and a server that does not answer is
// fault.StoreUnavailable.
type DB struct{ engine }

// engine is what differs between the databases.
type engine interface {
	// Read runs read on one consistent view of the database, beside any writer.
	Read(ctx context.Context, read func(tx *Tx) error) error
	// Latest returns a querier for quick queries of one row, each of which sees the last commit.
	Latest() Querier
	// Each calls scan for each row of a query. It occupies one of few readers, so
	// scan must not read from the database itself.
	Each(ctx context.Context, scan func(Rows) error, query string, args ...any) error
	// Search is Each for a query that a caller can ask for and that may read a whole table.
	// A handle's searches run one at a time, so a flood of them does not occupy all the readers.
	Search(ctx context.Context, scan func(Rows) error, query string, args ...any) error
	// Scrub overwrites the last copies of deleted rows, as far as the database lets a client.
	Scrub()
	// Compact is a thorough Scrub, which may take long.
	Compact(ctx context.Context) error

	write(ctx context.Context, within scope, change func(*Tx) error) error
	// writeOne is write for exactly one Exec or Get, which can be cheaper.
	writeOne(ctx context.Context, within scope, statement func(*Tx) error) error
}

// scope says which other writes a write keeps out. PostgreSQL's begin_write knows these values.
type scope string

const (
	// everything keeps out all other writes.
	everything scope = ""
	// nothing keeps out no write but one of everything.
	nothing scope = "-"
)

// scopeOf keeps out the other writes for one owner.
func scopeOf(owner string) scope { return scope("/" + owner) }

// beside is the shared form of scopeOf(owner): it keeps those writes out, but many of its own run at once.
func beside(owner string) scope { return "+" + scopeOf(owner) }

// Write runs change once, in a transaction, and commits it unless change fails. No other write of
// any replica comes between its statements, so change must be quick and must write only through tx.
//
// The context bounds only the wait to begin. An error means that nothing was written, unless it
// is fault.StoreUnavailable and says that the outcome is unknown.
func (d *DB) Write(ctx context.Context, change func(tx *Tx) error) error {
	return d.write(ctx, everything, change)
}

// WriteFor is Write for a change that reads and writes only what belongs to one owner, such as a
// tenant. On PostgreSQL it runs beside the writes for other owners, and beside Exec.
func (d *DB) WriteFor(ctx context.Context, owner string, change func(tx *Tx) error) error {
	return d.write(ctx, scopeOf(owner), change)
}

// Exec commits one statement, and returns how many rows it changed.
func (d *DB) Exec(ctx context.Context, statement string, args ...any) (changed int64, err error) {
	return d.execIn(ctx, nothing, statement, args...)
}

func (d *DB) execIn(ctx context.Context, within scope, statement string, args ...any) (changed int64, err error) {
	err = d.writeOne(ctx, within, func(tx *Tx) error {
		changed, err = tx.Exec(statement, args...)
		return err
	})
	return changed, err
}

// ExecGet commits one statement with a RETURNING clause, and scans its first row into targets.
func (d *DB) ExecGet(ctx context.Context, targets []any, statement string, args ...any) (found bool, err error) {
	err = d.writeOne(ctx, nothing, func(tx *Tx) error {
		found, err = tx.Get(targets, statement, args...)
		return err
	})
	return found && err == nil, err
}

// Synced returns a handle on the same tables whose commits survive a crash of PostgreSQL, which
// its replicas outlive. With SQLite it returns d.
func (d *DB) Synced() *DB {
	if tables, ok := d.engine.(postgresTables); ok {
		tables.synced = true
		return &DB{tables}
	}
	return d
}

// Dialect chooses a query's text, for the rare one that cannot serve both databases.
func (d *DB) Dialect(sqlite, postgres string) string {
	if _, ok := d.engine.(postgresTables); ok {
		return postgres
	}
	return sqlite
}

func damaged(cause error) error {
	return fault.New(fault.StoreCorrupt, "the daemon's database is damaged: restore a backup").Because(cause)
}

// Tx is one transaction.
type Tx struct{ conn }

// conn runs statements on one connection.
type conn interface {
	Querier
	// Exec runs a statement and returns how many rows it changed.
	Exec(statement string, args ...any) (changed int64, err error)
	// Each calls scan for each row of a query. scan must not use the transaction.
	Each(scan func(Rows) error, query string, args ...any) error
	// Dialect is [DB.Dialect].
	Dialect(sqlite, postgres string) string

	execEach(statement string, count int, args func(i int) []any) error
}

// Querier is a [Tx], or what [DB.Latest] returns.
type Querier interface {
	// Get scans a query's first row into targets, and reports whether there was one.
	Get(targets []any, query string, args ...any) (found bool, err error)
}

// Rows is a query's result, at one of its rows.
type Rows interface {
	Scan(targets ...any) error
}

// Exists reports whether a query that selects the number 1 has a row.
func Exists(from Querier, query string, args ...any) (bool, error) {
	return from.Get([]any{new(int)}, query, args...)
}

// AppendTo returns a scan function for Each that collects the values of a query's one column.
func AppendTo[T any](all *[]T) func(Rows) error {
	return func(rows Rows) error {
		var value T
		err := rows.Scan(&value)
		*all = append(*all, value)
		return err
	}
}

// ExecEach runs a statement once for each item, without a round trip for each.
func ExecEach[T any](tx *Tx, statement string, items []T, args func(T) []any) error {
	return tx.execEach(statement, len(items), func(i int) []any { return args(items[i]) })
}

// mutex is a lock whose waiters can give up.
type mutex chan struct{}

func newMutex() mutex { return make(mutex, 1) }

func (m mutex) lock(ctx context.Context) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	select {
	case m <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (m mutex) unlock() { <-m }
