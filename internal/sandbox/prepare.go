package sandbox

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/wait"
)

// preparation is a container that holds, or is getting, one workspace.
type preparation struct {
	spec    Spec
	key     string
	bytes   int64
	expires time.Time
	cancel  context.CancelFunc
	// claimed is closed when a run waits for it, and done when the filling has ended, well or not.
	claimed, done chan struct{}
	// session is set once it is filled, and counts as busy.
	session *session
}

// Prepare fills a container's WorkspaceDir in the background. That container
// serves a Take with the same spec and key, or nobody, so the key must name the
// tenant and the tree's exact content. Prepare calls release once it no longer
// reads the tree. It may do nothing: a run that finds no prepared container
// copies its workspace itself.
func (p *Pool) Prepare(spec Spec, key string, tree filetree.Tree, release func()) {
	// Each file takes whole pages.
	bytes := tree.Manifest.Bytes() + int64(len(tree.Manifest))*2048
	p.mu.Lock()
	if p.ctx.Err() != nil || key == "" || bytes > p.options.MaxPreparedBytes || p.findPrepared(spec, key) != nil {
		p.mu.Unlock()
		release()
		return
	}
	defer p.mu.Unlock()

	count, total := len(p.prepared)+1, bytes
	for _, entry := range p.prepared {
		total += entry.bytes
	}
	p.dropPrepared(func(oldest *preparation) bool {
		over := count > p.options.MaxPrepared || total > p.options.MaxPreparedBytes
		count, total = count-1, total-oldest.bytes
		return over
	})
	ctx, cancel := context.WithCancel(p.ctx)
	entry := &preparation{
		spec: spec, key: key, bytes: bytes, expires: time.Now().Add(p.options.IdleTimeout),
		cancel: cancel, claimed: make(chan struct{}), done: make(chan struct{}),
	}
	p.prepared = append(p.prepared, entry)
	p.workers.Go(func() {
		defer close(entry.done)
		defer release()
		// The reply of the run that changed the workspace goes first.
		wait.Within(quietPeriod, entry.claimed)
		p.fillPrepared(ctx, entry, tree)
	})
}

func (p *Pool) fillPrepared(ctx context.Context, entry *preparation, tree filetree.Tree) {
	s, _, err := p.acquire(ctx, entry.spec)
	if err == nil {
		err = s.prepare(ctx, tree)
	}
	p.mu.Lock()
	if err == nil && ctx.Err() == nil {
		entry.session = s
		p.nudge()
		p.mu.Unlock()
		return
	}
	p.dropPrepared(func(other *preparation) bool { return other == entry })
	p.mu.Unlock()
	p.options.Logger.Debug("no container was prepared", zap.Error(err))
	if s != nil {
		p.retire(s, false)
	}
}

// countPrepared returns how many of the busy containers only wait with a workspace. It needs p.mu.
func (p *Pool) countPrepared() (count int) {
	for _, entry := range p.prepared {
		if entry.session != nil {
			count++
		}
	}
	return count
}

// findPrepared needs p.mu.
func (p *Pool) findPrepared(spec Spec, key string) *preparation {
	for _, entry := range p.prepared {
		if entry.key == key && entry.spec.key() == spec.key() {
			return entry
		}
	}
	return nil
}

// takePrepared waits for a preparation that is under way, which is no slower than starting afresh.
func (p *Pool) takePrepared(ctx context.Context, spec Spec, key string) *session {
	p.mu.Lock()
	defer p.mu.Unlock()
	entry := p.findPrepared(spec, key)
	if entry == nil {
		return nil
	}
	if entry.session == nil {
		select {
		case <-entry.claimed:
			return nil // another run is ahead
		default:
			close(entry.claimed)
		}
		p.mu.Unlock()
		select {
		case <-entry.done:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	at := slices.Index(p.prepared, entry)
	if at < 0 || entry.session == nil || !entry.session.alive() {
		return nil
	}
	p.prepared = slices.Delete(p.prepared, at, at+1)
	entry.cancel()
	p.counters.WarmTakes++
	p.quietAt = time.Now().Add(quietPeriod)
	return entry.session
}

// dropPrepared asks about each preparation, oldest first. It needs p.mu.
func (p *Pool) dropPrepared(unwanted func(*preparation) bool) {
	p.prepared = slices.DeleteFunc(p.prepared, func(entry *preparation) bool {
		if !unwanted(entry) {
			return false
		}
		entry.cancel()
		if entry.session != nil {
			delete(p.busy, entry.session)
			// Its workspace's memory must not wait for the removal.
			entry.session.hangUp()
			p.dispose(entry.session)
		}
		return true
	})
}
