package embedding

import (
	"context"
	"slices"

	"github.com/skilld/skilld/internal/store/database"
)

const (
	// deletesPerWrite keeps a collection from holding up other writers.
	deletesPerWrite = 500
	// writer stands in for a tenant in WriteFor. No other write touches the vectors, so they need no
	// tenant's lock.
	writer = "/embeddings"
)

// Key names a stored vector: that of one version of a skill, under one name.
type Key struct{ Tenant, Model, Digest, Name string }

func (k Key) columns() []any { return []any{k.Tenant, k.Model, k.Digest, k.Name} }

// Store keeps skills' vectors, so that none is asked for twice.
type Store struct{ db *database.DB }

// NewStore returns the store of a data folder.
func NewStore(folder *database.Folder) *Store { return &Store{folder.Records} }

// Get returns a vector, if it is stored.
func (s *Store) Get(key Key) (vector Vector, found bool, err error) {
	var values []byte
	found, err = s.db.Latest().Get([]any{&values},
		"SELECT vector FROM embeddings WHERE tenant = ? AND model = ? AND digest = ? AND name = ?", key.columns()...)
	return newVector(values), found, err
}

// Put stores a vector for each key.
func (s *Store) Put(ctx context.Context, keys []Key, vectors []Vector) error {
	const insert = `INSERT INTO embeddings (tenant, model, digest, name, vector) VALUES (?, ?, ?, ?, ?)
		ON CONFLICT (tenant, model, digest, name) DO UPDATE SET vector = excluded.vector`
	rows := make([][]any, len(keys))
	for i, key := range keys {
		rows[i] = append(key.columns(), vectors[i].values)
	}
	return s.db.WriteFor(ctx, writer, func(tx *database.Tx) error {
		return database.ExecEach(tx, insert, rows, func(row []any) []any { return row })
	})
}

// Keys lists what is stored.
func (s *Store) Keys(ctx context.Context) (keys []Key, err error) {
	err = s.db.Each(ctx, func(rows database.Rows) error {
		var key Key
		err := rows.Scan(&key.Tenant, &key.Model, &key.Digest, &key.Name)
		keys = append(keys, key)
		return err
	}, "SELECT tenant, model, digest, name FROM embeddings")
	return keys, err
}

// Delete removes vectors.
func (s *Store) Delete(ctx context.Context, keys []Key) error {
	const remove = "DELETE FROM embeddings WHERE tenant = ? AND model = ? AND digest = ? AND name = ?"
	for some := range slices.Chunk(keys, deletesPerWrite) {
		err := s.db.WriteFor(ctx, writer, func(tx *database.Tx) error {
			return database.ExecEach(tx, remove, some, Key.columns)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
