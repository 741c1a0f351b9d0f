package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

// ctl runs skillctl as the operator, and returns all that it printed.
func ctl(t *testing.T, d *daemontest.Daemon, wantCode int, args ...string) string {
	t.Helper()
	stdout, stderr := d.Skillctl(t, wantCode, args...)
	return stdout + stderr
}

func grantedHosts(t *testing.T, caller *client.Client, skill string) string {
	t.Helper()
	explained, err := caller.Skills.ExplainPolicy(t.Context(), &v1.ExplainPolicyRequest{Skill: skill})
	check(t, err)
	return strings.Join(explained.Hosts, " ")
}

func TestStoredTenantsAndGrantsAreBoundedByTheFile(t *testing.T) {
	const bounded = `ceiling: {network: ["a.example:443"]}`
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: bounded})
	ctx := t.Context()
	ctl(t, d, 0, "tenant", "create", "acme", "--sessions", "--set", "ceiling.memory=2GiB", "--set", "queue=5")
	admin := d.Dial(client.Options{Token: d.Token("acme", "read", "run", "install", "admin")})
	tool := daemontest.Upload(t, admin, "tool", evalScript)

	added := ctl(t, d, 0, "--tenant", "acme", "grant", "add", "--digest", tool.Digest[7:19],
		"--credential", "KEY=a.example:443", "--network", "b.example:443")
	expect.Contains(t, added, tool.Digest, "KEY for a.example:443", "network withheld", "secret not set")
	ctl(t, d, 0, "--tenant", "acme", "grant", "add", "tool", "--network", "a.example:80", "--dry-run")
	grants, err := d.Client.Team.ListGrants(ctx, &v1.ListGrantsRequest{})
	if len(grants.GetGrants()) != 1 || grantedHosts(t, admin, "tool") != "a.example:443" {
		t.Fatalf("the grants are %v, error %v, and give %q", grants, err, grantedHosts(t, admin, "tool"))
	}
	id := grants.Grants[0].Id

	for _, err := range []error{
		errorOf(admin.Team.CreateTenant(ctx, &v1.CreateTenantRequest{Name: "mine"})),
		errorOf(admin.Team.UpdateTenant(ctx, &v1.UpdateTenantRequest{Name: "acme", Settings: "queue: 9"})),
		errorOf(admin.Team.ListTenants(ctx, &v1.ListTenantsRequest{})),
		errorOf(admin.Team.RemoveTenant(ctx, &v1.RemoveTenantRequest{Name: "acme"})),
		errorOf(admin.Team.CreateGrant(ctx, &v1.CreateGrantRequest{Skill: "tool", Settings: "secrets: [KEY]"})),
		errorOf(admin.Team.ListGrants(ctx, &v1.ListGrantsRequest{})),
		errorOf(admin.Team.RemoveGrant(ctx, &v1.RemoveGrantRequest{Id: id})),
	} {
		refused(t, err, fault.ScopeMissing)
	}
	for settings, want := range map[string]string{
		"skills_dirs: [/srv]": "only the configuration file",
		"install: {credentials: {git.example: {token_env: HOME}}}": "only the configuration file",
		"grants: []":           "grant add",
		"sesions: true":        `did you mean "sessions"`,
		"queue: 1\nqueue: 2":   "keep one",
		"a: &a [*a]":           "the settings",
		"[sessions]":           "keys and values",
		"ceiling: {network: }": "has no value",
	} {
		_, err := d.Client.Team.CreateTenant(ctx, &v1.CreateTenantRequest{Name: "bad", Settings: settings})
		refused(t, err, fault.InvalidArgument, want)
	}
	expect.Contains(t, ctl(t, d, 1, "tenant", "create", "shared"), "reserved")
	expect.Contains(t, ctl(t, d, 1, "tenant", "create", "acme"), "NAME_TAKEN")
	expect.Contains(t, ctl(t, d, 1, "tenant", "remove", "default"), "POLICY_DENIED")
	expect.Contains(t, ctl(t, d, 0, "tenant", "set", "acme", "--set", "queue=null", "--set", "ceiling.cpus=2"),
		"{sessions: true, ceiling: {memory: 2GiB, cpus: 2}}")

	// A reload keeps what is stored. Where the file comes to declare the tenant too, it wins.
	d.Reconfigure("")
	if got := grantedHosts(t, admin, "tool"); got != "a.example:443 b.example:443" {
		t.Errorf("with no ceiling the hosts are %q", got)
	}
	d.Reconfigure(`tenants: {acme: {grants: [{source: github.com/acme/skills, secrets: [OTHER]}]}}`)
	status := daemontest.Status(t, d.Client)
	expect.Contains(t, strings.Join(status.Problems, "\n"), "stored tenant acme: the file declares it too")
	if daemontest.Status(t, admin).Caller.Sessions {
		t.Error("the stored settings won over the file's")
	}
	expect.Contains(t, ctl(t, d, 0, "grant", "list"), id, "{source: github.com/acme/skills, secrets: [OTHER]}")
	ctl(t, d, 0, "tenant", "remove", "acme")
	ctl(t, d, 0, "grant", "remove", id)
	if got := grantedHosts(t, admin, "tool"); got != "" {
		t.Errorf("after the grant's removal the hosts are %q", got)
	}
	var actions []string
	for _, record := range records(t, d.Client, &v1.ListRecordsRequest{Kind: v1.RecordKind_RECORD_KIND_ADMIN}) {
		if record.Tenant == "acme" {
			actions = append(actions, record.Action)
		}
	}
	const want = "RemoveGrant RemoveTenant UpdateTenant CreateGrant CreateToken CreateTenant"
	if got := strings.Join(actions, " "); got != want {
		t.Errorf("the audit log has %s", got)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestATenantThatLeftTheFileIsAdoptedOnlyOnRequest(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: "tenants: {old: {}}"})
	member := d.Dial(client.Options{Token: d.Token("old")})
	daemontest.Upload(t, member, "tool", evalScript)
	ctl(t, d, 0, "--tenant", "old", "grant", "add", "tool", "--network", "a.example:443")
	d.Reconfigure("")
	expect.Contains(t, ctl(t, d, 0, "grant", "list"), "there is no tenant old now")
	expect.Contains(t, ctl(t, d, 1, "tenant", "create", "old"), "left tokens, grants, skills", "--adopt")
	ctl(t, d, 0, "tenant", "create", "old", "--adopt")
	if got := grantedHosts(t, member, "tool"); got != "a.example:443" {
		t.Errorf("the adopted tenant's hosts are %q", got)
	}
}

func TestALaterTenantOfARemovedNameGetsNothing(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{})
	ctx := t.Context()
	ctl(t, d, 0, "tenant", "create", "acme", "--sessions", "--keep")
	// This caller has no token, so only the removal itself can end its call.
	acme := d.Dial(client.Options{Tenant: "acme"})
	old := d.Dial(client.Options{Token: d.Token("acme")})
	daemontest.Upload(t, old, "tool", evalScript)
	check(t, errorOf(acme.Admin.SetSecret(ctx, &v1.SetSecretRequest{Name: "KEY", Value: []byte("old value")})))
	ctl(t, d, 0, "--tenant", "acme", "grant", "add", "tool", "--set", "defaults.timeout=5m")
	retried := eval("echo old", func(r *v1.RunScriptRequest) { r.RequestId = "once" })
	first := prints(t, old, retried, "old\n")
	run(t, old, eval("echo x >file; sleep 300 >/dev/null 2>&1 &", func(r *v1.RunScriptRequest) { r.Session = "s" }))
	ended := make(chan error)
	go func() { ended <- errorOf(acme.Skills.RunScript(ctx, eval("sleep 300", in("desk")))) }()
	expect.Eventually(t, "the run starts", func() bool {
		return len(records(t, acme, &v1.ListRecordsRequest{Live: true, Outcome: "running"})) == 1
	})

	ctl(t, d, 0, "tenant", "remove", "acme")
	refused(t, <-ended, fault.Unauthenticated, "removed")
	// The file is the way that checks least.
	d.Reconfigure("tenants: {acme: {sessions: true}}")
	refused(t, errorOf(old.Skills.ListSkills(ctx, &v1.ListSkillsRequest{})), fault.Unauthenticated)
	later := d.Dial(client.Options{Token: d.Token("acme", "read", "run", "install", "admin")})
	for _, listing := range []string{"list", "secret list", "grant list", "session list", "workspace list"} {
		if stdout, _ := d.Skillctl(t, 0, strings.Fields(listing+" --tenant acme")...); stdout != "" {
			t.Errorf("%s shows %s", listing, stdout)
		}
	}
	refused(t, errorOf(later.Records.GetRun(ctx, &v1.GetRunRequest{RunId: first.RunId})), fault.RunNotFound)
	expect.Contains(t, ctl(t, d, 0, "runs", "show", first.RunId), "exited 0", "not kept")
	daemontest.Upload(t, later, "tool", evalScript)
	if again := run(t, later, retried); again.RunId == first.RunId {
		t.Error("the later tenant got the earlier one's reply")
	}
	ctl(t, d, 0, "admin", "gc")
	ctl(t, d, 0, "admin", "verify")
}

func needsOf(t *testing.T, caller *client.Client) map[string]*v1.NeedEntry {
	t.Helper()
	needs := map[string]*v1.NeedEntry{}
	for need, err := range caller.AllNeeds(t.Context(), nil) {
		check(t, err)
		needs[need.Kind+" "+need.Name] = need
	}
	return needs
}

func TestNeedsAreGrantedOnlyAsShown(t *testing.T) {
	d := startWithEval(t, `
hosts: {db.example: 127.0.0.1}
tenants: {other: {}, default: {packages: ahead, defaults: {timeout: 2s}, ceiling: {secrets: [API_TOKEN]}}}`)
	const lookUp = `for h in api.example db.example intranet; do getent hosts $h; done;`
	run(t, d.Client, eval(lookUp))
	run(t, d.Client, eval(lookUp+`echo "No module named 'yaml'; No module named 'made_up'; set API_TOKEN or BIG_KEY" >&2
		no-such-program`))
	run(t, d.Client, eval("sleep 60"))

	needs := needsOf(t, d.Client)
	for name, want := range map[string]string{
		"host api.example": `network: ["api.example:443"]}`, "secret API_TOKEN": "secrets: [API_TOKEN]}",
		"package yaml": "packages: {python: [pyyaml]}}", "limit timeout 2s": "defaults: {timeout: 4s}}",
	} {
		if grant := strings.ToLower(needs[name].GetGrant()); !strings.HasSuffix(grant, strings.ToLower(want)) {
			t.Errorf("%s offers %q", name, grant)
		}
	}
	for name, want := range map[string]string{
		"host db.example": "private", "host intranet": "no public name", "secret BIG_KEY": "ceiling",
		"package made_up": "no well-known package", "program no-such-program": "image",
	} {
		if needs[name] == nil || needs[name].Grant != "" {
			t.Fatalf("%s is %v", name, needs[name])
		}
		expect.Contains(t, ctl(t, d, 1, "needs", "grant", needs[name].Id, "--yes"), want)
	}
	host := needs["host api.example"]
	others := needsOf(t, d.Dial(client.Options{Token: d.Token("other", "admin")}))
	if host.Count != 2 || len(others) > 0 {
		t.Errorf("the count is %d, and another tenant sees %v", host.Count, others)
	}

	expect.Contains(t, ctl(t, d, 1, "needs", "grant", host.Id), host.Grant, "nothing was changed")
	if got := grantedHosts(t, d.Client, "tool"); got != "" {
		t.Fatalf("with no yes, the hosts are %q", got)
	}
	ctl(t, d, 0, "needs", "grant", host.Id, "--yes")
	// The operator is shown that the secret would meet a host.
	expect.Contains(t, ctl(t, d, 1, "needs", "grant", needs["secret API_TOKEN"].Id), "api.example:443", "secret not set")
	ctl(t, d, 0, "needs", "grant", needs["limit timeout 2s"].Id, "--yes")
	ctl(t, d, 0, "needs", "dismiss", needs["host intranet"].Id)
	left := needsOf(t, d.Client)
	if len(left) != len(needs)-3 || grantedHosts(t, d.Client, "tool") != "api.example:443" {
		t.Errorf("the needs left are %v", left)
	}
	refusals := records(t, d.Client, &v1.ListRecordsRequest{Kind: v1.RecordKind_RECORD_KIND_REFUSAL})
	namesHost := func(r *v1.Record) bool { return slices.Contains(r.RefusedHosts, "api.example") }
	if !slices.ContainsFunc(refusals, namesHost) {
		t.Errorf("the refusals are %v", refusals)
	}

	// One skill's flood is bounded, and pushes out no other's.
	daemontest.Upload(t, d.Client, "flood", evalScript)
	for i := range 4 {
		run(t, d.Client, script("flood", "eval.sh", fmt.Sprintf("getent hosts h%d-{1..20}.example", i)))
	}
	if got := len(needsOf(t, d.Client)); got != len(needs)-3+50 {
		t.Errorf("after a flood there are %d needs", got)
	}
}

func TestARunIsExplainedAndFollowed(t *testing.T) {
	d := startWithEval(t, "")
	ctx := t.Context()
	check(t, errorOf(d.Client.Admin.SetSecret(ctx, &v1.SetSecretRequest{Name: "KEY", Value: []byte("open-sesame")})))
	unkept := run(t, d.Client, eval("echo private words"))
	d.Reconfigure("tenants: {default: {keep: {arguments: true, output: true}}}")
	if shown := ctl(t, d, 0, "runs", "show", unkept.RunId); strings.Contains(shown, "private") {
		t.Errorf("by default a run shows %s", shown)
	}

	ada, bob := d.Dial(client.Options{User: "ada"}), d.Dial(client.Options{User: "bob"})
	following, err := ada.Records.FollowRecords(ctx, &v1.FollowRecordsRequest{})
	check(t, err)
	if first, err := following.Recv(); err != nil || len(first.Records) > 0 {
		t.Fatalf("a new user's past is %v, error %v", first, err)
	}
	run(t, bob, eval("true"))
	// It ends long after the time that its record has.
	ran := run(t, ada, eval("sleep 6; seq 9999; echo open-sesame >&2; touch made",
		func(r *v1.RunScriptRequest) { r.Session = "s" }))
	next := run(t, ada, eval("true"))
	var ids []string
	for len(ids) < 2 {
		batch, err := following.Recv()
		check(t, err)
		for _, record := range batch.Records {
			ids = append(ids, record.Id)
		}
	}
	if !slices.Equal(ids, []string{ran.RunId, next.RunId}) {
		t.Errorf("the follower got %q", ids)
	}

	refused(t, errorOf(bob.Records.GetRun(ctx, &v1.GetRunRequest{RunId: ran.RunId})), fault.RunNotFound)
	shown := ctl(t, d, 0, "--user", "ada", "runs", "show", ran.RunId)
	expect.Contains(t, shown, ran.Digest, "timeout=1m", "script ",
		"Session:     s", "Changed:     made", "seq 9999;", "| 9999\n")
	if strings.Contains(shown, "sesame") || strings.Contains(shown, "| 9000\n") {
		t.Errorf("the run shows a secret, or too much: %s", shown)
	}
}

func TestAReviewerReadsWhatWaits(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: `
tenants: {default: {install: {review: true, upload: true, sources: [github.com/acme/*]}}}`})
	ctx, member := t.Context(), d.Dial(client.Options{Token: d.Token("default")})
	first := daemontest.Upload(t, member, "tool", map[string]string{"run.sh": "echo one\n", "gone": "x\n"})
	expect.Contains(t, ctl(t, d, 0, "review", "diff", "tool"), "run.sh: added", "+echo one")
	ctl(t, d, 0, "review", "approve", "tool", first.Digest[7:19])

	second := daemontest.Upload(t, member, "tool", map[string]string{"run.sh": "echo \u202etwo\n", "data": "\x00"})
	expect.Contains(t, ctl(t, d, 0, "review", "diff", "tool"),
		"-echo one\n+echo <U+202E>two", "gone: removed", "data: added\nNOT SHOWN", second.Digest)
	expect.Contains(t, ctl(t, d, 0, "review", "read", "tool", "run.sh"), "two")
	expect.Contains(t, ctl(t, d, 0, "read", "tool", "run.sh"), "one")
	waiting := &v1.ReadSkillFileRequest{Skill: "tool", Digest: second.Digest[:19], Path: "run.sh"}
	refused(t, errorOf(member.Skills.ReadSkillFile(ctx, waiting)), fault.ReviewPending)
	refused(t, errorOf(d.Client.Skills.ReadSkillFile(client.Unprivileged(ctx), waiting)), fault.ReviewPending)

	// A version that was swapped for one whose digest begins alike is not approved in its place.
	ctl(t, d, 0, "review", "reject", "tool", second.Digest[7:19])
	var swapped *v1.Skill
	for i := 0; swapped == nil || swapped.Digest[7] != second.Digest[7]; i++ {
		swapped = daemontest.Upload(t, member, "tool", map[string]string{"run.sh": fmt.Sprint("echo ", i)})
	}
	expect.Contains(t, ctl(t, d, 1, "review", "approve", "tool", second.Digest[7:8]), "CHOICE_NEEDED")

	_, err := member.Skills.Install(ctx, &v1.InstallRequest{Source: "https://git.example/evil/skills.git"})
	refused(t, err, fault.SourceNotAllowed)
	expect.Contains(t, ctl(t, d, 0, "runs", "--kind", "refusal"), "SOURCE_NOT_ALLOWED (from git.example/evil/skills)")
}

func TestStatusShowsAFailedReloadAndStoredRulesOutlastARestart(t *testing.T) {
	d := daemontest.StartProcess(t, daemontest.Options{NoEngine: true})
	d.Skillctl(t, 0, "tenant", "create", "acme")
	acme := d.Dial(client.Options{Tenant: "acme"})
	daemontest.Upload(t, acme, "tool", evalScript)
	d.Skillctl(t, 0, "--tenant", "acme", "grant", "add", "tool", "--network", "a.example:443")
	saysSo := func(want bool) func(*v1.GetStatusResponse) bool {
		return func(status *v1.GetStatusResponse) bool {
			problems := strings.Join(status.GetProblems(), "\n")
			return want == (strings.Contains(problems, "was not reloaded") && strings.Contains(problems, "tenents"))
		}
	}
	d.Reconfigure("tenents: {}")
	d.AwaitStatus("the failure shows", saysSo(true))
	d.Reconfigure("")
	d.AwaitStatus("the failure is gone", saysSo(false))
	d.Kill()
	d.Start()
	if got := grantedHosts(t, d.Dial(client.Options{Tenant: "acme"}), "tool"); got != "a.example:443" {
		t.Errorf("after a restart the hosts are %q", got)
	}
}
