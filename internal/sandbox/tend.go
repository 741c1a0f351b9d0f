package sandbox

import (
	"context"
	"errors"
	"path"
	"runtime"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
)

const (
	// quietPeriod is how long after a run's start or end refills and removals
	// wait, unless they are urgent. Each costs as much CPU as twenty short runs.
	quietPeriod = 25 * time.Millisecond
	// refillPatience is how long a pool that is still half full leaves the
	// processor to runs in progress, and lonePatience how long a pool of one does.
	refillPatience, lonePatience = 3 * time.Second, 250 * time.Millisecond
	// removalPatience is the same for removals that have not piled up.
	removalPatience = 3 * time.Second
	maxRemovals     = 4
	// maxBacklog is how many containers may await removal before starts wait for them.
	maxBacklog = 32
	// startLimit leaves time to add a large layer to an image.
	startLimit  = 10 * time.Minute
	engineLimit = 30 * time.Second
	// checkInterval is how soon the pool notices that an image's name has moved.
	checkInterval          = 10 * time.Second
	minBackoff, maxBackoff = 100 * time.Millisecond, 5 * time.Second
	// An engine finishes the calls of a daemon that died, maybe after the next
	// one's first sweep. So sweeps recur, ever more rarely, and Close makes a last one.
	maxSweepInterval, lastSweepLimit = 10 * time.Minute, 10 * time.Second
)

// maxRefills is how many starts may be under way before those that no caller
// waits for are put off. It leaves half of the cores to the runs.
func maxRefills() int { return max(1, runtime.GOMAXPROCS(0)/2) }

// rehearsals lists a command that does nothing for each interpreter. In a new
// container, an interpreter's first start can take several times as long as its second.
func rehearsals() map[string][]string {
	return map[string][]string{
		"bash":    {"bash", "-c", ":"},
		"python3": {"python3", "-c", ""},
		"python":  {"python", "-c", ""},
		"node":    {"node", "-e", ""},
	}
}

// noteCommand has later containers of a spec rehearse an interpreter that a run used.
func (p *Pool) noteCommand(spec Spec, program string) {
	name := path.Base(program)
	if name == "bash" || rehearsals()[name] == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if g := p.groups[spec.key()]; g != nil {
		g.commands[name] = time.Now()
	}
}

func (p *Pool) nudge() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// tend starts all background work, until the pool has closed and is empty.
func (p *Pool) tend() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-p.wake:
		case <-timer.C:
		}
		p.mu.Lock()
		now := time.Now()
		next, finished := p.plan(now)
		p.mu.Unlock()
		if finished {
			return
		}
		timer.Reset(next.Sub(now))
	}
}

// plan starts what is due, and returns when more may be. It needs p.mu.
func (p *Pool) plan(now time.Time) (next time.Time, finished bool) {
	closing, quiet := p.ctx.Err() != nil, !now.Before(p.quietAt)
	next = now.Add(p.options.IdleTimeout)
	notAfter := func(due time.Time) {
		if due.After(now) && due.Before(next) {
			next = due
		}
	}
	notAfter(p.quietAt)

	starting := 0
	for key, g := range p.groups {
		p.review(g, now)
		starting += g.starting
		if g.target()+g.starting+len(g.waiters) == 0 {
			delete(p.groups, key)
		}
	}
	p.dropPrepared(func(entry *preparation) bool {
		notAfter(entry.expires)
		return !now.Before(entry.expires) || entry.session != nil && !entry.session.alive()
	})
	running := len(p.busy) > p.countPrepared()
	notAfter(p.removeBy)
	mayRemove := closing || quiet && (!running || !now.Before(p.removeBy))
	for len(p.removing) < maxRemovals && len(p.retired) > 0 && (mayRemove || len(p.retired) >= maxBacklog/2) {
		p.startRemoval()
	}
	if closing {
		return next, starting == 0 && len(p.retired) == 0
	}

	for _, g := range p.groups {
		notAfter(g.reviewAt)
		notAfter(g.retryAt)
		patientUntil := g.takenAt.Add(g.patience())
		notAfter(patientUntil)
		yields := !quiet && len(g.warm) > 0 || running && now.Before(patientUntil)
		for len(p.retired) < maxBacklog {
			waitedFor := g.starting < len(g.waiters)
			wanted := len(g.warm)+g.starting < g.target()+len(g.waiters) && !now.Before(g.retryAt) && (g.err == nil || g.starting == 0)
			if !waitedFor && (!wanted || starting >= maxRefills() || yields) {
				break
			}
			g.starting++
			starting++
			spec := g.spec
			p.workers.Go(func() { p.fill(g, spec) })
		}
	}
	if !p.checking && (p.needsSweep || len(p.groups) > 0) {
		if notAfter(p.checkAt); !now.Before(p.checkAt) && (quiet || p.needsSweep) {
			p.checking = true
			p.workers.Go(p.check)
		}
	}
	return next, false
}

// patience is how long after a take the refill may wait for runs to end.
func (g *group) patience() time.Duration {
	switch {
	case g.target() == 1:
		return lonePatience
	case 2*len(g.warm) >= g.target():
		return refillPatience
	}
	return 0
}

// review drops a group's dead containers, and those that it has not needed. It needs p.mu.
func (p *Pool) review(g *group, now time.Time) {
	if !now.Before(g.reviewAt) {
		g.demand = max(0, g.target()-g.spare)
		if now.Sub(g.takenAt) >= p.options.IdleTimeout {
			g.demand = 0
		}
		g.spare, g.reviewAt = g.target(), now.Add(p.options.IdleTimeout)
	}
	surplus := len(g.warm) - g.target()
	p.dropWarm(g, func(s *session) bool {
		surplus--
		return surplus >= 0 || !s.alive()
	})
}

// dropWarm needs p.mu.
func (p *Pool) dropWarm(g *group, unwanted func(*session) bool) {
	g.warm = slices.DeleteFunc(g.warm, func(s *session) bool {
		drop := unwanted(s)
		if drop {
			p.dispose(s)
		}
		return drop
	})
}

// fill starts one container for a group.
func (p *Pool) fill(g *group, spec Spec) {
	s, err := p.start(g, spec)
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.nudge()
	g.starting--
	if err == nil {
		p.counters.Started++
		if g.err != nil {
			p.options.Logger.Info("containers start again", zap.String("image", spec.Image))
			p.checkAt = time.Time{}
		}
		g.err, g.failures, g.retryAt = nil, 0, time.Time{}
		p.offer(g, s)
		return
	}
	if s != nil {
		p.dispose(s)
	}
	if p.ctx.Err() != nil {
		return
	}
	if fault.ReasonOf(err) != fault.ReasonOf(g.err) {
		p.options.Logger.Warn("cannot start a container", zap.String("image", spec.Image), zap.Error(err), zap.NamedError("cause", errors.Unwrap(err)))
	}
	p.counters.StartFailures++
	// The engine may have made a container before it went away.
	p.needsSweep = p.needsSweep || errors.Is(err, fault.EngineUnavailable)
	g.err, g.retryAt = err, time.Now().Add(min(minBackoff<<min(g.failures, 10), maxBackoff))
	g.failures++
	// A spec that cannot start must not take the room of those that can.
	g.demand = 0
	if len(g.waiters) > g.starting {
		g.waiters[0] <- arrival{err: err}
		g.waiters = g.waiters[1:]
	}
}

// start may return a session beside an error, for the caller to dispose of.
func (p *Pool) start(g *group, spec Spec) (*session, error) {
	ctx, cancel := context.WithTimeout(p.ctx, startLimit)
	defer cancel()
	container, err := p.backend.Start(ctx, spec)
	if err != nil {
		return nil, err
	}
	s := newSession(spec, container)
	p.workers.Go(func() {
		s.serve()
		p.nudge()
	})
	if err := s.greet(ctx); err != nil {
		return s, err
	}
	for _, name := range p.worthRehearsing(g) {
		if err := s.rehearse(ctx, rehearsals()[name]); err != nil {
			return s, lostBeforeStart(err)
		}
	}
	return s, nil
}

// worthRehearsing returns nothing while a caller waits.
func (p *Pool) worthRehearsing(g *group) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(g.waiters) > 0 {
		return nil
	}
	names := []string{"bash"}
	for name, usedAt := range g.commands {
		if time.Since(usedAt) < p.options.IdleTimeout {
			names = append(names, name)
		}
	}
	return names
}

// startRemoval needs p.mu.
func (p *Pool) startRemoval() {
	s := p.retired[0]
	p.retired = slices.Delete(p.retired, 0, 1)
	p.removing[s] = struct{}{}
	p.workers.Go(func() {
		p.remove(s)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.removing, s)
		p.nudge()
	})
}

func (p *Pool) remove(s *session) {
	s.hangUp()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(p.ctx), engineLimit)
	defer cancel()
	if err := s.container.Remove(ctx); err != nil {
		p.options.Logger.Debug("a container is left for the next sweep", zap.Error(err))
		p.mu.Lock()
		defer p.mu.Unlock()
		p.needsSweep = true
	}
}

// check sweeps if that is needed, and drops the containers of images whose names have moved.
func (p *Pool) check() {
	ctx, cancel := context.WithTimeout(p.ctx, engineLimit)
	defer cancel()
	p.mu.Lock()
	now := time.Now()
	sweep := p.needsSweep || now.After(p.sweepAt)
	if p.needsSweep = false; sweep {
		p.sweepAt = now.Add(min(now.Sub(p.opened), maxSweepInterval))
	}
	current := map[string]string{}
	for _, g := range p.groups {
		current[g.spec.Image] = ""
	}
	p.mu.Unlock()

	sweepFailed := sweep && p.backend.Sweep(ctx) != nil
	for image := range current {
		id, err := p.backend.ImageID(ctx, image)
		if current[image] = id; err != nil && !errors.Is(err, fault.ImageMissing) {
			delete(current, image)
		}
	}
	stale := func(s *session) bool {
		id, known := current[s.spec.Image]
		return known && id != s.container.ImageID()
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	for _, g := range p.groups {
		p.dropWarm(g, stale)
	}
	p.dropPrepared(func(entry *preparation) bool { return entry.session != nil && stale(entry.session) })
	p.needsSweep = p.needsSweep || sweepFailed
	p.checking, p.checkAt = false, time.Now().Add(checkInterval)
	p.nudge()
}
