package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/internal/store/signin"
	"github.com/skilld/skilld/test/kit/expect"
)

// logOf returns a log with more room than the handle's own.
func logOf(h *handle) *audit.Log { return audit.New(h.folder, audit.Retention{}) }

// appendMixed appends records of the last half hour, with a few values in each field that has a filter.
func appendMixed(t *testing.T, h *handle, random *rand.Rand, count int) (added []audit.Record) {
	t.Helper()
	pick := func(values ...string) string { return values[random.IntN(len(values))] }
	log := logOf(h)
	expect.NoError(t, h.folder.Audit.Write(t.Context(), func(tx *database.Tx) error {
		for range count {
			record := log.Stamp(audit.Record{
				Kind: audit.Kind(pick("run", "run", "run", "refusal")), Tenant: pick("acme", "rival"), User: pick("", "ada"),
				Skill: pick("pdf", "csv"), Session: pick("", "main"), Outcome: pick("exited", "exited", "timed_out"),
				ExitCode: random.IntN(2), Duration: time.Duration(10+random.IntN(5000)) * time.Millisecond,
			})
			record.Time = record.Time.Add(-time.Duration(random.Int64N(int64(30 * time.Minute))))
			added = append(added, record)
			if err := log.Append(tx, record); err != nil {
				return err
			}
		}
		return nil
	}))
	return added
}

func TestFiltersAndActivityAreRightWhateverIsIndexed(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		random := rand.New(rand.NewPCG(1, 2))
		all := appendMixed(t, a, random, 400)
		checkActivity(t, logOf(b), all)
		// Replicas index at the same time, and must count no run twice.
		race(a, b, 4, func(h *handle, _ int) error { return logOf(h).Index(t.Context()) })
		checkActivity(t, logOf(b), all)
		all = append(all, appendMixed(t, b, random, 100)...)
		checkActivity(t, logOf(a), all)
		checkFilters(t, logOf(a), all)

		expect.NoError(t, logOf(a).ForgetActivity(t.Context(), "rival"))
		expect.NoError(t, logOf(a).Prune(t.Context()))
		checkActivity(t, logOf(b), slices.DeleteFunc(all, func(r audit.Record) bool { return r.Tenant == "rival" }))
	})
}

// checkFilters compares the first pages of every combination of filters with Filter.Matches.
func checkFilters(t *testing.T, log *audit.Log, all []audit.Record) {
	t.Helper()
	const size = 5
	filters := []audit.Filter{{Tenant: audit.AllTenants, ID: all[0].ID}, {Tenant: "acme", ID: all[len(all)-1].ID}}
	for bits := range 1 << 7 {
		either := func(bit int, unset, set string) string { return []string{unset, set}[bits>>bit&1] }
		filters = append(filters, audit.Filter{
			Tenant: either(0, audit.AllTenants, "acme"), Kind: audit.Kind(either(1, "", "run")), User: either(2, "", "ada"),
			Skill: either(3, "", "pdf"), Session: either(4, "", "main"), Outcome: either(5, "", "exited"), Failed: bits>>6 > 0,
		})
	}
	all = slices.SortedFunc(slices.Values(all), audit.NewestFirst)
	for _, filter := range filters {
		want := slices.DeleteFunc(slices.Clone(all), func(r audit.Record) bool { return !filter.Matches(&r) })
		got, next, err := log.List(t.Context(), filter, size, "")
		if next != "" {
			var more []audit.Record
			more, _, err = log.List(t.Context(), filter, size, next)
			got = append(got, more...)
		}
		same := func(a, b audit.Record) bool { return a.ID == b.ID && a.Session == b.Session }
		if err != nil || !slices.EqualFunc(got, want[:min(len(want), 2*size)], same) {
			t.Errorf("%+v gave %d records of %d, or the wrong ones: %v", filter, len(got), len(want), err)
		}
	}
}

func checkActivity(t *testing.T, log *audit.Log, all []audit.Record) {
	t.Helper()
	for _, period := range []time.Duration{time.Hour, 24 * time.Hour, 7 * 24 * time.Hour, 90 * 24 * time.Hour} {
		activity, err := log.Activity(t.Context(), audit.AllTenants, period)
		expect.NoError(t, err)
		got, want := map[string][2]int64{}, map[string][2]int64{}
		var total audit.Tally
		for tenant, steps := range activity.Tenants {
			for i, step := range steps {
				if total.Add(step); step.Runs > 0 {
					got[fmt.Sprint(tenant, i)] = [2]int64{step.Runs, step.Failures}
				}
			}
		}
		var durations []time.Duration
		for _, run := range all {
			if run.Kind == audit.KindRun {
				key := fmt.Sprint(run.Tenant, int(run.Time.Sub(activity.Start)/activity.Step))
				counts := want[key]
				if counts[0]++; run.Outcome != "exited" || run.ExitCode != 0 {
					counts[1]++
				}
				want[key], durations = counts, append(durations, run.Duration)
			}
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("over %v got\n%v, want\n%v", period, got, want)
		}
		slices.Sort(durations)
		for _, percent := range []int{50, 95} {
			exact := durations[(len(durations)*percent+99)/100-1]
			if got := total.Quantile(float64(percent) / 100); (got - exact).Abs() > exact/10 {
				t.Errorf("percentile %d is %v, want about %v", percent, got, exact)
			}
		}
	}
	own, err := log.Activity(t.Context(), "acme", time.Hour)
	if err != nil || len(own.Tenants) != 1 || len(own.Tenants["acme"]) != 60 {
		t.Errorf("one tenant's hour is %v, %v", own, err)
	}
}

func TestALinkIsRedeemedOnceAndSignInsAreBounded(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		first, second := signin.New(a.folder), signin.New(b.folder)
		link := func(subject string) string {
			code, _, err := first.CreateLink(t.Context(), subject, signin.Credentials{Tenant: "acme", User: subject})
			expect.NoError(t, err)
			return code
		}
		code, keys := link("ada"), make(chan signin.Key, 8)
		redeemed := race(a, b, cap(keys), func(h *handle, _ int) error {
			key, err := signin.New(h.folder).Redeem(t.Context(), code)
			if err == nil {
				keys <- key
			}
			return err
		}, fault.Unauthenticated)
		if redeemed != 1 {
			t.Fatalf("the link worked %d times", redeemed)
		}

		// One subject's flood ends only its own.
		key, oldest := <-keys, link("flood")
		for range 100 {
			code = link("flood")
		}
		_, err := second.Redeem(t.Context(), oldest)
		expect.Refused(t, err, fault.Unauthenticated)
		if found, err := second.Find(key); err != nil || found.User != "ada" {
			t.Errorf("got %+v, %v", found, err)
		}

		_, err = a.folder.Records.Exec(t.Context(), `UPDATE sign_ins SET expires = expires - ?`, int64(11*time.Minute))
		expect.NoError(t, err)
		_, err = second.Redeem(t.Context(), code)
		expect.Refused(t, err, fault.Unauthenticated)
		expect.NoError(t, second.Prune(t.Context()))
		_, err = second.Find(key)
		expect.NoError(t, err)
		_, err = a.folder.Records.Exec(t.Context(), `UPDATE sign_ins SET expires = expires - ?`, int64(signin.Lifetime))
		expect.NoError(t, err)
		_, err = second.Find(key)
		expect.Refused(t, err, fault.Unauthenticated)
	})
}
