package runs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/databasetest"
)

func TestMain(m *testing.M) { databasetest.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open returns a store, and the way to get what the next daemon would see.
func open(t testing.TB, retention audit.Retention) (store *Store, restart func() *Store) {
	dir := t.TempDir()
	folder := databasetest.Open(t, dir)
	restart = func() *Store {
		must(t, folder.Close())
		folder = databasetest.Open(t, dir)
		store, err := Open(t.Context(), folder, audit.New(folder, retention))
		must(t, err)
		return store
	}
	return restart(), restart
}

// list follows all pages.
func list(t *testing.T, store *Store, filter audit.Filter) (records []audit.Record) {
	t.Helper()
	for cursor := ""; ; {
		page, next, err := store.List(t.Context(), filter, 1, cursor)
		must(t, err)
		if records, cursor = append(records, page...), next; next == "" {
			return records
		}
	}
}

func live(t *testing.T, store *Store, filter audit.Filter) []audit.Record {
	t.Helper()
	records, err := store.Live(t.Context(), filter)
	must(t, err)
	return records
}

func TestPruneSparesARunInProgressAndFreesOldRequestIDs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _ := open(t, audit.Retention{MaxAge: time.Hour})
		begin(t, store, audit.Record{Tenant: "acme", RequestID: "long"})
		for i := range pruneStep + 1 {
			complete(t, store, "acme", fmt.Sprint(i), []byte("old"))
		}
		time.Sleep(2 * time.Hour)
		complete(t, store, "acme", "new", nil)
		must(t, errors.Join(store.Prune(t.Context()), store.log.Prune(t.Context())))
		if got := list(t, store, audit.Filter{Tenant: "acme"}); len(got) != 2 || got[0].RequestID != "new" || got[1].RequestID != "long" {
			t.Errorf("kept %+v", got)
		}
		complete(t, store, "acme", fmt.Sprint(pruneStep), nil)
	})
}

func TestRequestIDsAreBoundedForEachTenant(t *testing.T) {
	store, _ := open(t, audit.Retention{MaxRecords: 2})
	complete(t, store, "other", "a", []byte("kept"))
	// The first id is free again by its second use.
	for _, id := range []string{"a", "b", "c", "a"} {
		complete(t, store, "acme", id, []byte("kept"))
	}
	for tenant, id := range map[string]string{"acme": "c", "other": "a"} {
		if reply, err := retry(t, store, tenant, id, filetree.Hash{}); string(reply) != "kept" {
			t.Errorf("%s/%s: got %q, %v", tenant, id, reply, err)
		}
	}
}

func begin(t testing.TB, store *Store, record audit.Record) *Run {
	t.Helper()
	run, earlier, err := store.Begin(t.Context(), Attempt{Record: record})
	if err != nil || earlier != nil {
		t.Fatalf("begin gave %+v, %v", earlier, err)
	}
	return run
}

func complete(t testing.TB, store *Store, tenant, requestID string, reply []byte) {
	t.Helper()
	run := begin(t, store, audit.Record{Tenant: tenant, RequestID: requestID})
	run.Start()
	must(t, run.Finish(audit.Record{Outcome: "exited"}, reply))
}

func retry(t *testing.T, store *Store, tenant, requestID string, fingerprint filetree.Hash) ([]byte, error) {
	t.Helper()
	_, earlier, err := store.Begin(t.Context(), Attempt{Record: audit.Record{Tenant: tenant, RequestID: requestID}, Fingerprint: fingerprint})
	if err != nil || earlier == nil {
		t.Fatalf("the retry of %s would run: %v", requestID, err)
	}
	return store.Reply(earlier)
}

func TestLifeOfARun(t *testing.T) {
	store, restart := open(t, audit.Retention{})
	want := audit.Record{
		Kind: audit.KindRun, Tenant: "acme", Subject: "tok_1", Action: "RunScript", RequestID: "r", Skill: "pdf", Digest: "sha256:1", Script: "a.py",
		Policy: "timeout=1s", Outcome: "exited", Reason: "why", ExitCode: 3, Duration: 4, CPUTime: 5, PeakMemory: 6,
		ReachedHosts: []string{"a:443", "b:80"}, RefusedHosts: []string{"c"}, Detail: "detail",
	}
	run := begin(t, store, audit.Record{Tenant: want.Tenant, Subject: want.Subject, Action: want.Action, RequestID: want.RequestID})
	for _, outcome := range []string{Queued, Running} {
		for _, filter := range []audit.Filter{{Tenant: "acme"}, {Tenant: audit.AllTenants, Outcome: outcome}} {
			if got := list(t, store, filter); len(got) != 1 || got[0].Outcome != outcome || got[0].ID != run.ID {
				t.Errorf("while %s, %+v gave %+v", outcome, filter, got)
			}
		}
		run.Start()
	}
	must(t, run.Finish(want, nil))
	left := live(t, store, audit.Filter{Tenant: audit.AllTenants})
	got := list(t, restart(), audit.Filter{Tenant: "acme"})
	want.ID, want.Time = run.ID, got[0].Time
	if diff := cmp.Diff([]audit.Record{want}, got); diff != "" || len(left) > 0 {
		t.Errorf("%d live; %s", len(left), diff)
	}
}

func TestUnfinishedRunIsInterruptedAndNeverRunsAgain(t *testing.T) {
	store, restart := open(t, audit.Retention{})
	begin(t, store, audit.Record{Tenant: "acme", RequestID: "r", Skill: "pdf"}).Start()
	store = restart()
	if got := list(t, store, audit.Filter{Tenant: "acme", Outcome: Interrupted, Skill: "pdf"}); len(got) != 1 {
		t.Errorf("got %+v", got)
	}
	if _, err := retry(t, store, "acme", "r", filetree.Hash{}); !errors.Is(err, fault.RequestIDReused) || !strings.Contains(err.Error(), Interrupted) {
		t.Errorf("got %v", err)
	}
}

func TestRefusedRunsCountAsRefusalsAndEvictNoRun(t *testing.T) {
	store, _ := open(t, audit.Retention{MaxRecords: 3})
	complete(t, store, "acme", "", nil)
	complete(t, store, "acme", "", nil)
	for range 10 {
		must(t, begin(t, store, audit.Record{Tenant: "acme", RequestID: "r"}).Finish(audit.Record{Kind: audit.KindRefusal, Outcome: "refused"}, nil))
	}
	if got, err := store.Usage(t.Context(), audit.Filter{Tenant: "acme"}); err != nil || got[0].Runs != 2 || got[0].Refusals != 3 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestOnlyItsTenantCancelsARun(t *testing.T) {
	store, _ := open(t, audit.Retention{})
	ctx, cancel := context.WithCancelCause(t.Context())
	run, _, err := store.Begin(ctx, Attempt{Record: audit.Record{Tenant: "acme"}, Cancel: cancel})
	must(t, err)
	other := audit.Filter{Tenant: "other"}
	_, err = store.Cancel(t.Context(), other, run.ID)
	if !errors.Is(err, fault.RunNotFound) || ctx.Err() != nil || len(live(t, store, other)) > 0 {
		t.Errorf("another tenant got %v", err)
	}
	_, err = store.Cancel(t.Context(), audit.Filter{Tenant: "acme"}, run.ID)
	if err != nil || !errors.Is(context.Cause(ctx), fault.Cancelled) {
		t.Errorf("got %v, and the cause %v", err, context.Cause(ctx))
	}
}

func TestRetryGetsTheFirstReply(t *testing.T) {
	store, restart := open(t, audit.Retention{})
	complete(t, store, "acme", "r", []byte("first"))
	complete(t, store, "other", "r", []byte("other's"))
	store = restart()
	if reply, err := retry(t, store, "acme", "r", filetree.Hash{}); err != nil || string(reply) != "first" {
		t.Errorf("got %q, %v", reply, err)
	}
	if _, err := retry(t, store, "acme", "r", filetree.Hash{1}); !errors.Is(err, fault.RequestIDReused) {
		t.Errorf("a different request got %v", err)
	}
	_, _, err := store.Begin(t.Context(), Attempt{Record: audit.Record{RequestID: strings.Repeat("r", maxRequestIDBytes+1)}})
	if !errors.Is(err, fault.InvalidArgument) {
		t.Errorf("a long id got %v", err)
	}
}

func TestConcurrentRetriesRunOnce(t *testing.T) {
	store, _ := open(t, audit.Retention{})
	var (
		began, ran atomic.Int32
		callers    sync.WaitGroup
	)
	for range 20 {
		callers.Go(func() {
			run, earlier, err := store.Begin(t.Context(), Attempt{Record: audit.Record{Tenant: "acme", RequestID: "r"}})
			reply := []byte("once")
			switch {
			case earlier != nil:
				reply, err = store.Reply(earlier)
			case run != nil && began.Add(1) <= 3:
				// Refused before its script started, so that another takes over.
				err = run.Finish(audit.Record{Outcome: "failed"}, nil)
			case run != nil:
				run.Start()
				ran.Add(1)
				err = run.Finish(audit.Record{Outcome: "exited"}, reply)
			}
			if err != nil || string(reply) != "once" {
				t.Errorf("got %q, %v", reply, err)
			}
		})
	}
	callers.Wait()
	leases := databasetest.Leases(t, store.leases)
	if began.Load() != 4 || ran.Load() != 1 || leases > 0 {
		t.Errorf("%d began, %d ran, %d leases remain", began.Load(), ran.Load(), leases)
	}
}

func TestRetriesOfARunInProgressWaitWithinBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _ := open(t, audit.Retention{})
		attempt := Attempt{Record: audit.Record{Tenant: "acme", RequestID: "r"}}
		begin(t, store, attempt.Record)
		if _, err := retry(t, store, "acme", "r", filetree.Hash{1}); !errors.Is(err, fault.RequestIDReused) {
			t.Errorf("a different request got %v", err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		var waiters sync.WaitGroup
		for range maxRetriesWaiting {
			waiters.Go(func() {
				if _, _, err := store.Begin(ctx, attempt); !errors.Is(err, context.Canceled) {
					t.Errorf("a waiter got %v", err)
				}
			})
		}
		synctest.Wait()
		if _, _, err := store.Begin(ctx, attempt); !errors.Is(err, fault.QueueFull) {
			t.Errorf("one too many got %v", err)
		}
		cancel()
		waiters.Wait()
	})
}

func TestRepliesAreBoundedButTheirIDsStayUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, restart := open(t, audit.Retention{})
		wantKept := func(tenant, requestID string, want bool) {
			t.Helper()
			if _, err := retry(t, store, tenant, requestID, filetree.Hash{}); (err == nil) != want || !want && !errors.Is(err, fault.RequestIDReused) {
				t.Errorf("%s/%s: %v", tenant, requestID, err)
			}
		}
		complete(t, store, "other", "oldest", []byte("x"))
		complete(t, store, "acme", "huge", make([]byte, maxReplyBytes+1))
		complete(t, store, "acme", "old", []byte("x"))
		time.Sleep(time.Hour)
		store = restart()
		must(t, store.db.Write(t.Context(), func(tx *database.Tx) error {
			_, err := replyBytes.Add(tx, "acme", maxTenantReplyBytes-2*replyOverhead)
			return err
		}))
		complete(t, store, "acme", "new", []byte("x"))
		wantKept("acme", "huge", false)
		wantKept("acme", "old", false)
		wantKept("other", "oldest", true)

		time.Sleep(replyLifetime - time.Minute)
		wantKept("other", "oldest", false)
		must(t, store.Prune(t.Context()))
		wantKept("acme", "new", true)
		var left int
		if _, err := restart().db.Latest().Get([]any{&left}, `SELECT count(*) FROM replies`); err != nil || left != 1 {
			t.Errorf("%d replies are left: %v", left, err)
		}
	})
}

// BenchmarkRun records a run's beginning and end, beside doing so with synced commits.
func BenchmarkRun(b *testing.B) {
	record := audit.Record{Tenant: "acme", Skill: "pdf", Digest: filetree.Hash{}.String(), Script: "scripts/run.py", Policy: strings.Repeat("p", 100), Outcome: "exited"}
	record.Subject, record.Action = "operator", "RunScript"
	run := func(b *testing.B, store *Store, requestID func(int) string) {
		for i := 0; b.Loop(); i++ {
			record.RequestID = requestID(i)
			run := begin(b, store, record)
			run.Start()
			must(b, run.Finish(record, []byte("reply")))
		}
	}
	none := func(int) string { return "" }
	b.Run("plain", func(b *testing.B) {
		store, _ := open(b, audit.Retention{})
		run(b, store, none)
	})
	b.Run("with a request id", func(b *testing.B) {
		store, _ := open(b, audit.Retention{})
		run(b, store, func(i int) string { return fmt.Sprint(i) })
	})
	b.Run("if each were synced", func(b *testing.B) {
		store, _ := open(b, audit.Retention{})
		_, err := store.db.Exec(b.Context(), "PRAGMA synchronous = FULL")
		must(b, err)
		run(b, store, none)
	})
}
