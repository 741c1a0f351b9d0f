package daemon

import (
	"cmp"
	"fmt"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/images"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/plumbing/version"
)

// Command returns the skilld program.
func Command() *cobra.Command {
	var (
		file  string
		flags config.Flags
	)
	load := func() (*config.Config, error) { return config.Load(file, flags) }
	root := &cobra.Command{
		Use:   "skilld",
		Short: "Keep AI agents' skills, and run their scripts in throwaway containers",
		Long: `skilld keeps AI agents' skills, and runs their scripts in throwaway containers.

It serves until SIGTERM or SIGINT, and reads its configuration again on SIGHUP.
With no flags, skillctl finds it.`,
		Example: `  skilld
  skilld --skills-dir .agents/skills
  skilld --config /etc/skilld/skilld.yaml`,
		Version: version.String(), Args: cobra.NoArgs, SilenceUsage: true, SilenceErrors: true,
		RunE: func(command *cobra.Command, _ []string) error { return serve(command.Context(), load) },
	}
	options := root.PersistentFlags()
	options.StringVar(&file, "config", "",
		"the configuration `FILE` (default: the user's or the system's skilld.yaml, if there is one)")
	options.StringVar(&flags.DataDir, "data-dir", "",
		"the `DIR` of the store (default: /var/lib/skilld for root, else under ~/.local)")
	options.StringArrayVar(&flags.Listen, "listen", nil,
		"an `ADDRESS`, unix:///PATH or HOST:PORT; may be repeated (default: this user's socket)")
	options.StringArrayVar(&flags.SkillsDirs, "skills-dir", nil, "a `DIR` of skills to serve as it is; may be repeated")
	options.StringVar(&flags.Backend, "backend", "", "what runs containers: docker (the default), oci or kubernetes")
	options.StringVar(&flags.Advertise, "advertise", "",
		"the `HOST` or HOST:PORT at which other replicas reach this one (default: as it reaches the database)")
	root.AddCommand(checkCommand(load), imageCommand(&file), dropLostSecretsCommand(load), migrateCommand(load))
	return root
}

func checkCommand(load func() (*config.Config, error)) *cobra.Command {
	return &cobra.Command{
		Use: "check", Short: "Check the configuration without starting", Args: cobra.NoArgs,
		Example: "  skilld check --config /etc/skilld/skilld.yaml",
		RunE: func(command *cobra.Command, _ []string) error {
			settings, err := load()
			if err != nil {
				return err
			}
			if _, err := serverTLS(settings.TLS); err != nil {
				return err
			}
			caFiles := []string{settings.Fetch.CAFile, settings.Network.CAFile}
			for _, issuer := range settings.Issuers {
				caFiles = append(caFiles, issuer.CAFile)
			}
			for _, file := range caFiles {
				if _, err := withSystemRoots(file); err != nil {
					return err
				}
			}
			_, err = fmt.Fprintln(command.OutOrStdout(), cmp.Or(settings.File, "the built-in configuration"), "is valid")
			return err
		},
	}
}

func imageCommand(configFile *string) *cobra.Command {
	var options images.Options
	build := &cobra.Command{
		Use: "build", Short: "Build the image that scripts run in, unless it is current", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGTERM, syscall.SIGINT)
			defer stop()
			host, err := config.DockerHost(*configFile)
			if err != nil {
				return err
			}
			options.DockerHost, options.Log = host, command.ErrOrStderr()
			return images.Build(ctx, options)
		},
	}
	build.Flags().StringVar(&options.Tag, "tag", "",
		"the image's `NAME` (default: "+images.Runtime+", or "+images.Full+" with --full)")
	build.Flags().BoolVar(&options.Full, "full", false,
		"also build the image with LibreOffice, Chromium and other large programs")
	build.Flags().StringVar(&options.Base, "base", "", "a Debian trixie `IMAGE` to build on")
	build.Flags().BoolVar(&options.Force, "force", false,
		"build again from a fresh base, which brings in Debian's updates")
	image := &cobra.Command{Use: "image", Short: "Manage the runtime image", Args: cobra.NoArgs}
	image.AddCommand(build)
	return image
}
