package daemon

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/store/secret"
)

// dropLostSecretsCommand is the way back for a store whose key is gone, on which no daemon starts.
func dropLostSecretsCommand(load func() (*config.Config, error)) *cobra.Command {
	var yes bool
	command := &cobra.Command{
		Use: "drop-lost-secrets", Short: "Remove the secrets whose key is lost, while the daemon is stopped",
		Args:    cobra.NoArgs,
		Example: "  skilld drop-lost-secrets\n  skilld drop-lost-secrets --yes",
		RunE: func(command *cobra.Command, _ []string) error {
			settings, err := load()
			if err != nil {
				return err
			}
			// Open would make a folder that is not there.
			if _, err := os.Stat(settings.DataDir); err != nil {
				return fmt.Errorf("%w: name the data folder with --data-dir", err)
			}
			folder, closeStore, err := openStore(command.Context(), settings.DataDir, settings.Store, nil)
			if err != nil {
				return err
			}
			lines, err := secret.Lost(command.Context(), folder, settings.Store.Keys, yes)
			if err = errors.Join(err, closeStore()); err != nil {
				return err
			}
			switch {
			case len(lines) == 0:
				lines = append(lines, "no secret is lost")
			case yes:
				lines = append(lines, "these were removed: set them again")
			default:
				lines = append(lines, "nothing was removed: add --yes to remove these for good")
			}
			_, err = fmt.Fprintln(command.OutOrStdout(), strings.Join(lines, "\n"))
			return err
		},
	}
	command.Flags().BoolVar(&yes, "yes", false, "remove them; without this they are only listed")
	return command
}
