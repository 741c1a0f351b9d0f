package database

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

// AnyWaiters sets no bound on a lock's waiters, for callers whose number is bounded elsewhere.
const AnyWaiters = math.MaxInt

// A waiter polls to learn that another handle has unlocked. It polls less often the further back it
// is in the queue, and the longer the queue has stood still.
const (
	minLockPoll = 5 * time.Millisecond
	maxLockPoll = 250 * time.Millisecond
)

// ErrContended means that as many as allowed already wait for a lock.
var ErrContended = errors.New("too many wait for a lock")

// Lock takes a resource for the caller alone, after all who asked earlier on
// any handle. With a maxWaiters of zero it never waits. Unlock may be called more than once.
func (l *Leases) Lock(ctx context.Context, resource string, maxWaiters int) (unlock func(), err error) {
	return l.Share(ctx, resource, 1, maxWaiters)
}

// Claim locks a resource that is free, and never waits. Either way it returns the id of the replica
// that has it; release is nil unless this call took it.
func (l *Leases) Claim(ctx context.Context, resource string) (holder string, release func(), err error) {
	for {
		if release, err = l.Lock(ctx, resource, 0); !errors.Is(err, ErrContended) {
			return l.Owner, release, err
		}
		if replica, found, err := l.holder(resource); found || err != nil {
			return replica.ID, nil, err
		}
	}
}

// Share is Lock for a resource that up to slots callers may have at once.
func (l *Leases) Share(ctx context.Context, resource string, slots, maxWaiters int) (release func(), err error) {
	const (
		others  = `(SELECT count(*) FROM leases WHERE resource = ?1 AND NOT (owner = ?2 AND lease = ?3))`
		enqueue = `INSERT INTO leases (resource, owner, lease) SELECT ?1, ?2, ?3 WHERE ` + others + ` <= ?4
			RETURNING id, ` + others
	)
	var (
		lease  = l.New(resource)
		id     int64
		ahead  int
		queued bool
	)
	maxAhead := slots - 1 + min(maxWaiters, AnyWaiters-slots)
	if err = lease.countRow(); err == nil {
		err = l.writeOne(ctx, scopeOf(resource), func(tx *Tx) (err error) {
			queued, err = tx.Get([]any{&id, &ahead}, enqueue, resource, l.Owner, lease.number, maxAhead)
			return err
		})
	}
	if !queued || err != nil {
		lease.forget()
		return nil, cmp.Or(err, ErrContended)
	}
	release = sync.OnceFunc(func() {
		lease.Release()
		l.wake(resource)
	})
	if ahead >= slots {
		if err := l.awaitSlot(ctx, lease, id, slots); err != nil {
			release()
			return nil, err
		}
	}
	return release, nil
}

// awaitSlot waits until fewer than slots leases on the resource are older than the row id.
func (l *Leases) awaitSlot(ctx context.Context, lease *Lease, id int64, slots int) error {
	var (
		ahead, before int
		moved         time.Time
	)
	for ; ; before = ahead {
		unlocked := l.nextUnlock(lease.resource)
		// The row's own place is read too, since it may have been evicted with all who were ahead.
		found, err := l.Latest().Get([]any{&ahead},
			`SELECT (SELECT count(*) FROM leases WHERE resource = ?1 AND id < ?2) FROM leases WHERE id = ?2 AND owner = ?3`,
			lease.resource, id, l.Owner)
		if !found || lease.Check() != nil {
			return cmp.Or(err, errTermOver())
		}
		if ahead < slots {
			return nil
		}
		if ahead != before {
			moved = time.Now()
		}
		pause := max(time.Duration(ahead-slots+1)*minLockPoll, time.Since(moved)/4)
		select {
		case <-unlocked:
		case <-time.After(min(pause, maxLockPoll)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// nextUnlock returns a channel that is closed when this handle next unlocks a resource.
func (l *Leases) nextUnlock(resource string) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unlocked[resource] == nil {
		l.unlocked[resource] = make(chan struct{})
	}
	return l.unlocked[resource]
}

func (l *Leases) wake(resource string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if unlocked := l.unlocked[resource]; unlocked != nil {
		close(unlocked)
		delete(l.unlocked, resource)
	}
}
