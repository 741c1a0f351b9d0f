package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/skillstore"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/internal/store/secret"
	"github.com/skilld/skilld/internal/store/workspace"
)

// migrateCommand does the work of `skillctl admin migrate`, since skillctl has no database drivers.
func migrateCommand(load func() (*config.Config, error)) *cobra.Command {
	return &cobra.Command{
		Use: "migrate", Short: "Copy a stopped daemon's data folder to store.database and store.blobs, and verify it",
		Args:    cobra.NoArgs,
		Example: "  skilld migrate --data-dir /var/lib/skilld --config replicas.yaml",
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGTERM, syscall.SIGINT)
			defer stop()
			settings, err := load()
			if err != nil {
				return err
			}
			if settings.Store.Database == "" || settings.Store.Blobs == nil {
				return errors.New("there is no target: give --config a file that sets store.database and store.blobs")
			}
			return migrate(ctx, settings.DataDir, settings.Store, command.OutOrStdout())
		},
	}
}

func migrate(ctx context.Context, dir string, store config.Store, out io.Writer) (err error) {
	scratch, err := os.MkdirTemp("", "skilld-migrate-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	source, err := database.OpenSource(ctx, dir, filepath.Join(scratch, "source"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	// This encrypts the copy's secrets, so that PostgreSQL and its log never see them in the clear.
	if _, err := secret.Open(ctx, source.Copy, store.Keys); err != nil {
		return err
	}
	store.BlobCache = 0
	target, closeTarget, err := openStore(ctx, filepath.Join(scratch, "target"), store, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeTarget()) }()

	fmt.Fprintf(out, "copying %s to PostgreSQL and %s\n", dir, store.Blobs)
	copied, err := target.Migrate(ctx, source)
	switch {
	case err != nil:
		return withCause(err)
	case copied.Earlier:
		fmt.Fprintln(out, "it has been copied already")
	default:
		fmt.Fprintf(out, "copied %d rows and %d blobs (%s)\n",
			copied.Rows, copied.Blobs.Blobs, humanize.IBytes(uint64(copied.Blobs.Bytes)))
	}
	problems, err := verifyCopy(ctx, source, target, store.Keys)
	if err != nil {
		return fmt.Errorf("the copy is made, but not verified: repeat this command: %w", withCause(err))
	}
	for _, problem := range problems {
		fmt.Fprintf(out, "%q\n", problem)
	}
	if len(problems) > 0 {
		return fmt.Errorf("the copy is made, and has the %d problems above: "+
			"`skillctl admin verify` on the old daemon tells whether they came from there", len(problems))
	}
	_, err = fmt.Fprintln(out, "verified: start the replicas, and keep the old daemon stopped")
	return err
}

// verifyCopy reads all that the target's records name back from its blob store.
func verifyCopy(
	ctx context.Context, source *database.Source, target *database.Folder, keys secret.Keys,
) ([]string, error) {
	skills, err := skillstore.Open(ctx, target)
	if err != nil {
		return nil, err
	}
	secrets := func(ctx context.Context) ([]string, error) { return secret.Lost(ctx, target, keys, false) }
	environments := func(ctx context.Context) ([]string, error) {
		report, err := target.Environments.Verify(ctx, source.Environments(ctx))
		return damagedEnvironments(report), err
	}
	return verifyAll(ctx, target.Check, skills.Verify, workspace.New(target).Verify, secrets, environments)
}
