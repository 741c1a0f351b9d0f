package config

import (
	"errors"
	"fmt"

	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/internal/store/objectstore"
	"github.com/skilld/skilld/internal/store/secret"
)

// Store configures what the daemon keeps.
type Store struct {
	// Blobs is nil if blobs are kept in the data folder.
	Blobs *objectstore.Location
	// BlobCache bounds the copies of shared blobs in the data folder.
	BlobCache int64
	// Database is a PostgreSQL URL, which may hold a password. It is empty for SQLite.
	Database string
	Keys     secret.Keys
}

func (f *file) decodeStore(v value) {
	given := v.fields(keys{
		"blobs":        one(&f.Store.Blobs, blobLocation),
		"blob_cache":   one(&f.Store.BlobCache, size),
		"database":     one(&f.Store.Database, func(s string) (string, error) { return s, database.CheckURL(s) }),
		"key_file":     one(&f.Store.Keys.Current, v.keyFromFile),
		"old_key_file": one(&f.Store.Keys.Old, v.keyFromFile),
	})
	if countGiven(given, "old_key_file") > countGiven(given, "key_file") {
		v.fail("old_key_file needs the key that replaces it: set key_file")
	}
	if countGiven(given, "database") > countGiven(given, "key_file") {
		v.fail("database needs a key for the secrets that it holds: set key_file, to the same key on every replica")
	}
}

func blobLocation(s string) (*objectstore.Location, error) {
	at, err := objectstore.Parse(s)
	return &at, err
}

func (d *decoder) keyFromFile(s string) (secret.Key, error) {
	if _, err := secret.ParseKey(s); err == nil {
		return secret.Key{}, errors.New("this is a key itself: put it in a file, and give that file's path")
	}
	path, err := d.path(s)
	if err != nil {
		return secret.Key{}, err
	}
	text, err := readText(path, maxTokenBytes)
	if err != nil {
		return secret.Key{}, fmt.Errorf("cannot read the key: %w", err)
	}
	key, err := secret.ParseKey(string(text))
	if err != nil {
		return key, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}
