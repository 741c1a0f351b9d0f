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
	t, room := q.tenants[tenant], q.capacity.Memory/2
	switch {
	case t == nil, q.reserved > 0 && q.reserved+memory > room:
		return nil
	case q.shared && t.reserved > 0 && t.reserved+memory > shareOf(room):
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
