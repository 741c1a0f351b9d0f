package store

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/test/kit/expect"
)

var withRequestID = audit.Record{Tenant: tenant, RequestID: "r"}

// runOnce answers a request with the reply of its one run.
func (h *handle) runOnce(fingerprint filetree.Hash, ran *atomic.Int32) error {
	run, earlier, err := h.runs.Begin(h.t.Context(), runs.Attempt{Record: withRequestID, Fingerprint: fingerprint})
	if err != nil {
		return err
	}
	if earlier == nil {
		run.Start()
		ran.Add(1)
		return run.Finish(audit.Record{Outcome: "exited"}, []byte("reply"))
	}
	reply, err := h.runs.Reply(earlier)
	if err == nil && string(reply) != "reply" {
		return fmt.Errorf("the kept reply is %q", reply)
	}
	return err
}

func (h *handle) outcomes() (outcomes []string) {
	records, _, err := h.runs.List(h.t.Context(), audit.Filter{Tenant: tenant}, 0, "")
	expect.NoError(h.t, err)
	for _, record := range records {
		outcomes = append(outcomes, record.Outcome)
	}
	return outcomes
}

func TestRacingRetriesRunOnceAndAllGetTheReply(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		var ran atomic.Int32
		race(a, b, 16, func(h *handle, _ int) error { return h.runOnce(filetree.Hash{}, &ran) })
		if ran.Load() != 1 || len(b.outcomes()) != 1 {
			t.Errorf("%d ran, and the log has %q", ran.Load(), b.outcomes())
		}
	})
}

func TestOneOfRacingRequestsGetsTheirID(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		var ran atomic.Int32
		answered := race(a, b, 16, func(h *handle, i int) error { return h.runOnce(filetree.Hash{byte(i)}, &ran) }, fault.RequestIDReused)
		if ran.Load() != 1 || answered != 1 {
			t.Errorf("%d ran, and %d were answered", ran.Load(), answered)
		}
	})
}

func TestRunIsInterruptedOnlyOnceItsOwnerIsGone(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		run, _, err := a.runs.Begin(t.Context(), runs.Attempt{Record: withRequestID})
		expect.NoError(t, err)
		run.Start()
		if got := fmt.Sprint(b.another().outcomes()); got != "[running]" {
			t.Errorf("after another's start: %s", got)
		}
		if logged, _, err := b.log.List(t.Context(), audit.Filter{Tenant: tenant}, 0, ""); len(logged) > 0 || err != nil {
			t.Errorf("before its end the audit log has %+v, %v", logged, err)
		}
		expect.NoError(t, a.folder.Close())
		race(b, b.another(), 4, func(h *handle, _ int) error { return h.runs.Prune(t.Context()) })
		if got := fmt.Sprint(b.outcomes()); got != "[interrupted]" {
			t.Errorf("after its owner's end: %s", got)
		}
		expect.Refused(t, b.runOnce(filetree.Hash{}, new(atomic.Int32)), fault.RequestIDReused)
	})
}

func TestCancellationReachesTheOtherHandle(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		ctx, cancel := context.WithCancelCause(t.Context())
		run, _, err := a.runs.Begin(ctx, runs.Attempt{Record: audit.Record{Tenant: tenant}, Cancel: cancel})
		expect.NoError(t, err)
		_, err = b.runs.Cancel(t.Context(), audit.Filter{Tenant: "other"}, run.ID)
		expect.Refused(t, err, fault.RunNotFound)
		_, err = b.runs.Cancel(t.Context(), audit.Filter{Tenant: tenant}, run.ID)
		expect.NoError(t, err)
		await(t, ctx.Done())
		expect.Refused(t, context.Cause(ctx), fault.Cancelled)
		expect.NoError(t, run.Finish(audit.Record{Outcome: "cancelled"}, nil))
	})
}

func TestAuditLogKeepsOneBoundAndEveryRecordWithinIt(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		// All have one time, as when two handles' clocks agree.
		record := a.log.Stamp(audit.Record{Tenant: tenant, Kind: audit.KindAdmin})
		race(a, b, 3*maxRecords, func(h *handle, _ int) error {
			return h.folder.Audit.Write(t.Context(), func(tx *database.Tx) error { return h.log.Append(tx, record) })
		})
		if kept := len(a.outcomes()); kept != maxRecords {
			t.Errorf("%d records are kept", kept)
		}
	})
}
