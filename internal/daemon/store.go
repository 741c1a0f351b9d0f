package daemon

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/internal/store/objectstore"
)

const settleInterval = time.Second

// openStore opens a data folder, with the database and the blobs that the configuration names. log may be nil.
func openStore(
	ctx context.Context, dir string, store config.Store, log *zap.Logger,
) (folder *database.Folder, closeAll func() error, err error) {
	options := database.Options{Dir: dir, Database: store.Database, Log: log, BlobCache: store.BlobCache}
	closeObjects := func() {}
	if store.Blobs == nil && store.Database != "" {
		// Blobs are kept as objects even in the data folder. They can then be copied to a bucket later,
		// and a daemon that has the same database and another data folder is refused.
		store.Blobs = &objectstore.Location{Folder: filepath.Join(dir, "objects")}
	}
	if store.Blobs != nil {
		objects, err := objectstore.Open(ctx, *store.Blobs)
		if err != nil {
			return nil, nil, err
		}
		options.Blobs, closeObjects = objects, objects.Close
	}
	if folder, err = database.Open(ctx, options); err != nil {
		closeObjects()
		return nil, nil, err
	}
	return folder, func() error {
		defer closeObjects()
		return folder.Close()
	}, nil
}

// withCause appends a fault's cause, which is hidden from callers, to its message. It is for the operator.
func withCause(err error) error {
	if known, ok := errors.AsType[*fault.Error](err); ok && known.Unwrap() != nil {
		return fmt.Errorf("%w (%w)", err, known.Unwrap())
	}
	return err
}

// settleSharedStore keeps cleaning up after replicas that have died or been replaced: it settles their
// unfinished runs, and finishes a change of the secrets' key. A single host does both once, at its start.
func (d *Daemon) settleSharedStore() {
	for d.folder.Shared() && !wait.Within(settleInterval, d.background.Done()) {
		rotated, err := d.parts.Secrets.Rotate(d.background)
		if rotated {
			d.options.Log.Info("all secrets are under the key of store.key_file: store.old_key_file may be removed")
		}
		// An outage is logged by the heartbeat.
		err = errors.Join(err, d.parts.Runs.Settle(d.background))
		if err != nil && !errors.Is(err, fault.StoreUnavailable) && d.background.Err() == nil {
			d.options.Log.Error("the shared store was not settled", zap.Error(err))
		}
	}
}
