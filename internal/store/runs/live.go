package runs

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/database"
)

// notEnded returns a tenant's runs that have not ended. They are live while their owner is at work
// on them, and otherwise abandoned.
func (s *Store) notEnded(ctx context.Context, tenant string) (live, abandoned []row, err error) {
	return s.selectNotEnded(ctx, `? IN (tenant, ?)`, tenant, audit.AllTenants)
}

func (s *Store) selectNotEnded(ctx context.Context, condition string, args ...any) (live, abandoned []row, err error) {
	members := map[string]bool{}
	err = s.db.Each(ctx, func(rows database.Rows) error {
		var (
			run     row
			state   string
			encoded []byte
		)
		if err := rows.Scan(&run.serial, &run.owner, &state, &encoded); err != nil {
			return err
		}
		if err := json.Unmarshal(encoded, &run.record); err != nil {
			return fault.New(fault.StoreCorrupt, "the record of a run is damaged: restore a backup").Because(err)
		}
		run.record.Outcome = state
		atWork, err := s.isAtWork(run, members)
		if atWork {
			live = append(live, run)
		} else {
			abandoned = append(abandoned, run)
		}
		return err
	}, `SELECT serial, owner, state, record FROM runs WHERE owner IS NOT NULL AND `+condition, args...)
	if err != nil {
		return nil, nil, fmt.Errorf("list runs in progress: %w", err)
	}
	return live, abandoned, nil
}

// isAtWork reports whether a run's owner has it. members caches what is known of the replicas.
func (s *Store) isAtWork(run row, members map[string]bool) (atWork bool, err error) {
	if run.owner == s.leases.Owner {
		_, atWork = s.cancels.Load(run.record.ID)
		return atWork, nil
	}
	atWork, known := members[run.owner]
	if !known {
		_, atWork, err = s.leases.Replica(run.owner)
		members[run.owner] = atWork
	}
	return atWork, err
}

// Settle records the runs that ended while the database was unavailable, and marks abandoned runs as
// interrupted. Any number of replicas may do so at once.
func (s *Store) Settle(ctx context.Context) error {
	for run := range s.unsaved.Range {
		if save, mine := s.unsaved.LoadAndDelete(run); mine {
			if err := save.(func() error)(); err != nil {
				return fmt.Errorf("finish run: %w", err)
			}
		}
	}
	// On PostgreSQL this skips the runs of other members, which are most of them and are not abandoned.
	// SQLite's replicas are in another database, so its condition is always true.
	_, abandoned, err := s.selectNotEnded(ctx,
		s.db.Dialect(`? != ''`, `owner NOT IN (SELECT id FROM replicas WHERE id != ?)`), s.leases.Owner)
	for _, run := range abandoned {
		run.record.Outcome = Interrupted
		if err := s.end(run, true, nil); err != nil {
			return fmt.Errorf("mark interrupted runs: %w", err)
		}
	}
	return err
}

// Live returns the runs that wait or run now and fit the filter, newest first.
func (s *Store) Live(ctx context.Context, filter audit.Filter) ([]audit.Record, error) {
	live, _, err := s.notEnded(ctx, filter.Tenant)
	var records []audit.Record
	for _, run := range live {
		if filter.Matches(&run.record) {
			run.record.Duration = time.Since(run.record.Time)
			records = append(records, run.record)
		}
	}
	slices.SortFunc(records, audit.NewestFirst)
	return records, err
}

// List is audit.Log.List with the runs in progress among the records.
func (s *Store) List(
	ctx context.Context, filter audit.Filter, size int, cursor string,
) (page []audit.Record, next string, err error) {
	// These are read first, so that a run that ends meanwhile is not missed.
	live, err := s.Live(ctx, filter)
	if err != nil {
		return nil, "", err
	}
	return s.log.List(ctx, filter, size, cursor, live...)
}

// Usage is audit.Log.Usage with the runs in progress counted among the runs.
func (s *Store) Usage(ctx context.Context, filter audit.Filter) ([]audit.Usage, error) {
	usages, err := s.log.Usage(ctx, filter)
	if err != nil {
		return nil, err
	}
	// These are read last, so that a run that ends meanwhile is not counted twice.
	live, err := s.Live(ctx, filter)
	for _, run := range live {
		i := slices.IndexFunc(usages, func(usage audit.Usage) bool { return usage.Tenant == run.Tenant })
		if i < 0 {
			i, usages = len(usages), append(usages, audit.Usage{Tenant: run.Tenant})
		}
		usages[i].Runs++
	}
	return usages, err
}

// Cancel ends a run that waits or runs and fits the filter, and returns its record so far. Another
// handle's run ends within database.PollInterval.
func (s *Store) Cancel(ctx context.Context, filter audit.Filter, id string) (audit.Record, error) {
	live, _, err := s.notEnded(ctx, filter.Tenant)
	if err != nil {
		return audit.Record{}, err
	}
	i := slices.IndexFunc(live, func(run row) bool { return run.record.ID == id && filter.Matches(&run.record) })
	if i < 0 {
		return audit.Record{}, fault.New(fault.RunNotFound,
			"no run %.40q is in progress: list the live runs to see their ids", id)
	}
	// A run of this handle needs no write, and so can be cancelled on a full disk.
	if cancel, own := s.cancels.Load(id); own {
		cancel.(context.CancelCauseFunc)(cancelled(id))
		return live[i].record, nil
	}
	_, err = s.db.Exec(ctx, `UPDATE runs SET cancelled = 1 WHERE serial = ? AND id = ?`, live[i].serial, id)
	if err != nil {
		return audit.Record{}, fmt.Errorf("cancel run: %w", err)
	}
	return live[i].record, nil
}

// cancelIfAsked cancels a run if another handle has marked its row.
func (s *Store) cancelIfAsked(run row, cancel context.CancelCauseFunc) {
	// After an error the next poll asks again.
	const query = `SELECT 1 FROM runs WHERE serial = ? AND id = ? AND cancelled = 1`
	asked, _ := database.Exists(s.db.Latest(), query, run.serial, run.record.ID)
	if asked {
		cancel(cancelled(run.record.ID))
	}
}

func cancelled(id string) error {
	return fault.New(fault.Cancelled, "run %s was cancelled on request", id)
}
