package secret

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/expect"
)

func key(t *testing.T, digit string) Key {
	t.Helper()
	parsed, err := ParseKey(strings.Repeat(digit, 64))
	expect.NoError(t, err)
	return parsed
}

func open(t *testing.T, folder *database.Folder, keys Keys) *Store {
	t.Helper()
	store, err := Open(t.Context(), folder, keys)
	expect.NoError(t, err)
	return store
}

func holds(t *testing.T, store *Store, name, want string) {
	t.Helper()
	if env, _, err := store.ForRun("acme", []string{name}); !slices.Equal(env, []string{name + "=" + want}) {
		t.Errorf("%s is %.60q, %v", name, env, err)
	}
}

// afterCrash returns a copy of a live folder, with its WAL as it is.
func afterCrash(t *testing.T, dir string) string {
	t.Helper()
	copied := t.TempDir()
	expect.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

func TestKeyLeavesNoPlainCopyEvenAfterACrash(t *testing.T) {
	const plain = "plain-value-"
	dir, keys := t.TempDir(), Keys{Current: key(t, "a")}
	folder := databasetest.Open(t, dir)
	// With this off, free pages keep what was replaced, as the unused parts of pages may anyway.
	_, err := folder.Records.Exec(t.Context(), "PRAGMA secure_delete = OFF")
	expect.NoError(t, err)
	store := open(t, folder, Keys{})
	value := func(i int) string { return strings.Repeat(plain, 1+i*i*3) }
	for i := range 20 {
		set(t, store, "acme", fmt.Sprint("S", i), value(i))
	}
	expect.NoError(t, store.Remove(t.Context(), "acme", "S19"))

	crashes := map[string]string{"before the commit": afterCrash(t, dir)}
	store.keys = keys
	expect.NoError(t, store.rekey(t.Context()))
	crashes["after the commit"] = afterCrash(t, dir)
	folder.Records.Scrub()
	crashes["after a checkpoint"] = afterCrash(t, dir)
	for when, dir := range crashes {
		if !databasetest.Holds(t, dir, plain) {
			t.Fatalf("%s there is no copy to remove", when)
		}
		store := open(t, databasetest.Open(t, dir), keys)
		set(t, store, "acme", "NEW", plain)
		if databasetest.Holds(t, dir, plain) {
			t.Errorf("a crash %s left a plain copy", when)
		}
		for i := range 19 {
			holds(t, store, fmt.Sprint("S", i), value(i))
		}
	}
}

func TestRotationIsAllOrNothing(t *testing.T) {
	dir, old, next := t.TempDir(), key(t, "a"), key(t, "b")
	folder := databasetest.Open(t, dir)
	store := open(t, folder, Keys{Current: old})
	set(t, store, "acme", "FIRST", "1")
	set(t, store, "acme", "LAST", "2")

	_, err := folder.Records.Exec(t.Context(), `CREATE TRIGGER cut BEFORE UPDATE ON secrets WHEN old.name = 'LAST'
		BEGIN SELECT RAISE(FAIL, 'cut short'); END`)
	expect.NoError(t, err)
	_, err = Open(t.Context(), folder, Keys{Current: next, Old: old})
	expect.Contains(t, fmt.Sprint(err), "cut short")
	holds(t, open(t, folder, Keys{Current: old}), "FIRST", "1")
	_, err = folder.Records.Exec(t.Context(), `DROP TRIGGER cut`)
	expect.NoError(t, err)

	for _, keys := range []Keys{{Current: next, Old: old}, {Current: next, Old: old}, {Current: next}} {
		store = open(t, folder, keys)
		holds(t, store, "FIRST", "1")
		holds(t, store, "LAST", "2")
	}
	if databasetest.Holds(t, dir, old.id) || !databasetest.Holds(t, dir, next.id) {
		t.Error("the file has rows under the old key, or none under the new")
	}
}

func TestWrongOrMissingKeyDestroysNothing(t *testing.T) {
	folder, right := databasetest.Open(t, t.TempDir()), Keys{Current: key(t, "a")}
	set(t, open(t, folder, right), "acme", "TOKEN", "kept")
	wrong := Keys{Current: key(t, "b"), Old: key(t, "c")}
	for phrase, keys := range map[string]Keys{"there is no key": {}, "the wrong key": wrong} {
		_, err := Open(t.Context(), folder, keys)
		expect.Refused(t, err, fault.InvalidConfig, phrase, "store.key_file")
		lines, err := Lost(t.Context(), folder, keys, false)
		expect.NoError(t, err)
		expect.Contains(t, fmt.Sprint(lines), "TOKEN of tenant acme")
	}
	if lines, err := Lost(t.Context(), folder, right, true); len(lines) > 0 || err != nil {
		t.Errorf("with its key, the store lost %q, %v", lines, err)
	}
	holds(t, open(t, folder, right), "TOKEN", "kept")

	_, err := Lost(t.Context(), folder, wrong, true)
	expect.NoError(t, err)
	_, _, err = open(t, folder, wrong).ForRun("acme", []string{"TOKEN"})
	expect.Refused(t, err, fault.SecretMissing)
}

func TestValueIsBoundToItsTenantAndName(t *testing.T) {
	store := open(t, databasetest.Open(t, t.TempDir()), Keys{Current: key(t, "a")})
	set(t, store, "acme", "TOKEN", "kept")
	// The last one has the same letters as the original.
	for _, to := range [][2]string{{"rival", "TOKEN"}, {"acme", "OTHER"}, {"acmeT", "OKEN"}} {
		_, err := store.db.Exec(t.Context(), `INSERT INTO secrets (tenant, name, key_id, value, updated)
			SELECT ?, ?, key_id, value, updated FROM secrets WHERE tenant = 'acme' AND name = 'TOKEN'`, to[0], to[1])
		expect.NoError(t, err)
		_, _, err = store.ForRun(to[0], []string{to[1]})
		expect.Refused(t, err, fault.StoreCorrupt, "damaged")
	}
	if problems, err := store.Verify(t.Context()); len(problems) != 3 {
		t.Errorf("verified: %q, %v", problems, err)
	}
}

func FuzzKey(f *testing.F) {
	f.Add(strings.Repeat("aB", 32)+"\r\n", []byte("value"))
	f.Add(strings.Repeat("a", 63), []byte{})
	f.Fuzz(func(t *testing.T, text string, value []byte) {
		parsed, err := ParseKey(text)
		digits := strings.TrimSpace(text)
		if valid := len(digits) == 64 && strings.Trim(digits, "0123456789abcdefABCDEF") == ""; valid != (err == nil) {
			t.Fatalf("%q gave %v", text, err)
		}
		if err != nil {
			return
		}
		keys, sealed := Keys{Current: parsed}, parsed.seal("t", "N", value)
		if got, err := keys.open(sealed); err != nil || !slices.Equal(got, value) || len(sealed.value) != len(value)+sealOverhead {
			t.Errorf("%q came back as %q, %v", value, got, err)
		}
		sealed.value = value
		if _, err := keys.open(sealed); err == nil {
			t.Errorf("%q passed for an encrypted value", value)
		}
	})
}
