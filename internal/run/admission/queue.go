// Package admission decides when the daemon may work for a tenant. It owns the
// slots of every kind of work, the containers' memory, the budget for callers'
// bytes, each tenant's share of all these, and the request rates.
//
// limits.go has the kinds of work and their slots, queue.go has how work enters and leaves, and
// schedule.go decides what starts next. reserve.go counts sessions' containers, budget.go counts
// bytes and calls, and rate.go counts requests. shared.go has the slots that replicas share.
package admission

import (
	"container/list"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/time/rate"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/policy"
)

// retryDelay is the advice to a caller who met a full queue. How long the work
// ahead will take is not known.
const retryDelay = time.Second

// Work is what a tenant asks to start.
type Work struct {
	Tenant string
	Kind   Kind
	// Memory is a container's limit, and zero for other work.
	Memory int64
}

// Admit is the type of Queue.Admit, which is all that most parts need of the queue.
type Admit func(context.Context, Work) (release func(), err error)

// Queue admits work. It is safe for concurrent use.
type Queue struct {
	// share is nil for a daemon that has no replicas.
	share Share

	mu       sync.Mutex
	capacity Capacity
	limits   [kindCount]limits
	tenants  map[string]*tenant
	// multiTenant means that there are several tenants, so that none may have everything.
	multiTenant bool
	load        [kindCount]Load
	// waiting holds the tenants that have work of each kind waiting.
	waiting [kindCount]map[*tenant]bool
	// memory is the containers' in all, and reserved is the part that Reserve counts.
	memory, reserved int64
	// blocked is the container that is next in line and lacks only memory, if any.
	blocked *waiter
	// bytes is the part of the budget that is in use.
	bytes int64
	// clock orders arrivals and starts.
	clock  uint64
	closed bool
	// drained is closed once the queue is closed and no run is in progress.
	drained chan struct{}
}

// tenant is one tenant's limits, and what it holds now.
type tenant struct {
	rules *policy.Tenant
	// limiter is nil for a tenant with no rate limit.
	limiter          *rate.Limiter
	use              [kindCount]usage
	memory, reserved int64
	calls            int
	bytes            int64
}

// usage is one tenant's work of one kind.
type usage struct {
	waiters   list.List
	running   int
	lastStart uint64
}

// waiter is one piece of work, from its arrival until its release.
type waiter struct {
	Work
	tenant  *tenant
	arrival uint64
	// place is its element in its tenant's list of waiters, and nil once it has its answer.
	place  *list.Element
	answer chan error
	// overtook is the blocked container that this one started ahead of, if any.
	overtook *waiter
	// overtakenBy is the memory of the containers that started ahead of this one and still run.
	overtakenBy int64
}

// New returns a queue for these tenants.
func New(capacity Capacity, tenants []*policy.Tenant) *Queue {
	q := &Queue{drained: make(chan struct{})}
	for kind := range q.waiting {
		q.waiting[kind] = map[*tenant]bool{}
	}
	q.Configure(capacity, tenants)
	return q
}

// Configure replaces the limits. Work in progress goes on, and counts against
// the new ones. Waiting work is refused if it can no longer ever start.
func (q *Queue) Configure(capacity Capacity, tenants []*policy.Tenant) {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := q.tenants
	q.capacity, q.limits, q.multiTenant = capacity, limitsFor(capacity), len(tenants) > 1
	q.tenants = make(map[string]*tenant, len(tenants)+1)
	// The operator's work on the shared skills is admitted as if their owner were a tenant.
	for _, rules := range append([]*policy.Tenant{policy.NewTenant(policy.SharedOwner)}, tenants...) {
		t := before[rules.Name]
		if t == nil {
			t = &tenant{}
		}
		t.setRules(rules)
		q.tenants[rules.Name] = t
	}
	q.refuseUnstartable()
	for kind := Run; kind < kindCount; kind++ {
		q.dispatch(kind)
	}
}

// Admit waits until the work may start. The caller must call release when it
// is over; further calls do nothing.
func (q *Queue) Admit(ctx context.Context, work Work) (release func(), err error) {
	w, limit, err := q.enter(work)
	if err != nil {
		return nil, err
	}
	until := time.Now().Add(limit.wait)
	select {
	case err = <-w.answer:
	default:
		err = q.await(ctx, w, limit)
	}
	if err != nil {
		return nil, err
	}
	releaseShared := func() {}
	if q.share != nil && work.Kind == Run {
		if releaseShared, err = q.takeShared(ctx, w, until); err != nil {
			q.release(w)
			return nil, err
		}
	}
	return sync.OnceFunc(func() {
		releaseShared()
		q.release(w)
	}), nil
}

// enter queues work, and starts or refuses it at once if it can.
func (q *Queue) enter(work Work) (*waiter, limits, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.check(work); err != nil {
		return nil, limits{}, err
	}
	q.clock++
	w := &waiter{Work: work, tenant: q.tenants[work.Tenant], arrival: q.clock, answer: make(chan error, 1)}
	w.place = w.usage().waiters.PushBack(w)
	q.waiting[w.Kind][w.tenant] = true
	q.load[w.Kind].Waiting++
	q.dispatch(w.Kind)
	if w.place != nil {
		q.shed(w)
		q.dispatch(w.Kind)
	}
	return w, q.limits[w.Kind], nil
}

// check refuses work that no wait could help.
func (q *Queue) check(work Work) error {
	switch {
	case q.closed && work.Kind.isContainer():
		return fault.New(fault.ShuttingDown,
			"skilld is stopping, and the script has not started: try again shortly").Retry(retryDelay)
	case q.tenants[work.Tenant] == nil:
		return unknownTenant(work.Tenant)
	case work.Memory > q.capacity.Memory:
		return fault.New(fault.OverCeiling,
			"memory %s is more than the %s that this host has for all runs: "+
				"ask for less, or ask the operator to raise capacity.memory",
			units.BytesSize(float64(work.Memory)), units.BytesSize(float64(q.capacity.Memory))).
			With("limit", "memory").With("ceiling", "host")
	}
	return nil
}

// await waits for the answer, until ctx ends or the limit on waiting passes.
func (q *Queue) await(ctx context.Context, w *waiter, limit limits) error {
	timer := time.NewTimer(limit.wait)
	defer timer.Stop()
	var gaveUp error
	select {
	case err := <-w.answer:
		return err
	case <-ctx.Done():
		gaveUp = fmt.Errorf("wait for a slot: %w", context.Cause(ctx))
	case <-timer.C:
		gaveUp = fault.New(fault.QueueTimeout,
			"the %s found no free slot within %s: try again later", limit.noun, limit.wait).Retry(retryDelay)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	// A waiter that was answered at the same moment keeps that answer.
	if w.place != nil {
		q.answer(w, gaveUp)
		q.dispatch(w.Kind)
	}
	return <-w.answer
}

func (q *Queue) release(w *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.count(w, -1)
	if w.Kind == Run && q.closed && q.load[Run].Running == 0 {
		close(q.drained)
	}
	q.dispatch(w.Kind)
}

// Close refuses the containers that wait and all later ones. Those in use go
// on, and so does other work.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return
	}
	q.closed = true
	q.refuseUnstartable()
	if q.load[Run].Running == 0 {
		close(q.drained)
	}
}

// Drain closes the queue, and waits until every run has left or ctx ends.
func (q *Queue) Drain(ctx context.Context) error {
	q.Close()
	select {
	case <-q.drained:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for runs to finish: %w", context.Cause(ctx))
	}
}

// Stats is the queue's state at one moment.
type Stats struct {
	Capacity Capacity
	// Load and Tenants count runs.
	Load
	Tenants map[string]Load
	// Memory is the sum of the memory limits of the containers in use.
	Memory int64
}

// Load counts work of one kind.
type Load struct{ Running, Waiting int }

// Stats returns the queue's state.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := Stats{Capacity: q.capacity, Load: q.load[Run], Memory: q.memory}
	stats.Tenants = make(map[string]Load, len(q.tenants))
	for name, t := range q.tenants {
		if name != policy.SharedOwner {
			stats.Tenants[name] = Load{t.use[Run].running, t.use[Run].waiters.Len()}
		}
	}
	return stats
}

func unknownTenant(name string) error {
	return fault.New(fault.TenantNotFound,
		"tenant %.80q is not in the configuration: ask the operator to declare it", name)
}
