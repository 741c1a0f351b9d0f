package admission

import "sync"

// Reserve counts the memory of a container that stays after its run, for a session's processes. Its
// caller still has that run's slot, so it does not wait. It returns nil if there is no room.
//
// Reservations together get half of the host's memory, or one of any size. They end only when their owners
// say, so no run waits for them: one that would not fit beside them starts once nothing else runs.
func (q *Queue) Reserve(tenant string, memory int64) (release func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := q.tenants[tenant]
	if !q.hasRoom(t, memory, 0) {
		return nil
	}
	count := func(memory int64) {
		q.reserved, t.reserved = q.reserved+memory, t.reserved+memory
		q.memory, t.memory = q.memory+memory, t.memory+memory
	}
	count(memory)
	return sync.OnceFunc(func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		count(-memory)
		q.dispatch(Run)
	})
}

// CouldReserve reports whether Reserve would succeed once the tenant had released some memory.
func (q *Queue) CouldReserve(tenant string, memory, released int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.hasRoom(q.tenants[tenant], memory, released)
}

// hasRoom allows any size to a reservation that would be the only one.
func (q *Queue) hasRoom(t *tenant, memory, released int64) bool {
	within := func(reserved, limit int64) bool { return reserved == released || reserved-released+memory <= limit }
	room := q.capacity.Memory / 2
	return t != nil && within(q.reserved, room) && (!q.multiTenant || within(t.reserved, shareOf(room)))
}
