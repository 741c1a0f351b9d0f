package faults

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

// populatedConfig lets nothing of a fixture expire. Its digest is that of the
// skill "eval", which no release may compute otherwise.
const populatedConfig = `
pool: {min: 1}
audit: {retention: 9999d}
tenants:
  default: {workspace: {idle_expiry: 9999d}, session_limits: {lifetime: 9999d, idle_expiry: 9999d}, ` + mayFetch + `}
  acme: {grants: [{digest: "sha256:5e6cade006ed9a625aa393b373b09e8d6abea5ecefb5b93c4dce339a016693e5", secrets: [PASSWORD]}]}
  careful: {install: {review: true}}
`

// fixtureRequestID names the run that populate makes. The released fixtures hold it, so it cannot change.
const fixtureRequestID = "furnished"

// fixtureUser is in the fixtures from format 3 on.
const fixtureUser = "auth0|123"

// populate gives a daemon every kind of record that is meant to last, and
// returns its tokens, one a line: a tenant's, and a user's. The daemon must have
// populatedConfig, and is started here.
func populate(t *testing.T, d *daemon) (tokens string) {
	t.Helper()
	ctx := t.Context()
	server := serveGit(d)
	d.Config += "network: {ca_file: ca.pem}\n"
	d.Start()
	installEval(t, d.Client)
	for _, version := range []string{"old", "new"} {
		expect.NoError(t, upload(ctx, d.Client, "notes", tree{"version": version}))
	}
	repo := server.Repo("acme/cloned", sourcetest.Files(tree{}.asSkill("cloned")))
	_, err := d.Client.Skills.Install(ctx, &v1.InstallRequest{Source: repo.URL})
	expect.NoError(t, err)
	expect.NoError(t, upload(ctx, d.Dial(client.Options{Tenant: "careful"}), "waiting", tree{"version": "unseen"}))
	daemontest.Prints(t, d.Client, evalIn("desk", fixtureRequestID, "mkdir -m 700 empty; echo 'echo tool' >tool; chmod 755 tool; ln -s tool link"), "")
	daemontest.Prints(t, d.Client, inSession("echo 1 >a; echo 2 >/tmp/b; echo 3 >~/c; sleep 1000 &"), "")

	acme := d.Dial(client.Options{Tenant: "acme"})
	installEval(t, acme)
	_, err = acme.Admin.SetSecret(ctx, &v1.SetSecretRequest{Name: "PASSWORD", Value: []byte("not a real password")})
	expect.NoError(t, err)
	created, err := acme.Admin.CreateToken(ctx, &v1.CreateTokenRequest{Label: "kept", Scopes: []string{"read", "run"}})
	expect.NoError(t, err)
	expect.Refused(t, upload(ctx, d.Dial(client.Options{Token: created.Token}), "forbidden", nil), fault.ScopeMissing)
	users, err := acme.Admin.CreateToken(ctx, &v1.CreateTokenRequest{User: new(fixtureUser)})
	expect.NoError(t, err)
	user := d.Dial(client.Options{Token: users.Token})
	daemontest.Prints(t, user, evalIn("", fixtureRequestID+" by a user", "true"), "")
	populateTeam(t, d)
	populateCredential(t, d, server)
	return created.Token + "\n" + users.Token
}

func inSession(code string) *v1.RunScriptRequest {
	request := eval(code)
	request.Session = "kept"
	return request
}

// populateTeam stores a tenant with a grant and a run that lacked a host, and removes another tenant.
func populateTeam(t *testing.T, d *daemon) {
	t.Helper()
	d.skillctl(0, "tenant", "create", "gone")
	d.skillctl(0, "tenant", "remove", "gone")
	d.skillctl(0, "tenant", "create", "stored", "--keep")
	stored := d.Dial(client.Options{Tenant: "stored"})
	installEval(t, stored)
	d.skillctl(0, "--tenant", "stored", "grant", "add", "eval", "--network", "granted.example:443")
	daemontest.Prints(t, stored, eval("getent hosts lacked.example; echo kept"), "kept\n")
}

// populateCredential stores the record of a credential's use.
func populateCredential(t *testing.T, d *daemon, server *sourcetest.Server) {
	t.Helper()
	const host = sourcetest.Host + ":443"
	server.File("/me", []byte("welcome\n"))
	d.skillctl(0, "tenant", "create", "bound")
	bound := d.Dial(client.Options{Tenant: "bound"})
	installEval(t, bound)
	_, err := bound.Admin.SetSecret(t.Context(), &v1.SetSecretRequest{Name: "TOKEN", Value: []byte("not-a-real-token")})
	expect.NoError(t, err)
	d.skillctl(0, "--tenant", "bound", "grant", "add", "eval", "--network", host, "--credential", "TOKEN="+host)
	daemontest.Prints(t, bound, eval(`curl -sS -H "Authorization: Bearer $TOKEN" https://`+host+"/me"), "welcome\n")
	expect.Eventually(t, "the use is recorded", func() bool {
		uses, err := bound.Records.ListRecords(t.Context(), &v1.ListRecordsRequest{Kind: v1.RecordKind_RECORD_KIND_CREDENTIAL})
		expect.NoError(t, err)
		return len(uses.Records) > 0
	})
}

// checkTeam uses what populateTeam stored. It comes after a collection, which ends a need and a
// run's output once they are old, so it looks for neither.
func checkTeam(t *testing.T, d *daemon) {
	t.Helper()
	if tenants := d.skillctl(0, "tenant", "list"); strings.Contains(tenants, "gone") {
		t.Errorf("a removed tenant is back: %s", tenants)
	}
	expect.Contains(t, d.skillctl(0, "--tenant", "stored", "policy", "explain", "eval"), "granted.example:443")
	stored := d.Dial(client.Options{Tenant: "stored"})
	runs, err := stored.Records.ListRecords(t.Context(), &v1.ListRecordsRequest{Kind: v1.RecordKind_RECORD_KIND_RUN})
	if len(runs.GetRecords()) != 1 {
		t.Fatalf("the stored tenant's runs are %v, error %v", runs, err)
	}
	expect.Contains(t, d.skillctl(0, "runs", "show", runs.Records[0].Id), "Took:", "host lacked.example")
}

// checkUser uses the token, the record and the request id that populate gave a user.
func checkUser(t *testing.T, d *daemon, token string) {
	t.Helper()
	user := d.Dial(client.Options{Token: token})
	if caller := daemontest.Status(t, user).Caller; caller.User != fixtureUser {
		t.Errorf("the user's token gives %v", caller)
	}
	const requestID = fixtureRequestID + " by a user"
	if got := outcomes(t, user); !maps.Equal(got, map[string]string{requestID: "exited"}) {
		t.Errorf("the user's runs are %q", got)
	}
	_, err := user.Skills.RunScript(t.Context(), evalIn("", requestID, "another request"))
	expect.Refused(t, err, fault.RequestIDReused)
}

// checkPopulated uses all that populate stored.
func checkPopulated(t *testing.T, d *daemon, tokens string) {
	t.Helper()
	ctx, began := t.Context(), time.Now().Format("2006-01-02T15:04:05.000Z07:00")
	// The records come first, since what follows adds to them.
	kinds := map[v1.RecordKind]bool{}
	for record, err := range d.Client.AllRecords(ctx, &v1.ListRecordsRequest{}) {
		expect.NoError(t, err)
		kinds[record.Kind] = true
	}
	// Format 3 brought users, sessions, stored tenants and credentials.
	token, usersToken, fromFormat3 := strings.Cut(strings.TrimSpace(tokens), "\n")
	if !fromFormat3 {
		kinds[v1.RecordKind_RECORD_KIND_CREDENTIAL] = true
	}
	if len(kinds) != len(v1.RecordKind_name)-1 || outcomes(t, d.Client)[fixtureRequestID] != "exited" {
		t.Errorf("the audit log has the kinds %v, and the runs %q", kinds, outcomes(t, d.Client))
	}
	_, err := d.Client.Skills.RunScript(ctx, evalIn("desk", fixtureRequestID, "another request"))
	expect.Refused(t, err, fault.RequestIDReused)
	d.skillctl(0, "admin", "gc")
	d.verify()
	checkStoredBytes(t, d, "acme", "eval")
	checkStoredBytes(t, d, "careful", "waiting")

	history, err := d.Client.Skills.ListVersions(ctx, &v1.ListVersionsRequest{Skill: "notes"})
	expect.NoError(t, err)
	var versions []string
	for _, version := range history.Versions {
		file, err := d.Client.Skills.ReadSkillFile(ctx, &v1.ReadSkillFileRequest{Skill: "notes", Digest: version.Digest, Path: "version"})
		expect.NoError(t, err)
		versions = append(versions, string(file.Content))
	}
	if !slices.Equal(versions, []string{"new", "old"}) || history.CurrentDigest != history.Versions[0].Digest {
		t.Errorf("the history has %q: %v", versions, history)
	}
	cloned, err := d.Client.Skills.LoadSkill(ctx, &v1.LoadSkillRequest{Skill: "cloned"})
	if origin := cloned.GetSkill().GetOrigin(); origin.GetSource() != sourcetest.Host+"/acme/cloned" || origin.Commit == "" {
		t.Errorf("the cloned skill's origin is %v, error %v", origin, err)
	}
	expect.Contains(t, d.skillctl(0, "search", "--local", "notes"), "What notes does.")
	daemontest.Prints(t, d.Client, evalIn("desk", "", "stat -c %a empty tool; readlink link; ./link"), "700\n755\ntool\ntool\n")
	// Its files have a time from before this test, and after the first release.
	daemontest.Prints(t, d.Client, evalIn("desk", "", "find tool -newermt 2025-01-01 ! -newermt "+began), "tool\n")

	withToken := d.Dial(client.Options{Token: token})
	daemontest.Prints(t, withToken, eval(`[ "$PASSWORD" = 'not a real password' ] && echo known`), "known\n")
	expect.Refused(t, upload(ctx, withToken, "forbidden", nil), fault.ScopeMissing)
	if fromFormat3 {
		checkUser(t, d, usersToken)
		checkTeam(t, d)
		// Format 4 moved a run's session into a column.
		expect.Contains(t, d.skillctl(0, "runs", "--session", "kept"), "eval", "exited")
		if back := daemontest.Prints(t, d.Client, inSession("cat a /tmp/b ~/c"), "1\n2\n3\n").Session; len(back.LostProcesses)+len(back.Processes) != 1 {
			t.Errorf("the session came back as %v", back)
		}
	}

	careful := d.Dial(client.Options{Tenant: "careful"})
	reviews, err := careful.Admin.ListReviews(ctx, &v1.ListReviewsRequest{})
	if len(reviews.GetReviews()) != 1 {
		t.Fatalf("the reviews are %v, error %v", reviews, err)
	}
	_, err = careful.Admin.ApproveSkill(ctx, &v1.ApproveSkillRequest{Skill: "waiting", Digest: reviews.Reviews[0].Skill.Digest})
	expect.NoError(t, err)
	if files, err := readSkill(ctx, careful, "waiting"); !maps.Equal(files, tree{"version": "unseen"}.asSkill("waiting")) {
		t.Errorf("the approved skill has %q, error %v", files, err)
	}
}

// checkStoredBytes compares what counts against a tenant's storage with the one version that it has.
func checkStoredBytes(t *testing.T, d *daemon, tenant, name string) {
	t.Helper()
	caller := d.Dial(client.Options{Tenant: tenant})
	history, err := caller.Skills.ListVersions(t.Context(), &v1.ListVersionsRequest{Skill: name})
	expect.NoError(t, err)
	usage, err := caller.Records.GetUsage(t.Context(), &v1.GetUsageRequest{})
	expect.NoError(t, err)
	if got, want := usage.Tenants[0].StoredBytes, history.Versions[0].SizeBytes; got != want || want == 0 {
		t.Errorf("%s stores %d bytes, and its skill has %d", tenant, got, want)
	}
}
