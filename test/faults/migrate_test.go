package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/buckettest"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

func TestMain(m *testing.M) { buckettest.Main(m) }

// lastFixture returns the highest format that has one.
func lastFixture(t *testing.T) int {
	archives, err := filepath.Glob("testdata/format-*.tar.gz")
	expect.NoError(t, err)
	return len(archives)
}

// unpack returns a data folder from a format's fixture, and its tokens.
func unpack(t *testing.T, format int) (dir, tokens string) {
	archive, tokenFile := fixture(format)
	text, err := os.ReadFile(tokenFile)
	expect.NoError(t, err)
	dir = t.TempDir()
	mustRun(t, "tar", "-xf", archive, "-C", dir)
	return dir, string(text)
}

// newReplica returns a daemon on an empty shared store, not yet started.
func newReplica(t *testing.T) (d *daemon, keyConfig, databaseURL string) {
	key := filepath.Join(t.TempDir(), "key")
	expect.NoError(t, os.WriteFile(key, []byte(strings.Repeat("5a", 32)), 0o600))
	databaseURL, keyConfig = postgrestest.NewDatabase(t), fmt.Sprintf("key_file: %q", key)
	store := fmt.Sprintf("store: {database: %q, blobs: %q, %s}\n", databaseURL, buckettest.Shared(t).NewURL(), keyConfig)
	d = newDaemon(t, "docker", populatedConfig+store)
	expect.NoError(t, os.WriteFile(d.Path("target.yaml"), []byte(d.Config), 0o600))
	return d, keyConfig, databaseURL
}

func (d *daemon) migrate(wantCode int, from string) string {
	d.t.Helper()
	stdout, stderr := d.Skillctl(d.t, wantCode, "admin", "migrate", "--data-dir", from, "--config", d.Path("target.yaml"))
	return stdout + stderr
}

func TestTheFirstReleasesStoreMigrates(t *testing.T) {
	t.Parallel()
	d, _, url := newReplica(t)
	source, tokens := unpack(t, 1)
	before := describeFolder(t, source)
	expect.Contains(t, d.migrate(0, source), "copied", "verified")
	// Before any daemon could have encrypted them.
	postgrestest.Exec(t, url, `DO $$ BEGIN
		ASSERT (SELECT bool_and(key_id != '' AND position('real password' IN value) = 0) FROM secrets);
	END $$`)
	expect.Contains(t, d.migrate(0, source), "already", "verified")
	if !maps.Equal(before, describeFolder(t, source)) {
		t.Error("the source was changed")
	}
	other, _ := unpack(t, 2)
	expect.Contains(t, d.migrate(1, other), "other data", "empty database")
	expect.Contains(t, d.migrate(1, t.TempDir()), "data folder")

	d.Start()
	checkPopulated(t, d, tokens)
}

func TestABackupOfReplicasIsADataFolder(t *testing.T) {
	t.Parallel()
	d, keyConfig, _ := newReplica(t)
	source, tokens := unpack(t, lastFixture(t))
	d.migrate(0, source)
	d.Start()
	d.skillctl(0, "admin", "backup", d.Path("backup.tar"))

	single := newDaemon(t, "docker", populatedConfig+"store: {"+keyConfig+"}")
	single.restore(d.Path("backup.tar"))
	single.Start()
	expect.Contains(t, d.migrate(1, single.DataDir), "stop it first")
	checkPopulated(t, single, tokens)
	checkPopulated(t, d, tokens)
}

func TestMigrationReportsTheSourcesDamage(t *testing.T) {
	t.Parallel()
	d, _, _ := newReplica(t)
	source, _ := unpack(t, 1)
	for _, path := range filesUnder(filepath.Join(source, "files")) {
		expect.NoError(t, os.WriteFile(path, []byte("rot"), 0o600))
	}
	expect.Contains(t, d.migrate(1, source), "workspace default/desk", "missing")
}

// failing stops taking objects after some.
type failing struct {
	blob.Objects
	left *atomic.Int64
}

func (f failing) Put(ctx context.Context, name string, content *io.SectionReader) error {
	if f.left.Add(-1) < 0 {
		return errors.New("gone away")
	}
	return f.Objects.Put(ctx, name, content)
}

// dump returns every row of a single host's store, and where its tables count on from.
func dump(t *testing.T, folder *database.Folder) (lines []string) {
	for name, db := range map[string]*database.DB{"records": folder.Records, "audit": folder.Audit} {
		var queries []string
		collect := func(into *[]string) func(database.Rows) error {
			return func(rows database.Rows) error {
				*into = append(*into, "")
				return rows.Scan(&(*into)[len(*into)-1])
			}
		}
		expect.NoError(t, db.Each(t.Context(), collect(&queries), `
			SELECT format('SELECT %Q || %s FROM %s', ? || ' ' || t.name, group_concat('quote(' || c.name || ')', '||'), t.name)
			FROM sqlite_schema AS t, pragma_table_info(t.name) AS c WHERE t.type = 'table' GROUP BY t.name`, name))
		for _, query := range queries {
			expect.NoError(t, db.Each(t.Context(), collect(&lines), query))
		}
	}
	slices.Sort(lines)
	return lines
}

func TestEveryRowSurvivesAnInterruptedMigrationAndTheWayBack(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	dir, _ := unpack(t, lastFixture(t))
	source, err := database.OpenSource(ctx, dir, filepath.Join(t.TempDir(), "scratch"))
	expect.NoError(t, err)
	defer source.Close()
	// These are what PostgreSQL cannot take as they are, and a number that was used and must not be again.
	_, err = source.Copy.Records.Exec(ctx, `
		INSERT INTO secrets (tenant, name, value, updated) VALUES ('a' || char(0) || CAST(x'ff' AS TEXT), '', x'', 0);
		UPDATE workspace_entries SET path = hex(randomblob(1500)) WHERE path = 'tool';
		UPDATE sqlite_sequence SET seq = seq + 100`)
	expect.NoError(t, err)

	var puts atomic.Int64
	puts.Store(1) // The start marks the place.
	target := databasetest.OpenWith(t, database.Options{
		Dir: t.TempDir(), Database: postgrestest.NewDatabase(t), Blobs: failing{buckettest.Open(t, "file://"+t.TempDir()), &puts},
	})
	puts.Store(5)
	_, err = target.Migrate(ctx, source)
	expect.Refused(t, err, fault.StoreUnavailable)
	puts.Store(1000)
	// The last table fails, after all the others have been copied.
	_, err = target.Records.Exec(ctx, `ALTER TABLE transcripts ADD CONSTRAINT never CHECK (false)`)
	expect.NoError(t, err)
	if _, err = target.Migrate(ctx, source); err == nil {
		t.Fatal("the migration did not fail")
	}
	_, err = target.Records.Exec(ctx, `ALTER TABLE transcripts DROP CONSTRAINT never`)
	expect.NoError(t, err)
	puts.Store(0)
	_, err = target.Migrate(ctx, source)
	expect.NoError(t, err)

	back := filepath.Join(t.TempDir(), "back")
	_, err = target.Backup(ctx, back)
	expect.NoError(t, err)
	want := dump(t, source.Copy)
	if diff := cmp.Diff(want, dump(t, databasetest.Open(t, back))); diff != "" || len(want) < 50 {
		t.Errorf("of %d rows, these differ:\n%s", len(want), diff)
	}
}

func TestADaemonDoesNotLookForBlobsWhereTheyAreNot(t *testing.T) {
	t.Parallel()
	objects := buckettest.Open(t, "file://"+t.TempDir())
	fill := func(options database.Options) {
		folder := databasetest.OpenWith(t, options)
		_, err := folder.Records.Exec(t.Context(), `INSERT INTO skills (tenant, name, record) VALUES ('a', 'b', '{}')`)
		expect.NoError(t, errors.Join(err, folder.Close()))
		expect.NoError(t, databasetest.OpenWith(t, options).Close())
	}
	refuses := func(options database.Options, advice string) {
		t.Helper()
		_, err := database.Open(t.Context(), options)
		expect.Refused(t, err, fault.InvalidConfig, advice)
	}
	local, shared := database.Options{Dir: t.TempDir()}, database.Options{Dir: t.TempDir(), Blobs: objects}
	// While the store is empty, the operator may change their mind.
	expect.NoError(t, databasetest.OpenWith(t, database.Options{Dir: local.Dir, Blobs: objects}).Close())
	fill(local)
	fill(shared)
	local.Blobs, shared.Blobs = objects, nil
	refuses(local, "admin migrate")
	refuses(shared, "set store.blobs")
}

func TestABackupOfSQLiteHasTheBucketsBlobs(t *testing.T) {
	t.Parallel()
	d := startWithEval(t, fmt.Sprintf("pool: {min: 1}\nstore: {blobs: %q}", buckettest.Shared(t).NewURL()))
	d.skillctl(0, "admin", "backup", d.Path("backup.tar"))
	single := newDaemon(t, "docker", "pool: {min: 1}")
	single.restore(d.Path("backup.tar"))
	single.Start()
	single.verify()
	daemontest.Prints(t, single.Client, eval("echo back"), "back\n")
}
