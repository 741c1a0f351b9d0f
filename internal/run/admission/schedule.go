package admission

import (
	"container/list"

	"github.com/skilld/skilld/fault"
)

// The methods in this file need the queue's lock.

var containerKinds = []Kind{Run, Build, Probe}

func waiterAt(place *list.Element) *waiter {
	return place.Value.(*waiter) // The lists hold nothing else.
}

func (w *waiter) usage() *usage { return &w.tenant.use[w.Kind] }

// dispatch starts waiting work of a kind while there is room. Containers of all
// kinds compete for memory, so they are dispatched together.
func (q *Queue) dispatch(kind Kind) {
	kinds := []Kind{kind}
	if kind.isContainer() {
		kinds = containerKinds
	}
	for w := q.next(kinds); w != nil; w = q.next(kinds) {
		if kind.isContainer() && !q.fits(w) {
			q.blocked = w
			continue
		}
		if kind.isContainer() && w != q.blocked {
			w.overtook = q.blocked
		}
		q.clock++
		w.usage().lastStart = q.clock
		q.count(w, 1)
		q.answer(w, nil)
	}
}

// count adds work that starts to the totals, with 1, or takes it out, with -1.
func (q *Queue) count(w *waiter, change int) {
	memory := int64(change) * w.Memory
	q.load[w.Kind].Running += change
	q.memory += memory
	w.usage().running += change
	w.tenant.memory += memory
	if w.overtook != nil {
		w.overtook.overtakenBy += memory
	}
}

// next returns the work that should start next, or nil. Each tenant's work of one kind
// starts in the order of its arrival.
func (q *Queue) next(kinds []Kind) (best *waiter) {
	for _, kind := range kinds {
		for t := range q.waiting[kind] {
			first := waiterAt(t.use[kind].waiters.Front())
			if !q.hasSlot(first) || kind.isContainer() && !q.mayTakeMemory(first) {
				continue
			}
			if best == nil || q.before(first, best) {
				best = first
			}
		}
	}
	return best
}

func (q *Queue) byArrival(w *waiter) bool { return q.capacity.ByArrival && w.Kind.isContainer() }

// heldToShare reports whether the work must leave room for other tenants. A
// tenant's own concurrency takes the place of the share for its runs.
func (q *Queue) heldToShare(w *waiter) bool {
	return q.multiTenant && !q.byArrival(w) && (w.Kind != Run || w.tenant.rules.Concurrency == 0)
}

// hasSlot reports whether both the host and the tenant have a slot free for the work.
func (q *Queue) hasSlot(w *waiter) bool {
	limit := q.limits[w.Kind]
	own := limit.slots
	switch {
	case w.Kind == Run && w.tenant.rules.Concurrency > 0:
		own = w.tenant.rules.Concurrency
	case limit.tenantSlots > 0:
		own = limit.tenantSlots
	case q.heldToShare(w):
		own = shareOf(limit.slots)
	}
	return q.load[w.Kind].Running < limit.slots && w.usage().running < own
}

// fits reports whether the host has the memory for a container now. One of any size fits
// while only sessions hold memory, since waiting would not free theirs.
func (q *Queue) fits(w *waiter) bool {
	return w.Memory <= max(q.capacity.Memory-q.memory, 0) || q.memory == q.reserved
}

// mayTakeMemory reports whether a container is in line for memory.
func (q *Queue) mayTakeMemory(w *waiter) bool {
	if w == q.blocked {
		return q.fits(w)
	}
	// Probes are few and small, and the containers that fill a share may be waiting for one.
	if w.Kind != Probe && (q.overMemoryShare(w) || q.behindOwn(w)) {
		return false
	}
	if q.blocked == nil {
		return true
	}
	// Others may overtake a blocked container within the memory that it will not
	// need. It then starts, at the latest, when those that it first waited for have ended.
	spare := max(q.capacity.Memory-q.reserved-q.blocked.Memory-q.blocked.overtakenBy, 0)
	return !q.byArrival(w) && q.fits(w) && w.Memory <= spare
}

// overMemoryShare reports whether a container would take its tenant past its share.
// A tenant that has no container but its sessions' may start one of any size.
func (q *Queue) overMemoryShare(w *waiter) bool {
	t := w.tenant
	return q.heldToShare(w) && w.Memory > 0 && t.memory > t.reserved && t.memory+w.Memory > shareOf(q.capacity.Memory)
}

// behindOwn reports whether an earlier container of the same tenant lacks only
// memory. Without this, a stream of small runs could starve their tenant's build.
func (q *Queue) behindOwn(w *waiter) bool {
	for _, kind := range containerKinds {
		if place := w.tenant.use[kind].waiters.Front(); place != nil {
			if first := waiterAt(place); first.arrival < w.arrival && q.hasSlot(first) {
				return true
			}
		}
	}
	return false
}

// before reports whether a should start ahead of b. It favours the tenant that holds
// the fewest slots, and then the one that was served longest ago.
func (q *Queue) before(a, b *waiter) bool {
	switch {
	case a == q.blocked || b == q.blocked:
		return a == q.blocked
	case q.byArrival(a):
	case a.usage().running != b.usage().running:
		return a.usage().running < b.usage().running
	case a.usage().lastStart != b.usage().lastStart:
		return a.usage().lastStart < b.usage().lastStart
	}
	return a.arrival < b.arrival
}

// shed keeps the queues within bounds after an arrival. When the host's is
// full, the tenant with the most waiting loses its newest, so that a flood
// cannot shut others out.
func (q *Queue) shed(arrival *waiter) {
	limit, longest := q.limits[arrival.Kind], &arrival.usage().waiters
	refuse := func(w *waiter, runSetting string, refusal *fault.Error) {
		if w.Kind == Run {
			refusal = refusal.With("limit", runSetting)
		}
		q.answer(w, refusal.Retry(retryDelay))
	}
	if arrival.Kind == Run {
		limit.tenantQueue = arrival.tenant.rules.Queue
	}
	if longest.Len() > limit.tenantQueue {
		refuse(arrival, "queue", fault.New(fault.QueueFull,
			"tenant %s has no free slot for a %s, and its queue of %d is full: try again shortly, or send fewer at once",
			arrival.Tenant, limit.noun, limit.tenantQueue))
		return
	}
	if q.load[arrival.Kind].Waiting <= limit.queue {
		return
	}
	for other := range q.waiting[arrival.Kind] {
		if theirs := &other.use[arrival.Kind].waiters; !q.byArrival(arrival) && theirs.Len() > longest.Len() {
			longest = theirs
		}
	}
	refusal := fault.New(fault.QueueFull,
		"the host has no free slot for a %s, and its queue is full: try again shortly", limit.noun)
	refuse(waiterAt(longest.Back()), "capacity.queue", refusal)
}

// answer takes w out of the queue; a nil error starts its work.
func (q *Queue) answer(w *waiter, err error) {
	waiters := &w.usage().waiters
	waiters.Remove(w.place)
	if waiters.Len() == 0 {
		delete(q.waiting[w.Kind], w.tenant)
	}
	w.place = nil
	q.load[w.Kind].Waiting--
	if q.blocked == w {
		q.blocked = nil
	}
	w.answer <- err
}

// refuseUnstartable answers the waiters that can no longer ever start.
func (q *Queue) refuseUnstartable() {
	for kind, tenants := range q.waiting {
		for t := range tenants {
			for place := t.use[kind].waiters.Front(); place != nil; {
				w := waiterAt(place)
				place = place.Next()
				if err := q.check(w.Work); err != nil {
					q.answer(w, err)
				}
			}
		}
	}
}
