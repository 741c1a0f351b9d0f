// Package daemon owns the wiring of skilld: it builds the parts from the
// configuration, listens, collects garbage, and stops in order.
//
//   - The program: command.go, with serve.go, migrate.go and lost.go.
//   - Start, reload and stop: daemon.go.
//   - Building the parts: assemble.go, with backend.go, init.go, issuers.go, outbound.go,
//     packages.go and store.go.
//   - Listeners: listen.go, tls.go, mcp.go, console.go and telemetry.go.
//   - Readiness: status.go and health.go.
//   - Upkeep: maintain.go, backup.go and memory.go.
//   - Only for a daemon that shares its store: replicas.go, conversations.go and drain.go.
package daemon

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"

	"github.com/skilld/skilld/images"
	"github.com/skilld/skilld/internal/api/grpcapi"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/daemon/telemetry"
	"github.com/skilld/skilld/internal/egress/guard"
	"github.com/skilld/skilld/internal/egress/packages"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/run/environment"
	"github.com/skilld/skilld/internal/run/runner"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/internal/team"
)

// closeGrace is how long callers get, at a stop, to read how their calls ended.
const closeGrace = 3 * time.Second

// Options are what a daemon needs beside its configuration.
type Options struct {
	// InitPath is the skill-init program.
	InitPath string
	Log      *zap.Logger
	// Resolver and Dialer stand in for the system's on the way out to hosts
	// that callers name. They may be nil.
	Resolver guard.Resolver
	Dialer   guard.Dialer
	// FullImage names the image for skills that need large programs; empty means
	// none. BuildFullImage builds it at the local user's first need, and may be nil.
	FullImage      string
	BuildFullImage func(context.Context, images.Options) error
	// Installers is what pip and npm on this machine are set to.
	Installers packages.HostSettings
}

// Daemon is a running skilld.
type Daemon struct {
	options Options
	// started is the configuration at the start, which serves the keys that need a
	// restart. current is the one that was last loaded, and serves all others.
	started *config.Config
	current atomic.Pointer[config.Config]
	// credentialRoots verify the servers that get credentials. Nil means the system's.
	credentialRoots atomic.Pointer[x509.CertPool]
	// rules joins the current configuration's policy with the stored tenants and grants.
	rules *team.Rules
	// reloadFailure says how the last reload failed, and is nil if it did not.
	reloadFailure atomic.Pointer[string]

	folder       *database.Folder
	backend      sandbox.Backend
	parts        grpcapi.Parts
	view         *packages.View
	environments *environment.Manager
	api          *grpcapi.API
	health       *health.Server

	telemetry      *telemetry.Telemetry
	metricsAddress config.Address
	// engineWorks says whether containers could be started at watchEngine's last check.
	engineWorks, stopping atomic.Bool
	// clusterAnswers means that the cluster answered at that check, and has started a pod before.
	clusterAnswers atomic.Bool
	// publishing keeps an older health from being published after a newer.
	publishing sync.Mutex

	certificate atomic.Pointer[tls.Certificate]
	servers     []*grpc.Server
	// peerServer takes the calls that other replicas forward.
	peerServer *grpc.Server
	addresses  []config.Address
	mcp        mcpListener
	console    consoleListener
	failed     chan error

	// exclusive lets one verification, collection or backup use the disk at a time.
	exclusive chan struct{}
	// background is the context of the goroutines in tasks. It ends at a stop.
	background    context.Context
	endBackground context.CancelFunc
	tasks         sync.WaitGroup
	closers       []func() error
	stop          sync.Once
}

// Start returns a daemon that is taking calls. It needs no engine: without one
// it serves everything but runs.
func Start(ctx context.Context, settings *config.Config, options Options) (*Daemon, error) {
	d := &Daemon{
		options:   options,
		started:   settings,
		health:    health.NewServer(),
		failed:    make(chan error, 1),
		exclusive: make(chan struct{}, 1),
	}
	d.current.Store(settings)
	d.background, d.endBackground = context.WithCancel(context.Background())
	err := d.assemble(ctx)
	if err == nil {
		d.watchEngine()
		err = d.serveMetrics()
	}
	if err == nil {
		err = d.listen()
	}
	if err == nil {
		err = d.joinReplicas(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, d.close())
	}
	d.tasks.Go(d.collectGarbage)
	d.tasks.Go(d.indexRecords)
	d.tasks.Go(d.settleSharedStore)
	d.tasks.Go(func() { returnMemoryAtRest(d.background.Done(), allocatedSoFar, returnMemory) })
	return d, nil
}

// Addresses returns where the daemon listens, in the configuration's order.
func (d *Daemon) Addresses() []config.Address { return d.addresses }

// Failed yields the error of a listener that has stopped by itself.
func (d *Daemon) Failed() <-chan error { return d.failed }

func (d *Daemon) policy() *policy.Policy { return d.rules.Policy() }

// Reload puts a new policy, capacity, hosts and network limits in force. Runs
// in progress keep what they were given.
func (d *Daemon) Reload(ctx context.Context, settings *config.Config) error {
	if err := d.loadCredentialRoots(settings); err != nil {
		return err
	}
	// The default limits may change, so stop keeping containers that have the old ones.
	if err := d.keepWarm(0); err != nil {
		return err
	}
	if keys := d.started.NeedRestart(settings); len(keys) > 0 {
		d.options.Log.Warn("these changes apply only after a restart", zap.Strings("keys", keys))
	}
	d.current.Store(settings)
	d.rules.Reload(settings)
	record := audit.Record{Kind: audit.KindAdmin, Subject: "operator", Action: "Reload", Outcome: "ok"}
	return errors.Join(
		d.keepWarm(d.started.Pool.Min),
		d.renewCertificate(),
		d.parts.Catalog.Reload(ctx),
		d.parts.Audit.Add(record),
	)
}

// capacity keeps the number of builds that the daemon started with, which only a restart changes.
func (d *Daemon) capacity(settings *config.Config) admission.Capacity {
	capacity := settings.Capacity
	capacity.Builds = d.started.Dependencies.BuildConcurrency
	return capacity
}

// keepWarm sets how many containers wait for a run with the default tenant's defaults.
func (d *Daemon) keepWarm(count int) error {
	effective, err := d.policy().Resolve(policy.Request{Tenant: policy.DefaultTenant})
	if err != nil {
		return err
	}
	d.parts.Pool.Keep(runner.SpecFor(sandbox.Environment{Image: d.parts.Image}, effective), count)
	return nil
}

// Stop admits no more runs, lets those in progress finish until ctx ends, and
// then leaves nothing behind. A replica drains instead. Further calls do nothing.
func (d *Daemon) Stop(ctx context.Context) (err error) {
	d.stop.Do(func() {
		d.stopping.Store(true)
		d.health.Shutdown()
		if d.parts.Replicas != nil {
			d.drain(ctx)
		}
		if d.parts.Queue.Drain(ctx) != nil && d.parts.Queue.Stats().Running > 0 {
			d.options.Log.Warn("ending the runs that did not finish in time")
		}
		err = d.close()
	})
	return err
}

// close ends the calls, then the background work, and then the parts that both use.
func (d *Daemon) close() error {
	d.console.close()
	d.mcp.close()
	var stopping sync.WaitGroup
	servers := d.servers
	if d.peerServer != nil {
		servers = append(slices.Clip(servers), d.peerServer)
	}
	for _, server := range servers {
		stopping.Go(func() {
			force := time.AfterFunc(closeGrace, server.Stop)
			defer force.Stop()
			server.GracefulStop()
		})
	}
	if d.api != nil {
		d.api.EndCalls()
	}
	stopping.Wait()
	d.endBackground()
	d.tasks.Wait()
	var err error
	for _, closer := range slices.Backward(d.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// onClose registers how to close a part. Parts close in the reverse order of their opening.
func (d *Daemon) onClose(closer func() error) { d.closers = append(d.closers, closer) }

// infallible adapts a Close method that returns no error.
func infallible(closer func()) func() error {
	return func() error {
		closer()
		return nil
	}
}
