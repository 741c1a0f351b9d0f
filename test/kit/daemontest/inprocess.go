package daemontest

import (
	"cmp"
	"context"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest"
	"go.uber.org/zap/zaptest/observer"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/internal/daemon"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/machinetest"
	"github.com/skilld/skilld/test/kit/sandboxtest"
)

// Daemon runs inside the test's process, where the race detector sees it. It can reach loopback only.
type Daemon struct {
	*daemon.Daemon
	*Instance
	// Logs holds all that it has logged.
	Logs *observer.ObservedLogs
}

// Start returns a daemon that is taking calls, and that stops with the test.
func Start(t testing.TB, options Options) *Daemon {
	t.Helper()
	d := &Daemon{Instance: newInstance(t, options)}
	var observed zapcore.Core
	observed, d.Logs = observer.New(zap.DebugLevel)
	shown := zaptest.NewLogger(t, zaptest.Level(zap.WarnLevel)).Core()

	var err error
	d.Daemon, err = daemon.Start(t.Context(), d.load(options.Config), daemon.Options{
		InitPath:       cmp.Or(options.InitPath, sandboxtest.Init(t)),
		Log:            zap.New(zapcore.NewTee(observed, shown)),
		Resolver:       machinetest.LoopbackOnly{},
		Dialer:         machinetest.LoopbackOnly{},
		FullImage:      options.FullImage,
		BuildFullImage: options.BuildFullImage,
	})
	expect.NoError(t, err)
	t.Cleanup(d.Close)
	d.Client = d.Dial(client.Options{})
	return d
}

func (d *Daemon) load(text string) *config.Config {
	d.t.Helper()
	settings, err := config.Load(d.writeConfig(text), d.flags())
	expect.NoError(d.t, err)
	// Tests share the engine, and few of them need more than one warm container.
	settings.Pool.Min = min(settings.Pool.Min, 1)
	return settings
}

// Reconfigure reloads the daemon with a new configuration file.
func (d *Daemon) Reconfigure(text string) {
	d.t.Helper()
	expect.NoError(d.t, d.Reload(d.t.Context(), d.load(text)))
}

// Close stops the daemon without waiting for its runs. It may be called more than once.
func (d *Daemon) Close() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if err := d.Stop(ended); err != nil {
		d.t.Errorf("stop the daemon: %v", err)
	}
}
