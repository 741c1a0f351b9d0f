package database

import (
	"context"
	"crypto/rand"
	_ "embed" // For the tables.
	"errors"
	"maps"
	"slices"
	"sync"
)

// releaseStep is how many rows of a large lease are deleted at a time, so that its release does not
// hold up other leases.
const releaseStep = 100

//go:embed leases.sql
var leaseTables string

// Leases is one handle's access to the tables of what calls are using now:
// blobs, locks, and shares of a limit. A resource is any name that its users agree on, and
// the owner for which its leases are written: see [DB.WriteFor].
//
// No lease outlasts its replica's term of membership, so these tables are not durable. With SQLite
// they are in memory: taking a lease costs no I/O, and works on a full disk.
type Leases struct {
	*DB
	// Owner is the replica's id. It is random, and stays the same until the handle closes.
	Owner string
	membership

	mu sync.Mutex
	// serial is the last number that a lease was given, and inUse has those that are not released.
	serial int64
	inUse  map[int64]struct{}
	// unlocked wakes this handle's waiters for a resource, which saves them the wait for their next poll.
	unlocked map[string]chan struct{}
}

func openLeasesInMemory() (*Leases, error) {
	memory, err := openWriter(":memory:", func() {}, "auto_vacuum(FULL)")
	if err != nil {
		return nil, err
	}
	db := &DB{sqliteMemory{memory}}
	if _, err := db.Exec(context.Background(), leaseTables); err != nil {
		return nil, errors.Join(err, memory.close())
	}
	return newLeases(db), nil
}

func newLeases(db *DB) *Leases {
	l := &Leases{DB: db, Owner: rand.Text()[:16], inUse: map[int64]struct{}{}, unlocked: map[string]chan struct{}{}}
	l.beginTerm(0).end(errTermOver())
	return l
}

// exec takes no context, since no statement here waits for long.
func (l *Leases) exec(resource, statement string, args ...any) error {
	_, err := l.execIn(context.Background(), scopeOf(resource), statement, args...)
	return err
}

// Lease is a claim on a resource, which any number of leases may share. It is
// for one goroutine at a time, and costs nothing until it is first used.
type Lease struct {
	leases   *Leases
	resource string
	// number and term are set while the lease may have rows.
	number int64
	term   *term
	rows   int
}

// New returns an empty lease, which the caller must release.
func (l *Leases) New(resource string) *Lease { return &Lease{leases: l, resource: resource} }

// countRow is called before each row is written, since a write that fails may still have left one.
func (l *Lease) countRow() error {
	if l.rows++; l.term == nil {
		l.leases.mu.Lock()
		defer l.leases.mu.Unlock()
		l.leases.serial++
		l.number, l.term = l.leases.serial, l.leases.term.Load()
		l.leases.inUse[l.number] = struct{}{}
	}
	return l.Check()
}

// Check fails if the lease has lapsed with the term in which it was taken. Inside a write it proves
// that the lease lasts until the commit, since no replica is evicted in the middle of a write.
func (l *Lease) Check() error {
	if l.term == nil {
		return nil
	}
	return l.term.check()
}

// Add makes the lease cover one more thing, which data identifies: a digest, say.
func (l *Lease) Add(data []byte) error {
	if err := l.countRow(); err != nil {
		return err
	}
	_, err := l.leases.execIn(context.Background(), beside(l.resource),
		`INSERT INTO leases (owner, lease, resource, data) VALUES (?, ?, ?, ?)`,
		l.leases.Owner, l.number, l.resource, data)
	return err
}

// Reserve adds to the lease's share of the resource, unless all shares together would exceed limit.
// A lease is used with Reserve or with Add, never both.
func (l *Lease) Reserve(amount, limit int64) (ok bool, err error) {
	const (
		fits = ` CAST(?1 AS BIGINT) + (SELECT coalesce(sum(amount), 0) FROM leases WHERE resource = ?2)
			<= CAST(?3 AS BIGINT)`
		first = `INSERT INTO leases (amount, resource, owner, lease) SELECT ?1, ?2, ?4, ?5 WHERE` + fits
		more  = `UPDATE leases SET amount = amount + ?1 WHERE owner = ?4 AND lease = ?5 AND` + fits
	)
	statement := more
	if l.rows == 0 {
		statement, err = first, l.countRow()
	} else {
		err = l.Check()
	}
	if err != nil {
		return false, err
	}
	changed, err := l.leases.execIn(context.Background(), scopeOf(l.resource), statement,
		amount, l.resource, limit, l.leases.Owner, l.number)
	if changed == 0 && err == nil && statement == first {
		l.forget()
	}
	return changed > 0, err
}

// Release ends the lease. It may be called more than once. Rows that it fails to delete are left to
// the heartbeat, or go with the database in memory.
func (l *Lease) Release() {
	if l.term == nil {
		return
	}
	defer l.forget()
	const rows = `leases WHERE owner = ? AND lease = ?`
	var err error
	for ; l.rows > releaseStep && err == nil; l.rows -= releaseStep {
		_, err = l.leases.Exec(context.Background(),
			`DELETE FROM leases WHERE id IN (SELECT id FROM `+rows+` LIMIT ?)`, l.leases.Owner, l.number, releaseStep)
	}
	if err == nil {
		_, _ = l.leases.Exec(context.Background(), `DELETE FROM `+rows, l.leases.Owner, l.number)
	}
}

func (l *Lease) forget() {
	l.leases.mu.Lock()
	defer l.leases.mu.Unlock()
	delete(l.leases.inUse, l.number)
	l.number, l.term, l.rows = 0, nil, 0
}

// numbersInUse returns the last number that a lease was given, and those up to it that are not released.
func (l *Leases) numbersInUse() (last int64, inUse []int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.serial, slices.AppendSeq([]int64{}, maps.Keys(l.inUse))
}

// Take is New and Add in one. Any goroutine may call release, and more than once.
func (l *Leases) Take(resource string, data []byte) (release func(), err error) {
	lease := l.New(resource)
	if err = lease.Add(data); err != nil {
		lease.forget()
	}
	return sync.OnceFunc(lease.Release), err
}

// HeldByAll reports whether every replica has a lease on a resource.
func (l *Leases) HeldByAll(resource string) (bool, error) {
	lacking, err := Exists(l.Latest(),
		`SELECT 1 FROM replicas WHERE id NOT IN (SELECT owner FROM leases WHERE resource = ?) LIMIT 1`, resource)
	return !lacking && err == nil, err
}

// Data returns what all handles' leases on a resource cover.
func (l *Leases) Data(resource string) (data [][]byte, err error) {
	err = l.Each(context.Background(), AppendTo(&data), `SELECT DISTINCT data FROM leases WHERE resource = ?`, resource)
	return data, err
}
