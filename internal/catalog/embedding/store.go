package embedding

import (
	"context"
	"database/sql"
	"slices"

	"github.com/skilld/skilld/internal/store/database"
)

// deletesPerWrite keeps a collection from holding up other writers.
const deletesPerWrite = 500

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
	const insert = "INSERT OR REPLACE INTO embeddings (tenant, model, digest, name, vector) VALUES (?, ?, ?, ?, ?)"
	return s.db.Write(ctx, func(tx *database.Tx) error {
		for i, key := range keys {
			if _, err := tx.Exec(insert, append(key.columns(), vectors[i].values)...); err != nil {
				return err
			}
		}
		return nil
	})
}

// Keys lists what is stored.
func (s *Store) Keys(ctx context.Context) (keys []Key, err error) {
	err = s.db.Each(ctx, func(rows *sql.Rows) error {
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
		err := s.db.Write(ctx, func(tx *database.Tx) error { return database.ExecEach(tx, remove, some, Key.columns) })
		if err != nil {
			return err
		}
	}
	return nil
}
