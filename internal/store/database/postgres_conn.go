package database

import (
	"context"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// statementsPerBatch bounds the memory of ExecEach.
const statementsPerBatch = 1000

// postgresConn runs statements on PostgreSQL, each in one round trip.
type postgresConn struct {
	ctx  context.Context // It lasts for one call.
	conn *pgx.Conn
	// timeout bounds each round trip, unless it is zero.
	timeout time.Duration
	// batch has the statements that go with the next one.
	batch pgx.Batch
}

// queue adds a statement to the next round trip.
func (c *postgresConn) queue(statement string, args ...any) *pgx.QueuedQuery {
	converted := make([]any, len(args))
	for i, arg := range args {
		// Named types become what SQLite's driver would make of them. The rest are left to this driver.
		if plain, err := driver.DefaultParameterConverter.ConvertValue(arg); err == nil {
			arg = plain
		}
		if text, ok := arg.(string); ok {
			arg = escapeText(text)
		}
		converted[i] = arg
	}
	return c.batch.Queue(numberArguments(statement), converted...)
}

// send runs what is queued. Outside a transaction it commits as one.
func (c *postgresConn) send() error {
	batch := c.batch
	c.batch = pgx.Batch{}
	return c.roundTrip(func(ctx context.Context) error { return c.conn.SendBatch(ctx, &batch).Close() })
}

// script runs statements that have no arguments, and are not worth preparing.
func (c *postgresConn) script(statements string) error {
	return c.roundTrip(func(ctx context.Context) error {
		_, err := c.conn.Exec(ctx, statements)
		return err
	})
}

func (c *postgresConn) roundTrip(run func(context.Context) error) error {
	ctx := c.ctx
	if c.timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	switch err := run(ctx); {
	case err == nil:
		return nil
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case c.conn.IsClosed():
		return unavailable(err)
	default:
		return classifyState(err)
	}
}

// transact runs what is queued, which begins a transaction, and then work. It leaves the commit to the caller.
func (c *postgresConn) transact(work func(*Tx) error) error {
	err := c.send()
	if err == nil {
		err = work(&Tx{c})
	}
	if err != nil {
		// If this fails too, the pool closes the connection.
		_ = c.script("ROLLBACK")
	}
	return err
}

func (c *postgresConn) commit() error {
	return c.roundTrip(func(ctx context.Context) error {
		tag, err := c.conn.Exec(ctx, "COMMIT")
		if err == nil && tag.String() != "COMMIT" {
			return errors.New("a statement of the transaction failed")
		}
		return err
	})
}

func (c *postgresConn) Dialect(_, postgres string) string { return postgres }

func (c *postgresConn) Exec(statement string, args ...any) (changed int64, err error) {
	c.queue(statement, args...).Fn = func(results pgx.BatchResults) error {
		tag, err := results.Exec()
		changed = tag.RowsAffected()
		return err
	}
	err = c.send()
	return changed, err
}

func (c *postgresConn) execEach(statement string, count int, args func(i int) []any) error {
	for i := range count {
		if c.queue(statement, args(i)...); c.batch.Len() == statementsPerBatch || i == count-1 {
			if err := c.send(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *postgresConn) Get(targets []any, query string, args ...any) (found bool, err error) {
	err = c.Each(func(rows Rows) error {
		if found {
			return nil
		}
		found = true
		return rows.Scan(targets...)
	}, query, args...)
	return found && err == nil, err
}

func (c *postgresConn) Each(scan func(Rows) error, query string, args ...any) error {
	// The caller's own error is kept from the driver, which would take it for the statement's.
	var scanErr error
	c.queue(query, args...).Query(func(rows pgx.Rows) error {
		for scanErr == nil && rows.Next() {
			scanErr = scan(postgresRows{rows})
		}
		return nil
	})
	if err := c.send(); scanErr == nil {
		return err
	}
	return scanErr
}

// postgresRows undoes escapeText.
type postgresRows struct{ rows pgx.Rows }

func (r postgresRows) Scan(targets ...any) error {
	fields, values := r.rows.FieldDescriptions(), r.rows.RawValues()
	var restored [][]byte
	for i, value := range values {
		if fields[i].DataTypeOID == pgtype.TextOID && hasEscape(value) {
			if restored == nil {
				restored = append(restored, values...)
			}
			restored[i] = unescapeText(value)
		}
	}
	if restored == nil {
		return r.rows.Scan(targets...)
	}
	return pgx.ScanRow(r.rows.TypeMap(), fields, restored, targets...)
}
