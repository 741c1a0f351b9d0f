package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/health/grpc_health_v1"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

var (
	errStopping = errors.New("the daemon is stopping")
	errNoEngine = errors.New("containers cannot be started: `skillctl status` says why")
)

// unready says why the daemon should be sent no runs, if it should not.
func (d *Daemon) unready() error {
	switch outcast := context.Cause(d.parts.Replicas.Term()); {
	case d.stopping.Load():
		return errStopping
	case outcast != nil:
		return outcast
	case !d.engineWorks.Load():
		return errNoEngine
	}
	return nil
}

// publishHealth brings gRPC's health service up to date. Once a stop has begun, that service ignores
// updates.
func (d *Daemon) publishHealth() {
	d.publishing.Lock()
	defer d.publishing.Unlock()
	for service, problem := range map[string]error{
		"":                                      d.parts.Replicas.Term().Err(),
		v1.SkillService_ServiceDesc.ServiceName: d.unready(),
	} {
		status := grpc_health_v1.HealthCheckResponse_SERVING
		if problem != nil {
			status = grpc_health_v1.HealthCheckResponse_NOT_SERVING
		}
		d.health.SetServingStatus(service, status)
	}
}

// withProbes adds the pages that an orchestrator asks for. Neither calls the engine or the database.
func (d *Daemon) withProbes(others http.Handler) http.Handler {
	routes := http.NewServeMux()
	routes.Handle("/", others)
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		// When a cluster can start no more pods, that is true for every replica. Reporting them all as
		// unready would take them all out of their Service, and so also stop the calls that need no new
		// pod.
		if problem := d.unready(); problem != nil && (!errors.Is(problem, errNoEngine) || !d.clusterAnswers.Load()) {
			http.Error(w, problem.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return routes
}

// watchEngine keeps the daemon's health in step with whether containers can be started, and logs each change.
func (d *Daemon) watchEngine() {
	last, hasWorked := grpc_health_v1.HealthCheckResponse_UNKNOWN, false
	check := func() {
		ctx, cancel := context.WithTimeout(d.background, engineCheckTimeout)
		defer cancel()
		_, err := d.backend.Check(ctx)
		answers := err == nil
		if answers {
			err = d.checkContainers(ctx)
		}
		hasWorked = hasWorked || err == nil
		d.clusterAnswers.Store(d.started.Backend == "kubernetes" && answers && hasWorked)
		now := grpc_health_v1.HealthCheckResponse_SERVING
		if err != nil {
			now = grpc_health_v1.HealthCheckResponse_NOT_SERVING
		}
		if now == last || errors.Is(err, errStarting) || d.background.Err() != nil {
			return
		}
		last = now
		d.engineWorks.Store(err == nil)
		d.publishHealth()
		if err != nil {
			d.options.Log.Warn("runs cannot be served", zap.Error(err))
		} else {
			d.options.Log.Info("runs can be served", zap.String("image", d.parts.Image))
		}
	}
	d.publishHealth()
	d.tasks.Go(func() {
		ticks := time.Tick(engineCheckInterval)
		for {
			check()
			select {
			case <-ticks:
			case <-d.background.Done():
				return
			}
		}
	})
}
