package admission

import (
	"context"
	"errors"
	"time"

	"github.com/skilld/skilld/fault"
)

// Share waits for one of a tenant's slots that all replicas draw on, in order of arrival.
type Share func(ctx context.Context, tenant string, slots, maxWaiters int) (release func(), err error)

// ErrCrowded is what a Share returns if as many as allowed already wait.
var ErrCrowded = errors.New("too many wait for a tenant's slots")

// ShareConcurrency makes each tenant's own concurrency hold across replicas. Call it before any Admit.
func (q *Queue) ShareConcurrency(share Share) { q.share = share }

// takeShared is the last step for a run whose tenant has a concurrency. The run has its slot on this
// host by now. That bounds how many wait here, and one order of the two waits rules out a deadlock.
func (q *Queue) takeShared(ctx context.Context, w *waiter, until time.Time) (release func(), err error) {
	q.mu.Lock()
	rules := w.tenant.rules
	q.mu.Unlock()
	if rules.Concurrency == 0 {
		return func() {}, nil
	}
	ctx, cancel := context.WithDeadlineCause(ctx, until, fault.New(fault.QueueTimeout,
		"the run found none of its tenant's %d slots free in time: try again later", rules.Concurrency).Retry(retryDelay))
	defer cancel()
	switch release, err = q.share(ctx, w.Tenant, rules.Concurrency, rules.Queue); {
	case errors.Is(err, ErrCrowded):
		return nil, fault.New(fault.QueueFull,
			"tenant %s has no free slot for a run, and its queue of %d is full: try again shortly, or send fewer at once",
			w.Tenant, rules.Queue).With("limit", "queue").Retry(retryDelay)
	case err != nil && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	}
	return release, err
}
