package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/wait"
)

const (
	// checkInterval is how soon the pool notices that an image has been replaced.
	checkInterval = 10 * time.Second
	// sweepInterval is how often leftover containers are looked for. One sweep at the start is not
	// enough, since an engine may finish a dead daemon's calls after it.
	sweepInterval    = time.Minute
	lastSweepTimeout = 10 * time.Second
)

// checkLoop removes leftover containers, and those of replaced images, until the pool closes.
func (p *Pool) checkLoop() {
	for {
		ctx, cancel := context.WithTimeout(p.ctx, backendTimeout)
		p.sweepIfDue(ctx)
		p.removeOutdated(ctx)
		cancel()
		if wait.Within(checkInterval, p.ctx.Done()) {
			return
		}
	}
}

// sweepSoon has the next check look for leftover containers. It needs p.mu.
func (p *Pool) sweepSoon() { p.sweepAt = time.Time{} }

func (p *Pool) sweepIfDue(ctx context.Context) {
	p.mu.Lock()
	due := !time.Now().Before(p.sweepAt)
	if due {
		p.sweepAt = time.Now().Add(sweepInterval)
	}
	p.mu.Unlock()
	if due && p.backend.Sweep(ctx) != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.sweepSoon()
	}
}

// removeOutdated removes the unused containers whose image has been replaced or deleted.
func (p *Pool) removeOutdated(ctx context.Context) {
	images := map[string]bool{}
	p.mu.Lock()
	for _, g := range p.groups {
		images[g.spec.Image] = true
	}
	p.mu.Unlock()

	for image := range images {
		current, err := p.backend.Revision(ctx, image)
		if err != nil && !errors.Is(err, fault.ImageMissing) {
			continue
		}
		p.mu.Lock()
		p.removeUnused(func(spec Spec, conn *initConn) bool {
			return spec.Image == image && conn != nil && conn.container.Revision() != current
		})
		p.mu.Unlock()
	}
}

// removeUnused removes the warm and prepared containers that match. For a preparation that is still
// under way, unwanted gets a nil connection. It needs p.mu.
func (p *Pool) removeUnused(unwanted func(Spec, *initConn) bool) {
	for _, g := range p.groups {
		p.removeWarm(g, func(warm warmContainer) bool { return unwanted(g.spec, warm.conn) })
	}
	p.dropPrepared(func(entry *preparation) bool { return !entry.pinned && unwanted(entry.spec, entry.conn) })
	p.wake()
}
