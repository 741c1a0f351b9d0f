// Package runs owns a run's state, its owner and its request id, which makes it safe to retry. A
// run enters the audit log once, in the transaction that ends it.
//
// A run's owner is the replica that began it. A run that has not ended, and whose owner is no longer
// a member, was interrupted.
//
// runs.go begins and ends a run, and live.go lists and cancels those in progress. retry.go finds an
// earlier run by its request id, and retention.go bounds how long ids and replies are kept.
// details.go has what else an ended run leaves, and needs.go counts what runs lacked.
package runs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/database"
)

// The outcomes that this package gives to a run. All others are the caller's.
const (
	Queued  = audit.Queued
	Running = audit.Running
	// Interrupted means that the daemon died before the run had finished.
	Interrupted = "interrupted"
)

// Store holds every tenant's runs. It is safe for concurrent use. Writes take
// no context: a run is recorded even if its caller left.
type Store struct {
	db     *database.DB
	leases *database.Leases
	log    *audit.Log
	// cancels maps the id of each run that this handle owns to its context.CancelCauseFunc.
	cancels sync.Map
	// unsaved has each *Run that ended while the database was unavailable, with a func() error that records it.
	unsaved sync.Map
}

// Open returns the folder's runs, after ending those whose owner is gone.
func Open(ctx context.Context, folder *database.Folder, log *audit.Log) (*Store, error) {
	s := &Store{db: folder.Audit, leases: folder.Leases, log: log}
	return s, s.Settle(ctx)
}

// Attempt is a run that is about to be queued.
type Attempt struct {
	// Record is what is known so far, and all that is left of the run after a crash.
	Record audit.Record
	// Fingerprint tells a retry from another request with the same Record.RequestID.
	Fingerprint filetree.Hash
	// Cancel is called by Store.Cancel, with the cause fault.Cancelled.
	Cancel context.CancelCauseFunc
}

// Run is a run in progress, which must be finished.
type Run struct {
	// ID is that of its audit record.
	ID string
	// Details may be set before Finish, which stores them.
	Details *Details

	store *Store
	row   row
	// releases are called at the run's end, to free its lock and its poll.
	releases []func()

	mu      sync.Mutex
	started bool
}

// row is a run in progress as its table has it.
type row struct {
	serial int64
	owner  string
	record audit.Record
	// details is nil until the run ends.
	details *Details
}

// dbFor waits for the disk only if a retry depends on the write.
func (s *Store) dbFor(run audit.Record) *database.DB {
	if run.RequestID != "" {
		return s.db.Synced()
	}
	return s.db
}

// Begin records that a run is queued, in a way that survives the daemon's death and, with a request
// id, a crash of PostgreSQL.
//
// If the same tenant and user have used the request id before, Begin records nothing and
// returns that earlier run instead: see Reply. It first waits for an earlier
// run of the same request to finish.
func (s *Store) Begin(ctx context.Context, attempt Attempt) (*Run, *Earlier, error) {
	unlock, err := s.lockRequest(ctx, attempt)
	if err != nil {
		return nil, nil, err
	}
	attempt.Record.Kind, attempt.Record.Outcome = audit.KindRun, Queued
	record := s.log.Stamp(attempt.Record)
	run := &Run{ID: record.ID, store: s, row: row{owner: s.leases.Owner, record: record}}
	s.cancels.Store(run.ID, attempt.Cancel)
	run.releases = []func(){func() { s.cancels.Delete(run.ID) }, unlock}

	var earlier *Earlier
	for inserted := false; !inserted && earlier == nil && err == nil; {
		// A retry finds its run without a write. Of two requests that race, the index lets one in.
		if earlier, err = s.findEarlier(attempt); earlier == nil && err == nil {
			inserted, err = s.insert(&run.row, attempt.Fingerprint)
		}
	}
	if err != nil {
		run.release()
		return nil, nil, fmt.Errorf("record run: %w", err)
	}
	if earlier != nil {
		run.release()
		return nil, earlier, nil
	}
	if attempt.Cancel != nil {
		run.releases = append(run.releases, database.Poll(func() { s.cancelIfAsked(run.row, attempt.Cancel) }))
	}
	return run, nil, nil
}

// insert adds a run's row, unless another has its request id.
func (s *Store) insert(r *row, fingerprint filetree.Hash) (inserted bool, err error) {
	encoded, err := json.Marshal(r.record)
	if err != nil {
		return false, err
	}
	return s.dbFor(r.record).ExecGet(context.Background(), []any{&r.serial},
		`INSERT INTO runs (id, tenant, end_user, began, state, owner, record, request_id, fingerprint)
		VALUES (?, ?, ?, ?, ?, ?, ?, nullif(?, ''), ?) ON CONFLICT DO NOTHING RETURNING serial`,
		r.record.ID, r.record.Tenant, r.record.User, r.record.Time.UnixNano(), Queued, r.owner, string(encoded),
		r.record.RequestID, fingerprint[:])
}

func (r *Run) release() {
	for _, release := range r.releases {
		release()
	}
}

// Start notes that from now on the script may have started.
func (r *Run) Start() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.started = true
	// If this fails the run is only listed as queued: an interrupted run keeps its request id in
	// either state.
	_, _ = r.store.db.Exec(context.Background(),
		`UPDATE runs SET state = ? WHERE serial = ? AND id = ? AND state = ?`,
		Running, r.row.serial, r.ID, Queued)
}

// Finish must be called once. It appends result to the audit log, with the id,
// time and caller from Begin; a zero Duration means the time since then. The
// record is a run's unless result.Kind says otherwise.
//
// If the run has a request id, a reply that is not nil is kept for retries. A
// run that never reached Start gives its request id up, so that a retry runs.
//
// If the database is unavailable the run stays in progress, until Settle can end it.
func (r *Run) Finish(result audit.Record, reply []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	begun := r.row.record
	result.ID, result.Time, result.RequestID = begun.ID, begun.Time, begun.RequestID
	result.Tenant, result.User, result.Subject, result.Action = begun.Tenant, begun.User, begun.Subject, begun.Action
	if result.Kind == "" {
		result.Kind = audit.KindRun
	}
	if result.Duration == 0 {
		result.Duration = max(time.Since(begun.Time), 0)
	}
	ended := row{serial: r.row.serial, owner: r.row.owner, record: result, details: r.Details}
	if err := r.save(ended, reply); err != nil {
		return fmt.Errorf("finish run: %w", err)
	}
	return nil
}

func (r *Run) save(ended row, reply []byte) error {
	err := r.store.end(ended, r.started, reply)
	if errors.Is(err, fault.StoreUnavailable) {
		r.store.unsaved.Store(r, func() error { return r.save(ended, reply) })
		return err
	}
	defer r.release()
	if err != nil && reply != nil {
		// The record may fit where the reply did not.
		err = errors.Join(err, r.store.end(ended, r.started, nil))
	}
	return err
}

// end moves a run to the audit log, unless another handle has ended it.
func (s *Store) end(run row, mayHaveStarted bool, reply []byte) error {
	const inProgress = ` WHERE serial = ? AND id = ? AND owner = ?`
	record := run.record
	keepsRequestID := mayHaveStarted && record.RequestID != ""
	return s.dbFor(record).WriteFor(context.Background(), record.Tenant, func(tx *database.Tx) (err error) {
		var ended int64
		if keepsRequestID {
			ended, err = tx.Exec(`UPDATE runs SET state = ?, owner = NULL, record = NULL`+inProgress,
				record.Outcome, run.serial, record.ID, run.owner)
		} else {
			ended, err = tx.Exec(`DELETE FROM runs`+inProgress, run.serial, record.ID, run.owner)
		}
		if ended == 0 || err != nil {
			return err
		}
		if keepsRequestID {
			if err := s.keepForRetries(tx, run, reply); err != nil {
				return err
			}
		}
		return s.appendRun(tx, record, run.details)
	})
}
