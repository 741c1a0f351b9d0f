package database

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/skilld/skilld/fault"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Folder {
	t.Helper()
	folder, err := Open(t.Context(), Options{Dir: dir})
	must(t, err)
	t.Cleanup(func() { must(t, folder.Close()) })
	return folder
}

func addSecret(t *testing.T, folder *Folder, name string, size int) error {
	_, err := folder.Records.Exec(t.Context(), "INSERT INTO secrets (tenant, name, value, updated) VALUES ('acme', ?, zeroblob(?), 0)", name, size)
	return err
}

func count(t *testing.T, db *DB, table string) (rows int) {
	t.Helper()
	_, err := db.Latest().Get([]any{&rows}, "SELECT count(*) FROM "+table)
	must(t, err)
	return rows
}

// fingerprint describes each path's mode, time and bytes.
func fingerprint(t *testing.T, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var data []byte
		if !info.IsDir() {
			data, err = os.ReadFile(path)
		}
		found[path] = info.Mode().String() + info.ModTime().String() + string(data)
		return err
	}))
	return found
}

func TestRestartKeepsRecordsAndInstanceAndDropsScratch(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "odd ?#%20 имя", "data")
	first := open(t, dir)
	must(t, addSecret(t, first, "A", 1))
	must(t, os.WriteFile(filepath.Join(first.TempDir, "left"), nil, 0o600))
	for path, description := range fingerprint(t, dir) {
		if description[4:10] != "------" {
			t.Errorf("%s has mode %s", path, description[:10])
		}
	}
	must(t, first.Close())

	second := open(t, dir)
	if second.Instance != first.Instance || count(t, second.Records, "secrets") != 1 {
		t.Errorf("instance %s became %s, or the record is gone", first.Instance, second.Instance)
	}
	if left, err := os.ReadDir(second.TempDir); err != nil || len(left) > 0 {
		t.Errorf("scratch folder holds %v, %v", left, err)
	}
	must(t, second.Close())

	clone := t.TempDir()
	must(t, os.CopyFS(clone, os.DirFS(dir)))
	if open(t, clone).Instance == first.Instance {
		t.Error("a copy shares the original's instance")
	}
}

func TestRefusedFoldersAreUntouched(t *testing.T) {
	withFormat := func(text string) func(*testing.T, string) {
		return func(t *testing.T, dir string) {
			must(t, open(t, dir).Close())
			must(t, os.WriteFile(filepath.Join(dir, formatName), []byte(text), 0o600))
		}
	}
	for name, test := range map[string]struct {
		prepare func(*testing.T, string)
		want    error
	}{
		"in use":         {func(t *testing.T, dir string) { open(t, dir) }, ErrLocked},
		"newer format":   {withFormat("999\n"), ErrNewerFormat},
		"damaged format": {withFormat("one"), ErrForeign},
		"someone's tmp":  {func(t *testing.T, dir string) { must(t, os.Mkdir(filepath.Join(dir, tempName), 0o755)) }, ErrForeign},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			test.prepare(t, dir)
			must(t, os.WriteFile(filepath.Join(dir, tempName, "precious"), []byte("x"), 0o600))
			before := fingerprint(t, dir)
			if _, err := Open(t.Context(), Options{Dir: dir}); !errors.Is(err, test.want) {
				t.Fatalf("got %v, want %v", err, test.want)
			}
			if !cmp.Equal(before, fingerprint(t, dir)) {
				t.Error("the folder changed")
			}
		})
	}
}

func TestMigrationsRunInOrderAndFailAsOne(t *testing.T) {
	dir := t.TempDir()
	files := fstest.MapFS{
		"schema/1/a.sql":     {Data: []byte("CREATE TABLE a (x); INSERT INTO a VALUES (1);")},
		"schema/1/audit.sql": {Data: []byte("CREATE TABLE log (x);")},
	}
	reopen := func() (*Folder, error) { return openWith(t.Context(), Options{Dir: dir}, schema{files}) }
	folder, err := reopen()
	must(t, errors.Join(err, folder.Close()))

	files["schema/2/a.sql"] = &fstest.MapFile{Data: []byte("CREATE TABLE b AS SELECT * FROM a;")}
	files["schema/3/a.sql"] = &fstest.MapFile{Data: []byte("not sql")}
	if _, err := reopen(); err == nil || !strings.Contains(err.Error(), "schema/3/a.sql") {
		t.Fatalf("a broken migration gave %v", err)
	}
	files["schema/3/a.sql"].Data = []byte("INSERT INTO b SELECT * FROM b;")
	folder, err = reopen()
	must(t, err)
	if a, b, log := count(t, folder.Records, "a"), count(t, folder.Records, "b"), count(t, folder.Audit, "log"); a != 1 || b != 2 || log != 0 {
		t.Errorf("rows: a %d, b %d, log %d", a, b, log)
	}
	must(t, folder.Close())

	delete(files, "schema/3/a.sql")
	if _, err := reopen(); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("the older release got %v", err)
	}
}

func TestDurabilitySettings(t *testing.T) {
	folder := open(t, t.TempDir())
	for db, want := range map[*DB]string{folder.Records: "wal 2 1", folder.Audit: "wal 1 1"} {
		var got string
		must(t, db.Write(t.Context(), func(tx *Tx) error {
			_, err := tx.Get([]any{&got}, `SELECT concat_ws(' ', journal_mode, synchronous, foreign_keys)
				FROM pragma_journal_mode, pragma_synchronous, pragma_foreign_keys`)
			return err
		}))
		if got != want {
			t.Errorf("%s has %q, want %q", db.engine.(*sqliteFile).name, got, want)
		}
	}
}

func TestFailedWriteChangesNothing(t *testing.T) {
	folder := open(t, t.TempDir())
	err := folder.Records.Write(t.Context(), func(tx *Tx) error {
		_, err := tx.Exec("INSERT INTO secrets (tenant, name, value, updated) VALUES ('acme', 'A', x'00', 0)")
		must(t, err)
		return fault.New(fault.NameTaken, "no")
	})
	if fault.ReasonOf(err) != fault.NameTaken || count(t, folder.Records, "secrets") != 0 {
		t.Errorf("got %v, or the row stayed", err)
	}
}

func TestFullDatabaseIsDiskFullAndRecovers(t *testing.T) {
	folder := open(t, t.TempDir())
	_, err := folder.Records.Exec(t.Context(), "PRAGMA max_page_count = 200")
	must(t, err)
	if err := addSecret(t, folder, "BIG", 1<<20); !errors.Is(err, fault.DiskFull) {
		t.Fatalf("got %v", err)
	}
	must(t, addSecret(t, folder, "SMALL", 1))
	if problems, err := folder.Check(t.Context()); err != nil || len(problems) > 0 {
		t.Errorf("check: %v, %v", problems, err)
	}
}

func TestSearchesStarveNeitherReadsNorCheckpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := open(t, t.TempDir())
		var searches sync.WaitGroup
		finish := make(chan struct{})
		for range 2 * maxReaders {
			searches.Go(func() {
				err := folder.Records.Search(t.Context(), func(Rows) error { <-finish; return nil }, "SELECT name FROM sqlite_schema")
				if err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		must(t, addSecret(t, folder, "BIG", maxWALBytes))
		rows := count(t, folder.Records, "secrets")
		close(finish)
		searches.Wait()
		if wal, err := os.Stat(filepath.Join(folder.dir, recordsName+"-wal")); err != nil || rows != 1 || wal.Size() > maxWALBytes {
			t.Errorf("read %d rows; the WAL is %+v, %v", rows, wal, err)
		}
	})
}

func TestCheckFindsDamage(t *testing.T) {
	dir := t.TempDir()
	folder := open(t, dir)
	must(t, addSecret(t, folder, "A", 100<<10))
	must(t, folder.Close())
	path := filepath.Join(dir, recordsName)
	data, err := os.ReadFile(path)
	must(t, err)
	clear(data[len(data)-(40<<10):])
	must(t, os.WriteFile(path, data, 0o600))
	if problems, err := open(t, dir).Check(t.Context()); err != nil || len(problems) == 0 {
		t.Errorf("check: %v, %v", problems, err)
	}
}

func TestBackupIsADataFolder(t *testing.T) {
	folder := open(t, t.TempDir())
	batch := folder.Files.NewBatch()
	defer batch.Release()
	hash, _, err := batch.Put(strings.NewReader("kept"))
	must(t, errors.Join(err, batch.Commit(), addSecret(t, folder, "A", 1)))

	dir := filepath.Join(t.TempDir(), "backup")
	copied, err := folder.Backup(t.Context(), dir)
	must(t, err)
	if _, err := folder.Backup(t.Context(), dir); !errors.Is(err, fault.InvalidArgument) {
		t.Errorf("a backup over another gave %v", err)
	}
	restored := open(t, dir)
	data, err := restored.Files.ReadAll(hash)
	if err != nil || string(data) != "kept" || copied.Blobs != 1 || count(t, restored.Records, "secrets") != 1 {
		t.Errorf("restored %q, %v; copied %+v", data, err, copied)
	}
}
