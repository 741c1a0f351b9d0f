package sandbox

import (
	"context"
	"slices"
	"time"

	"github.com/skilld/skilld/internal/wait"
)

const discardPoll = 20 * time.Millisecond

// Discard drops the waiting and prepared containers of an environment, and what
// the back end keeps for it. It may fail while a run still uses the environment.
func (p *Pool) Discard(ctx context.Context, environment Environment) error {
	matches := func(spec Spec) bool {
		return spec.Image == environment.Image && spec.LayerDigest() == environment.LayerDigest()
	}
	for {
		doomed, underWay := p.withdraw(matches)
		for _, s := range doomed {
			p.remove(s)
		}
		if !underWay {
			return p.backend.Discard(ctx, environment)
		}
		if wait.Within(discardPoll, ctx.Done()) {
			return context.Cause(ctx)
		}
	}
}

// withdraw takes the matching containers that no run has out of the pool. It
// also reports whether any is still being started or removed, which holds its image too.
func (p *Pool) withdraw(matches func(Spec) bool) (doomed []*session, underWay bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, g := range p.groups {
		if matches(g.spec) {
			doomed, g.warm, g.demand = append(doomed, g.warm...), nil, 0
			underWay = underWay || g.starting > 0 && g.keep+len(g.waiters) == 0
		}
	}
	p.dropPrepared(func(entry *preparation) bool { return matches(entry.spec) })
	p.retired = slices.DeleteFunc(p.retired, func(s *session) bool {
		if matches(s.spec) {
			doomed = append(doomed, s)
		}
		return matches(s.spec)
	})
	for s := range p.removing {
		underWay = underWay || matches(s.spec)
	}
	return doomed, underWay
}
