package blob_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	. "github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/disk"
	"github.com/skilld/skilld/test/kit/buckettest"
	"github.com/skilld/skilld/test/kit/databasetest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMain(m *testing.M) { buckettest.Main(m) }

// onEachMedium runs a case on an empty store of each kind.
func onEachMedium(t *testing.T, test func(t *testing.T, store *Store)) {
	t.Run("local", func(t *testing.T) { test(t, open(t)) })
	onEachPlace(t, func(t *testing.T, objects Objects) { test(t, newReplicas(t).join(objects, ampleCache)) })
}

func open(t testing.TB) *Store {
	t.Helper()
	return databasetest.Open(t, t.TempDir()).Files
}

func entryOf(content string) filetree.Entry {
	return filetree.FromMap(map[string]string{"file": content}).Manifest[0]
}

// put commits one blob, and returns it still leased.
func put(t testing.TB, store *Store, content string) (filetree.Hash, func()) {
	t.Helper()
	batch := store.NewBatch()
	entry, err := batch.PutEntry(entryOf(content), strings.NewReader(content))
	if err = errors.Join(err, batch.Commit()); err != nil {
		t.Error(err)
	}
	return entry.Hash, batch.Release
}

func stored(t testing.TB, store *Store, content string) filetree.Hash {
	t.Helper()
	hash, release := put(t, store, content)
	release()
	return hash
}

func only(hashes ...filetree.Hash) Live {
	return func(keep func(filetree.Hash)) error {
		for _, hash := range hashes {
			keep(hash)
		}
		return nil
	}
}

func stagedFiles(t *testing.T, store *Store) int {
	t.Helper()
	found, err := os.ReadDir(store.StagingDir())
	must(t, err)
	return len(found)
}

func TestUncommittedBlobsNeverShow(t *testing.T) {
	onEachMedium(t, func(t *testing.T, store *Store) {
		released, crashed := store.NewBatch(), store.NewBatch()
		for _, batch := range []*Batch{released, crashed} {
			hash, _, err := batch.Put(strings.NewReader("half"))
			must(t, err)
			if _, err := store.Open(hash); !errors.Is(err, fault.StoreCorrupt) {
				t.Errorf("open gave %v", err)
			}
		}
		released.Release()
		before := stagedFiles(t, store)
		must(t, Prepare(filepath.Dir(store.StagingDir())))
		if after := stagedFiles(t, store); before != 1 || after != 0 {
			t.Errorf("%d staged files before the restart and %d after", before, after)
		}
	})
}

func TestContentIsCheckedWhetherOrNotTheBlobExists(t *testing.T) {
	onEachMedium(t, func(t *testing.T, store *Store) {
		stored(t, store, "known")
		batch := store.NewBatch()
		defer batch.Release()
		for _, stated := range []filetree.Entry{entryOf("known"), entryOf("fresh"), {Path: "no hash", Size: 4}} {
			for _, sent := range []string{"", "other", "known and more"} {
				if _, err := batch.PutEntry(stated, strings.NewReader(sent)); !errors.Is(err, fault.DigestMismatch) {
					t.Errorf("%q for %v gave %v", sent, stated, err)
				}
			}
		}
		if staged := stagedFiles(t, store); staged != 0 {
			t.Errorf("%d refused files stay staged", staged)
		}
	})
}

func TestEqualContentIsStagedOnceAndExistingContentNever(t *testing.T) {
	store := open(t)
	stored(t, store, "old")
	batch := store.NewBatch()
	defer batch.Release()
	must(t, batch.PutTree(filetree.FromMap(map[string]string{"a": "old", "b": "new", "c": "new"})))
	_, _, err := batch.Put(strings.NewReader("old"))
	must(t, err)
	if staged := stagedFiles(t, store); staged != 1 {
		t.Errorf("%d files are staged", staged)
	}
}

func TestLackOfRoomIsDiskFull(t *testing.T) {
	onEachMedium(t, func(t *testing.T, store *Store) {
		batch := store.NewBatch()
		defer batch.Release()
		_, _, err := batch.Put(io.MultiReader(strings.NewReader("start"), iotest.ErrReader(syscall.ENOSPC)))
		if fault.ReasonOf(err) != fault.DiskFull || stagedFiles(t, store) != 0 {
			t.Errorf("got %v, or a file stayed", err)
		}
	})
}

func TestLargeBlobTakesLittleMemory(t *testing.T) {
	onEachMedium(t, func(t *testing.T, store *Store) {
		const size = 64 << 20
		batch := store.NewBatch()
		defer batch.Release()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, got, err := batch.Put(io.LimitReader(rand.NewChaCha8([32]byte{}), size))
		err = errors.Join(err, batch.Commit())
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || got != size || allocated > 4<<20 {
			t.Errorf("stored %d bytes with %d allocated: %v", got, allocated, err)
		}
	})
}

func TestSweepSparesWhatIsLiveOrLeased(t *testing.T) {
	onEachMedium(t, func(t *testing.T, store *Store) {
		live, held, heldLate, reused := stored(t, store, "live"), stored(t, store, "held"), stored(t, store, "late"), stored(t, store, "reused")
		stored(t, store, "garbage")
		endHold, err := store.Hold(filetree.Manifest{entryOf("held")})
		must(t, err)
		pending, endBatch := put(t, store, "pending")
		stranger := filepath.Join(store.StagingDir(), "..", "notes.txt")
		must(t, os.WriteFile(stranger, nil, 0o600))

		freed, err := store.Sweep(t.Context(), func(keep func(filetree.Hash)) error {
			keep(live)
			// Each of these could commit its record just after the records were read.
			endBatch()
			endLateHold, err := store.Hold(filetree.Manifest{entryOf("late")})
			must(t, err)
			endLateHold()
			stored(t, store, "reused")
			return nil
		})
		if err != nil || freed != (Usage{Blobs: 1, Bytes: int64(len("garbage"))}) {
			t.Fatalf("freed %+v, %v", freed, err)
		}
		if report, err := store.Verify(t.Context(), only(live, held, heldLate, reused, pending)); err != nil || len(report.Bad) > 0 {
			t.Fatalf("lost %v, %v", report.Bad, err)
		}
		endHold()
		if freed, err := store.Sweep(t.Context(), func(func(filetree.Hash)) error { return io.ErrClosedPipe }); err == nil || freed.Blobs > 0 {
			t.Errorf("with no list of live blobs, freed %+v, %v", freed, err)
		}
		if freed, err := store.Sweep(t.Context(), only(live)); err != nil || freed.Blobs != 4 {
			t.Errorf("once released, freed %+v, %v", freed, err)
		}
		_, err = os.Stat(stranger)
		must(t, err)
	})
}

func TestRecordedBlobsSurviveConstantSweeps(t *testing.T) {
	onEachMedium(t, func(t *testing.T, store *Store) {
		var (
			records          sync.Map
			writers, sweeper sync.WaitGroup
		)
		ctx, stop := context.WithCancel(t.Context())
		sweeper.Go(func() {
			for ctx.Err() == nil {
				_, err := store.Sweep(t.Context(), func(keep func(filetree.Hash)) error {
					records.Range(func(_, hash any) bool { keep(hash.(filetree.Hash)); return true })
					runtime.Gosched()
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
		for writer := range 4 {
			writers.Go(func() {
				for i := range 60 {
					hash, release := put(t, store, fmt.Sprint((writer+i)%5))
					records.Store(writer, hash)
					release()
					runtime.Gosched()
					if _, err := store.ReadAll(hash); err != nil {
						t.Error(err)
					}
					records.Delete(writer)
				}
			})
		}
		writers.Wait()
		stop()
		sweeper.Wait()
	})
}

func TestVerifyFindsDamageThatAPutThenMends(t *testing.T) {
	onEachMedium(t, func(t *testing.T, store *Store) {
		good, damaged, missing := stored(t, store, "good"), stored(t, store, "damaged"), stored(t, store, "missing")
		must(t, errors.Join(store.Spoil(damaged, "dAmaged"), store.Spoil(missing, "")))
		report, err := store.Verify(t.Context(), only(good, damaged, missing))
		if err != nil || report.Intact.Blobs != 1 || !maps.Equal(report.Bad, map[filetree.Hash]string{damaged: "damaged", missing: "missing"}) {
			t.Fatalf("got %+v, %v", report, err)
		}
		// The writer's own copy is whole, and would rightly be read instead.
		store.EmptyCache()
		if _, err := store.ReadAll(damaged); !errors.Is(err, fault.StoreCorrupt) {
			t.Errorf("reading gave %v", err)
		}
		stored(t, store, "damaged")
		stored(t, store, "missing")
		if report, err := store.Verify(t.Context(), only(good, damaged, missing)); err != nil || report.Intact.Blobs != 3 {
			t.Errorf("got %+v, %v", report, err)
		}
	})
}

func TestACopyIsABlobFolder(t *testing.T) {
	onEachMedium(t, func(t *testing.T, store *Store) {
		kept, empty, lost := stored(t, store, "kept"), stored(t, store, ""), stored(t, store, "lost")
		must(t, store.Spoil(lost, ""))
		dir := filepath.Join(t.TempDir(), "copy")
		copied, err := store.CopyTo(t.Context(), dir)
		if err != nil || copied != (Usage{Blobs: 2, Bytes: 4}) {
			t.Fatalf("copied %+v, %v", copied, err)
		}
		for _, hash := range []filetree.Hash{kept, empty} {
			_, err := New(dir, nil, nil).ReadAll(hash)
			must(t, err)
		}
	})
}

func TestPauseHoldsOffSweeps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := open(t)
		hash := stored(t, store, "unnamed")
		resume, err := store.Pause(t.Context())
		must(t, err)
		swept := make(chan Usage)
		go func() {
			freed, _ := store.Sweep(t.Context(), only())
			swept <- freed
		}()
		synctest.Wait()
		_, err = store.ReadAll(hash)
		resume()
		if freed := <-swept; err != nil || freed.Blobs != 1 {
			t.Errorf("during the pause: %v; freed after it: %+v", err, freed)
		}
	})
}

// BenchmarkSmallFiles stores 2,000 new files of 10 KB, beside the plain way of
// writing and syncing them one by one.
func BenchmarkSmallFiles(b *testing.B) {
	files := map[string]string{}
	for i := range 2000 {
		files[fmt.Sprint(i)] = fmt.Sprintf("%10000d", i)
	}
	tree := filetree.FromMap(files)
	b.Run("batch", func(b *testing.B) {
		for b.Loop() {
			batch := open(b).NewBatch()
			must(b, errors.Join(batch.PutTree(tree), batch.Commit()))
		}
	})
	b.Run("one by one", func(b *testing.B) {
		for b.Loop() {
			dir := b.TempDir()
			for name, content := range files {
				must(b, disk.Replace(filepath.Join(dir, name), []byte(content)))
			}
		}
	})
}
