package database

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// A copy holds this many rows, or bytes, in memory at a time.
const (
	rowsPerCopy  = 1000
	bytesPerCopy = 16 << 20
)

// auditCounters tells audit.db's rows in PostgreSQL's one table of counters from skilld.db's.
const auditCounters = `(name LIKE 'records/%' OR name IN ('request_ids', 'reply_bytes', 'transcript_serial'))`

// table is a table as SQLite's schema has it. PostgreSQL has the same names, so a copy in either
// direction needs no code for a new table.
type table struct {
	name    string
	columns []string
	// serial is the column that the database counts up, if any.
	serial string
	// condition picks the table's rows from the one of that name in PostgreSQL.
	condition string
}

// tables lists a file's tables, each after those that it refers to. It leaves out the index of
// objects, which describes one place for blobs and is wrong for any other.
func (d *sqliteFile) tables(ctx context.Context) (tables []table, err error) {
	err = d.Each(ctx, func(rows Rows) error {
		var (
			found   table
			columns string
		)
		err := rows.Scan(&found.name, &columns, &found.serial)
		found.columns, found.condition = strings.Split(columns, ","), "true"
		if found.name == "counters" {
			found.condition = fmt.Sprint(auditCounters, " = ", d.name == auditName)
		}
		tables = append(tables, found)
		return err
	}, `WITH RECURSIVE levels (name, level) AS (
			SELECT name, 0 FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name != 'objects'
			UNION SELECT child.name, level + 1 FROM levels, sqlite_schema AS child, pragma_foreign_key_list(child.name)
			WHERE "table" = levels.name AND child.name != levels.name
		)
		SELECT levels.name, (SELECT group_concat('"' || c.name || '"') FROM pragma_table_info(levels.name) AS c),
			(SELECT iif(count(*) = 1 AND c.type = 'INTEGER', c.name, '')
				FROM pragma_table_info(levels.name) AS c WHERE pk)
		FROM levels GROUP BY levels.name ORDER BY max(level), levels.name`)
	return tables, err
}

// each visits a table's rows, as values that both databases take.
func (t table) each(from *Tx, visit func(row []any) error) error {
	return from.Each(func(rows Rows) error {
		row, targets := make([]any, len(t.columns)), make([]any, len(t.columns))
		for i := range row {
			targets[i] = &row[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		for i, value := range row {
			// A driver may give no bytes as nil, which would be written as NULL.
			if data, ok := value.([]byte); ok && data == nil {
				row[i] = []byte{}
			}
		}
		return visit(row)
	}, `SELECT `+strings.Join(t.columns, ", ")+` FROM `+t.name+` WHERE `+from.Dialect("true", t.condition))
}

// summary is the same for the same rows, in any order.
type summary struct {
	rows   int
	digest [sha256.Size]byte
}

func (s *summary) add(row []any) (size int) {
	digest := sha256.New()
	for _, value := range row {
		written, _ := fmt.Fprintf(digest, "%T %x,", value, value) // A hash never fails.
		size += written / 2
	}
	s.rows++
	for i, part := range digest.Sum(nil) {
		s.digest[i] ^= part
	}
	return size
}

// copy fills an empty table, reads it back to compare, and returns the number of rows.
func (t table) copy(ctx context.Context, from, to *Tx) (rows int, err error) {
	var (
		sent, arrived summary
		pending       [][]any
		pendingBytes  int
	)
	insert := fmt.Sprintf(`INSERT INTO %s (%s) VALUES (%s)`,
		t.name, strings.Join(t.columns, ", "), strings.Join(slices.Repeat([]string{"?"}, len(t.columns)), ", "))
	flush := func() error {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		err := ExecEach(to, insert, pending, func(row []any) []any { return row })
		pending, pendingBytes = nil, 0
		return err
	}
	err = t.each(from, func(row []any) error {
		pending, pendingBytes = append(pending, row), pendingBytes+sent.add(row)
		if len(pending) < rowsPerCopy && pendingBytes < bytesPerCopy {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	if err == nil {
		err = t.each(to, func(row []any) error { arrived.add(row); return nil })
	}
	if err == nil && arrived != sent {
		err = fmt.Errorf("the copy's %d rows differ from the original's %d", arrived.rows, sent.rows)
	}
	if err == nil && t.serial != "" {
		err = t.copySerial(from, to)
	}
	if err != nil {
		return 0, fmt.Errorf("table %s: %w", t.name, err)
	}
	return sent.rows, nil
}

// copySerial has the copy count on from where the original was, so that it gives out no deleted row's number again.
func (t table) copySerial(from, to *Tx) error {
	var highest int64
	if _, err := from.Get([]any{&highest}, `SELECT coalesce(max(`+t.serial+`), 0) FROM `+t.name); err != nil {
		return err
	}
	if _, toSQLite := to.conn.(*sqliteConn); toSQLite {
		return t.copySerialToSQLite(from, to, highest)
	}
	return t.copySerialToPostgres(from, to, highest)
}

// hasAutoincrement finds a table of SQLite's that remembers the numbers of deleted rows.
const hasAutoincrement = `SELECT 1 FROM sqlite_schema WHERE name = ? AND sql LIKE '%AUTOINCREMENT%'`

func (t table) copySerialToPostgres(from, to *Tx, highest int64) error {
	var counted int64
	found, err := Exists(from, hasAutoincrement, t.name)
	if found {
		_, err = from.Get([]any{&counted}, `SELECT seq FROM sqlite_sequence WHERE name = ?`, t.name)
	}
	if last := max(highest, counted); err == nil && last > 0 {
		// With no such sequence this does nothing.
		_, err = to.Exec(`SELECT setval(pg_get_serial_sequence(?, ?), ?)`, t.name, t.serial, last)
	}
	return err
}

func (t table) copySerialToSQLite(from, to *Tx, highest int64) error {
	found, err := Exists(to, hasAutoincrement, t.name)
	if !found {
		return err
	}
	var counted int64
	_, err = from.Get([]any{&counted},
		`SELECT coalesce(pg_sequence_last_value(pg_get_serial_sequence(?, ?)), 0)`, t.name, t.serial)
	if err == nil {
		_, err = to.Exec(`DELETE FROM sqlite_sequence WHERE name = ?`, t.name)
	}
	if err == nil {
		_, err = to.Exec(`INSERT INTO sqlite_sequence (name, seq) VALUES (?, ?)`, t.name, max(highest, counted))
	}
	return err
}

// copyTables copies the tables that a SQLite file has, whichever side of the copy that file is.
func copyTables(ctx context.Context, file *sqliteFile, from *DB, to *Tx) (rows int, err error) {
	tables, err := file.tables(ctx)
	if err != nil {
		return 0, err
	}
	err = from.Read(ctx, func(from *Tx) error {
		for _, table := range tables {
			copied, err := table.copy(ctx, from, to)
			if rows += copied; err != nil {
				return err
			}
		}
		return nil
	})
	return rows, err
}
