package store

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skillstore"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/workspace"
	"github.com/skilld/skilld/test/kit/expect"
)

func skillTree(body string) filetree.Tree { return filetree.FromMap(files{"SKILL.md": body}) }

func digest(body string) filetree.Hash { return skillTree(body).Manifest.Digest() }

func (h *handle) sets() *skillstore.Sets {
	sets, err := h.skills.Sets(tenant)
	if err != nil {
		h.t.Error(err)
	}
	return sets
}

// install keeps to the tenant's storage, as the catalog does.
func (h *handle) install(set *skillstore.Set, name, body string, storage int64) error {
	batch := h.skills.NewBatch()
	defer batch.Release()
	if err := batch.Add(skillTree(body)); err != nil {
		return err
	}
	return set.Update(h.t.Context(), batch, func(tx *skillstore.Tx) error {
		tx.Put(name, tx.Get(name).WithCurrent(skillstore.Version{Name: name, Digest: digest(body), Bytes: int64(len(body))}))
		if tx.Usage().Bytes+tx.WorkspaceBytes > storage {
			return fault.QuotaExceeded
		}
		return nil
	})
}

func (h *handle) uninstall(set *skillstore.Set, name string) error {
	return set.Update(h.t.Context(), nil, func(tx *skillstore.Tx) error {
		tx.Put(name, nil)
		return nil
	})
}

func (h *handle) readSkill(body string) error {
	tree, err := h.skills.Tree(digest(body))
	if err == nil {
		_, err = tree.ReadFile("SKILL.md", plenty)
	}
	return err
}

func (h *handle) collect() error {
	_, skillsErr := h.skills.Collect(h.t.Context())
	_, err := h.workspaces.Collect(h.t.Context(), idleFor(0))
	return errors.Join(skillsErr, err)
}

// damageSkillFile changes a blob where it is durable.
func (h *handle) damageSkillFile(text, damaged string) {
	hash := filetree.HashOf([]byte(text))
	shared, ok := sharedBlobs.Load(h.t)
	if !ok {
		stored, err := h.folder.Skills.Open(hash)
		expect.NoError(h.t, err)
		expect.NoError(h.t, errors.Join(os.WriteFile(stored.Name(), []byte(damaged), 0o600), stored.Close()))
		return
	}
	var upload string
	_, err := h.folder.Records.Latest().Get([]any{&upload}, `SELECT upload FROM objects WHERE hash = ?`, hash[:])
	objects, name, ctx := shared.(blob.Objects), "skills/"+hash.Hex()+"."+upload, h.t.Context()
	content := io.NewSectionReader(strings.NewReader(damaged), 0, int64(len(damaged)))
	expect.NoError(h.t, errors.Join(err, objects.Delete(ctx, name), objects.Put(ctx, name, content)))
}

func TestDamageThatOneHandleFoundIsMendedByAnInstallOnTheOther(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		expect.NoError(t, a.install(a.sets().Installed, "pdf", "good", plenty))
		a.damageSkillFile("good", "g00d")
		if problems, err := a.skills.Verify(t.Context()); err != nil || len(problems) != 1 {
			t.Fatalf("the damage was reported as %q, %v", problems, err)
		}

		expect.NoError(t, b.install(b.sets().Installed, "pdf", "good", plenty))
		if problems, err := a.skills.Verify(t.Context()); err != nil || len(problems) > 0 {
			t.Errorf("after the install: %q, %v", problems, err)
		}
	})
}

func TestSkillChangesShowOnTheOtherHandleAtOnce(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		expect.NoError(t, a.install(a.sets().Installed, "pdf", "one", plenty))
		if got := b.sets().Installed.Get("pdf").Current(); got == nil || got.Digest != digest("one") {
			t.Fatalf("the other handle has %+v", got)
		}
		expect.NoError(t, a.uninstall(a.sets().Installed, "pdf"))
		if _, err := b.skills.Hold(digest("one")); !errors.Is(err, skillstore.ErrRemoved) || b.sets().Installed.Get("pdf") != nil {
			t.Errorf("a removed skill is still there: holding it gave %v", err)
		}
	})
}

func TestRacingInstallsOfOneNameLoseNoVersion(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		// Both sets are read before the race, so one of them is stale at each update.
		sets := map[*handle]*skillstore.Set{a: a.sets().Installed, b: b.sets().Installed}
		race(a, b, skillstore.MaxHistory, func(h *handle, i int) error { return h.install(sets[h], "pdf", fmt.Sprint(i), plenty) })
		for _, h := range []*handle{a, b} {
			if history := h.sets().Installed.Get("pdf").History; len(history) != skillstore.MaxHistory || h.usage() != skillstore.MaxHistory {
				t.Errorf("%d versions take %d bytes", len(history), h.usage())
			}
		}
	})
}

func TestSkillsAndWorkspacesCannotPassTheStorageTogether(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		const storage = 50
		kept := race(a, b, 20, func(h *handle, i int) error {
			name, tenBytes := fmt.Sprint("name", i), fmt.Sprintf("%10d", i)
			if i%4 < 2 {
				return h.install(h.sets().Installed, name, tenBytes, storage)
			}
			return h.put(name, workspace.Limits{Workspace: storage, Tenant: storage}, files{"file": tenBytes})
		}, fault.QuotaExceeded)
		if kept != 5 || a.usage() != storage || b.usage() != storage {
			t.Errorf("%d writes were kept, and take %d and %d bytes", kept, a.usage(), b.usage())
		}
	})
}

func TestCollectionSparesTheSkillsThatTheOtherHandleUses(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		sets := a.sets()
		expect.NoError(t, errors.Join(
			a.install(sets.Installed, "installed", "installed", plenty),
			a.install(sets.Installed, "held", "held", plenty),
			a.install(sets.Served, "served", "served", plenty)))
		release, err := a.skills.Hold(digest("held"))
		expect.NoError(t, errors.Join(err, b.uninstall(b.sets().Installed, "held"), b.collect()))
		// Each new handle has nothing cached.
		c := a.another()
		expect.NoError(t, errors.Join(c.readSkill("installed"), c.readSkill("held"), c.readSkill("served")))

		release()
		expect.NoError(t, errors.Join(a.uninstall(sets.Served, "served"), b.collect()))
		c = a.another()
		expect.NoError(t, c.readSkill("installed"))
		expect.Refused(t, c.readSkill("held"), fault.StoreCorrupt)
		expect.Refused(t, c.readSkill("served"), fault.StoreCorrupt)
	})
}

func TestNothingInUseIsLostToRacingCollections(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		race(a, b, 4, func(h *handle, racer int) error {
			name, other := fmt.Sprint("name", racer), map[*handle]*handle{a: b, b: a}[h]
			for i := range 10 {
				// The racers write the same few blobs, so one's garbage is what another needs.
				body := fmt.Sprint((racer + i) % 3)
				if err := errors.Join(h.install(h.sets().Installed, name, body, plenty), h.put(name, roomy, files{"file": body})); err != nil {
					return err
				}
				release, holdErr := h.skills.Hold(digest(body))
				snapshot, err := h.workspaces.Snapshot(t.Context(), tenant, name)
				if err = errors.Join(holdErr, err); err != nil {
					return err
				}
				err = errors.Join(other.uninstall(other.sets().Installed, name), other.workspaces.Remove(t.Context(), tenant, name), other.collect())
				_, readErr := snapshot.Tree.ReadFile("file", plenty)
				err = errors.Join(err, readErr, h.readSkill(body))
				release()
				if snapshot.Release(); err != nil {
					return err
				}
			}
			return nil
		})
	})
}
