package bench

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/consoletest"
	"github.com/skilld/skilld/test/kit/daemontest"
)

const consoleConfig = consoletest.Config + `
pool: {min: 1}
tenants:
  reviewed: {install: {upload: true, review: true}}
  north: {}
  south: {}
`

// consolePages has each page, and a phrase that shows it to be the right one. OLDEST is the oldest run's id.
var consolePages = [][2]string{
	{"", "north"}, {"?period=1h", "Overview"}, {"?period=7d", "north"}, {"?period=30d", "north"},
	{"runs", "run.sh"}, {"runs?tenant=north", "run.sh"}, {"runs?period=7d", "run.sh"}, {"runs?kind=install", "skill-"},
	{"runs?kind=all", "Runs"},
	{"runs?skill=skill-0", "run.sh"}, {"runs?skill=absent", "absent"}, {"runs?user=user-1", "run.sh"},
	{"runs?outcome=failure", "run.sh"}, {"runs?outcome=timed_out", "run.sh"}, {"runs?outcome=signaled", "Runs"},
	{"runs?outcome=live", "Runs"}, {"runs?skill=skill-0&outcome=failure", "Runs"},
	{"runs?user=user-1&outcome=signaled", "Runs"}, {"runs?tenant=south&user=user-1&skill=absent", "Runs"},
	{"runs/OLDEST", "run.sh"}, {"sessions", "Sessions"}, {"session?name=first", "run.sh"},
	{"skills", "skill-0"}, {"skills?page=skill-4", "skill-40"}, {"skills?q=COMMON", "skill-"},
	{"skill?name=skill-7", "skill-7"}, {"skill/files?name=skill-7", "run.sh"},
	{"skill/versions?name=skill-7", "skill-7"}, {"skill/access?name=skill-7", "skill-7"},
	{"reviews", "waiting"}, {"review?tenant=reviewed&name=waiting", "SKILL.md"}, {"needs", "Needs"},
}

// filledConsole is a daemon with a month of records, and the operator signed in to it.
type filledConsole struct {
	operator, admin *consoletest.Visitor
	blanks          *strings.Replacer
}

// BenchmarkConsole times each page on a large store, and on one with a hundredth of its records and skills.
func BenchmarkConsole(b *testing.B) {
	records := sized(1_000_000, 20_000)
	small, large := fillConsole(b, records/100, 100), fillConsole(b, records, sized(10_000, 200))
	table := results.table(fmt.Sprintf("The console's pages, with %d records", records),
		"Page", "A hundredth, ms", "All, ms", "Ratio", "Ratio for a tenant")
	worst := 0.0
	for _, page := range consolePages {
		var times [4]samples
		for range sized(40, 5) {
			for i, c := range []*filledConsole{small, large} {
				times[i].take(b, func() error { return c.open(c.operator, page[0], page[1]) })
				if !strings.Contains(page[0], "tenant=") {
					times[2+i].take(b, func() error { return c.open(c.admin, page[0], "") })
				}
			}
		}
		grown, forTenant := ratio(times[1].median(), times[0].median()), ""
		if worst = max(worst, grown); len(times[2]) > 0 {
			grown := ratio(times[3].median(), times[2].median())
			worst, forTenant = max(worst, grown), figure(grown)
		}
		table.add("`/"+page[0]+"`", millis(times[0].median()), millis(times[1].median()), figure(grown), forTenant)
	}
	results.atMost("The console's worst page, with 100 times the records and skills", 3, worst, "×")
}

func (c *filledConsole) open(as *consoletest.Visitor, page, phrase string) error {
	answer, err := as.Send(http.MethodGet, as.Base+c.blanks.Replace(page), "")
	whole := answer.Status == http.StatusOK && !strings.Contains(answer.Body, "A part of this page is missing")
	if err == nil && (!whole || !strings.Contains(answer.Body, phrase)) {
		err = fmt.Errorf("/%s gave %d, and must say %q:\n%s", page, answer.Status, phrase, answer.Body)
	}
	return err
}

func fillConsole(b *testing.B, records, skills int) *filledConsole {
	dir := b.TempDir()
	folder, err := database.Open(b.Context(), database.Options{Dir: dir})
	must(b, err)
	oldest := fillRecords(b, folder, records, skills)
	d := &daemon{Process: daemontest.StartProcess(b, daemontest.Options{Config: consoleConfig, DataDir: dir}), b: b}
	d.Client = d.Dial(client.Options{Token: d.Token("default", "read", "run", "install", "admin")})
	installSkills(d, skills)
	daemontest.Upload(b, d.Dial(client.Options{Token: d.Token("reviewed")}), "waiting", nil)
	d.settle()
	return &filledConsole{
		operator: consoletest.NewVisitor(b, nil).SignIn(d.Process.Client),
		admin:    consoletest.NewVisitor(b, nil).SignIn(d.Client),
		// This is the word that most skills have.
		blanks: strings.NewReplacer("OLDEST", oldest, "COMMON", "bada"),
	}
}

// fillRecords stores runs evenly over the last 30 days, closes the folder, and returns the oldest run's id.
// A tenth of the runs are of skill-0, which never fails. A tenth of the others do.
func fillRecords(b *testing.B, folder *database.Folder, count, skills int) (oldest string) {
	const span, batch = 30 * 24 * time.Hour, 10_000
	log, began := audit.New(folder, audit.Retention{MaxRecords: count}), time.Now().Add(-span)
	random := rand.New(rand.NewPCG(1, 2))
	run := func(i int) audit.Record {
		record := log.Stamp(audit.Record{
			Kind: audit.KindRun, Tenant: []string{"default", "default", "north", "south"}[i%4], Subject: "operator",
			Action: "RunScript", Skill: fmt.Sprint("skill-", 1+random.IntN(skills-1)), Script: "scripts/run.sh",
			Digest: "sha256:" + strings.Repeat("5a", 32), Policy: "memory 512MiB, timeout 2m", Outcome: "exited",
			Duration: time.Duration(random.ExpFloat64() * float64(time.Second)),
		})
		record.Time = began.Add(span / time.Duration(count) * time.Duration(i))
		switch {
		case i < 20:
			record.Session = "first"
		case i%10 == 0:
			record.Skill = "skill-0"
		case i%199 == 0:
			record.Outcome = "timed_out"
		case i%11 == 0:
			record.ExitCode = 1
		case i%3 == 0:
			record.User, record.Session = fmt.Sprint("user-", i%7), fmt.Sprint("chat-", i/100)
		}
		if i == 0 {
			oldest = record.ID
		}
		return record
	}
	for from := 0; from < count; from += batch {
		must(b, folder.Audit.Write(b.Context(), func(tx *database.Tx) (err error) {
			for i := from; i < min(from+batch, count) && err == nil; i++ {
				err = log.Append(tx, run(i))
			}
			return err
		}))
	}
	must(b, log.Index(b.Context()))
	must(b, folder.Close())
	return oldest
}
