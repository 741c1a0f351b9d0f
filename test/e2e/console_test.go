package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/consoletest"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestConsoleOverTLSActsAsTheClientCertificate(t *testing.T) {
	authority := issue(t, "authority", nil)
	config := consoletest.Config +
		fmt.Sprintf("tls: {cert: %q, key: %[1]q, client_ca: %q}\n", issue(t, "server", authority).file, authority.file)
	d := daemontest.Start(t, daemontest.Options{
		NoEngine: true, Listen: []string{"127.0.0.1:0"},
		Config: config + "tenants: {acme: {certificates: [{common_name: agent, scopes: [read]}]}}",
	})
	skill := daemontest.Upload(t, d.Dial(client.Options{Tenant: "acme"}), "of-acme", nil)
	agent := d.Dial(client.Options{
		Address: d.Addresses()[1].Address, CAFile: authority.file, CertFile: issue(t, "agent", authority).file,
	})
	secure := &tls.Config{RootCAs: x509.NewCertPool()}
	secure.RootCAs.AddCert(authority.certificate)
	user := consoletest.NewVisitor(t, &http.Transport{TLSClientConfig: secure}).SignIn(agent)
	expect.Contains(t, user.Base, "https://")
	expect.Contains(t, user.Get(user.Base+"skills", http.StatusOK).Body, "of-acme")
	user.Expect(http.StatusForbidden, http.MethodPost, user.Base+"skill/rollback", "name=of-acme&digest="+skill.Digest)

	d.Reconfigure(config + "tenants: {acme: {}}")
	user.Get(user.Base+"skills", http.StatusUnauthorized)
}

func TestRunsAreCountedAndFilteredByFailureAndSession(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{})
	ctx := t.Context()
	create := func() *client.Client {
		_, err := d.Client.Team.CreateTenant(ctx, &v1.CreateTenantRequest{Name: "acme", Settings: "{sessions: true, own_code: true}"})
		check(t, err)
		return d.Dial(client.Options{Token: d.Token("acme")})
	}
	acme := create()
	for _, asked := range []struct {
		as            *client.Client
		session, code string
	}{{acme, "chat", "exit 0"}, {acme, "chat", "exit 3"}, {acme, "", "exit 0"}, {d.Client, "own", "exit 0"}} {
		run(t, asked.as, &v1.RunScriptRequest{
			Session: asked.session, Program: &v1.RunScriptRequest_Command{Command: "sh"}, Args: []string{"-c", asked.code},
		})
	}
	activity, err := d.Client.Records.GetActivity(ctx, &v1.GetActivityRequest{Period: durationpb.New(time.Hour)})
	check(t, err)
	if got := activity.Tenants[0]; got.Tenant != "acme" || got.Total.Runs != 3 || got.Total.Failures != 1 ||
		got.Total.Median.AsDuration() <= 0 || len(got.Points) != 60 || activity.All.Total.Runs != 4 {
		t.Errorf("got %v", activity)
	}
	for want, args := range map[int][]string{
		1: {"runs", "--failed"}, 2: {"runs", "--session", "chat"},
	} {
		if printed, _ := d.Skillctl(t, 0, args...); strings.Count(printed, "exited") != want || !strings.Contains(printed, "exited 3") {
			t.Errorf("%q printed\n%s", args, printed)
		}
	}
	printed, _ := d.Skillctl(t, 0, "activity", "--last", "7d")
	expect.Contains(t, printed, "acme", "default", "P95")
	printed, _ = d.Skillctl(t, 0, "session", "list", "--all-tenants")
	expect.Contains(t, strings.Join(strings.Fields(printed), " "), "acme chat", "default own")
	if listed, err := acme.Sessions.ListSessions(ctx, &v1.ListSessionsRequest{AllTenants: true}); len(listed.GetSessions()) != 1 {
		t.Errorf("a tenant lists %v, %v", listed, err)
	}

	_, err = acme.Records.GetActivity(client.ForUser(ctx, "ada"), &v1.GetActivityRequest{})
	refused(t, err, fault.ScopeMissing)
	_, err = acme.Records.GetActivity(ctx, &v1.GetActivityRequest{Period: durationpb.New(91 * 24 * time.Hour)})
	refused(t, err, fault.InvalidArgument)
	_, err = d.Client.Team.RemoveTenant(ctx, &v1.RemoveTenantRequest{Name: "acme"})
	check(t, err)
	if activity, err = create().Records.GetActivity(ctx, &v1.GetActivityRequest{}); err != nil || activity.All.Total.Runs > 0 {
		t.Errorf("a later tenant of the name gets %v, %v", activity, err)
	}
}

func TestAnInspectionListsPackages(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	daemontest.Upload(t, d.Client, "plots", map[string]string{
		"SKILL.md":         "---\nname: plots\ndescription: Plots.\n---\n```sh\npip install seaborn\n```\n",
		"requirements.txt": "pandas>=2\n", "package.json": `{"dependencies": {"left-pad": "1"}}`,
		"scripts/plot.py": "import pandas, yaml, unheard_of\n",
	})
	report, err := d.Client.Skills.InspectSkill(t.Context(), &v1.InspectSkillRequest{Skill: "plots"})
	check(t, err)
	var got []string
	for _, found := range report.Packages {
		got = append(got, strings.ToLower(found.Value))
	}
	if slices.Sort(got); !slices.Equal(got, []string{"npm left-pad@1", "python pandas>=2", "python pyyaml", "python seaborn"}) {
		t.Errorf("got %q", got)
	}
}
