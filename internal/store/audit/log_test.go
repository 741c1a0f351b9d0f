package audit

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/test/kit/databasetest"
)

func TestMain(m *testing.M) { databasetest.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open returns a log, and the way to get what the next daemon would see.
func open(t testing.TB, retention Retention) (log *Log, restart func() *Log) {
	dir := t.TempDir()
	folder := databasetest.Open(t, dir)
	restart = func() *Log {
		must(t, folder.Close())
		folder = databasetest.Open(t, dir)
		return New(folder, retention)
	}
	return restart(), restart
}

// list follows all pages.
func list(t *testing.T, log *Log, filter Filter) (records []Record) {
	t.Helper()
	for cursor := ""; ; {
		page, next, err := log.List(t.Context(), filter, 2, cursor)
		must(t, err)
		if records, cursor = append(records, page...), next; next == "" {
			return records
		}
	}
}

func details(records []Record) string {
	var all []string
	for _, record := range records {
		all = append(all, record.Detail)
	}
	return strings.Join(all, " ")
}

func TestFiltersAndPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, _ := open(t, Retention{})
		add := func(detail, tenant string, kind Kind, skill, outcome string) {
			must(t, log.Add(Record{Detail: detail, Tenant: tenant, Kind: kind, Skill: skill, Outcome: outcome}))
		}
		add("1", "acme", KindInstall, "pdf", "ok")
		add("2", "other", KindRun, "pdf", "exited")
		add("3", "acme", KindRun, "pdf", "exited")
		time.Sleep(time.Hour)
		middle := time.Now()
		add("4", "", KindRefusal, "", "refused")
		add("5", "acme", KindAdmin, "", "ok")
		add("6", "acme", KindRun, "' OR 1", "timed_out")
		add("7", "acme", KindRefusal, "pdf", "refused")
		for filter, want := range map[Filter]string{
			{Tenant: AllTenants}:                                "7 6 5 4 3 2 1",
			{Tenant: "acme"}:                                    "7 6 5 3 1",
			{}:                                                  "4",
			{Tenant: "acme", Kind: KindRun}:                     "6 3",
			{Tenant: "acme", Skill: "pdf"}:                      "7 3 1",
			{Tenant: "acme", Skill: "' OR 1"}:                   "6",
			{Tenant: AllTenants, Outcome: "exited"}:             "3 2",
			{Tenant: "acme", Since: middle}:                     "7 6 5",
			{Tenant: AllTenants, Until: middle}:                 "3 2 1",
			{Tenant: "other", Until: middle.AddDate(900, 0, 0)}: "2",
			{Tenant: "other", Since: middle.AddDate(900, 0, 0)}: "",
		} {
			if got := details(list(t, log, filter)); got != want {
				t.Errorf("%+v gave %q, want %q", filter, got, want)
			}
		}
		if _, _, err := log.List(t.Context(), Filter{}, 0, "?"); !errors.Is(err, fault.InvalidArgument) {
			t.Errorf("a bad cursor gave %v", err)
		}
	})
}

func TestUsageSumsEachTenantsRuns(t *testing.T) {
	log, _ := open(t, Retention{})
	for _, record := range []Record{
		{Tenant: "acme", Kind: KindRun, Duration: 3, CPUTime: 1, PeakMemory: 50},
		{Tenant: "acme", Kind: KindRun, Duration: 4, CPUTime: 2, PeakMemory: 20},
		{Tenant: "acme", Kind: KindInstall, Duration: 100},
		{Tenant: "other", Kind: KindRefusal},
	} {
		must(t, log.Add(record))
	}
	want := []Usage{{Tenant: "acme", Runs: 2, Installs: 1, RunTime: 7, CPUTime: 3, PeakMemory: 50}, {Tenant: "other", Refusals: 1}}
	for tenant, want := range map[string][]Usage{AllTenants: want, "other": want[1:], "nobody": nil} {
		if got, err := log.Usage(t.Context(), Filter{Tenant: tenant}); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, %v", tenant, got, err)
		}
	}
}

func TestFloodEvictsOnlyItsOwnKind(t *testing.T) {
	log, restart := open(t, Retention{MaxRecords: 3})
	must(t, log.Add(Record{Tenant: "quiet", Kind: KindRefusal, Detail: "quiet"}))
	must(t, log.Add(Record{Tenant: "loud", Kind: KindAdmin, Detail: "admin"}))
	for i := range 20 {
		if i == 10 {
			log = restart()
		}
		must(t, errors.Join(log.Add(Record{Tenant: "loud", Kind: KindRefusal, Detail: fmt.Sprint(i)}), log.Add(Record{Kind: KindRefusal, Detail: "-"})))
	}
	if got := details(list(t, log, Filter{Tenant: AllTenants})); got != "- 19 - 18 - 17 admin quiet" {
		t.Errorf("kept %q", got)
	}
}

func TestPruneRemovesTheOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, _ := open(t, Retention{MaxAge: time.Hour})
		for range pruneStep + 1 {
			must(t, log.Add(Record{Tenant: "acme", Kind: KindRun, Detail: "old"}))
		}
		time.Sleep(2 * time.Hour)
		must(t, errors.Join(log.Add(Record{Tenant: "acme", Kind: KindRun, Detail: "new"}), log.Prune(t.Context())))
		if got := details(list(t, log, Filter{Tenant: "acme"})); got != "new" {
			t.Errorf("kept %q", got)
		}
	})
}

func TestFieldsAndPagesAreBounded(t *testing.T) {
	log, _ := open(t, Retention{})
	long, hosts := strings.Repeat("я", 1<<15), slices.Repeat([]string{"line\nbreak.example"}, 1000)
	for range 500 {
		must(t, log.Add(Record{Kind: KindRefusal, Subject: "a\xffb", Skill: long, Script: long, Detail: long, ReachedHosts: hosts, RefusedHosts: hosts}))
	}
	page, next, err := log.List(t.Context(), Filter{}, maxPageSize, "")
	must(t, err)
	got := page[0]
	if len(got.Skill) > maxFieldBytes || len(got.Detail) > maxTextBytes || !strings.HasSuffix(got.Skill, "я…") || !utf8.ValidString(got.Subject) {
		t.Errorf("got %q, %q and %d bytes of detail", got.Subject, got.Skill, len(got.Detail))
	}
	kept := len(got.RefusedHosts) - 1
	if diff := cmp.Diff(got.RefusedHosts[kept-1:], []string{"line break.example", fmt.Sprintf("(%d more)", 1000-kept)}); diff != "" || next == "" {
		t.Errorf("a page of %d; hosts: %s", len(page), diff)
	}
}
