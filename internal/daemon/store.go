package daemon

import (
	"context"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/store/database"
)

// openStore opens the data folder, and what the key store names. log may be nil.
func openStore(ctx context.Context, settings *config.Config, log *zap.Logger) (*database.Folder, error) {
	return database.Open(ctx, database.Options{Dir: settings.DataDir, Database: settings.Store.Database, Log: log})
}
