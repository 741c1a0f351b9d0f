package store

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/skillstore"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/internal/store/secret"
	"github.com/skilld/skilld/internal/store/workspace"
	"github.com/skilld/skilld/test/kit/buckettest"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

const (
	tenant     = "acme"
	maxRecords = 10
)

func TestMain(m *testing.M) { buckettest.Main(m) }

// databases has a row for each kind of store. It makes an empty one, and returns the way to open a handle on it.
var databases = map[string]func(*testing.T) func() *database.Folder{
	"sqlite": func(t *testing.T) func() *database.Folder {
		first := databasetest.Open(t, t.TempDir())
		return func() *database.Folder {
			folder, err := first.NewHandle()
			expect.NoError(t, err)
			return folder
		}
	},
	"postgres and a folder": func(t *testing.T) func() *database.Folder { return replicasOn(t, "file://"+t.TempDir()) },
	"postgres and a bucket": func(t *testing.T) func() *database.Folder { return replicasOn(t, buckettest.Shared(t).NewURL()) },
}

// sharedBlobs has the blob.Objects of each test that has any.
var sharedBlobs sync.Map

// replicasOn opens handles that each have a data folder, and so a cache, of their own.
func replicasOn(t *testing.T, blobs string) func() *database.Folder {
	url, objects := postgrestest.NewDatabase(t), buckettest.Open(t, blobs)
	sharedBlobs.Store(t, objects)
	return func() *database.Folder {
		return databasetest.OpenWith(t, database.Options{Dir: t.TempDir(), Database: url, Blobs: objects, BlobCache: 1 << 20})
	}
}

// handle is one replica's stores.
type handle struct {
	t          *testing.T
	folder     *database.Folder
	skills     *skillstore.Store
	workspaces *workspace.Store
	tokens     *auth.Tokens
	secrets    *secret.Store
	log        *audit.Log
	runs       *runs.Store
	// another opens one more handle on the same store.
	another func() *handle
}

func keyOf(t *testing.T, digit string) secret.Key {
	key, err := secret.ParseKey(strings.Repeat(digit, 64))
	expect.NoError(t, err)
	return key
}

func openHandle(t *testing.T, open func() *database.Folder) *handle {
	folder := open()
	t.Cleanup(func() { expect.NoError(t, folder.Close()) })
	secrets, err := secret.Open(t.Context(), folder, secret.Keys{Current: keyOf(t, "a")})
	expect.NoError(t, err)
	h := &handle{
		t: t, folder: folder, workspaces: workspace.New(folder), tokens: auth.New(folder), secrets: secrets,
		log: audit.New(folder, audit.Retention{MaxRecords: maxRecords}), another: func() *handle { return openHandle(t, open) },
	}
	h.skills, err = skillstore.Open(t.Context(), folder)
	expect.NoError(t, err)
	h.runs, err = runs.Open(t.Context(), folder, h.log)
	expect.NoError(t, err)
	return h
}

// onEachDatabase runs a case with two handles on an empty store of each kind.
func onEachDatabase(t *testing.T, test func(t *testing.T, a, b *handle)) {
	t.Parallel()
	for name, create := range databases {
		t.Run(name, func(t *testing.T) {
			a := openHandle(t, create(t))
			test(t, a, a.another())
		})
	}
}

// race calls work count times at once, on the two handles alternately, and
// returns how many calls succeeded. The others must fail with one of the allowed reasons.
func race(a, b *handle, count int, work func(h *handle, i int) error, allowed ...fault.Reason) (succeeded int) {
	a.t.Helper()
	errs, start := make([]error, count), make(chan struct{})
	var racers sync.WaitGroup
	for i := range count {
		racers.Go(func() {
			<-start
			errs[i] = work([]*handle{a, b}[i%2], i)
		})
	}
	close(start)
	racers.Wait()
	for _, err := range errs {
		expected := err == nil
		for _, reason := range allowed {
			expected = expected || errors.Is(err, reason)
		}
		if !expected {
			a.t.Errorf("a racer got %v", err)
		} else if err == nil {
			succeeded++
		}
	}
	return succeeded
}

// await bounds the wait only so that a failure is not a hang.
func await(t *testing.T, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(time.Minute):
		t.Fatal("the other handle never noticed")
	}
}
