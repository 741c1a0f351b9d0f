package runs

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/skilld/skilld/internal/store/database"
)

const (
	replyLifetime       = 24 * time.Hour
	maxReplyBytes       = 16 << 20
	maxTenantReplyBytes = 128 << 20
	// replyOverhead is counted for each reply, so that tiny ones are bounded too.
	replyOverhead = 1024
	// pruneStep keeps each transaction of Prune short.
	pruneStep = 32

	requestIDs database.Counter = "request_ids"
	replyBytes database.Counter = "reply_bytes"
)

// keepForRetries counts an ended run's request id, and keeps its reply unless that is absent or too
// large. At a bound, the tenant's oldest ids and replies are removed.
func (s *Store) keepForRetries(tx *database.Tx, run row, reply []byte) error {
	tenant := run.record.Tenant
	if reply != nil && len(reply) <= maxReplyBytes {
		if err := saveReply(tx, tenant, run.serial, reply); err != nil {
			return err
		}
	}
	count, err := requestIDs.Add(tx, tenant, +1)
	if err == nil && count > int64(s.log.Retention().MaxRecords) {
		_, err = forgetOldestRun(tx, tenant, math.MaxInt64)
	}
	return err
}

func saveReply(tx *database.Tx, tenant string, run int64, reply []byte) error {
	total, err := replyBytes.Add(tx, tenant, int64(len(reply))+replyOverhead)
	for removed := true; err == nil && removed && total > maxTenantReplyBytes; {
		if removed, err = forgetOldestReply(tx, tenant, math.MaxInt64); err == nil {
			total, err = replyBytes.Get(tx, tenant)
		}
	}
	if err == nil {
		_, err = tx.Exec(`INSERT INTO replies (run, tenant, saved, body) VALUES (?, ?, ?, ?)`,
			run, tenant, time.Now().UnixNano(), reply)
	}
	return err
}

// forgetOldestRun frees a tenant's oldest request id, if its run began before a time.
func forgetOldestRun(tx *database.Tx, tenant string, before int64) (removed bool, err error) {
	var run int64
	removed, err = tx.Get([]any{&run}, `DELETE FROM runs WHERE began < ? AND serial =
		(SELECT serial FROM runs WHERE tenant = ? AND owner IS NULL ORDER BY serial LIMIT 1) RETURNING serial`,
		before, tenant)
	if !removed {
		return false, err
	}
	if _, err := requestIDs.Add(tx, tenant, -1); err != nil {
		return false, err
	}
	return true, forgetReply(tx, tenant, run)
}

// forgetOldestReply removes a tenant's oldest reply, if it was saved before a time.
func forgetOldestReply(tx *database.Tx, tenant string, before int64) (removed bool, err error) {
	var run int64
	found, err := tx.Get([]any{&run},
		`SELECT run FROM replies WHERE tenant = ? AND saved < ? ORDER BY saved LIMIT 1`, tenant, before)
	if !found {
		return false, err
	}
	return true, forgetReply(tx, tenant, run)
}

func forgetReply(tx *database.Tx, tenant string, run int64) error {
	var size int64
	found, err := tx.Get([]any{&size}, `DELETE FROM replies WHERE run = ? RETURNING length(body)`, run)
	if found {
		_, err = replyBytes.Add(tx, tenant, -size-replyOverhead)
	}
	return err
}

// Prune ends the runs whose owner is gone, and removes the replies and request
// ids that are past their age. A request id lasts as long as an audit record may.
func (s *Store) Prune(ctx context.Context) error {
	var tenants []string
	err := s.db.Each(ctx, database.AppendTo(&tenants),
		`SELECT tenant FROM counters WHERE name = ? AND value > 0`, string(requestIDs))
	for _, tenant := range tenants {
		err = errors.Join(err,
			s.forgetOlder(ctx, tenant, replyLifetime, forgetOldestReply),
			s.forgetOlder(ctx, tenant, s.log.Retention().MaxAge, forgetOldestRun))
	}
	if err = errors.Join(err, s.Settle(ctx), s.pruneDetails(ctx)); err != nil {
		return fmt.Errorf("remove old runs: %w", err)
	}
	return nil
}

func (s *Store) forgetOlder(ctx context.Context, tenant string, age time.Duration,
	forgetOldest func(tx *database.Tx, tenant string, before int64) (bool, error),
) (err error) {
	before := time.Now().Add(-age).UnixNano()
	for more := true; more && err == nil; {
		err = s.db.WriteFor(ctx, tenant, func(tx *database.Tx) (err error) {
			for i := 0; i < pruneStep && more && err == nil; i++ {
				more, err = forgetOldest(tx, tenant, before)
			}
			return err
		})
	}
	return err
}
