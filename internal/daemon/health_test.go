package daemon

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/health"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/sandbox"
)

// fullEngine starts no container, and answers until it is away.
type fullEngine struct {
	sandbox.Backend
	away atomic.Bool
}

func (e *fullEngine) Check(context.Context) (sandbox.Info, error) {
	if e.away.Load() {
		return sandbox.Info{}, fault.New(fault.EngineUnavailable, "no answer")
	}
	return sandbox.Info{}, nil
}

func (*fullEngine) Start(context.Context, sandbox.Spec) (sandbox.Container, error) {
	return nil, fault.New(fault.EngineUnavailable, "exceeded quota")
}

func (*fullEngine) Revision(_ context.Context, image string) (string, error) { return image, nil }

func (*fullEngine) Sweep(context.Context) error { return nil }

func TestAFullClusterLeavesAReplicaThatHasWorkedReady(t *testing.T) {
	for name, test := range map[string]struct {
		backend           string
		hasWorked, wanted bool
	}{
		"a cluster":                 {"kubernetes", true, true},
		"a cluster that never did":  {"kubernetes", false, false},
		"an engine that is its own": {"docker", true, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				engine := &fullEngine{}
				d := &Daemon{
					options: Options{Log: zap.NewNop()}, started: &config.Config{Backend: test.backend},
					backend: engine, health: health.NewServer(),
				}
				d.parts.Pool = sandbox.NewPool(engine, sandbox.PoolOptions{})
				defer d.parts.Pool.Close()
				d.background, d.endBackground = context.WithCancel(t.Context())
				defer d.tasks.Wait()
				defer d.endBackground()
				ready := func() bool {
					time.Sleep(2 * engineCheckInterval)
					answer := httptest.NewRecorder()
					d.withProbes(http.NotFoundHandler()).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/readyz", nil))
					return answer.Code == http.StatusOK
				}

				// A pool that keeps no container has no failure to tell of.
				if !test.hasWorked {
					d.parts.Pool.Keep(sandbox.Spec{}, 1)
					synctest.Wait()
				}
				d.watchEngine()
				if got := ready(); got != test.hasWorked {
					t.Errorf("at first, ready is %v", got)
				}
				d.parts.Pool.Keep(sandbox.Spec{}, 1)
				if got := ready(); got != test.wanted || d.unready() == nil {
					t.Errorf("with no room, ready is %v, and the metric goes by %v", got, d.unready())
				}
				if engine.away.Store(true); ready() {
					t.Error("it is ready though it does not reach the engine")
				}
			})
		})
	}
}
