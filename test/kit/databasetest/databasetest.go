// Package databasetest gives tests a real data folder, with its records in SQLite or PostgreSQL.
package databasetest

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

var (
	onPostgres bool
	// databases has the URL that goes with each data folder.
	databases sync.Map
)

// Main is a TestMain that runs a package's tests on SQLite and, if they pass, again on PostgreSQL.
func Main(m *testing.M) {
	if m.Run() == 0 && flag.Lookup("test.fuzz").Value.String()+flag.Lookup("test.bench").Value.String() == "" {
		onPostgres = true
		m.Run()
	}
}

// NeedsSQLite leaves a test out of the round on PostgreSQL, since it is about SQLite's files or is slow.
func NeedsSQLite(t testing.TB) {
	t.Helper()
	if onPostgres {
		t.Skip("this test is of SQLite alone")
	}
}

// Open opens the data folder at dir, and closes it when the test ends. To test
// a restart, close it and open the same dir again.
func Open(t testing.TB, dir string) *database.Folder {
	t.Helper()
	if !onPostgres {
		return OpenWith(t, database.Options{Dir: dir})
	}
	// That is where the clock of package synctest begins.
	if time.Now().Year() == 2000 {
		t.Skip("a server does not follow a fake clock")
	}
	t.Log("on PostgreSQL")
	url, ok := databases.Load(dir)
	if !ok {
		url = postgrestest.NewDatabase(t)
		databases.Store(dir, url)
	}
	return OpenWith(t, database.Options{Dir: dir, Database: url.(string)})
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
	if _, err := leases.Latest().Get([]any{&count}, `SELECT count(*) FROM leases`); err != nil {
		t.Fatal(err)
	}
	return count
}
