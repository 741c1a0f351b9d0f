package skillstore_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/internal/skillstore"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/databasetest"
)

func TestMain(m *testing.M) { databasetest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) (*skillstore.Store, *database.Folder) {
	t.Helper()
	folder := databasetest.Open(t, dir)
	store, err := skillstore.Open(t.Context(), folder)
	must(t, err)
	return store, folder
}

// files makes a version whose SKILL.md is body, beside a file that all versions share.
func files(body string) filetree.Tree {
	return filetree.FromMap(map[string]string{"SKILL.md": body, "common.txt": "common"})
}

func digest(body string) filetree.Hash { return files(body).Manifest.Digest() }

func setsOf(t *testing.T, store *skillstore.Store, tenant string) *skillstore.Sets {
	t.Helper()
	sets, err := store.Sets(tenant)
	must(t, err)
	return sets
}

func put(store *skillstore.Store, set *skillstore.Set, name, body string) error {
	batch := store.NewBatch()
	defer batch.Release()
	if err := batch.Add(files(body)); err != nil {
		return err
	}
	return set.Update(context.Background(), batch, func(tx *skillstore.Tx) error {
		tx.Put(skill.Key(name), tx.Get(skill.Key(name)).WithCurrent(skillstore.Version{
			Name: name, Digest: digest(body), Bytes: files(body).Manifest.Bytes(), InstallTime: time.Unix(7, 0).UTC(),
			Origin: skill.Origin{Kind: skill.FromGit, Source: "git.example/a/b", Commit: body},
		}))
		return nil
	})
}

func remove(set *skillstore.Set, key string) error {
	return set.Update(context.Background(), nil, func(tx *skillstore.Tx) error {
		tx.Put(key, nil)
		return nil
	})
}

func read(store *skillstore.Store, digest filetree.Hash) (string, error) {
	tree, err := store.Tree(digest)
	if err != nil {
		return "", err
	}
	_, commonErr := tree.ReadFile("common.txt", 100)
	body, err := tree.ReadFile("SKILL.md", 100)
	return string(body), errors.Join(commonErr, err)
}

func TestRestartKeepsInstalledRecordsOnly(t *testing.T) {
	dir := t.TempDir()
	store, folder := open(t, dir)
	acme := setsOf(t, store, "acme")
	must(t, put(store, acme.Installed, "AI Core", "one"))
	must(t, put(store, acme.Installed, "ai core", "two"))
	must(t, put(store, acme.Installed, "gone", "three"))
	must(t, remove(acme.Installed, "gone"))
	must(t, put(store, acme.Served, "served", "four"))
	want := acme.Installed.Snapshot()
	must(t, folder.Close())

	store, folder = open(t, dir)
	acme = setsOf(t, store, "acme")
	if diff := cmp.Diff(want, acme.Installed.Snapshot()); diff != "" || len(want.Entries) != 1 {
		t.Errorf("%d records, which differ by %s", len(want.Entries), diff)
	}
	if found := acme.Installed.WithSlug("ai-core"); len(found) != 1 || found[0].History[1].Origin.Commit != "one" {
		t.Errorf("by slug: %+v", found)
	}
	if got, err := database.SkillBytes.Get(folder.Records.Latest(), "acme"); err != nil || got != 2*int64(len("one"+"common")) {
		t.Errorf("stored bytes = %d", got)
	}
	if acme.Served.Get("served") != nil || setsOf(t, store, "other").Installed.Get("ai core") != nil {
		t.Error("a served record survived, or another tenant has the name")
	}
}

func TestFailedUpdateChangesNothing(t *testing.T) {
	store, folder := open(t, t.TempDir())
	set := setsOf(t, store, "acme").Installed
	must(t, put(store, set, "kept", "one"))
	before := set.Snapshot()

	err := set.Update(t.Context(), nil, func(tx *skillstore.Tx) error {
		tx.Put("kept", nil)
		return fault.QuotaExceeded
	})
	if !errors.Is(err, fault.QuotaExceeded) || set.Snapshot() != before {
		t.Errorf("after a refusal: %v, %+v", err, set.Snapshot())
	}
	must(t, folder.Close())
	if err := remove(set, "kept"); err == nil || set.Snapshot() != before {
		t.Errorf("after a database error: %v, %+v", err, set.Snapshot())
	}
}

func TestCollectSparesHistoryOtherTenantsAndHolds(t *testing.T) {
	store, _ := open(t, t.TempDir())
	set := setsOf(t, store, "acme").Installed
	must(t, put(store, set, "a", "held"))
	release, _ := store.Hold(digest("held"))
	must(t, put(store, set, "a", "dropped"))
	must(t, put(store, set, "a", "theirs"))
	must(t, put(store, setsOf(t, store, "other").Served, "b", "theirs"))
	for i := range skillstore.MaxHistory {
		must(t, put(store, set, "a", fmt.Sprint(i)))
	}
	check := func(want map[string]bool) {
		t.Helper()
		if freed, err := store.Collect(t.Context()); err != nil || freed == 0 {
			t.Fatalf("freed %d, %v", freed, err)
		}
		for body, kept := range want {
			if got, err := read(store, digest(body)); (got == body && err == nil) != kept {
				t.Errorf("version %q reads %q, %v; want kept = %v", body, got, err, kept)
			}
		}
	}
	check(map[string]bool{"held": true, "dropped": false, "theirs": true, "0": true, "9": true})
	release()
	release()
	check(map[string]bool{"held": false, "theirs": true, "0": true})
	if _, err := store.Hold(digest("held")); !errors.Is(err, skillstore.ErrRemoved) {
		t.Error("a collected version can be held")
	}
}

func TestHeldVersionsSurviveConcurrentCollection(t *testing.T) {
	store, _ := open(t, t.TempDir())
	var group errgroup.Group
	for _, tenant := range []string{"a", "b", "c"} {
		set := setsOf(t, store, tenant).Installed
		group.Go(func() error {
			for i := range 25 {
				body := fmt.Sprint(i % 3)
				if err := put(store, set, "x", body); err != nil {
					return err
				}
				release, _ := store.Hold(digest(body))
				removeErr := remove(set, "x")
				_, collectErr := store.Collect(t.Context())
				_, readErr := read(store, digest(body))
				release()
				if err := errors.Join(removeErr, collectErr, readErr); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
}

func TestVerifyNamesDamageAndReinstallMendsIt(t *testing.T) {
	for part, blob := range map[string]filetree.Hash{"SKILL.md": filetree.HashOf([]byte("one")), "manifest": digest("one")} {
		dir := t.TempDir()
		store, _ := open(t, dir)
		set := setsOf(t, store, "acme").Installed
		must(t, put(store, set, "broken", "one"))
		must(t, put(store, set, "whole", "two"))
		must(t, os.WriteFile(filepath.Join(dir, "skills", blob.Hex()), []byte("eno"), 0o600))

		problems, err := store.Verify(t.Context())
		if err != nil || len(problems) != 1 || !strings.Contains(problems[0], `"broken"`) || !strings.Contains(problems[0], part) {
			t.Errorf("%s damaged: %q, %v", part, problems, err)
		}
		must(t, put(store, set, "broken", "one"))
		if problems, err := store.Verify(t.Context()); err != nil || len(problems) > 0 {
			t.Errorf("%s mended: %q, %v", part, problems, err)
		}
	}
}

func TestBackupRestores(t *testing.T) {
	databasetest.NeedsSQLite(t)
	store, folder := open(t, t.TempDir())
	must(t, put(store, setsOf(t, store, "acme").Installed, "a", "one"))
	backup := filepath.Join(t.TempDir(), "backup")
	_, err := folder.Backup(t.Context(), backup)
	must(t, err)

	restored, _ := open(t, backup)
	if got, err := read(restored, setsOf(t, restored, "acme").Installed.Get("a").Current().Digest); got != "one" || err != nil {
		t.Errorf("restored version reads %q, %v", got, err)
	}
}
