package database

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

// release returns the schema of a later skilld, which has one more format for each statement.
func release(t *testing.T, statements ...string) schema {
	files := fstest.MapFS{}
	must(t, fs.WalkDir(schemaFiles, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = &fstest.MapFile{}
			files[name].Data, err = schemaFiles.ReadFile(name)
		}
		return err
	}))
	for i, statement := range statements {
		format := embeddedSchema().latest() + 1 + i
		files[fmt.Sprintf("schema/%d/next.sql", format)] = &fstest.MapFile{}
		files[fmt.Sprintf("schema/postgres/%d/next.sql", format)] = &fstest.MapFile{Data: []byte(statement)}
	}
	return schema{files}
}

func startReplica(t *testing.T, url string, of schema) (*Folder, error) {
	folder, err := openWith(t.Context(), Options{Dir: t.TempDir(), Database: url}, of)
	if err == nil {
		t.Cleanup(func() { must(t, folder.Close()) })
	}
	return folder, err
}

func replica(t *testing.T, url string) *Folder {
	t.Helper()
	folder, err := startReplica(t, url, embeddedSchema())
	must(t, err)
	return folder
}

func column(t *testing.T, db *DB, query string) (lines []string) {
	t.Helper()
	must(t, db.Each(t.Context(), func(rows Rows) error {
		lines = append(lines, "")
		return rows.Scan(&lines[len(lines)-1])
	}, query))
	return lines
}

func TestPostgresHasTheSchemaOfSQLite(t *testing.T) {
	const (
		tables        = `(SELECT name AS tbl FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite_%')`
		sqliteColumns = `SELECT tbl || '.' || name || ' ' || lower(type) || iif("notnull" OR pk, '', ' null') ||
			coalesce(' = ' || dflt_value, '') FROM ` + tables + `, pragma_table_info(tbl)`
		sqliteKeys = `SELECT tbl || ' key ' || group_concat(name, ',' ORDER BY pk) FROM ` + tables + `, pragma_table_info(tbl)
				WHERE pk GROUP BY tbl
			UNION ALL SELECT tbl || ' key ' || (SELECT group_concat(name) FROM pragma_index_info(list.name))
				FROM ` + tables + `, pragma_index_list(tbl) AS list WHERE "unique" AND origin != 'pk'
			UNION ALL SELECT 'index ' || name FROM sqlite_schema WHERE type = 'index' AND sql IS NOT NULL
			UNION ALL SELECT tbl || ' refers to ' || "table" || ' ' || on_delete FROM ` + tables + `, pragma_foreign_key_list(tbl)`

		// Text of any other collation keeps a name that SQLite has not.
		postgresColumns = `SELECT table_name || '.' || column_name || ' ' ||
			CASE WHEN data_type = 'text' THEN 'text' || nullif_c WHEN data_type = 'bigint' THEN 'integer'
				WHEN data_type = 'bytea' THEN 'blob' ELSE data_type END ||
			CASE is_nullable WHEN 'YES' THEN ' null' ELSE '' END || coalesce(' = ' || replace(column_default, '::text', ''), '')
			FROM information_schema.columns, LATERAL (SELECT CASE collation_name WHEN 'C' THEN '' ELSE ' by locale' END) c(nullif_c)
			WHERE table_schema = 'public'`
		postgresKeys = `SELECT tablename || ' key ' || translate(substring(indexdef FROM '\((.*?)\)'), ' "', '')
				FROM pg_indexes WHERE schemaname = 'public' AND indexdef LIKE 'CREATE UNIQUE%'
			UNION ALL SELECT 'index ' || indexname FROM pg_indexes WHERE schemaname = 'public' AND indexname !~ '_p?key$'
			UNION ALL SELECT conrelid::regclass || ' refers to ' || confrelid::regclass || ' ' ||
				CASE confdeltype WHEN 'c' THEN 'CASCADE' ELSE 'NO ACTION' END FROM pg_constraint WHERE contype = 'f'`
	)
	// The files under schema/postgres give the reason for each of these.
	differences := []string{
		"- workspace_entries key workspace,path", "+ workspace_entries key workspace,path_key", "+ workspace_entries.path_key blob",
		"+ records.written_by xid8 = pg_current_xact_id()", "+ index records_by_transaction", "+ index records_by_tenant",
		// For lists of all tenants, SQLite goes through the index of each tenant in turn.
		"+ index all_by_kind", "+ index all_by_user", "+ index all_by_skill", "+ index all_by_outcome",
		"+ index all_failures", "+ index all_failures_by_skill",
		"+ replicas.expires integer", "+ replicas.format integer", "+ replicas.instance text", "+ replicas.term integer",
		"+ secret_key key id", "+ secret_key.id text",
		"+ store_format key latest", "+ store_format.latest integer", "+ store_format.oldest integer",
	}
	single, shared := open(t, t.TempDir()), replica(t, postgrestest.NewDatabase(t))
	signs := map[string]string{}
	for _, db := range []*DB{single.Records, single.Audit, single.Leases.DB} {
		for _, line := range column(t, db, sqliteColumns+` UNION ALL `+sqliteKeys) {
			signs[line] = "- "
		}
	}
	for _, line := range column(t, shared.Records, postgresColumns+` UNION ALL `+postgresKeys) {
		signs[line] = map[string]string{"": "+ ", "- ": "="}[signs[line]]
	}
	maps.DeleteFunc(signs, func(_, sign string) bool { return sign == "=" })
	var found []string
	for line, sign := range signs {
		found = append(found, sign+line)
	}
	slices.Sort(found)
	slices.Sort(differences)
	if diff := cmp.Diff(differences, found); diff != "" {
		t.Errorf("SQLite alone has the lines with \"- \", and PostgreSQL those with \"+ \":\n%s", diff)
	}
}

func TestReplicasThatStartTogetherMigrateOnce(t *testing.T) {
	url, next := postgrestest.NewDatabase(t), release(t, `INSERT INTO secrets_to_purge VALUES (1)`)
	var starting sync.WaitGroup
	for range 4 {
		starting.Go(func() {
			if _, err := startReplica(t, url, next); err != nil {
				t.Error(err)
			}
		})
	}
	starting.Wait()
	if last := replica(t, url); count(t, last.Leases.DB, "replicas") != 5 || count(t, last.Records, "secrets_to_purge") != 1 {
		t.Error("not all have joined, or the migration did not run")
	}
}

func TestOldAndNewReplicasOverlapUnlessTheFormatForbidsIt(t *testing.T) {
	url := postgrestest.NewDatabase(t)
	const adds = `ALTER TABLE counters ADD COLUMN note text NOT NULL DEFAULT ''`
	breaks := fmt.Sprint(`ALTER TABLE counters RENAME value TO amount; UPDATE store_format SET oldest = `, embeddedSchema().latest()+2)
	serves := func(folder *Folder) {
		t.Helper()
		must(t, folder.Records.WriteFor(t.Context(), "acme", func(tx *Tx) error {
			_, err := SkillBytes.Add(tx, "acme", 1)
			return err
		}))
	}
	old := replica(t, url)
	serves(old)
	newer, err := startReplica(t, url, release(t, adds))
	must(t, err)
	// The old one's statements were prepared before the change, and it may also be started again.
	serves(old)
	restarted := replica(t, url)
	serves(restarted)

	_, err = startReplica(t, url, release(t, adds, "not sql"))
	expect.Contains(t, fmt.Sprint(err), "next.sql")
	_, err = startReplica(t, url, release(t, adds, breaks))
	expect.Refused(t, err, fault.InvalidConfig, "3 replicas of an older skilld", "stop them")
	serves(newer)

	must(t, errors.Join(old.Close(), newer.Close(), restarted.Close()))
	_, err = startReplica(t, url, release(t, adds, breaks))
	must(t, err)
	if _, err := startReplica(t, url, release(t, adds)); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("an older release got %v", err)
	}
}

func TestRefusalsAtTheStartNameTheCauseAndNoPassword(t *testing.T) {
	url := postgrestest.NewDatabase(t)
	taken := postgrestest.NewDatabase(t)
	postgrestest.Exec(t, taken, `CREATE TABLE tokens (theirs int)`)
	for phrase, bad := range map[string]string{
		"password authentication failed": strings.Replace(url, postgrestest.Password, postgrestest.Password+"x", 1),
		"does not exist":                 strings.Replace(url, "/test_", "/absent_", 1),
		"sslmode":                        strings.Replace(url, "=disable", "=sometimes&password="+postgrestest.Password, 1),
		`"tokens" already exists`:        taken,
	} {
		_, err := startReplica(t, bad, embeddedSchema())
		if expect.Contains(t, fmt.Sprint(err), "store.database", phrase); strings.Contains(fmt.Sprint(err), postgrestest.Password) {
			t.Errorf("the password shows in %v", err)
		}
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	folder := replica(t, postgrestest.NewDatabase(t))
	var callers sync.WaitGroup
	for i := range 3 * maxConnections {
		callers.Go(func() {
			const pause = `SELECT 1 FROM pg_sleep(0.02)`
			write := func(tx *Tx) error { return tx.Each(func(Rows) error { return nil }, pause) }
			_, err := folder.Records.Latest().Get([]any{new(int)}, pause)
			err = errors.Join(err, folder.Audit.Read(t.Context(), write),
				folder.Records.WriteFor(t.Context(), fmt.Sprint(i), write), folder.Leases.WriteFor(t.Context(), fmt.Sprint(i), write))
			if err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if open := count(t, folder.Records, "pg_stat_activity WHERE datname = current_database() AND usename = session_user"); open > maxConnections {
		t.Errorf("%d connections are open", open)
	}
}

func TestArgumentsAreNumberedAsSQLiteDoes(t *testing.T) {
	if got := numberArguments(`? ?3 ? '?''?' ?1,?12 ?`); got != `$1 $3 $4 '?''?' $1,$12 $13` {
		t.Error(got)
	}
}

func FuzzEscapeText(f *testing.F) {
	for _, text := range []string{"", "plain é", "a\x00b", "\xff\xf4\x8f", "\U0010FF00\U0010FFFF\U0010F000\ufffd"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		stored := escapeText(text)
		if strings.ToValidUTF8(stored, "") != stored || strings.Contains(stored, "\x00") || string(unescapeText([]byte(stored))) != text ||
			(stored != text && !hasEscape([]byte(stored))) {
			t.Errorf("%q is stored as %q", text, stored)
		}
	})
}

func TestReplicasWithOneInstanceDoNotGoOnEvictingEachOther(t *testing.T) {
	url := postgrestest.NewDatabase(t)
	start := func() *Leases {
		server, err := openPostgres(t.Context(), Options{Database: url}, "cloned", embeddedSchema())
		must(t, err)
		t.Cleanup(server.close)
		return server.leases
	}
	first := start()
	evicted := first.Membership()
	second := start()
	<-evicted.Done()
	_, err := first.AwaitMembership(t.Context())
	must(t, err)
	if members, err := first.Replicas(); len(members) != 2 || second.Membership().Err() != nil {
		t.Errorf("once the first was back, the members were %v, %v", members, err)
	}
}

func TestOnlyChangesToTheSameBlobsTakeTurns(t *testing.T) {
	url := postgrestest.NewDatabase(t)
	a, b := objectIndex{replica(t, url).Records, filesName}, objectIndex{replica(t, url).Records, filesName}
	busy, other := []blob.Object{{Hash: filetree.Hash{1}}}, []blob.Object{{Hash: filetree.Hash{2}}}
	claimed := make(chan error, 1)
	must(t, a.write(t.Context(), busy, func(tx *Tx) error {
		// The locks are taken with the first statement.
		_, err := tx.Exec(`SELECT 1`)
		must(t, err)
		_, err = b.Claim(t.Context(), other)
		go func() {
			_, err := b.Claim(t.Context(), busy)
			claimed <- err
		}()
		expect.Eventually(t, "the claim of the same blob to wait", func() bool {
			return len(claimed) > 0 || count(t, a.db, `pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`) > 0
		})
		if len(claimed) > 0 {
			t.Error("the claim of the same blob did not wait")
		}
		return err
	}))
	must(t, <-claimed)
}
