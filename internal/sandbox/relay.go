package sandbox

import (
	"context"
	"sync"
	"time"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

const (
	// drainTimeout is how long bytes that have arrived may take to be passed on once a run is over.
	drainTimeout = 500 * time.Millisecond
	// maxHostBytes is the longest name that DNS can hold.
	maxHostBytes = 253
)

// relay serves the look-ups and connections that an init opens.
type relay struct {
	cancel context.CancelFunc
	// finish tells the accepting goroutine that no more streams come.
	finish  chan struct{}
	workers sync.WaitGroup
	// sending counts the workers that may have more for a remote host.
	sending sync.WaitGroup

	mu sync.Mutex
	// route takes new streams. Nil refuses them.
	route   *route
	stopped bool
}

// route is one job's network.
type route struct {
	network Network
	done    func()
	users   sync.WaitGroup

	mu    sync.Mutex
	hosts map[string]*protocol.Ports
}

// startRelay returns a relay that uses a job's network.
func startRelay(ctx context.Context, conn *initConn, first Job) *relay {
	ctx, cancel := context.WithCancel(ctx)
	r := &relay{cancel: cancel, finish: make(chan struct{})}
	r.use(first)
	start := func(stream *protocol.Stream) {
		r.sending.Add(1)
		r.workers.Go(func() { r.serve(ctx, stream) })
	}
	r.sending.Add(1)
	r.workers.Go(func() {
		defer r.sending.Done()
		for {
			select {
			case stream := <-conn.opened:
				start(stream)
			case <-r.finish:
				for range len(conn.opened) {
					start(<-conn.opened)
				}
				return
			case <-ctx.Done():
				return
			}
		}
	})
	return r
}

// use gives new streams a job's network. The last one is done once its own streams have ended.
func (r *relay) use(job Job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped { // a session's container may end just before a command
		job.DropNetwork()
		return
	}
	if old := r.route; old != nil && old.done != nil {
		r.workers.Go(func() {
			old.users.Wait()
			old.done()
		})
	}
	if r.route = nil; job.Network != nil {
		r.route = &route{network: job.Network, done: job.NetworkDone, hosts: map[string]*protocol.Ports{}}
	}
}

// serve answers one look-up, or carries one connection.
func (r *relay) serve(ctx context.Context, stream *protocol.Stream) {
	sent := sync.OnceFunc(r.sending.Done)
	defer stream.Close()
	defer sent()
	r.mu.Lock()
	route := r.route
	if route != nil {
		route.users.Add(1)
		defer route.users.Done()
	}
	r.mu.Unlock()
	if route == nil {
		return
	}
	// Anything but a valid request is refused by closing the stream.
	request, _ := protocol.Receive(stream, protocol.MaxFromInit)
	switch request := request.(type) {
	case *protocol.Lookup:
		_ = protocol.Send(stream, route.lookup(request.Host))
	case *protocol.Dial:
		if !route.lookup(request.Host).Allowed {
			return
		}
		conn, err := route.network.Dial(ctx, request.Host, request.Port)
		if err != nil {
			return
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		var receiving sync.WaitGroup
		receiving.Go(func() { protocol.Pump(stream, conn) })
		protocol.Pump(conn, stream)
		sent()
		receiving.Wait()
	}
}

// lookup asks the network once for each name.
func (r *route) lookup(host string) *protocol.Ports {
	r.mu.Lock()
	defer r.mu.Unlock()
	if answer, known := r.hosts[host]; known {
		return answer
	}
	answer := &protocol.Ports{}
	if len(r.hosts) < protocol.MaxHosts && plausibleHost(host) {
		answer.Ports, answer.Allowed = r.network.Allow(host)
		r.hosts[host] = answer
	}
	return answer
}

// plausibleHost keeps control characters and the like out of reports and records.
func plausibleHost(host string) bool {
	for _, c := range []byte(host) {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '.' && c != '_' {
			return false
		}
	}
	return host != "" && len(host) <= maxHostBytes
}

// drain lets the script's last bytes reach their hosts. The multiplexer must have stopped.
func (r *relay) drain() {
	close(r.finish)
	defer time.AfterFunc(drainTimeout, r.cancel).Stop()
	r.sending.Wait()
}

// stop ends every connection. The multiplexer must have stopped.
func (r *relay) stop() {
	r.cancel()
	r.mu.Lock()
	last := r.route
	r.route, r.stopped = nil, true
	r.mu.Unlock()
	r.workers.Wait()
	if last != nil && last.done != nil {
		last.done()
	}
}
