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

// PoolOptions bounds a pool. A zero field means its default.
type PoolOptions struct {
	// MaxWarm bounds the waiting containers of all specs together, except that
	// Keep may ask for more. The default is 16.
	MaxWarm int
	// MaxPrepared (8) and MaxPreparedBytes (512 MiB) bound the containers that
	// hold a workspace. The oldest make room.
	MaxPrepared      int
	MaxPreparedBytes int64
	// IdleTimeout (5 minutes) is how long a container may go unneeded.
	IdleTimeout time.Duration
	Logger      *zap.Logger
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

// Pool starts containers ahead of need and removes them after use, both off
// the caller's path. It keeps as many of each spec as recent bursts needed.
type Pool struct {
	backend Backend
	options PoolOptions
	// ctx ends when the pool closes.
	ctx     context.Context
	cancel  context.CancelFunc
	wake    chan struct{}
	workers sync.WaitGroup

	mu       sync.Mutex
	groups   map[poolKey]*group
	busy     map[*session]struct{}
	prepared []*preparation // oldest first
	retired  []*session
	removing map[*session]struct{}
	// quietAt is when background work will no longer compete with a run.
	quietAt time.Time
	// removeBy is when the retired containers stop waiting for runs in progress.
	removeBy time.Time
	// checkAt is when images are next looked at, and the engine swept if needsSweep.
	checkAt              time.Time
	checking, needsSweep bool
	// The first check after sweepAt sweeps in any case.
	opened, sweepAt time.Time
	counters        Stats
}

// group is the pool of one spec.
type group struct {
	spec     Spec
	warm     []*session // oldest first
	starting int
	waiters  []chan<- arrival

	// The pool aims for the larger of keep and demand.
	keep, demand int
	// spare is how many containers no take has needed since the last review.
	spare    int
	reviewAt time.Time
	takenAt  time.Time
	// commands holds the interpreters that runs of this spec have lately used.
	commands map[string]time.Time

	err      error
	failures int
	retryAt  time.Time
}

type arrival struct {
	session *session
	err     error
}

func (g *group) target() int { return max(g.keep, g.demand) }

// NewPool returns a pool, which first sweeps away what an earlier daemon left.
// It needs no engine until a container is wanted.
func NewPool(backend Backend, options PoolOptions) *Pool {
	options.MaxWarm = cmp.Or(options.MaxWarm, 16)
	options.MaxPrepared = cmp.Or(options.MaxPrepared, 8)
	options.MaxPreparedBytes = cmp.Or(options.MaxPreparedBytes, 512<<20)
	options.IdleTimeout = cmp.Or(options.IdleTimeout, 5*time.Minute)
	options.Logger = cmp.Or(options.Logger, zap.NewNop())
	p := &Pool{
		backend: backend, options: options, wake: make(chan struct{}, 1),
		groups: map[poolKey]*group{}, busy: map[*session]struct{}{}, removing: map[*session]struct{}{}, needsSweep: true, opened: time.Now(),
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.workers.Go(p.tend)
	return p
}

// group needs p.mu.
func (p *Pool) group(spec Spec) *group {
	key := spec.key()
	g := p.groups[key]
	if g == nil {
		g = &group{reviewAt: time.Now().Add(p.options.IdleTimeout), commands: map[string]time.Time{}}
		p.groups[key] = g
	}
	g.spec = spec // the latest Layer.Tree is the likeliest to work
	return g
}

// Keep sets how many containers of a spec stay warm however idle the pool is.
func (p *Pool) Keep(spec Spec, count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.group(spec).keep = count
	p.nudge()
}

// Take returns the container that was prepared under preparedKey, or else any
// of that spec, waiting for one to start if need be. The box must be run or discarded.
func (p *Pool) Take(ctx context.Context, spec Spec, preparedKey string) (*Box, error) {
	if s := p.takePrepared(ctx, spec, preparedKey); s != nil {
		return &Box{pool: p, session: s, warm: true}, nil
	}
	s, warm, err := p.take(ctx, spec)
	if err != nil {
		return nil, err
	}
	return &Box{pool: p, session: s, warm: warm}, nil
}

func (p *Pool) take(ctx context.Context, spec Spec) (*session, bool, error) {
	s, warm, err := p.acquire(ctx, spec)
	p.mu.Lock()
	defer p.mu.Unlock()
	if warm {
		p.counters.WarmTakes++
	} else if err == nil {
		p.counters.ColdTakes++
	}
	return s, warm, err
}

// acquire returns a session that counts as busy, and whether it was waiting.
func (p *Pool) acquire(ctx context.Context, spec Spec) (*session, bool, error) {
	p.mu.Lock()
	if p.ctx.Err() != nil {
		p.mu.Unlock()
		return nil, false, errClosing()
	}
	g := p.group(spec)
	g.takenAt = time.Now()
	p.quietAt = g.takenAt.Add(quietPeriod)
	p.nudge()
	if alive := slices.IndexFunc(g.warm, (*session).alive); alive >= 0 {
		s := g.warm[alive]
		g.warm = slices.Delete(g.warm, alive, alive+1)
		g.spare = min(g.spare, len(g.warm))
		// Its refill must now compete with the run. A larger pool's could wait.
		if g.patience() == 0 && p.totalTarget() < p.options.MaxWarm {
			p.raiseDemand(g)
		}
		p.busy[s] = struct{}{}
		p.mu.Unlock()
		return s, true, nil
	}
	p.raiseDemand(g)
	arrived := make(chan arrival, 1)
	g.waiters = append(g.waiters, arrived)
	p.mu.Unlock()

	select {
	case got := <-arrived:
		return got.session, false, got.err
	case <-ctx.Done():
	}
	p.mu.Lock()
	g.waiters = slices.DeleteFunc(g.waiters, func(waiter chan<- arrival) bool { return waiter == arrived })
	if len(arrived) > 0 {
		if got := <-arrived; got.session != nil {
			delete(p.busy, got.session)
			p.offer(g, got.session)
		}
	}
	p.mu.Unlock()
	return nil, false, context.Cause(ctx)
}

func errClosing() error {
	return fault.New(fault.ShuttingDown, "skilld is stopping: try again when it is back")
}

// totalTarget needs p.mu.
func (p *Pool) totalTarget() (total int) {
	for _, g := range p.groups {
		total += g.target()
	}
	return total
}

// raiseDemand notes that a take found too few, so that the same burst will
// next find enough. In a full pool, the spec unused for longest pays. It needs p.mu.
func (p *Pool) raiseDemand(g *group) {
	g.spare = 0
	var payer *group
	for _, other := range p.groups {
		if other != g && other.demand > other.keep && (payer == nil || other.takenAt.Before(payer.takenAt)) {
			payer = other
		}
	}
	if p.totalTarget() >= p.options.MaxWarm {
		if payer == nil {
			return
		}
		payer.demand--
	}
	g.demand = g.target() + 1
}

// offer gives a fresh session to the longest waiter, or keeps it warm. It needs p.mu.
func (p *Pool) offer(g *group, s *session) {
	switch {
	case p.ctx.Err() != nil:
		p.dispose(s)
	case len(g.waiters) > 0:
		p.busy[s] = struct{}{}
		g.takenAt = time.Now()
		g.waiters[0] <- arrival{session: s}
		g.waiters = g.waiters[1:]
	default:
		g.warm = append(g.warm, s)
	}
	p.nudge()
}

// retire has a busy session's container removed. Even its exit costs CPU, so
// lazily leaves it running until its removal is due.
func (p *Pool) retire(s *session, lazily bool) {
	if !lazily {
		s.hangUp()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, ok := p.busy[s]; ok {
		delete(p.busy, s)
		p.quietAt = time.Now().Add(quietPeriod)
		p.dispose(s)
	}
}

// dispose queues a session's container for removal. It needs p.mu.
func (p *Pool) dispose(sessions ...*session) {
	if len(p.retired) == 0 {
		p.removeBy = time.Now().Add(removalPatience)
	}
	p.retired = append(p.retired, sessions...)
	p.nudge()
}

// Stats returns the pool's state.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.counters
	stats.Busy, stats.Removing = len(p.busy), len(p.retired)+len(p.removing)
	for _, g := range p.groups {
		stats.Warm += len(g.warm)
		stats.Starting += g.starting
		if g.keep > 0 && g.err != nil {
			stats.Err = g.err
		}
	}
	stats.Prepared = p.countPrepared()
	stats.Busy -= stats.Prepared
	return stats
}

// Close removes every container, those of unfinished runs too, and waits until
// they are gone. It does not close the back end.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	for _, g := range p.groups {
		for _, waiter := range g.waiters {
			waiter <- arrival{err: errClosing()}
		}
		p.dispose(g.warm...)
		g.warm, g.waiters = nil, nil
	}
	p.dropPrepared(func(*preparation) bool { return true })
	for s := range p.busy {
		p.dispose(s)
	}
	clear(p.busy)
	// Each init exits by itself now, even if the engine cannot be told.
	for _, s := range p.retired {
		s.hangUp()
	}
	p.nudge()
	p.mu.Unlock()
	p.workers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), lastSweepLimit)
	defer cancel()
	if err := p.backend.Sweep(ctx); err != nil {
		p.options.Logger.Debug("any leftover containers stay until the next start", zap.Error(err))
	}
}
