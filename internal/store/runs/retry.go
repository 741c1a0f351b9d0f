package runs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	maxRequestIDBytes = 128
	maxRetriesWaiting = 32
)

// Earlier is a run that had the same tenant, user and request id.
type Earlier struct {
	ID, RequestID, Outcome string
	// SameRequest means that it had the same fingerprint too.
	SameRequest bool

	serial int64
}

// lockRequest makes a retry wait for the run that it repeats. A different
// request with the same id has another lock, and so is refused at once.
func (s *Store) lockRequest(ctx context.Context, attempt Attempt) (unlock func(), err error) {
	tenant, user, id := attempt.Record.Tenant, attempt.Record.User, attempt.Record.RequestID
	if id == "" {
		return func() {}, nil
	}
	if len(id) > maxRequestIDBytes || !utf8.ValidString(id) {
		return nil, fault.New(fault.InvalidArgument,
			"the request id must be at most %d bytes of text: use a UUID, say", maxRequestIDBytes)
	}
	resource := fmt.Sprintf("request/%q/%q/%q/%s", tenant, user, id, attempt.Fingerprint)
	unlock, err = s.leases.Lock(ctx, resource, maxRetriesWaiting)
	if errors.Is(err, database.ErrContended) {
		return nil, fault.New(fault.QueueFull,
			"%d retries already wait for this request id: try again later", maxRetriesWaiting).Retry(time.Second)
	}
	return unlock, err
}

// findEarlier needs the request's lock.
func (s *Store) findEarlier(attempt Attempt) (*Earlier, error) {
	earlier := &Earlier{RequestID: attempt.Record.RequestID}
	if earlier.RequestID == "" {
		return nil, nil
	}
	var fingerprint []byte
	found, err := s.db.Latest().Get([]any{&earlier.serial, &earlier.ID, &earlier.Outcome, &fingerprint},
		`SELECT serial, id, state, fingerprint FROM runs WHERE tenant = ? AND end_user = ? AND request_id = ?`,
		attempt.Record.Tenant, attempt.Record.User, earlier.RequestID)
	if !found {
		return nil, err
	}
	earlier.SameRequest = bytes.Equal(fingerprint, attempt.Fingerprint[:])
	if earlier.SameRequest && (earlier.Outcome == Queued || earlier.Outcome == Running) {
		// It has lost the lock, and Settle has yet to find that out.
		earlier.Outcome = Interrupted
	}
	return earlier, nil
}

// Find returns the run that has an attempt's request id, as Begin would, and records nothing.
func (s *Store) Find(ctx context.Context, attempt Attempt) (*Earlier, error) {
	unlock, err := s.lockRequest(ctx, attempt)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return s.findEarlier(attempt)
}

// Reply returns what an earlier run answered. If that cannot serve as the
// answer to the retry, the error is fault.RequestIDReused and says why.
func (s *Store) Reply(earlier *Earlier) ([]byte, error) {
	if !earlier.SameRequest {
		return nil, fault.New(fault.RequestIDReused,
			"request id %q was used for a different request: give each request its own", earlier.RequestID).
			With("run_id", earlier.ID)
	}
	var reply []byte
	found, err := s.db.Latest().Get([]any{&reply},
		`SELECT body FROM replies JOIN runs ON run = serial WHERE serial = ? AND id = ? AND saved >= ?`,
		earlier.serial, earlier.ID, time.Now().Add(-replyLifetime).UnixNano())
	if err != nil {
		return nil, fmt.Errorf("read kept reply: %w", err)
	}
	if !found {
		return nil, fault.New(fault.RequestIDReused,
			"request id %q already ran as %s (outcome: %s), and its result is not kept: use a new id to run it again",
			earlier.RequestID, earlier.ID, earlier.Outcome).
			With("run_id", earlier.ID).With("outcome", earlier.Outcome)
	}
	return reply, nil
}
