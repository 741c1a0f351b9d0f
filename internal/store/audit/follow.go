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
}

// Follow returns a follower that begins a few seconds ago.
func (l *Log) Follow(filter Filter) *Follower {
	return &Follower{log: l, filter: filter, from: time.Now().Add(-storeDelay), seen: map[int64]bool{}}
}

// Skip keeps a record that the caller has from being returned, and reports whether it would have been.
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
	keys := slices.Clone(f.awaited)
	where, args := recent.where()
	err = f.log.db.Search(ctx, func(rows database.Rows) error {
		keys = append(keys, 0)
		return rows.Scan(&keys[len(keys)-1])
	}, `SELECT time FROM records`+where, args...)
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
	f.from, f.awaited = next, nil
	for i := range inProgress {
		if key := inProgress[i].Time.UnixNano(); !f.seen[key] {
			f.awaited = append(f.awaited, key)
		}
	}
	maps.DeleteFunc(f.seen, func(key int64, _ bool) bool { return key < next.UnixNano() })
	return records, nil
}
