// Package conversation owns the records from which one replica goes on with another's MCP
// conversations. What a record says is package mcpapi's to know.
package conversation

import (
	"context"
	"time"

	"github.com/skilld/skilld/internal/store/database"
)

// Store is safe for concurrent use. Only the replica that has claimed a conversation changes its record.
type Store struct{ db *database.DB }

// New returns the store in a folder.
func New(folder *database.Folder) Store { return Store{folder.Records} }

// Save writes a record, and notes that it was used now.
func (s Store) Save(ctx context.Context, handle string, record []byte) error {
	_, err := s.db.Exec(ctx, `INSERT INTO conversations (handle, used, record) VALUES (?, ?, ?)
		ON CONFLICT (handle) DO UPDATE SET used = excluded.used, record = excluded.record`,
		handle, time.Now().UnixNano(), record)
	return err
}

// Load returns nil if there is no such record.
func (s Store) Load(handle string) (record []byte, used time.Time, err error) {
	var nanoseconds int64
	_, err = s.db.Latest().Get([]any{&record, &nanoseconds},
		`SELECT record, used FROM conversations WHERE handle = ?`, handle)
	return record, time.Unix(0, nanoseconds), err
}

// Remove does nothing if there is no such record.
func (s Store) Remove(ctx context.Context, handle string) error {
	_, err := s.db.Exec(ctx, `DELETE FROM conversations WHERE handle = ?`, handle)
	return err
}

// UnusedSince returns the handles whose records were last saved before a time.
func (s Store) UnusedSince(ctx context.Context, since time.Time) (handles []string, err error) {
	err = s.db.Each(ctx, database.AppendTo(&handles), `SELECT handle FROM conversations WHERE used < ?`, since.UnixNano())
	return handles, err
}
