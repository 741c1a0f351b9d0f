package blob_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	. "github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/buckettest"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/expect"
)

const ampleCache = 1 << 30

func openFolder(t *testing.T) Objects { return buckettest.Open(t, "file://"+t.TempDir()) }

// onEachPlace runs a case on an empty shared folder, and on an empty part of a bucket.
func onEachPlace(t *testing.T, test func(t *testing.T, objects Objects)) {
	t.Run("folder", func(t *testing.T) { test(t, openFolder(t)) })
	t.Run("bucket", func(t *testing.T) { test(t, buckettest.Open(t, buckettest.Shared(t).NewURL())) })
}

// replicas are handles on one database, each with its own leases and cache.
type replicas struct {
	t     *testing.T
	first *database.Folder
}

func newReplicas(t *testing.T) replicas { return replicas{t, databasetest.Open(t, t.TempDir())} }

func (r replicas) join(objects Objects, cacheBytes int64) *Store {
	return r.joinWith(objects, r.t.TempDir(), cacheBytes).Files
}

func (r replicas) joinWith(objects Objects, cacheDir string, cacheBytes int64) *database.Folder {
	folder, err := r.first.NewHandle()
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, folder.Close()) })
	cache, err := OpenCache(cacheDir, cacheBytes)
	must(r.t, err)
	folder.ShareBlobs(objects, cache)
	return folder
}

// tapped calls before ahead of each request, to count it or to hold it up.
type tapped struct {
	Objects
	before func(method string)
}

func (o tapped) Put(ctx context.Context, name string, content *io.SectionReader) error {
	o.before("put")
	return o.Objects.Put(ctx, name, content)
}

func (o tapped) Get(ctx context.Context, name string, to io.Writer) error {
	o.before("get")
	return o.Objects.Get(ctx, name, to)
}

func (o tapped) Delete(ctx context.Context, name string) error {
	o.before("delete")
	return o.Objects.Delete(ctx, name)
}

func on(objects Objects, wanted string, do func()) Objects {
	return tapped{objects, func(method string) {
		if method == wanted {
			do()
		}
	}}
}

func counted(objects Objects, method string) (Objects, *atomic.Int64) {
	var count atomic.Int64
	return on(objects, method, func() { count.Add(1) }), &count
}

func wantText(t *testing.T, store *Store, want string) {
	t.Helper()
	if got, err := store.ReadAll(entryOf(want).Hash); err != nil || string(got) != want {
		t.Errorf("read %q, %v; want %q", got, err, want)
	}
}

func wantFreed(t *testing.T, store *Store, blobs int, live ...filetree.Hash) {
	t.Helper()
	if freed, err := store.Sweep(t.Context(), only(live...)); err != nil || freed.Blobs != blobs {
		t.Errorf("freed %+v, %v; want %d blobs", freed, err, blobs)
	}
}

func TestABlobIsUploadedOnceAndFetchedOnce(t *testing.T) {
	onEachPlace(t, func(t *testing.T, objects Objects) {
		objects, puts := counted(objects, "put")
		objects, gets := counted(objects, "get")
		all := newReplicas(t)
		a, b := all.join(objects, ampleCache), all.join(objects, ampleCache)
		stored(t, a, "text")
		for _, store := range []*Store{a, b, a, b} {
			wantText(t, store, "text")
		}
		stored(t, b, "text")
		if puts.Load() != 1 || gets.Load() != 1 {
			t.Errorf("%d uploads and %d fetches", puts.Load(), gets.Load())
		}
	})
}

func TestACachedCopyDoesNotStandForABlobThatIsGone(t *testing.T) {
	onEachPlace(t, func(t *testing.T, objects Objects) {
		all := newReplicas(t)
		a, b := all.join(objects, ampleCache), all.join(objects, ampleCache)
		stored(t, a, "collected")
		wantFreed(t, b, 1)
		must(t, b.Spoil(stored(t, a, "lost"), ""))
		must(t, b.Spoil(stored(t, a, "cut short"), "cut"))
		for _, text := range []string{"collected", "lost", "cut short"} {
			stored(t, a, text)
			wantText(t, b, text)
		}
	})
}

func TestDamageIsFoundOnArrivalAndMendedByTheNextWriter(t *testing.T) {
	onEachPlace(t, func(t *testing.T, objects Objects) {
		all := newReplicas(t)
		a := all.join(objects, ampleCache)
		for _, damage := range []string{"wrong", "far too long", ""} {
			b, hash := all.join(objects, ampleCache), stored(t, a, "right")
			must(t, a.Spoil(hash, damage))
			_, err := b.Open(hash)
			expect.Refused(t, err, fault.StoreCorrupt)
			stored(t, a, "right")
			wantText(t, b, "right")
			wantFreed(t, b, 1, hash)
		}
	})
}

func TestALateDeleteDoesNoHarm(t *testing.T) {
	onEachPlace(t, func(t *testing.T, objects Objects) {
		all := newReplicas(t)
		writer := all.join(objects, ampleCache)
		stored(t, writer, "wanted again")
		// The sweeper has decided, and its request is on the way.
		sweeper := all.join(on(objects, "delete", func() { stored(t, writer, "wanted again") }), ampleCache)
		wantFreed(t, sweeper, 1)
		wantText(t, all.join(objects, ampleCache), "wanted again")
	})
}

func TestASweepSparesWhatAnotherReplicaIsUploading(t *testing.T) {
	onEachPlace(t, func(t *testing.T, objects Objects) {
		all := newReplicas(t)
		sweeper := all.join(objects, ampleCache)
		stored(t, all.join(on(objects, "put", func() { wantFreed(t, sweeper, 0) }), ampleCache), "new")
		wantText(t, sweeper, "new")
	})
}

func TestAnUploadThatLostItsLeaseIsNotAcknowledged(t *testing.T) {
	all, objects := newReplicas(t), openFolder(t)
	sweeper := all.join(objects, ampleCache)
	var batch *Batch
	batch = all.join(on(objects, "put", func() {
		batch.LoseLease()
		wantFreed(t, sweeper, 1)
	}), ampleCache).NewBatch()
	defer batch.Release()
	_, _, err := batch.Put(strings.NewReader("late"))
	expect.Refused(t, errors.Join(err, batch.Commit()), fault.StoreUnavailable)
}

func TestASweepThatIsSlowToActSparesWhatWasWrittenMeanwhile(t *testing.T) {
	all, objects := newReplicas(t), openFolder(t)
	writer, sweeper := all.join(objects, ampleCache), all.join(objects, ampleCache)
	stored(t, writer, "wanted again")
	sweeper.BeforeCondemning(func() { stored(t, writer, "wanted again") })
	wantFreed(t, sweeper, 0)
	wantText(t, sweeper, "wanted again")
}

func TestAnotherDatabaseCollectsNothingOfOurs(t *testing.T) {
	objects, ours := openFolder(t), newReplicas(t)
	stored(t, ours.join(objects, ampleCache), "same")
	theirs := newReplicas(t).join(objects, ampleCache)
	stored(t, theirs, "same")
	wantFreed(t, theirs, 1)
	wantText(t, ours.join(objects, ampleCache), "same")
}

func TestConcurrentReadersShareOneFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, objects, answer := newReplicas(t), openFolder(t), make(chan struct{})
		stored(t, all.join(objects, ampleCache), "popular")
		slow, gets := counted(on(objects, "get", func() { <-answer }), "get")
		store := all.join(slow, ampleCache)
		var readers sync.WaitGroup
		for range 10 {
			readers.Go(func() { wantText(t, store, "popular") })
		}
		synctest.Wait()
		close(answer)
		if readers.Wait(); gets.Load() != 1 {
			t.Errorf("%d fetches", gets.Load())
		}
	})
}

func storedTree(t *testing.T, store *Store, count int) filetree.Manifest {
	files := map[string]string{}
	for i := range count {
		files[fmt.Sprint(i)] = fmt.Sprint(i)
	}
	tree, batch := filetree.FromMap(files), store.NewBatch()
	defer batch.Release()
	must(t, errors.Join(batch.PutTree(tree), batch.Commit()))
	return tree.Manifest
}

func readWhole(tree filetree.Tree) error {
	return tree.Walk(func(entry filetree.Entry, content io.Reader) error {
		text, err := io.ReadAll(content)
		if err == nil && string(text) != entry.Path {
			err = fmt.Errorf("%s holds %q", entry.Path, text)
		}
		return err
	})
}

func TestATreeIsFetchedInParallelAndOneFileAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, objects, answer := newReplicas(t), openFolder(t), make(chan struct{}, 1)
		manifest := storedTree(t, all.join(objects, ampleCache), 50)
		slow, gets := counted(on(objects, "get", func() { <-answer }), "get")
		tree := all.join(slow, ampleCache).Tree(manifest)
		answer <- struct{}{}
		if _, err := tree.ReadFile("0", 1); err != nil || gets.Load() != 1 {
			t.Fatalf("%d fetches for one file: %v", gets.Load(), err)
		}
		done := make(chan error)
		go func() { done <- readWhole(tree) }()
		synctest.Wait()
		atOnce := gets.Load() - 1
		close(answer)
		if err := <-done; err != nil || atOnce < 8 || gets.Load() != 50 {
			t.Errorf("%d fetches, %d of them at once: %v", gets.Load(), atOnce, err)
		}
	})
}

func cachedFiles(t *testing.T, dir string) []string {
	files, err := filepath.Glob(filepath.Join(dir, "files-*"))
	must(t, err)
	return files
}

func TestTheCacheKeepsWithinItsLimit(t *testing.T) {
	const limit = 10 * 4096
	dir := t.TempDir()
	store := newReplicas(t).joinWith(openFolder(t), dir, limit).Files
	must(t, readWhole(store.Tree(storedTree(t, store, 30))))
	large := strings.Repeat("x", 2*limit)
	stored(t, store, large)
	wantText(t, store, large)
	if files := cachedFiles(t, dir); len(files) != 10 || store.Cache().Bytes() != limit || stagedFiles(t, store) > 0 {
		t.Errorf("%d files take %d bytes", len(files), store.Cache().Bytes())
	}
	wantFreed(t, store, 31)
	if files := cachedFiles(t, dir); len(files) > 0 {
		t.Errorf("%d copies of collected blobs stay", len(files))
	}
}

func TestTheCacheOutlastsARestartButItsDamageDoesNot(t *testing.T) {
	all, dir := newReplicas(t), t.TempDir()
	objects, gets := counted(openFolder(t), "get")
	manifest := storedTree(t, all.joinWith(objects, dir, ampleCache).Files, 5)
	must(t, os.WriteFile(cachedFiles(t, dir)[0], []byte("x"), 0o600))
	restarted := all.joinWith(objects, dir, ampleCache).Files
	must(t, os.Remove(cachedFiles(t, dir)[1]))
	if err := readWhole(restarted.Tree(manifest)); err != nil || gets.Load() != 2 {
		t.Errorf("%d fetches: %v", gets.Load(), err)
	}
}

func TestVerifyAlsoRidsTheCacheOfDamage(t *testing.T) {
	dir := t.TempDir()
	store := newReplicas(t).joinWith(openFolder(t), dir, ampleCache).Files
	hash := stored(t, store, "right")
	must(t, os.WriteFile(cachedFiles(t, dir)[0], []byte("wrong"), 0o600))
	if report, err := store.Verify(t.Context(), only(hash)); err != nil || len(report.Bad) > 0 {
		t.Fatalf("got %+v, %v", report, err)
	}
	wantText(t, store, "right")
}

func TestAnOutageIsRetryableAndTheCacheStillServes(t *testing.T) {
	through := func(t *testing.T, objects Objects, stop, resume func()) {
		all := newReplicas(t)
		a, b := all.join(objects, ampleCache), all.join(objects, ampleCache)
		hash, batch := stored(t, a, "old"), a.NewBatch()
		defer batch.Release()
		stored(t, a, "garbage")
		_, _, err := batch.Put(strings.NewReader("new"))
		must(t, err)

		stop()
		wantText(t, a, "old")
		_, readErr := b.ReadAll(hash)
		_, verifyErr := a.Verify(t.Context(), only(hash))
		_, sweepErr := a.Sweep(t.Context(), only(hash))
		for _, err := range []error{readErr, verifyErr, sweepErr, batch.Commit()} {
			if refusal := expect.Refused(t, err, fault.StoreUnavailable); refusal.RetryAfter == 0 {
				t.Error("no delay is suggested")
			}
		}

		resume()
		must(t, batch.Commit())
		wantText(t, b, "old")
		wantText(t, b, "new")
		batch.Release()
		// These are the garbage, and the upload that failed.
		wantFreed(t, b, 2, hash, entryOf("new").Hash)
	}
	t.Run("folder", func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "mount")
		through(t, buckettest.Open(t, "file://"+dir),
			func() { must(t, errors.Join(os.Rename(dir, dir+".away"), os.Mkdir(dir, 0o700))) },
			func() { must(t, errors.Join(os.Remove(dir), os.Rename(dir+".away", dir))) })
	})
	t.Run("bucket", func(t *testing.T) {
		server := buckettest.Shared(t)
		through(t, buckettest.Open(t, server.NewURL()), server.Stop, func() { server.Resume(t) })
	})
}
