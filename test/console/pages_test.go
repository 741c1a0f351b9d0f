package console

import (
	"net/http"
	"strings"
	"testing"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/test/kit/consoletest"
	"github.com/skilld/skilld/test/kit/daemontest"
)

// Each flow has tenants of its own, so that all can share one daemon and one browser.
const flowTenants = `
  acme: {sessions: true, keep: {arguments: true, output: true}}
  globex: {}
  initech: {}
  library: {install: {upload: true, sources: ["skills.example/*"]}}
  careful: {install: {sources: ["skills.example/*"], review: true}}
  hostile: {sessions: true, keep: {arguments: true, output: true}, install: {review: true}}
  large: {}
  verbose: {install: {review: true}}
  fenced: {install: {review: true}}
  other: {}
  new: {}`

func TestPages(t *testing.T) {
	s := startSite(t, daemontest.Options{}, flowTenants)
	for name, flow := range map[string]func(*testing.T, *site){
		"runs": runsFlow, "cancel": cancelFlow, "needs": needsFlow, "skills": skillsFlow, "reviews": reviewsFlow,
		"hostile": hostileFlow, "large": largeFlow, "rights": rightsFlow, "empty": emptyFlow, "keyboard": keyboardFlow,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flow(t, s)
		})
	}
}

func emptyFlow(t *testing.T, s *site) {
	v := s.signIn(t, s.Client)
	v.Toggle("Tenant All tenants")
	v.audit("tenants")
	v.follow("new", "No runs in the last 24 hours", "skillctl mcp")
	v.audit("empty-overview")
	v.follow("Runs", "No runs yet", "skillctl run")
	v.follow("Sessions", "No session is open", "skillctl run --session")
	v.follow("Skills", "No skills yet", "skillctl install")
	v.audit("empty-skills")
	v.follow("Reviews", "Nothing waits for review", "install.review")
	v.follow("Needs", "No run lacks anything")
	v.shows(".tenant summary b", "new")

	for _, page := range []string{"", "runs", "sessions", "skills", "reviews", "needs"} {
		if v.visit(page + "?tenant=shared"); v.Status() != http.StatusOK {
			t.Errorf("for the shared skills, the page %q says: %s", page, v.Text())
		}
	}
	for _, missing := range []string{"nowhere", "runs/none", "skill?name=none", "needs/none", "runs?tenant=none"} {
		if v.visit(missing, "Not found", "Back to"); v.Status() != http.StatusNotFound {
			t.Errorf("%s has the status %d", missing, v.Status())
		}
	}
	v.audit("not-found")
	v.follow("Back to runs", "What agents ran")
}

func keyboardFlow(t *testing.T, s *site) {
	v := s.signIn(t, s.Client)
	tabTo := func(name string) {
		t.Helper()
		for range 30 {
			if v.Press("Tab"); strings.Join(v.Texts(":focus-visible"), "") == name {
				return
			}
		}
		t.Fatalf("the keyboard does not reach %q", name)
	}
	enter := func() { v.Press("Enter") }
	tabTo("Tenant All tenants")
	enter()
	tabTo("new")
	v.Navigate(enter)
	tabTo("Skills")
	v.Navigate(enter)
	tabTo("Skip to the content")
	enter()
	v.Press("Tab")
	v.shows(":focus-visible", "Check for updates")
	v.Navigate(enter)
	v.sees("Skills of new", "Nothing to update")
}

func rightsFlow(t *testing.T, s *site) {
	daemontest.Upload(t, s.operator("other"), "theirs", map[string]string{"a.sh": "true"})
	theirs := runScript(t, s.operator("other"), daemontest.Script("theirs", "a.sh"))
	operator := s.operator("fenced")
	calls := map[string]string{"a.sh": "curl https://api.ours.example"}
	approve(t, operator, daemontest.Upload(t, operator, "ours", calls))
	runScript(t, operator, daemontest.Script("ours", "a.sh"))
	daemontest.Upload(t, operator, "ours", map[string]string{"a.sh": "true"})

	v := s.signIn(t, s.Dial(client.Options{Token: s.Token("fenced", "read", "run", "install", "admin")}))
	for _, page := range []string{"Runs", "Sessions", "Skills", "Reviews", "Needs", "Overview"} {
		v.follow(page, "fenced")
		v.lacks("other", "theirs", "All tenants", "Container pool")
	}
	v.audit("overview-of-an-admin")
	for _, page := range []string{
		"?tenant=other", "runs?tenant=other", "runs/" + theirs.GetRunId(), "skill?name=theirs&of=other",
		"skill/file?name=theirs&of=other&path=a.sh", "session?name=s&of=other", "needs?tenant=other",
	} {
		if v.visit(page); v.Status() != http.StatusForbidden && v.Status() != http.StatusNotFound {
			t.Errorf("another tenant's %s says: %s", page, v.Text())
		}
	}

	v.visit("needs")
	v.follow("api.ours.example", "Only the operator can grant")
	v.shows("main button")
	v.follow("Reviews")
	v.follow("ours", "Only the operator can approve")
	v.shows("main button", "Reject")
	// The button is not what stops an admin.
	v.Eval(`document.querySelectorAll("main form").forEach(f => f.action = f.action.replace("reject", "approve"))`, nil)
	v.follow("Reject", "Not allowed")
	v.follow("Reviews", "ours")
	v.follow("ours")
	v.follow("Reject", "Rejected", "Nothing waits")

	reader := s.signIn(t, s.Dial(client.Options{Token: s.Token("fenced", "read")}))
	reader.shows(".sidebar nav a", "Overview", "Runs", "Sessions", "Skills")
	reader.follow("Skills", "ours")
	reader.lacks("Install skills", "Check for updates")
	reader.follow("ours")
	reader.follow("Grants and needs", "api.ours.example", "no grant gives any")

	// One end user sees neither the tenant's plots nor its runs.
	user := s.signIn(t, s.userOf(t, "fenced", "ann"))
	user.lacks("Failures")
	user.follow("Runs", "No runs yet")
}

func TestPagesLoadUnderATenantsRate(t *testing.T) {
	t.Parallel()
	config := consoletest.Config + "tenants: {paced: {rate: {per_second: 20, burst: 1}}}"
	d := daemontest.Start(t, daemontest.Options{Config: config, NoEngine: true})
	user := consoletest.NewVisitor(t, nil).SignIn(adminOf(d, "paced"))
	for _, page := range []string{"", "static/base.css", "runs", "skills"} {
		if body := user.Get(user.Base+page, http.StatusOK).Body; strings.Contains(body, "past its rate") {
			t.Errorf("the page %q was refused in part:\n%s", page, body)
		}
	}
}
