// Package databasetest gives tests a real data folder.
package databasetest

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/skilld/skilld/internal/store/database"
)

// Open opens the data folder at dir, and closes it when the test ends. To test
// a restart, close it and open the same dir again.
func Open(t testing.TB, dir string) *database.Folder {
	t.Helper()
	return OpenWith(t, database.Options{Dir: dir})
}

// OpenWith is Open for any store.
func OpenWith(t testing.TB, options database.Options) *database.Folder {
	t.Helper()
	folder, err := database.Open(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := folder.Close(); err != nil {
			t.Error(err)
		}
	})
	return folder
}

// Holds reports whether any database file in the data folder contains text.
func Holds(t testing.TB, dir, text string) bool {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*.db*"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no database in %s: %v", dir, err)
	}
	return slices.ContainsFunc(paths, func(path string) bool {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return bytes.Contains(data, []byte(text))
	})
}

// Leases counts the leases of all handles.
func Leases(t testing.TB, leases *database.Leases) (count int) {
	t.Helper()
	err := leases.Write(t.Context(), func(tx *database.Tx) error {
		_, err := tx.Get([]any{&count}, `SELECT count(*) FROM leases`)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return count
}
