package sandbox

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
)

const (
	// replyDelay lets a run's answer reach its caller before the pool removes or replaces the
	// container. Each of those takes as much CPU as twenty short runs.
	replyDelay = 25 * time.Millisecond
	// maxRefillDelay is how long a refill may wait for runs in progress to end.
	maxRefillDelay = time.Second
)

// PoolOptions bounds a pool. A zero field means its default.
type PoolOptions struct {
	// MaxWarm bounds the warm containers of all specs together, except that
	// Keep may ask for more. The default is 16.
	MaxWarm int
	// MaxPrepared (32) and MaxPreparedBytes (1 GiB) bound the containers that hold a
	// workspace or an idle session. At either bound, the oldest are removed.
	MaxPrepared      int
	MaxPreparedBytes int64
	// IdleTimeout (5 minutes) is how long a container may go unused.
	IdleTimeout time.Duration
	// Remote means that containers start on other machines, where they slow no run. Refills are then never put off.
	Remote bool
	Logger *zap.Logger
}

// Stats is a pool's state at one moment.
type Stats struct {
	// Each container is in one of these states.
	Warm, Starting, Busy, Prepared, Removing int
	// The counters start with the pool. A prepared container counts as a warm take.
	WarmTakes, ColdTakes, Started, StartFailures uint64
	// Err is why a spec given to Keep has no containers, or nil.
	Err error
}

// Pool starts containers before runs need them and removes them after use, so
// that callers wait for neither. A warm container is one that has started and
// waits for a run. The rules are:
//
//   - A run that finds no warm container makes the pool keep one more of its
//     spec, up to MaxWarm over all specs.
//   - A container that goes unused for IdleTimeout is removed, down to what Keep asks for.
//   - A container that was taken is replaced once no run is in progress, or
//     after maxRefillDelay, since a start slows the runs beside it. A run that
//     had to wait for its container does not put that off.
//
// Two things do a run's work ahead of it. A new container starts each interpreter
// that its spec's runs have used, and [Pool.Prepare] fills one with a workspace.
type Pool struct {
	backend Backend
	options PoolOptions
	// ctx ends when the pool closes.
	ctx     context.Context
	cancel  context.CancelFunc
	changed chan struct{} // wakes reconcileLoop
	workers sync.WaitGroup
	// removals is a semaphore for the removals that the back end is busy with.
	removals chan struct{}

	mu       sync.Mutex
	groups   map[poolKey]*group
	busy     map[*initConn]struct{}
	prepared []*preparation // oldest first
	removing map[*initConn]struct{}
	// refillAt is when the pool may next start containers that no caller waits for.
	refillAt time.Time
	// sweepAt is when the back end is next swept. Zero means at the next check.
	sweepAt  time.Time
	counters Stats
}

// NewPool returns a pool, which first sweeps away what an earlier daemon left.
// It needs no engine until a container is wanted.
func NewPool(backend Backend, options PoolOptions) *Pool {
	options.MaxWarm = cmp.Or(options.MaxWarm, 16)
	options.MaxPrepared = cmp.Or(options.MaxPrepared, 32)
	options.MaxPreparedBytes = cmp.Or(options.MaxPreparedBytes, 1<<30)
	options.IdleTimeout = cmp.Or(options.IdleTimeout, 5*time.Minute)
	options.Logger = cmp.Or(options.Logger, zap.NewNop())
	p := &Pool{
		backend:  backend,
		options:  options,
		changed:  make(chan struct{}, 1),
		removals: make(chan struct{}, maxRemovals),
		groups:   map[poolKey]*group{},
		busy:     map[*initConn]struct{}{},
		removing: map[*initConn]struct{}{},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.workers.Go(p.reconcileLoop)
	p.workers.Go(p.checkLoop)
	return p
}

// Keep sets how many containers of a spec stay warm however idle the pool is.
func (p *Pool) Keep(spec Spec, count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.group(spec).keep = count
	p.wake()
}

// Take returns the container that was prepared under preparedKey, or else any
// of that spec, waiting for one to start if need be. The caller must Run or Release it.
func (p *Pool) Take(ctx context.Context, spec Spec, preparedKey string) (*Reservation, error) {
	reserved := &Reservation{pool: p, conn: p.takePrepared(ctx, spec, preparedKey), warm: true}
	if reserved.conn == nil {
		var err error
		if reserved.conn, reserved.warm, err = p.acquire(ctx, spec); err != nil {
			return nil, err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if reserved.warm {
		p.counters.WarmTakes++
	} else {
		p.counters.ColdTakes++
	}
	return reserved, nil
}

// acquire returns a container that now counts as busy, and whether it was warm.
func (p *Pool) acquire(ctx context.Context, spec Spec) (*initConn, bool, error) {
	p.mu.Lock()
	if p.ctx.Err() != nil {
		p.mu.Unlock()
		return nil, false, errClosing()
	}
	g := p.group(spec)
	g.usedAt = time.Now()
	p.wake()
	if conn := g.takeNewest(); conn != nil {
		p.markBusy(conn)
		p.mu.Unlock()
		return conn, true, nil
	}
	p.grow(g)
	arrived := make(chan startResult, 1)
	g.waiters = append(g.waiters, arrived)
	p.mu.Unlock()

	select {
	case got := <-arrived:
		return got.conn, false, got.err
	case <-ctx.Done():
		p.stopWaiting(g, arrived)
		return nil, false, context.Cause(ctx)
	}
}

// stopWaiting withdraws a waiter, and passes on a container that has just arrived for it.
func (p *Pool) stopWaiting(g *group, arrived chan startResult) {
	p.mu.Lock()
	defer p.mu.Unlock()
	g.waiters = slices.DeleteFunc(g.waiters, func(waiter chan<- startResult) bool { return waiter == arrived })
	if len(arrived) == 0 {
		return
	}
	if got := <-arrived; p.unmarkBusy(got.conn) {
		p.offer(g, got.conn)
	}
}

func errClosing() error {
	return fault.New(fault.ShuttingDown, "skilld is stopping: try again when it is back")
}

// offer gives an unused container to the longest waiter, or keeps it warm. It needs p.mu.
func (p *Pool) offer(g *group, conn *initConn) {
	switch {
	case p.ctx.Err() != nil:
		p.remove(conn)
	case len(g.waiters) > 0:
		// Unlike markBusy, this does not put off the refill, or the next run would wait too.
		p.busy[conn] = struct{}{}
		g.answerFirst(startResult{conn: conn})
	default:
		g.warm = append(g.warm, warmContainer{conn, time.Now()})
	}
	p.wake()
}

// markBusy records that a run has the container, and puts off refills. Only the first of
// overlapping runs puts them off, so that they still happen under steady load. It needs p.mu.
func (p *Pool) markBusy(conn *initConn) {
	if len(p.busy) == 0 {
		p.refillAt = time.Now().Add(maxRefillDelay)
	}
	p.busy[conn] = struct{}{}
}

// unmarkBusy undoes markBusy, and reports whether the container was busy. It needs p.mu.
func (p *Pool) unmarkBusy(conn *initConn) bool {
	if _, busy := p.busy[conn]; !busy {
		return false
	}
	delete(p.busy, conn)
	if len(p.busy) == 0 {
		p.refillAt = time.Now().Add(replyDelay)
		p.wake()
	}
	return true
}

// release has a busy container removed. A second call does nothing.
func (p *Pool) release(conn *initConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unmarkBusy(conn) {
		p.remove(conn)
	}
}

// Stats returns the pool's state.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.counters
	stats.Busy, stats.Removing = len(p.busy), len(p.removing)
	for _, g := range p.groups {
		stats.Warm += len(g.warm)
		stats.Starting += g.starting
		if g.keep > 0 && g.err != nil {
			stats.Err = g.err
		}
	}
	for _, entry := range p.prepared {
		if entry.conn != nil {
			stats.Prepared++
		}
	}
	return stats
}

// Close removes every container, those of unfinished runs too, and waits until
// they are gone. It does not close the back end.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	for _, g := range p.groups {
		for len(g.waiters) > 0 {
			g.answerFirst(startResult{err: errClosing()})
		}
		p.removeWarm(g, func(warmContainer) bool { return true })
	}
	p.dropPrepared(func(*preparation) bool { return true })
	for conn := range p.busy {
		p.remove(conn)
	}
	clear(p.busy)
	p.mu.Unlock()
	p.workers.Wait()

	ctx, cancel := context.WithTimeout(context.Background(), lastSweepTimeout)
	defer cancel()
	if err := p.backend.Sweep(ctx); err != nil {
		p.options.Logger.Debug("any leftover containers stay until the next start", zap.Error(err))
	}
}
