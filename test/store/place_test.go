package store

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/buckettest"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

func TestReplicaWithAnotherPlaceForBlobsDoesNotStart(t *testing.T) {
	t.Parallel()
	url := postgrestest.NewDatabase(t)
	right, mistyped := buckettest.Open(t, buckettest.Shared(t).NewURL()), buckettest.Open(t, buckettest.Shared(t).NewURL())
	unmounted := buckettest.Open(t, "file://"+t.TempDir())
	with := func(objects blob.Objects) database.Options {
		return database.Options{Dir: t.TempDir(), Database: url, Blobs: objects}
	}
	refusesTheOthers := func() {
		t.Helper()
		for _, wrong := range []blob.Objects{mistyped, unmounted} {
			_, err := database.Open(t.Context(), with(wrong))
			expect.Refused(t, err, fault.InvalidConfig, "set store.blobs", "mount")
		}
	}
	// A mistake can be put right while nothing is stored and no replica runs.
	expect.NoError(t, databasetest.OpenWith(t, with(mistyped)).Close())
	a := openHandle(t, func() *database.Folder { return databasetest.OpenWith(t, with(right)) })
	refusesTheOthers()
	expect.NoError(t, errors.Join(a.put("w", roomy, files{"file": "kept"}), a.collect(), a.folder.Close()))
	refusesTheOthers()
	if got, err := a.another().read("w", "file"); got != "kept" {
		t.Errorf("read %q, %v", got, err)
	}
}

// flaky fails one read when it is told to.
type flaky struct {
	blob.Objects
	failNext atomic.Bool
}

func (f *flaky) Get(ctx context.Context, name string, to io.Writer) error {
	if f.failNext.Swap(false) {
		return errors.New("gone away")
	}
	return f.Objects.Get(ctx, name, to)
}

func TestVerifyThatMissedAManifestDoesNotCallTheStoreClean(t *testing.T) {
	t.Parallel()
	objects := &flaky{Objects: buckettest.Open(t, "file://"+t.TempDir())}
	options := database.Options{Dir: t.TempDir(), Blobs: objects}
	a := openHandle(t, func() *database.Folder { return databasetest.OpenWith(t, options) })
	expect.NoError(t, a.install(a.sets().Installed, "pdf", "good", plenty))
	objects.failNext.Store(true)
	_, err := a.skills.Verify(t.Context())
	expect.Refused(t, err, fault.StoreUnavailable)
}
