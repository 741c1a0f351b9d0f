package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/images"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/egress/packages"
	"github.com/skilld/skilld/internal/plumbing/version"
	"github.com/skilld/skilld/internal/store/audit"
)

// forcedStopWait bounds a stop after a second signal. It is enough to remove
// the containers from an engine that answers.
const forcedStopWait = 15 * time.Second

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

// serve runs the daemon until it is told to stop.
func serve(ctx context.Context, load func() (*config.Config, error)) error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer signal.Stop(signals)
	settings, err := load()
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err == nil {
		program, err = filepath.EvalSymlinks(program) // macOS gives the link that was run
	}
	if err != nil {
		return err
	}
	level, err := zap.ParseAtomicLevel(settings.Log.Level)
	if err != nil {
		return err
	}
	log := newLogger(os.Stderr, settings.Log.Format, level)
	d, err := Start(ctx, settings, Options{
		InitPath: filepath.Join(filepath.Dir(program), "skill-init"), Log: log,
		Installers: packages.ReadHostSettings("/etc", os.Getenv),
		FullImage:  images.Full, BuildFullImage: images.BuildFull,
	})
	if err != nil {
		return err
	}
	err = awaitEnd(d, signals, func() { reload(ctx, d, load, level) })
	log.Info("stopping once the runs in progress end; a second signal ends them now",
		zap.Duration("grace", settings.ShutdownGrace))
	grace, cancel := context.WithTimeout(ctx, settings.ShutdownGrace)
	defer cancel()
	return errors.Join(err, awaitStop(func() error { return d.Stop(grace) }, signals, cancel))
}

// awaitEnd returns at a signal to stop, or with the error of a listener that fails. Each SIGHUP calls reload.
func awaitEnd(d *Daemon, signals <-chan os.Signal, reload func()) error {
	for {
		select {
		case err := <-d.Failed():
			return err
		case received := <-signals:
			if received != syscall.SIGHUP {
				return nil
			}
			reload()
		}
	}
}

// awaitStop runs stop. A signal ends the runs' grace, and from then on stop has
// only forcedStopWait: the store survives any exit, and the next start removes
// the containers that were left.
func awaitStop(stop func() error, signals <-chan os.Signal, endGrace func()) error {
	stopped := make(chan error, 1)
	go func() { stopped <- stop() }()
	var giveUp <-chan time.Time
	for {
		select {
		case err := <-stopped:
			return err
		case received := <-signals:
			if received != syscall.SIGHUP && giveUp == nil {
				endGrace()
				giveUp = time.After(forcedStopWait)
			}
		case <-giveUp:
			return fmt.Errorf("stopped without cleaning up, %s after the second signal", forcedStopWait)
		}
	}
}

// reload reads the configuration again, and reports the outcome in the log, the metrics and the status.
func reload(ctx context.Context, d *Daemon, load func() (*config.Config, error), level zap.AtomicLevel) {
	log := d.options.Log
	failed := func(what string, err error) {
		d.reloadFailure.Store(new(fmt.Sprintf("at %s %s: %v", time.Now().Format(time.RFC3339), what, err)))
		log.Error(what, zap.Error(err))
	}
	settings, err := load()
	if err != nil {
		d.telemetry.Reloaded(false)
		err = errors.Join(err, d.parts.Audit.Add(audit.Record{
			Kind:    audit.KindRefusal,
			Subject: "operator",
			Action:  "Reload",
			Outcome: "refused",
			Reason:  string(fault.InvalidConfig),
		}))
		failed("the configuration was not reloaded, and the old one stays in force", err)
		return
	}
	err = errors.Join(level.UnmarshalText([]byte(settings.Log.Level)), d.Reload(ctx, settings))
	d.telemetry.Reloaded(err == nil)
	if err != nil {
		failed("the configuration was reloaded only in part", err)
		return
	}
	d.reloadFailure.Store(nil)
	log.Info("the configuration was reloaded")
}

func newLogger(to *os.File, format string, level zapcore.LevelEnabler) *zap.Logger {
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime, encoding.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(encoding)
	if format == "console" || format == "auto" && term.IsTerminal(int(to.Fd())) {
		encoder = zapcore.NewConsoleEncoder(encoding)
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(to), level))
}
