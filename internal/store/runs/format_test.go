package runs

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/test/kit/databasetest"
)

// The saved fixture cannot show this: its replies are long past their day.
func TestFormat1KeepsItsRequestIDsAndReplies(t *testing.T) {
	databasetest.NeedsSQLite(t)
	dir := t.TempDir()
	tables, err := os.ReadFile("../database/schema/1/audit.sql")
	must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "format"), []byte("1\n"), 0o600)))
	old, err := sql.Open("sqlite", filepath.Join(dir, "audit.db"))
	must(t, err)
	_, err = old.Exec(string(tables) + "PRAGMA user_version = 1;")
	must(t, err)
	now := time.Now().UnixNano()
	for i, outcome := range []string{"exited", "running"} {
		_, err := old.Exec(`INSERT INTO records VALUES (?1, ?2, 'run', 'acme', '', '', ?2, '', '', '', '', ?2, '', 0, 0, 0, 0, '', '', '', zeroblob(32))`,
			now+int64(i), outcome)
		must(t, err)
	}
	_, err = old.Exec(`INSERT INTO replies VALUES (?1, 'acme', ?1, CAST('first' AS BLOB))`, now)
	must(t, errors.Join(err, old.Close()))

	folder := databasetest.Open(t, dir)
	store, err := Open(t.Context(), folder, audit.New(folder, audit.Retention{MaxRecords: 2}))
	must(t, err)
	if reply, err := retry(t, store, "acme", "exited", filetree.Hash{}); string(reply) != "first" {
		t.Errorf("the finished run's retry got %q, %v", reply, err)
	}
	if _, err := retry(t, store, "acme", "running", filetree.Hash{}); !errors.Is(err, fault.RequestIDReused) || !strings.Contains(err.Error(), Interrupted) {
		t.Errorf("the unfinished run's retry got %v", err)
	}
	// The old rows count towards the bounds, so one more run displaces the oldest.
	complete(t, store, "acme", "new", nil)
	got := list(t, store, audit.Filter{Tenant: "acme"})
	if bytes, err := replyBytes.Get(store.db.Latest(), "acme"); len(got) != 2 || got[1].Outcome != Interrupted || bytes != 0 || err != nil {
		t.Errorf("the log has %+v, and replies take %d bytes: %v", got, bytes, err)
	}
}
