package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/images"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/egress/packages"
	"github.com/skilld/skilld/internal/store/audit"
)

// forcedStopWait bounds a stop after a second signal. It is enough to remove
// the containers from an engine that answers.
const forcedStopWait = 15 * time.Second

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
