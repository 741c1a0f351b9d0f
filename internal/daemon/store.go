package daemon

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/store/database"
)

const settleInterval = time.Second

// openStore opens the data folder, and what the key store names. log may be nil.
func openStore(ctx context.Context, settings *config.Config, log *zap.Logger) (*database.Folder, error) {
	return database.Open(ctx, database.Options{Dir: settings.DataDir, Database: settings.Store.Database, Log: log})
}

// settleSharedStore does what a single host does at its start, and a replica must do whenever
// another dies or is replaced.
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
