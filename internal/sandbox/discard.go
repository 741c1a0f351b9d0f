package sandbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/skilld/skilld/internal/plumbing/wait"
)

const discardPoll = 20 * time.Millisecond

// Discard removes the warm and prepared containers of an environment, and what
// the back end keeps for it. It may fail while a run still uses the environment.
func (p *Pool) Discard(ctx context.Context, environment Environment) error {
	if p.inUse(environment) {
		return errors.New("a container still has the environment")
	}
	for !p.drain(environment) {
		if wait.Within(discardPoll, ctx.Done()) {
			return context.Cause(ctx)
		}
	}
	return p.backend.Discard(ctx, environment)
}

func (e Environment) equal(other Environment) bool {
	return e.Image == other.Image && e.DependenciesDigest() == other.DependenciesDigest()
}

// inUse reports whether a session's processes or command have a container of the environment. Such
// a container outlasts the run that asked for it.
func (p *Pool) inUse(environment Environment) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.busy {
		if conn.kept.Load() && environment.equal(conn.spec.Environment) {
			return true
		}
	}
	return slices.ContainsFunc(p.prepared, func(entry *preparation) bool {
		return entry.pinned && environment.equal(entry.spec.Environment)
	})
}

// drain begins to remove an environment's unused containers, and stops their refills. It reports
// whether none is still being started or removed.
func (p *Pool) drain(environment Environment) (drained bool) {
	matches := func(spec Spec) bool { return environment.equal(spec.Environment) }
	p.mu.Lock()
	defer p.mu.Unlock()
	p.removeUnused(func(spec Spec, _ *initConn) bool { return matches(spec) })
	drained = true
	for _, g := range p.groups {
		if !matches(g.spec) {
			continue
		}
		g.demand = 0
		stillWanted := g.keep > 0 || len(g.waiters) > 0
		if g.starting > 0 && !stillWanted {
			drained = false
		}
	}
	for conn := range p.removing {
		if matches(conn.spec) {
			drained = false
		}
	}
	return drained
}
