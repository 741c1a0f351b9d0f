package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skillstore"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/internal/store/objectstore"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/internal/store/secret"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

// site is a database and a folder of blobs, for replicas that have nothing else in common.
type site struct {
	t          *testing.T
	url, blobs string
}

func newSite(t *testing.T, url string) site { return site{t, url, "file://" + t.TempDir()} }

func (s site) open(options database.Options) *database.Folder {
	at, err := objectstore.Parse(s.blobs)
	expect.NoError(s.t, err)
	objects, err := objectstore.Open(s.t.Context(), at)
	expect.NoError(s.t, err)
	s.t.Cleanup(objects.Close)
	cache, err := blob.OpenCache(s.t.TempDir(), plenty)
	expect.NoError(s.t, err)
	folder := databasetest.OpenWith(s.t, options)
	folder.ShareBlobs(objects, cache)
	return folder
}

func (s site) replica() *handle {
	return openHandle(s.t, func() *database.Folder { return s.open(database.Options{Dir: s.t.TempDir(), Database: s.url}) })
}

// distantReplica returns one whose network the test can break.
func (s site) distantReplica() (*handle, *postgrestest.Proxy) {
	network := postgrestest.NewProxy(s.t, s.url)
	s.url = network.URL
	return s.replica(), network
}

func (h *handle) awaitEviction(of *handle) {
	expect.Eventually(h.t, "the eviction", func() bool {
		_, member, err := h.folder.Leases.Replica(of.folder.Leases.Owner)
		return !member && err == nil
	})
}

// awaitService waits out a rejoin, and the failures of connections that broke.
func (h *handle) awaitService() {
	expect.Eventually(h.t, "the replica to serve", func() bool {
		return h.put("probe", roomy, files{"time": time.Now().String()}) == nil && h.log.Add(audit.Record{Kind: audit.KindAdmin}) == nil
	})
}

func TestReplicaThatWasCutOffCommitsNothingThatItBegan(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newSite(t, postgrestest.NewDatabase(t))
	a, network := s.distantReplica()
	b := s.replica()
	term := a.folder.Leases.Membership()
	expect.NoError(t, a.folder.Leases.Advertise(ctx, "a:7443"))

	// It has the lock of a workspace, a run, and blobs that no record names yet.
	writer, err := a.workspaces.Begin(ctx, tenant, "w", roomy)
	expect.NoError(t, err)
	defer writer.End()
	expect.NoError(t, filetree.FromMap(files{"file": "stale"}).Walk(writer.Add))
	run, _, err := a.runs.Begin(ctx, runs.Attempt{Record: withRequestID})
	expect.NoError(t, err)
	run.Start()
	installed, batch := a.sets().Installed, a.skills.NewBatch()
	defer batch.Release()
	expect.NoError(t, errors.Join(batch.Add(skillTree("staged")), installed.Update(ctx, batch, func(*skillstore.Tx) error { return nil })))

	// The cut comes in the middle of a transaction, which has the tenant's lock.
	err = a.folder.Records.WriteFor(ctx, tenant, func(tx *database.Tx) error {
		network.Cut()
		_, err := database.SkillBytes.Add(tx, tenant, plenty)
		return err
	})
	if failure := expect.Refused(t, err, fault.StoreUnavailable); failure.RetryAfter == 0 {
		t.Error("the error does not say to retry")
	}
	b.awaitEviction(a)
	await(t, term.Done())
	expect.NoError(t, errors.Join(b.put("w", roomy, files{"file": "fresh"}), b.runs.Settle(ctx)))
	if freed, err := b.skills.Collect(ctx); freed == 0 {
		t.Errorf("its blobs were not collected: %v", err)
	}
	expect.Refused(t, b.runOnce(filetree.Hash{}, new(atomic.Int32)), fault.RequestIDReused, runs.Interrupted)

	network.Mend()
	a.awaitService()
	_, err = writer.Commit(ctx, nil)
	expect.Refused(t, err, fault.StoreUnavailable)
	err = installed.Update(ctx, batch, func(tx *skillstore.Tx) error {
		tx.Put("s", tx.Get("s").WithCurrent(skillstore.Version{Name: "s", Digest: digest("staged")}))
		return nil
	})
	expect.Refused(t, err, fault.StoreUnavailable)
	expect.NoError(t, run.Finish(audit.Record{Outcome: "exited"}, nil))
	if got, err := a.read("w", "file"); got != "fresh" || fmt.Sprint(b.outcomes()) != "[interrupted]" || a.usage() >= plenty {
		t.Errorf("read %q, %v; the runs are %q, and the tenant has %d bytes", got, err, b.outcomes(), a.usage())
	}
	if back, _, err := b.folder.Leases.Replica(a.folder.Leases.Owner); back.Address != "a:7443" {
		t.Errorf("it came back as %+v, %v", back, err)
	}
}

func TestEvictedReplicaIsRefusedBeforeItKnows(t *testing.T) {
	t.Parallel()
	s := newSite(t, postgrestest.NewDatabase(t))
	a := s.replica()
	lease := a.folder.Leases.New("blob")
	expect.NoError(t, lease.Add(nil))
	postgrestest.Exec(t, s.url, `SELECT evict(id, term) FROM replicas`)
	err := a.folder.Records.WriteFor(t.Context(), tenant, func(*database.Tx) error { return lease.Check() })
	expect.Refused(t, err, fault.StoreUnavailable)
	a.awaitService()
}

func TestCommitWhoseAnswerIsLostIsReportedTruly(t *testing.T) {
	t.Parallel()
	a, network := newSite(t, postgrestest.NewDatabase(t)).distantReplica()
	add := func() error {
		return a.folder.Records.WriteFor(t.Context(), tenant, func(tx *database.Tx) error {
			_, err := database.SkillBytes.Add(tx, tenant, 1)
			return err
		})
	}
	network.BreakNextCommit(postgrestest.LoseAnswer)
	expect.NoError(t, add())
	network.BreakNextCommit(postgrestest.LoseRequest)
	if failure := expect.Refused(t, add(), fault.StoreUnavailable); failure.Details["outcome"] != "" || a.usage() != 1 {
		t.Errorf("got %+v, and %d commits", failure, a.usage())
	}
}

func TestRestartOfTheDatabaseLosesNoLockAndNoEndOfARun(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	s := newSite(t, server.NewDatabase(t))
	// The restart must fit in the expiry, however slow the machine is.
	a := openHandle(t, func() *database.Folder {
		return s.open(database.Options{Dir: t.TempDir(), Database: s.url, Expiry: expect.Timeout})
	})
	term, leases := a.folder.Leases.Membership(), a.folder.Leases
	_, keptErr := leases.Lock(t.Context(), "kept", 0)
	unlock, err := leases.Lock(t.Context(), "released", 0)
	run, _, beginErr := a.runs.Begin(t.Context(), runs.Attempt{Record: withRequestID})
	expect.NoError(t, errors.Join(keptErr, err, beginErr))
	run.Start()

	server.Stop()
	unlock()
	expect.Refused(t, run.Finish(audit.Record{Outcome: "exited"}, []byte("reply")), fault.StoreUnavailable)
	expect.Refused(t, a.put("w", roomy, files{"file": "x"}), fault.StoreUnavailable)
	server.Resume()

	expect.Eventually(t, "the run's end to be recorded", func() bool { return a.runs.Settle(t.Context()) == nil })
	var ran atomic.Int32
	expect.Eventually(t, "the retry's answer", func() bool { return a.runOnce(filetree.Hash{}, &ran) == nil })
	expect.Eventually(t, "the failed release to be made good", func() bool {
		held, err := leases.Data("released")
		return len(held) == 0 && err == nil
	})
	if kept, err := leases.Data("kept"); len(kept) == 0 || term.Err() != nil || ran.Load() > 0 {
		t.Errorf("the lock is kept: %t, %v; the term: %v; %d ran again", len(kept) > 0, err, term.Err(), ran.Load())
	}
}

func TestCrashOfTheDatabaseForgetsNoRequestIDAndVoidsAllLeases(t *testing.T) {
	t.Parallel()
	// Nothing reaches the log's file unless a commit waits for it, whatever the server's own setting.
	server := postgrestest.Start(t, "wal_writer_delay=10s", "synchronous_commit=off")
	s := newSite(t, server.NewDatabase(t))
	a := s.replica()
	term := a.folder.Leases.Membership()
	expect.NoError(t, a.put("w", roomy, files{"file": "kept"}))
	run, _, err := a.runs.Begin(t.Context(), runs.Attempt{Record: withRequestID})
	expect.NoError(t, err)
	run.Start()
	err = a.folder.Records.WriteFor(t.Context(), tenant, func(*database.Tx) error {
		server.Crash()
		server.Resume()
		return nil
	})
	if failure := expect.Refused(t, err, fault.StoreUnavailable); failure.Details["outcome"] != "unknown" {
		t.Errorf("a commit that met the crash gave %+v", failure)
	}

	await(t, term.Done())
	a.awaitService()
	b := s.replica()
	expect.Refused(t, b.runOnce(filetree.Hash{}, new(atomic.Int32)), fault.RequestIDReused)
	if got, err := b.read("w", "file"); got != "kept" {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestFollowerFindsRecordsThatCommitLateOrHaveOldTimes(t *testing.T) {
	t.Parallel()
	s := newSite(t, postgrestest.NewDatabase(t))
	a, b := s.replica(), s.replica()
	follower := b.log.Follow(audit.Filter{Tenant: audit.AllTenants})
	expectNext := func(want ...string) {
		t.Helper()
		var got []string
		records, err := follower.Next(t.Context(), nil)
		for _, record := range records {
			got = append(got, record.Action)
		}
		if !slices.Equal(got, want) || err != nil {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
	expectNext()
	slow := a.log.Stamp(audit.Record{Tenant: tenant, Kind: audit.KindAdmin, Action: "slow"})
	slow.Time = slow.Time.Add(-time.Hour)
	expect.NoError(t, a.folder.Audit.WriteFor(t.Context(), tenant, func(tx *database.Tx) error {
		err := errors.Join(a.log.Append(tx, slow), b.log.Add(audit.Record{Tenant: "other", Kind: audit.KindAdmin, Action: "quick"}))
		expectNext("quick")
		return err
	}))
	expectNext("slow")
	expectNext()
	// A dump that is restored to a new server brings the old one's transaction ids.
	postgrestest.Exec(t, s.url, `UPDATE records SET written_by = '4000000000'`)
	expectNext()
}

func TestKeyChangesOnlyOnceEveryReplicaHasIt(t *testing.T) {
	t.Parallel()
	ctx, url := t.Context(), postgrestest.NewDatabase(t)
	old, next := keyOf(t, "a"), keyOf(t, "b")
	start := func(keys secret.Keys) (*secret.Store, *database.Folder, error) {
		folder := databasetest.OpenWith(t, database.Options{Dir: t.TempDir(), Database: url})
		store, err := secret.Open(ctx, folder, keys)
		if err != nil {
			expect.NoError(t, folder.Close())
		}
		return store, folder, err
	}
	readsBoth := func(store *secret.Store) {
		t.Helper()
		if env, _, err := store.ForRun(tenant, []string{"A", "B"}); strings.Join(env, " ") != "A=1 B=2" {
			t.Errorf("got %q, %v", env, err)
		}
	}
	first, firstFolder, err := start(secret.Keys{Current: old})
	expect.NoError(t, err)
	_, _, err = start(secret.Keys{Current: next})
	expect.Refused(t, err, fault.InvalidConfig, "running replicas", "old_key_file")
	expect.NoError(t, first.Set(ctx, tenant, "A", []byte("1")))

	second, _, err := start(secret.Keys{Current: next, Old: old})
	expect.NoError(t, err)
	rotated, err := second.Rotate(ctx)
	expect.NoError(t, errors.Join(err, second.Set(ctx, tenant, "B", []byte("2"))))
	readsBoth(first)

	expect.NoError(t, firstFolder.Close())
	if then, err := second.Rotate(ctx); rotated || !then {
		t.Errorf("rotated beside the old replica: %t, and after it: %t, %v", rotated, then, err)
	}
	third, _, err := start(secret.Keys{Current: next})
	expect.NoError(t, err)
	readsBoth(third)
	_, _, err = start(secret.Keys{Current: old})
	expect.Refused(t, err, fault.InvalidConfig)
}

func TestStartOnADeadReplicasFolderEvictsItAtOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, postgrestest.NewDatabase(t))
	dir := t.TempDir()
	dead := s.open(database.Options{Dir: dir, Database: s.url})
	_, err := dead.Leases.Lock(t.Context(), "w", 0)
	expect.NoError(t, err)
	// Its farewell is lost, as if it had been killed.
	postgrestest.Exec(t, s.url, `CREATE RULE stay AS ON DELETE TO replicas DO INSTEAD NOTHING`)
	expect.NoError(t, dead.Close())
	postgrestest.Exec(t, s.url, `DROP RULE stay ON replicas; UPDATE replicas SET expires = 2 * expires`)

	_, err = s.open(database.Options{Dir: t.TempDir(), Database: s.url}).Leases.Lock(t.Context(), "w", 0)
	if !errors.Is(err, database.ErrContended) {
		t.Errorf("a start on another folder got %v", err)
	}
	_, err = s.open(database.Options{Dir: dir, Database: s.url}).Leases.Lock(t.Context(), "w", 0)
	expect.NoError(t, err)
}
