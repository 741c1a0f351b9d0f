package cli

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

func (a *app) migrateCommand() *cobra.Command {
	var dataDir, configFile string
	command := &cobra.Command{
		Use:   "migrate",
		Short: "Copy a single host's store to PostgreSQL and a bucket, and verify it",
		Long: `Copy a single host's store to the store.database and store.blobs of a
configuration file, with its secrets encrypted by store.key_file. Then read it
all back, and exit 1 on any damage.

Run it on that host, with the daemon stopped. The data folder is only read, and
the database must be empty. After an interruption, run it again.`,
		Example: `  skillctl admin migrate --data-dir /var/lib/skilld --config replicas.yaml`,
		Args:    takes(0, 0),
		RunE: a.local(func(ctx context.Context, _ []string) error {
			return a.runSkilld(ctx, "migrate", "--data-dir="+dataDir, "--config="+configFile)
		}),
	}
	command.Flags().StringVar(&dataDir, "data-dir", "", "the `DIR` to copy, or an unpacked backup (default: skilld's)")
	command.Flags().StringVar(&configFile, "config", "", "the replicas' configuration `FILE` (default: skilld's)")
	return command
}

// runSkilld runs the skilld that was installed with this program, or else the one on the PATH.
func (a *app) runSkilld(ctx context.Context, args ...string) error {
	self, _ := os.Executable() // Without it, the PATH is left.
	program, err := exec.LookPath(filepath.Join(filepath.Dir(self), "skilld"))
	if err != nil {
		program, err = exec.LookPath("skilld")
	}
	if err != nil {
		return errors.New("found no skilld beside skillctl or on the PATH: run this where the daemon is installed")
	}
	var printed, failure strings.Builder
	command := exec.CommandContext(ctx, program, args...)
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	if command.Stdout, command.Stderr = a.stdout, &failure; a.json {
		command.Stdout = &printed
	}
	if err = command.Run(); err != nil && failure.Len() > 0 {
		err = errors.New(strings.TrimPrefix(strings.TrimSpace(failure.String()), "skilld: "))
	}
	if a.json && printed.Len() > 0 {
		lines := strings.Split(strings.TrimSpace(printed.String()), "\n")
		return errors.Join(err, a.printJSON(map[string]any{"verified": err == nil, "lines": lines}))
	}
	return err
}
