package environment

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/buckettest"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

func TestReplicasShareEnvironments(t *testing.T) {
	store := database.Options{Database: postgrestest.NewDatabase(t), Blobs: buckettest.Open(t, "file://"+t.TempDir())}
	a, b := newRigOn(t, store), newRigOn(t, store)
	for _, r := range []*rig{a, b} {
		r.configure(func(s *Settings) { s.MaxBytes = 1 })
		for _, name := range []string{"one", "two"} {
			for _, version := range []string{"1.0", "2.0"} {
				r.index.AddWheel(name, version, map[string]string{name + ".py": "print('" + name + "')"})
			}
		}
	}
	// Both use one engine, where neither can remove an image while the other has a warm container of it.
	t.Cleanup(func() {
		for _, r := range []*rig{a, b} {
			for _, e := range slices.AppendSeq(r.departed, maps.Values(r.entries)) {
				_ = r.harness.Pool.Discard(context.Background(), r.environment(e, e.image))
			}
		}
	})
	one, two := requestFor(map[string]string{"requirements.txt": "one"}), requestFor(map[string]string{"requirements.txt": "two"})

	// Both want the same at once. One builds it, and the other runs on that build.
	var (
		both   sync.WaitGroup
		builds [2]bool
	)
	for i, r := range []*rig{a, b} {
		both.Go(func() {
			_, release, err := r.Resolve(t.Context(), one, func(line string) { builds[i] = builds[i] || line == "adding them to the image" })
			if err != nil {
				t.Error(err)
				return
			}
			release()
		})
	}
	if both.Wait(); builds[0] == builds[1] {
		t.Errorf("which replicas built it: %v", builds)
	}
	held, release, err := b.Resolve(t.Context(), one, nil)
	must(t, err)

	// A pin reaches the other replica, whose build then leaves no room for the first.
	must(t, b.Pin(t.Context(), &two, []string{"two==1.0"}, nil))
	a.resolve(two, "two==1.0")
	a.workers.Wait()
	_, err = a.Collect(t.Context())
	must(t, err)
	b.prints(held, one, "python -m one", "one\n")

	release()
	if freed, err := a.Collect(t.Context()); err != nil || freed.Blobs == 0 {
		t.Fatalf("freed %+v, %v", freed, err)
	}
	// The other replica still lists it, and must not take that for the truth.
	var said []string
	rebuilt, release, err := b.Resolve(t.Context(), one, func(line string) { said = append(said, line) })
	must(t, err)
	defer release()
	if b.prints(rebuilt, one, "python -m one", "one\n"); !slices.Contains(said, "adding them to the image") {
		t.Errorf("it was not built again: %q", said)
	}
}
