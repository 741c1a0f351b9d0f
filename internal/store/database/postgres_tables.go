package database

import (
	"context"
	"errors"
	"hash/crc32"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/skilld/skilld/fault"
)

// outcomePoll is how often the server is asked what became of a commit whose answer was lost.
const outcomePoll = 100 * time.Millisecond

// postgresTables is the engine for those tables in PostgreSQL that SQLite keeps in one database.
//
// Each write begins by taking the advisory lock of its scope, so code that was written for a single
// writer is right as it is, and no transaction has to be run again.
type postgresTables struct {
	server            *postgres
	name              string
	writers, scanners *pgxpool.Pool
	// synced means that a commit waits for the server's disk.
	synced bool
}

// use is postgres.use, but fails at once while this replica is not a member.
func (t postgresTables) use(ctx context.Context, pool *pgxpool.Pool, work func(*postgresConn, *term) error) error {
	current := t.server.leases.term.Load()
	if err := current.check(); err != nil {
		return err
	}
	err := t.server.use(ctx, pool, func(conn *postgresConn) error { return work(conn, current) })
	if sqlState(err) == codeEvicted {
		current.end(errTermOver())
	}
	return err
}

func (t postgresTables) Read(ctx context.Context, read func(*Tx) error) error {
	return t.use(ctx, t.scanners, func(conn *postgresConn, _ *term) error {
		conn.timeout = 0
		conn.queue("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
		if err := conn.transact(read); err != nil {
			return err
		}
		return conn.commit()
	})
}

func (t postgresTables) Latest() Querier { return t }

func (t postgresTables) Get(targets []any, query string, args ...any) (found bool, err error) {
	err = t.use(context.Background(), t.server.lookups, func(conn *postgresConn, _ *term) error {
		found, err = conn.Get(targets, query, args...)
		return err
	})
	return found, err
}

func (t postgresTables) Each(ctx context.Context, scan func(Rows) error, query string, args ...any) error {
	return t.use(ctx, t.scanners, func(conn *postgresConn, _ *term) error {
		conn.timeout = 0
		return conn.Each(scan, query, args...)
	})
}

func (t postgresTables) Search(ctx context.Context, scan func(Rows) error, query string, args ...any) error {
	if err := t.server.searching.lock(ctx); err != nil {
		return err
	}
	defer t.server.searching.unlock()
	return t.use(ctx, t.scanners, func(conn *postgresConn, _ *term) error {
		conn.timeout = 0
		// The best index depends on how common the values are, which a plan for all values cannot know.
		conn.queue(`SELECT set_config('plan_cache_mode', 'force_custom_plan', true)`)
		return conn.Each(scan, query, args...)
	})
}

// Scrub and Compact do nothing: no client can overwrite the server's log and backups. That is why
// secrets in PostgreSQL are always encrypted.
func (postgresTables) Scrub()                        {}
func (postgresTables) Compact(context.Context) error { return nil }

// beginWrite queues the call that checks the term and takes the locks.
func (t postgresTables) beginWrite(conn *postgresConn, current *term, within scope) {
	// Once a write has begun it runs to its end.
	conn.ctx = context.Background()
	conn.queue("SELECT begin_write(?, ?, ?, ?, ?)", t.server.leases.Owner, current.number, t.name, within, t.synced)
}

// writeOne takes one round trip, unless the commit matters enough to be followed up if its answer is lost.
func (t postgresTables) writeOne(ctx context.Context, within scope, statement func(*Tx) error) error {
	if t.synced {
		return t.write(ctx, within, statement)
	}
	return t.use(ctx, t.writers, func(conn *postgresConn, current *term) error {
		t.beginWrite(conn, current, within)
		return statement(&Tx{conn})
	})
}

func (t postgresTables) write(ctx context.Context, within scope, change func(*Tx) error) error {
	// Leases are also written during other writes, which might have the same queue.
	if within != nothing && t.writers == t.server.writers {
		queue := t.server.queues[crc32.ChecksumIEEE([]byte(t.name+string(within)))%uint32(len(t.server.queues))]
		if err := queue.lock(ctx); err != nil {
			return err
		}
		defer queue.unlock()
	}
	var (
		transaction string
		unanswered  *term
	)
	err := t.use(ctx, t.writers, func(conn *postgresConn, current *term) error {
		conn.queue("BEGIN")
		t.beginWrite(conn, current, within)
		conn.queue("SELECT pg_current_xact_id()::text").
			QueryRow(func(row pgx.Row) error { return row.Scan(&transaction) })
		if err := conn.transact(change); err != nil {
			return err
		}
		err := conn.commit()
		if err != nil && conn.conn.IsClosed() {
			unanswered = current
		}
		return err
	})
	if unanswered != nil {
		return t.server.outcome(transaction, unanswered, err)
	}
	return err
}

// outcome finds out what became of a commit whose connection broke, for as long as its term lasts.
// It returns nil if the commit succeeded.
//
// Until then the caller keeps its leases, so a commit that arrives late names nothing that was
// collected. After that an eviction has ended its transaction.
func (p *postgres) outcome(transaction string, of *term, broken error) error {
	// A crash of the server empties replicas, and may give the id to another transaction.
	const query = `SELECT coalesce(pg_xact_status(?::text::xid8), '') FROM replicas WHERE id = ? AND term = ?`
	ctx, cancel := context.WithTimeout(of.ctx, callTimeout)
	defer cancel()
	for ctx.Err() == nil {
		var status string
		_ = p.use(ctx, p.lookups, func(conn *postgresConn) error {
			_, err := conn.Get([]any{&status}, query, transaction, p.leases.Owner, of.number)
			return err
		})
		switch status {
		case "committed":
			return nil
		case "aborted":
			return broken
		}
		select {
		case <-time.After(outcomePoll):
		case <-ctx.Done():
		}
	}
	of.end(errTermOver())
	return fault.New(fault.StoreUnavailable,
		"the daemon's database stopped answering during a commit, whose outcome is unknown: look, or try again").
		With("outcome", "unknown").Because(errors.Unwrap(broken)).Retry(time.Second)
}
