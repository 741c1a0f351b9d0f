package daemon

import (
	"context"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/skilld/skilld/internal/plumbing/wait"
)

// handOverPoll is how soon a draining replica sees that it has handed everything over.
const handOverPoll = 20 * time.Millisecond

// drain moves a replica's work to the others, and returns once it has none or the grace has ended.
// Unlike a daemon on its own, it refuses nothing: a call is either served or never arrives.
func (d *Daemon) drain(grace context.Context) {
	group := d.parts.Replicas
	group.Drain()
	ctx, cancel := context.WithCancel(grace)
	var handingOver sync.WaitGroup
	defer handingOver.Wait()
	defer cancel()
	handingOver.Go(func() { d.parts.Sessions.HandOver(ctx) })
	if d.mcp.handler != nil {
		handingOver.Go(func() { d.mcp.handler.HandOver(ctx) })
	}

	// Load balancers need a moment to see that the replica is not ready.
	wait.Within(min(d.started.Replicas.DrainDelay, d.started.ShutdownGrace/2), ctx.Done())

	// Callers are told to connect elsewhere, and their calls in progress finish.
	d.api.EndWatches()
	var callers sync.WaitGroup
	callers.Go(func() { d.mcp.drain(ctx) })
	d.stopServing(ctx, d.servers...)
	callers.Wait()

	// The other replicas' calls come last, since they keep arriving for whatever is still here.
	for group.Claims() > 0 && !wait.Within(handOverPoll, ctx.Done()) {
	}
	d.stopServing(ctx, d.peerServer)
	group.StopServing(ctx)
}

// closingWhileDraining closes each HTTP connection after its answer while the replica drains, so that busy
// clients reconnect elsewhere before the stop. Closing an idle HTTP/1 connection later could race with a
// new request, and clients do not retry a POST.
func (d *Daemon) closingWhileDraining(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if d.parts.Replicas.Draining() {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

// stopServing has servers take no more calls, and waits until ctx ends for those in progress.
func (d *Daemon) stopServing(ctx context.Context, servers ...*grpc.Server) {
	stopped := make(chan struct{}, len(servers))
	for _, server := range servers {
		d.tasks.Go(func() {
			server.GracefulStop()
			stopped <- struct{}{}
		})
	}
	for range servers {
		select {
		case <-stopped:
		case <-ctx.Done():
		}
	}
}
