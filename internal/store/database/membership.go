package database

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/skilld/skilld/fault"
)

// Replica is an open handle on the store.
type Replica struct {
	ID string
	// Address is what it gave to Advertise, or empty.
	Address string
	Joined  time.Time
}

// term is one unbroken stretch of a handle's membership. Its leases and writes count only within one.
type term struct {
	number int64
	ctx    context.Context // It is the term's lifetime.
	end    context.CancelCauseFunc
	// replaced is closed when the next term begins.
	replaced chan struct{}
}

func (t *term) check() error {
	if t.ctx.Err() != nil {
		return errTermOver()
	}
	return nil
}

func errTermOver() error {
	return fault.New(fault.StoreUnavailable, "this replica lost touch with its database: try again").Retry(time.Second)
}

// membership is the part of Leases that knows whether its handle is a member.
type membership struct {
	term atomic.Pointer[term]

	// advertising guards address, and is held while that is written to the database.
	advertising sync.Mutex
	address     string
}

func (m *membership) beginTerm(number int64) *term {
	next := &term{number: number, replaced: make(chan struct{})}
	next.ctx, next.end = context.WithCancelCause(context.Background())
	if previous := m.term.Swap(next); previous != nil {
		close(previous.replaced)
	}
	return next
}

// Membership returns the present term as a context. It ends when the handle closes, is evicted, or
// has been out of touch for so long that it soon may be. Its leases are then void, and the database
// refuses it until it has rejoined, which it does by itself.
func (m *membership) Membership() context.Context { return m.term.Load().ctx }

// AwaitMembership is Membership, once the handle is a member.
func (m *membership) AwaitMembership(ctx context.Context) (context.Context, error) {
	for ctx.Err() == nil {
		current := m.term.Load()
		if current.check() == nil {
			return current.ctx, nil
		}
		select {
		case <-current.replaced:
		case <-ctx.Done():
		}
	}
	return nil, context.Cause(ctx)
}

// joinForGood begins the only term of a handle on SQLite, which needs no heartbeat.
func (l *Leases) joinForGood() error {
	l.beginTerm(1)
	_, err := l.Exec(context.Background(), `INSERT INTO replicas (id, address, joined) VALUES (?, '', ?)`,
		l.Owner, time.Now().UnixNano())
	return err
}

// leave ends that term. It can fail only if the database has closed, which ended the leases too.
func (l *Leases) leave() {
	l.term.Load().end(errTermOver())
	for _, rows := range []string{"leases WHERE owner", "watches WHERE owner", "replicas WHERE id"} {
		_, _ = l.Exec(context.Background(), `DELETE FROM `+rows+` = ?`, l.Owner)
	}
}

// Advertise tells the other replicas how to reach this one, in this term and in later ones.
func (l *Leases) Advertise(ctx context.Context, address string) error {
	l.advertising.Lock()
	defer l.advertising.Unlock()
	l.address = address
	_, err := l.Exec(ctx, `UPDATE replicas SET address = ? WHERE id = ?`, address, l.Owner)
	return err
}

const selectReplicas = `SELECT id, address, joined FROM replicas `

// Replicas returns the members, this one among them, in the order in which they joined.
func (l *Leases) Replicas() (all []Replica, err error) {
	err = l.Each(context.Background(), func(rows Rows) error {
		var (
			replica Replica
			joined  int64
		)
		err := rows.Scan(&replica.ID, &replica.Address, &joined)
		replica.Joined = time.Unix(0, joined)
		all = append(all, replica)
		return err
	}, selectReplicas+`ORDER BY joined, id`)
	return all, err
}

// Replica returns the member that has an id.
func (l *Leases) Replica(id string) (_ Replica, found bool, _ error) {
	return l.findReplica(selectReplicas+`WHERE id = ?`, id)
}

// holder returns the member that has a resource's lock, or its oldest lease.
func (l *Leases) holder(resource string) (_ Replica, found bool, _ error) {
	return l.findReplica(
		selectReplicas+`WHERE id = (SELECT owner FROM leases WHERE resource = ? ORDER BY leases.id LIMIT 1)`, resource)
}

func (l *Leases) findReplica(query, arg string) (replica Replica, found bool, err error) {
	var joined int64
	found, err = l.Latest().Get([]any{&replica.ID, &replica.Address, &joined}, query, arg)
	replica.Joined = time.Unix(0, joined)
	return replica, found, err
}
