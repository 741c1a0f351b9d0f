package console

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

func inSession(name string, request *v1.RunScriptRequest) *v1.RunScriptRequest {
	request.Session = name
	return request
}

// grantCredential lets a skill use a secret on the site's git host.
func grantCredential(t *testing.T, operator *client.Client, skill, secret string) {
	t.Helper()
	_, err := operator.Admin.SetSecret(t.Context(), &v1.SetSecretRequest{Name: secret, Value: []byte("a-secret-value")})
	expect.NoError(t, err)
	grant := `{network: ["skills.example:443"], credentials: [{secret: ` + secret + `, hosts: ["skills.example:443"]}]}`
	_, err = operator.Team.CreateGrant(t.Context(), &v1.CreateGrantRequest{Skill: skill, Settings: grant})
	expect.NoError(t, err)
}

func runsFlow(t *testing.T, s *site) {
	acme := s.operator("acme")
	s.git.File("/issues", []byte("3 issues are open\n"))
	daemontest.Upload(t, acme, "tracker", map[string]string{"sync.sh": `
		curl -sS -H "Authorization: Bearer $TOKEN" "https://skills.example/issues" | tee issues.txt
		rm old.txt; curl -sS https://metrics.example/ping`})
	daemontest.Upload(t, acme, "notes", map[string]string{"draft.sh": "", "check.sh": "exit 3", "send.sh": ""})
	grantCredential(t, acme, "tracker", "TOKEN")
	sync := daemontest.Script("tracker", "sync.sh", "--since", "last week")
	sync.Files = []*v1.File{{Path: "old.txt", Content: []byte("old")}}
	runScript(t, acme, sync)
	runScript(t, acme, sync)
	for _, script := range []string{"draft.sh", "check.sh", "send.sh"} {
		runScript(t, acme, inSession("release", daemontest.Script("notes", script)))
	}
	runScript(t, s.userOf(t, "acme", "ann"), inSession("release", daemontest.Script("notes", "send.sh")))

	v := s.signIn(t, s.Client)
	v.sees("Ready", "Slots in use", "Container pool", "acme")
	v.audit("overview")
	v.visit("?tenant=acme", "release")
	v.follow("1 hour")
	v.shows(".plots > :nth-child(-n+2) .figure", "6 in 1 hour", "3 50% of runs")
	v.follow("3 (50%)")
	v.shows("tbody .title", "check.sh", "sync.sh", "sync.sh")

	v.follow("Runs")
	v.shows("tbody .title", "send.sh", "send.sh", "check.sh", "draft.sh", "sync.sh", "sync.sh")
	v.audit("runs")
	v.Fill("User", "ann")
	v.follow("Filter")
	v.shows("tbody .title", "send.sh")
	v.Fill("Skill", "tracker")
	v.follow("Filter", "Nothing matches")
	v.follow("Clear the filters")
	v.follow("sync.sh", "exited 6", `--since "last week"`, "3 issues are open", "Could not resolve host",
		"skills.example:443 reached", "metrics.example refused", "issues.txt written", "old.txt deleted",
		"Credentials TOKEN", "This run lacked: host metrics.example")
	v.shows(".timeline b", "Resolve", "Queue", "Container", "Setup", "Script", "Collect")
	v.lacks("a-secret-value")
	// The other run's use is not among them.
	v.shows("li:has(> .mono + .dim)", "TOKEN: GET /issues to skills.example:443")
	v.audit("run")

	runScript(t, acme, &v1.RunScriptRequest{Program: &v1.RunScriptRequest_Command{Command: "true"}})
	v.follow("Runs", "true own code")
	v.Fill("Show", "admin")
	v.follow("Filter")
	v.follow("CreateGrant", "skills.example:443", "operator")

	v.follow("Sessions", "ann")
	v.audit("sessions")
	v.visit("runs?tenant=acme")
	v.follow("check.sh", "exited 3")
	v.follow("release")
	v.shows("tbody .title", "draft.sh", "check.sh", "send.sh")
	v.audit("session")
}

// startSlowRun asks for a run that goes on until it is cancelled. Its error then comes on the channel.
func startSlowRun(t *testing.T, as *client.Client) <-chan error {
	daemontest.Upload(t, as, "slow", map[string]string{"wait.sh": "sleep infinity"})
	request := daemontest.Script("slow", "wait.sh")
	request.Limits = &v1.Limits{Timeout: durationpb.New(4 * expect.Timeout)}
	ended := make(chan error, 1)
	go func() {
		_, err := as.Skills.RunScript(t.Context(), request)
		ended <- err
	}()
	return ended
}

func cancelFlow(t *testing.T, s *site) {
	v := s.signIn(t, s.Client)
	v.visit("runs?tenant=globex", "No runs yet", "Live")
	ended := startSlowRun(t, s.operator("globex"))
	// The list is not loaded again: its script brings the run.
	v.Await("running")
	v.Toggle("Live")
	v.sees("Paused")
	v.follow("wait.sh", "running", "The phases show here when the run ends")
	v.audit("run-in-progress")
	v.follow("Cancel run", "The run was cancelled")
	expect.Refused(t, <-ended, fault.Cancelled)
	expect.Eventually(t, "the page to show the end", func() bool {
		return fmt.Sprint(v.Texts("h1 .badge")) == "[cancelled]"
	})
	v.shows("main button")
}

func needsFlow(t *testing.T, s *site) {
	initech := s.operator("initech")
	version := daemontest.Upload(t, initech, "weather", map[string]string{
		"get.sh": "curl -s https://api.weather.example; curl -s https://ads.example; curl -s http://intranet",
	})
	runScript(t, initech, daemontest.Script("weather", "get.sh"))
	hosts := func() string {
		policy, err := initech.Skills.ExplainPolicy(t.Context(), &v1.ExplainPolicyRequest{Skill: "weather"})
		expect.NoError(t, err)
		return fmt.Sprint(policy.GetHosts())
	}

	// With no tenant chosen, the grant must still go to the need's own.
	v := s.signIn(t, s.Client)
	v.follow("Needs", "initech")
	v.audit("needs")
	v.follow("intranet", "There is nothing to grant", "no public name")
	v.shows("main button", "Dismiss")
	v.follow("Dismiss", "Dismissed")
	v.lacks("intranet")
	v.follow("api.weather.example", version.GetDigest(), "api.weather.example:443")
	v.audit("need")
	if got := hosts(); got != "[]" {
		t.Errorf("before the grant is made, the skill reaches %s", got)
	}
	v.follow("Make this grant", "Granted", "ads.example")
	v.lacks("api.weather.example")
	if got := hosts(); got != "[api.weather.example:443]" {
		t.Errorf("the skill reaches %s", got)
	}
	v.follow("ads.example")
	v.follow("weather", "What its runs lacked", "ads.example", "network api.weather.example:443")
	v.audit("skill-access")
}
