package daemon

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/daemon/telemetry"
	"github.com/skilld/skilld/internal/egress"
	"github.com/skilld/skilld/internal/plumbing/version"
	"github.com/skilld/skilld/internal/run/runner"
	"github.com/skilld/skilld/internal/store/audit"
)

// scrapeTimeout bounds the reading of a scrape, the writing of its answer, and the wait for the next.
const scrapeTimeout = 30 * time.Second

func (d *Daemon) openTelemetry(ctx context.Context) (err error) {
	options := telemetry.Options{
		Collector: d.started.Tracing.OTLPEndpoint,
		Version:   version.String(),
		Log:       d.options.Log,
	}
	if !d.started.Metrics.Listen.IsZero() {
		options.State = d.state
	}
	if d.telemetry, err = telemetry.New(ctx, options); err == nil {
		d.onClose(infallible(d.telemetry.Close))
	}
	return err
}

// MetricsAddress returns where metrics are served, which is zero if nowhere.
func (d *Daemon) MetricsAddress() config.Address { return d.metricsAddress }

func (d *Daemon) serveMetrics() error {
	address := d.started.Metrics.Listen
	if address.IsZero() {
		return nil
	}
	listener, err := bind(address)
	if err != nil {
		return fmt.Errorf("metrics.listen: %w", err)
	}
	d.metricsAddress = config.Address{Network: address.Network, Address: listener.Addr().String()}
	d.options.Log.Info("serving metrics", zap.Stringer("address", d.metricsAddress))
	server := &http.Server{
		Handler: d.withProbes(d.telemetry.Handler()), ErrorLog: zap.NewStdLog(d.options.Log),
		ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, MaxHeaderBytes: 16 << 10,
	}
	context.AfterFunc(d.background, func() { server.Close() })
	d.serveHTTP("metrics", server, listener)
	return nil
}

// state reads the gauges for one scrape. It calls no engine, so that a scrape is answered while one hangs.
func (d *Daemon) state() telemetry.State {
	environments := d.environments.Stats()
	cached, downloaded := d.view.Stats()
	// A figure that cannot be read is reported as zero, so that the others still are.
	reviews, _ := d.parts.Catalog.Reviews(d.background, "")
	state := telemetry.State{
		Ready: d.unready() == nil, Queue: d.parts.Queue.Stats(), Pool: d.parts.Pool.Stats(),
		IndexBytes: cached, Downloaded: downloaded,
		Builds: environments.Building, EnvironmentBytes: environments.Bytes, PendingReviews: len(reviews),
	}
	state.DiskFree, _ = d.diskFree()
	for _, tenant := range d.policy().Tenants() {
		stored, _ := d.parts.Workspaces.Usage(tenant.Name)
		state.Tenants = append(state.Tenants, telemetry.TenantState{
			Name:   tenant.Name,
			Stored: stored,
			Quota:  tenant.Storage,
		})
	}
	return state
}

// runEnded passes a finished run to the metrics and the trace.
func (d *Daemon) runEnded(ctx context.Context, record *audit.Record, result *runner.Result) {
	took := result.Timings
	d.telemetry.EndRun(ctx, telemetry.Run{
		ID:        result.ID,
		Tenant:    record.Tenant,
		Skill:     record.Skill,
		Digest:    record.Digest,
		Outcome:   record.Outcome,
		Reason:    record.Reason,
		ExitCode:  result.ExitCode,
		Warm:      result.Warm,
		LimitsHit: result.LimitsHit,
		CPUTime:   result.CPUTime,
		Took:      took.Total,
		Phases: []telemetry.Phase{
			{Name: "resolve", Took: took.Resolve},
			{Name: "queue", Took: took.Queue},
			{Name: "container", Took: took.Container},
			{Name: "setup", Took: took.Setup},
			{Name: "script", Took: took.Script},
			{Name: "collect", Took: took.Collect},
		},
	})
}

func (d *Daemon) connectionRefused(cause egress.Cause) { d.telemetry.RefusedConnection(string(cause)) }
