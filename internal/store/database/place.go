package database

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/disk"
)

// sharedBlobsName is an empty file, which says that the blobs of the folder's SQLite files are in store.blobs.
const sharedBlobsName = "shared-blobs"

// openBlobs opens the blob stores. first is as for connect.
func (f *Folder) openBlobs(ctx context.Context, first *Folder) error {
	if first != nil {
		f.cache = first.cache
	} else if err := f.preparePlace(ctx); err != nil {
		return err
	}
	if f.options.Blobs != nil {
		f.ShareBlobs(f.options.Blobs, f.cache)
		return nil
	}
	for name, store := range f.blobFolders() {
		*store = blob.New(filepath.Join(f.dir, name), blobLeases{f.Leases, "blobs/" + name}, f.Collector)
	}
	return nil
}

// preparePlace checks that the blobs are where the options say, and opens the cache of shared ones.
func (f *Folder) preparePlace(ctx context.Context) (err error) {
	if err := f.checkBlobsPlace(); err != nil || f.options.Blobs == nil {
		return err
	}
	if err := f.checkSharedPlace(ctx); err != nil {
		return err
	}
	f.cache, err = blob.OpenCache(filepath.Join(f.dir, cacheName), f.options.BlobCache)
	return err
}

// ShareBlobs makes the handle keep its blobs among objects, as Options.Blobs does.
func (f *Folder) ShareBlobs(objects blob.Objects, cache *blob.Cache) {
	for name, store := range f.blobFolders() {
		leases := blobLeases{f.Leases, "blobs/" + name}
		*store = blob.NewShared(name, objects, objectIndex{f.Records, name}, leases, cache, f.Collector)
	}
}

// checkBlobsPlace refuses a change of store.blobs under SQLite files that name blobs, all of which would
// then be missing.
func (f *Folder) checkBlobsPlace() error {
	mark := filepath.Join(f.dir, sharedBlobsName)
	_, err := os.Stat(mark)
	wereShared := err == nil
	if f.Shared() || wereShared == (f.options.Blobs != nil) {
		return nil
	}
	inUse, err := Exists(f.Records.Latest(), `SELECT 1 FROM skills UNION ALL SELECT 1 FROM contents
		UNION ALL SELECT 1 FROM workspace_entries UNION ALL SELECT 1 FROM environments`)
	switch {
	case err != nil:
		return err
	case inUse && wereShared:
		return fault.New(fault.InvalidConfig, "its blobs are in a bucket or a shared folder: "+
			"set store.blobs as before. To move them, restore a `skillctl admin backup`")
	case inUse:
		return fault.New(fault.InvalidConfig,
			"its blobs are in the data folder: remove store.blobs, or move the store with `skillctl admin migrate`")
	case wereShared:
		return os.Remove(mark)
	}
	return disk.Replace(mark, nil)
}

// checkSharedPlace refuses a bucket or a folder that is not the store's own, such as a mistyped prefix
// or a mount that failed. What was written there would be acknowledged, and missing for all other replicas.
//
// The store's own place has a mark, which is an empty object that the table objects lists.
func (f *Folder) checkSharedPlace(ctx context.Context) error {
	// The lock makes replicas that start together agree on one mark.
	return f.Records.WriteFor(ctx, "objects/marks", func(tx *Tx) error {
		var mark string
		marked, err := tx.Get([]any{&mark}, `SELECT upload FROM objects WHERE store = 'marks'`)
		if err != nil {
			return err
		}
		if marked {
			if here, err := blob.HasMark(ctx, f.options.Blobs, mark); here || err != nil {
				return err
			}
			inUse, err := Exists(tx, `SELECT 1 FROM objects WHERE store != 'marks' LIMIT 1`)
			replicas, replicasErr := f.Leases.Replicas()
			if err = cmp.Or(err, replicasErr); err != nil {
				return err
			}
			if inUse || len(replicas) > 1 {
				return fault.New(fault.InvalidConfig,
					"its blobs are not where this daemon looks, which lacks the object marks/%s: "+
						"set store.blobs to the bucket or folder that has them, and see that a folder is mounted", mark)
			}
		}
		// While nothing depends on the place, the operator may name another.
		mark = rand.Text()
		if err := blob.PutMark(ctx, f.options.Blobs, mark); err != nil {
			return err
		}
		if _, err := tx.Exec(`DELETE FROM objects WHERE store = 'marks'`); err != nil {
			return err
		}
		_, err = tx.Exec(`INSERT INTO objects (store, `+objectColumns+`) VALUES ('marks', ?, ?, 0, 'stored', 0)`,
			[]byte{0}, mark)
		return err
	})
}
