package sandbox

import (
	"context"
	"errors"
	"runtime"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/wait"
)

const (
	// maxRemovals is how many containers the back end is asked to remove at once.
	maxRemovals = 4
	// maxBacklog is how many containers may await removal before starts wait for them.
	maxBacklog = 32
	// startTimeout leaves time to bring large dependencies to the back end.
	startTimeout = 10 * time.Minute
	// backendTimeout bounds the back end's other calls.
	backendTimeout = 30 * time.Second
	// The pause after a failed start doubles from the one to the other.
	minBackoff, maxBackoff = 100 * time.Millisecond, 5 * time.Second
)

// maxRefills is how many starts may be under way before refills are put off. A refill is a start
// that no run waits for. The bound leaves half of the cores to the runs.
func maxRefills() int { return max(1, runtime.GOMAXPROCS(0)/2) }

// wake has reconcileLoop look at the pool again.
func (p *Pool) wake() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// reconcileLoop keeps each group at its target until the pool closes.
func (p *Pool) reconcileLoop() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-p.changed:
		case <-timer.C:
		}
		timer.Reset(p.reconcile())
	}
}

// reconcile begins the starts and removals that are due, and returns the time until the next may
// be.
func (p *Pool) reconcile() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	next := p.options.IdleTimeout
	wakeAt := func(due time.Time) {
		if due.After(now) {
			next = min(next, due.Sub(now))
		}
	}
	wakeAt(p.refillAt)

	p.dropPrepared(func(entry *preparation) bool {
		wakeAt(entry.expires)
		dead := entry.conn != nil && !entry.conn.alive()
		return dead || !entry.pinned && !now.Before(entry.expires)
	})
	starting := 0
	for key, g := range p.groups {
		p.shrink(g, now)
		wakeAt(g.retryAt)
		if len(g.warm) > 0 {
			wakeAt(g.warm[0].since.Add(p.options.IdleTimeout))
		}
		starting += g.starting
		if g.target()+g.starting+len(g.waiters) == 0 {
			delete(p.groups, key)
		}
	}

	if p.ctx.Err() != nil || len(p.removing) >= maxBacklog {
		return next
	}
	mayRefill := func() bool { return p.options.Remote || starting < maxRefills() && !now.Before(p.refillAt) }
	for _, g := range p.groups {
		for g.starting < len(g.waiters) || (g.needsRefill(now) && mayRefill()) {
			g.starting++
			starting++
			spec := g.spec
			p.workers.Go(func() { p.addContainer(g, spec) })
		}
	}
	return next
}

// needsRefill reports whether the group is short of its target and may try to
// start a container. After a failure it tries one at a time.
func (g *group) needsRefill(now time.Time) bool {
	if g.err != nil && (g.starting > 0 || now.Before(g.retryAt)) {
		return false
	}
	return len(g.warm)+g.starting < g.target()+len(g.waiters)
}

// addContainer starts one container for a group, and records how that went.
func (p *Pool) addContainer(g *group, spec Spec) {
	conn, err := p.start(g, spec)
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.wake()
	g.starting--
	if err != nil {
		if conn != nil {
			p.remove(conn)
		}
		p.startFailed(g, err)
		return
	}
	p.counters.Started++
	if g.err != nil {
		p.options.Logger.Info("containers start again", zap.String("image", spec.Image))
	}
	g.err, g.failures = nil, 0
	p.offer(g, conn)
}

// start starts a container and waits for its init. With an error it may still return a container,
// which the caller must remove.
func (p *Pool) start(g *group, spec Spec) (*initConn, error) {
	ctx, cancel := context.WithTimeout(p.ctx, startTimeout)
	defer cancel()
	container, err := p.backend.Start(ctx, spec)
	if err != nil {
		return nil, err
	}
	conn := newInitConn(spec, container)
	p.workers.Go(func() {
		conn.serve()
		p.wake() // a warm container may have died
	})
	if err := conn.handshake(ctx); err != nil {
		return conn, err
	}
	return conn, p.warmUp(ctx, g, conn)
}

// startFailed pauses a group's refills. If more runs wait than containers are starting, the first
// of them gets the error. It needs p.mu.
func (p *Pool) startFailed(g *group, err error) {
	if p.ctx.Err() != nil {
		return
	}
	if fault.ReasonOf(err) != fault.ReasonOf(g.err) {
		p.options.Logger.Warn("cannot start a container",
			zap.String("image", g.spec.Image), zap.Error(err), zap.NamedError("cause", errors.Unwrap(err)))
	}
	p.counters.StartFailures++
	if errors.Is(err, fault.EngineUnavailable) {
		p.sweepSoon() // the engine may have made a container before it went away
	}
	backoff := min(minBackoff<<min(g.failures, 10), maxBackoff)
	g.err, g.retryAt = err, time.Now().Add(backoff)
	g.failures++
	// A spec that cannot start must not take the room of those that can.
	g.demand = 0
	if len(g.waiters) > g.starting {
		g.answerFirst(startResult{err: err})
	}
}

// remove ends and removes a container in the background. It needs p.mu.
func (p *Pool) remove(conn *initConn) {
	p.removing[conn] = struct{}{}
	p.workers.Go(func() {
		wait.Within(replyDelay, p.ctx.Done())
		// The init now exits and frees its memory, even if the back end is slow or away.
		conn.close()

		p.removals <- struct{}{}
		ctx, cancel := context.WithTimeout(context.Background(), backendTimeout)
		defer cancel()
		err := conn.container.Remove(ctx)
		<-p.removals

		p.mu.Lock()
		defer p.mu.Unlock()
		if err != nil {
			p.options.Logger.Debug("a container is left for the next sweep", zap.Error(err))
			p.sweepSoon()
		}
		delete(p.removing, conn)
		p.wake()
	})
}
