package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/skilld/skilld/internal/store/database"
)

// storeDelay is how long after its time a record is still looked for, unless it was seen in progress.
const storeDelay = 5 * time.Second

// Follower finds the records that any handle has appended since it last looked. A record has the
// time at which its act began, so the new ones are not simply those after some time.
type Follower struct {
	log    *Log
	filter Filter
	// from is where the next look begins. seen has the keys from there on that were returned.
	from time.Time
	seen map[int64]bool
	// awaited has the keys of the acts that were last seen in progress.
	awaited []int64
	// snapshot is PostgreSQL's list of the transactions that the last look could see. Replicas' clocks
	// differ and their commits may be late, so no time can stand for it.
	snapshot string
}

// Follow returns a follower that begins a few seconds ago.
func (l *Log) Follow(filter Filter) *Follower {
	return &Follower{log: l, filter: filter, from: time.Now().Add(-storeDelay), seen: map[int64]bool{}}
}

// Skip tells the follower not to return a record, and reports whether it was new to it.
func (f *Follower) Skip(record *Record) (wasNew bool) {
	key := record.Time.UnixNano()
	wasNew = !f.seen[key]
	f.seen[key] = true
	return wasNew
}

// Next returns the new records, oldest first. inProgress are the acts that had not ended just before the call.
func (f *Follower) Next(ctx context.Context, inProgress []Record) (records []Record, err error) {
	next, recent := time.Now().Add(-storeDelay), f.filter
	if recent.Since.Before(f.from) {
		recent.Since = f.from
	}
	keys, snapshot := slices.Clone(f.awaited), ""
	where, args := recent.where(f.log.db)
	if f.snapshot != "" {
		keys = nil
		where, args = f.filter.where(f.log.db)
		// Records that were restored from a dump have another server's transactions, which may lie ahead.
		where += ` AND written_by >= pg_snapshot_xmin(?::text::pg_snapshot)
			AND written_by < pg_snapshot_xmax(pg_current_snapshot())
			AND NOT pg_visible_in_snapshot(written_by, ?::text::pg_snapshot)`
		args = append(args, f.snapshot, f.snapshot)
	}
	// One more row has the snapshot of this very query.
	query := `SELECT time, '' FROM records` + where +
		f.log.db.Dialect(``, ` UNION ALL SELECT 0, pg_current_snapshot()::text`)
	err = f.log.db.Search(ctx, func(rows database.Rows) error {
		var (
			key  int64
			text string
		)
		if err := rows.Scan(&key, &text); err != nil || text != "" {
			snapshot = text
			return err
		}
		keys = append(keys, key)
		return nil
	}, query, args...)
	slices.Sort(keys)
	for _, key := range keys {
		if err != nil || f.seen[key] {
			continue
		}
		err = f.log.db.Each(ctx, func(rows database.Rows) error {
			record, err := scanRecord(rows)
			if f.filter.Matches(&record) && f.Skip(&record) {
				records = append(records, record)
			}
			return err
		}, `SELECT `+columns+` FROM records WHERE time = ?`, key)
	}
	if err != nil {
		return nil, fmt.Errorf("follow audit records: %w", err)
	}
	f.from, f.awaited, f.snapshot = next, nil, snapshot
	for i := range inProgress {
		if key := inProgress[i].Time.UnixNano(); !f.seen[key] {
			f.awaited = append(f.awaited, key)
		}
	}
	maps.DeleteFunc(f.seen, func(key int64, _ bool) bool { return key < next.UnixNano() })
	return records, nil
}
