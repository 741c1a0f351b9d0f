package database

import (
	"context"
	"database/sql"
	"errors"
	"sync"
)

// sqliteConn runs statements on SQLite.
type sqliteConn struct {
	ctx     context.Context // It lasts for one call.
	prepare func(ctx context.Context, query string) (*sql.Stmt, error)
}

func (c *sqliteConn) Exec(statement string, args ...any) (changed int64, err error) {
	prepared, err := c.prepare(c.ctx, statement)
	if err != nil {
		return 0, err
	}
	result, err := prepared.ExecContext(c.ctx, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (c *sqliteConn) execEach(statement string, count int, args func(i int) []any) error {
	for i := range count {
		if _, err := c.Exec(statement, args(i)...); err != nil {
			return err
		}
	}
	return nil
}

func (c *sqliteConn) Get(targets []any, query string, args ...any) (found bool, err error) {
	prepared, err := c.prepare(c.ctx, query)
	if err == nil {
		err = prepared.QueryRowContext(c.ctx, args...).Scan(targets...)
	}
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, classify(err)
}

func (c *sqliteConn) Each(scan func(Rows) error, query string, args ...any) error {
	prepared, err := c.prepare(c.ctx, query)
	if err != nil {
		return err
	}
	rows, err := prepared.QueryContext(c.ctx, args...)
	if err != nil {
		return err
	}
	return scanAll(rows, scan)
}

func (c *sqliteConn) Dialect(sqlite, _ string) string { return sqlite }

func scanAll(rows *sql.Rows, scan func(Rows) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// statements caches prepared statements by their text, since preparing costs more than most
// queries.
type statements struct {
	on interface {
		PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	}
	byText sync.Map
}

func (s *statements) prepare(ctx context.Context, query string) (*sql.Stmt, error) {
	if known, ok := s.byText.Load(query); ok {
		return known.(*sql.Stmt), nil
	}
	prepared, err := s.on.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	if known, raced := s.byText.LoadOrStore(query, prepared); raced {
		return known.(*sql.Stmt), prepared.Close()
	}
	return prepared, nil
}

func (s *statements) close() (err error) {
	for _, prepared := range s.byText.Range {
		err = errors.Join(err, prepared.(*sql.Stmt).Close())
	}
	return err
}
