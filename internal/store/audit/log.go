package audit

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/skilld/skilld/internal/store/database"
)

const (
	defaultMaxAge     = 90 * 24 * time.Hour
	defaultMaxRecords = 100_000
	idLength          = 20
	// Old records go a few at a time, so that no write waits long behind them.
	trimStep  = 32
	pruneStep = 500
)

// Retention bounds the log. Zero values mean 90 days and 100,000 records.
type Retention struct {
	MaxAge time.Duration
	// MaxRecords bounds each kind of each tenant separately, so that a flood evicts neither another
	// tenant's records nor those of another kind.
	MaxRecords int
}

// Log is the audit trail. It is safe for concurrent use, and has no goroutine
// of its own. Writes take no context: an act is recorded even if its caller left.
type Log struct {
	db        *database.DB
	retention Retention

	mu       sync.Mutex
	lastTime time.Time
}

// bucket is one tenant's records of one kind, which MaxRecords bounds.
type bucket struct {
	tenant string
	kind   Kind
}

func (b bucket) count(tx *database.Tx, change int64) (int64, error) {
	return database.Counter("records/"+b.kind).Add(tx, b.tenant, change)
}

// New returns the folder's log.
func New(folder *database.Folder, retention Retention) *Log {
	retention.MaxAge = cmp.Or(retention.MaxAge, defaultMaxAge)
	retention.MaxRecords = cmp.Or(retention.MaxRecords, defaultMaxRecords)
	return &Log{db: folder.Audit, retention: retention}
}

// Retention returns the bounds in force.
func (l *Log) Retention() Retention { return l.retention }

// Add records an act that is already over.
func (l *Log) Add(record Record) error {
	db := l.db
	if record.Kind != KindRefusal { // Anyone can cause a flood of those.
		db = db.Synced()
	}
	record.bound()
	err := db.WriteFor(context.Background(), record.Tenant, func(tx *database.Tx) error {
		return l.Append(tx, l.Stamp(record))
	})
	if err != nil {
		return fmt.Errorf("write audit record: %w", err)
	}
	return nil
}

// Stamp returns the record of an act that begins now: bounded, and with its id and time.
func (l *Log) Stamp(record Record) Record {
	record.ID, record.Time = strings.ToLower(rand.Text()[:idLength]), l.uniqueTime()
	record.bound()
	return record
}

// Append stores a stamped record as part of a write for its tenant on the audit database.
func (l *Log) Append(tx *database.Tx, record Record) error {
	record.bound()
	of := bucket{record.Tenant, record.Kind}
	count, err := of.count(tx, +1)
	if err != nil {
		return err
	}
	if excess := int(count) - l.retention.MaxRecords; excess > 0 {
		// A little more than is needed goes, so that most appends remove nothing.
		most := min(excess+l.retention.MaxRecords/100, trimStep)
		if _, err := evict(tx, of, math.MaxInt64, most); err != nil {
			return err
		}
	}
	// Another handle may have used the same nanosecond.
	for ; ; record.Time = record.Time.Add(time.Nanosecond) {
		const insert = `INSERT INTO records (` + columns + `) VALUES (` + placeholders + `) ON CONFLICT (time) DO NOTHING`
		added, err := tx.Exec(insert, record.values()...)
		if added > 0 || err != nil {
			return err
		}
	}
}

// uniqueTime returns a time that this handle has given no recent record. Time is the records' key
// and the pages' cursor, because a counter would show how busy other tenants are. If the clock is
// set back by a minute or more, the time goes back with it.
func (l *Log) uniqueTime() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now().Round(0)
	if behind := l.lastTime.Sub(now); behind >= 0 && behind < time.Minute {
		now = l.lastTime.Add(time.Nanosecond)
	}
	l.lastTime = now
	return now
}

// evict removes up to most of a bucket's oldest records from before a time.
func evict(tx *database.Tx, of bucket, before int64, most int) (removed int64, err error) {
	removed, err = tx.Exec(`DELETE FROM records WHERE time IN
		(SELECT time FROM records WHERE tenant = ? AND kind = ? AND time < ? ORDER BY time LIMIT ?)`,
		of.tenant, string(of.kind), before, most)
	if err == nil {
		_, err = of.count(tx, -removed)
	}
	return removed, err
}

// Prune removes the records that are past their age. The bound on their number
// needs no pruning: each append keeps to it.
func (l *Log) Prune(ctx context.Context) error {
	buckets, err := l.buckets(ctx,
		`SELECT tenant, replace(name, 'records/', '') FROM counters WHERE name LIKE 'records/%' AND value > 0`)
	before := time.Now().Add(-l.retention.MaxAge).UnixNano()
	for _, of := range buckets {
		for removed := int64(pruneStep); err == nil && removed == pruneStep; {
			err = l.db.WriteFor(ctx, of.tenant, func(tx *database.Tx) (err error) {
				removed, err = evict(tx, of, before, pruneStep)
				return err
			})
		}
	}
	if err == nil {
		err = l.pruneActivity(ctx)
	}
	if err != nil {
		return fmt.Errorf("remove old audit records: %w", err)
	}
	return nil
}

// buckets returns the tenants and kinds that a query selects.
func (l *Log) buckets(ctx context.Context, query string) (buckets []bucket, err error) {
	err = l.db.Each(ctx, func(rows database.Rows) error {
		var of bucket
		err := rows.Scan(&of.tenant, &of.kind)
		buckets = append(buckets, of)
		return err
	}, query)
	return buckets, err
}
