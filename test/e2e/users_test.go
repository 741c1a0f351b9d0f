package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
)

const ada, bob = "ada@acme.example", "auth0|123"

// twoUsers returns ada, who is confined by a header, and bob, who is confined by a token.
func twoUsers(t *testing.T, d *daemontest.Daemon) (asAda, asBob *client.Client) {
	t.Helper()
	created, err := d.Client.Admin.CreateToken(t.Context(), &v1.CreateTokenRequest{User: new(bob)})
	check(t, err)
	return d.Dial(client.Options{Token: d.Token("default"), User: ada}), d.Dial(client.Options{Token: created.Token})
}

func TestConfinementOnlyNarrows(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	ctx := t.Context()
	asAda, asBob := twoUsers(t, d)
	whoIs := func(ctx context.Context, caller *client.Client) (string, error) {
		status, err := caller.Status.GetStatus(ctx, &v1.GetStatusRequest{})
		who := status.GetCaller()
		return fmt.Sprint(who.GetUser(), who.GetScopes(), who.GetOperator(), status.GetHost() != nil), err
	}
	is := func(ctx context.Context, caller *client.Client, user string) {
		t.Helper()
		if got, err := whoIs(ctx, caller); got != user+"[read run] false false" {
			t.Errorf("%s is %s: %v", user, got, err)
		}
	}
	is(ctx, asAda, ada)
	is(ctx, asBob, bob)
	is(client.ForUser(ctx, bob), asBob, bob)
	admin := d.Dial(client.Options{Token: d.Token("default", "read", "run", "install", "admin")})
	for _, user := range []string{
		"f81d4fae-7dec-11d0-a765-00a0c91e6bf6", "o'neil+x@acme.example", `ACME\ada`, "https://id.example/u/1", "*",
		strings.Repeat("u", 255),
	} {
		is(client.ForUser(ctx, user), d.Client, user)
		is(client.ForUser(ctx, user), admin, user)
	}
	for _, user := range []string{"", " ", "ada ", "a,b", "josé", "a\nb", strings.Repeat("u", 256)} {
		_, err := whoIs(client.ForUser(ctx, user), d.Client)
		refused(t, err, fault.InvalidArgument, "user's name")
		_, err = whoIs(client.ForUser(ctx, user), asBob)
		refused(t, err, fault.InvalidArgument, "user's name")
		_, err = d.Client.Admin.CreateToken(ctx, &v1.CreateTokenRequest{User: &user})
		refused(t, err, fault.InvalidArgument, "user's name")
	}
	_, err := whoIs(client.ForUser(ctx, ada), asBob)
	refused(t, err, fault.ScopeMissing, "cannot name another")
	_, err = whoIs(client.ForUser(client.ForUser(ctx, ada), bob), d.Client)
	refused(t, err, fault.ScopeMissing, "cannot name another")

	_, err = admin.Admin.CreateToken(client.ForUser(ctx, ada), &v1.CreateTokenRequest{})
	refused(t, err, fault.ScopeMissing, "confined")
	_, err = asAda.Skills.RemoveSkill(ctx, &v1.RemoveSkillRequest{Skill: "tool"})
	refused(t, err, fault.ScopeMissing, "confined")
	_, err = d.Client.Admin.VerifyStore(client.ForUser(ctx, ada), &v1.VerifyStoreRequest{})
	refused(t, err, fault.ScopeMissing)
	_, err = admin.Admin.CreateToken(ctx, &v1.CreateTokenRequest{User: new(ada), Scopes: []string{"admin"}})
	refused(t, err, fault.InvalidArgument, "admin")
	// Only a token that says so lets a user install.
	trusted, err := admin.Admin.CreateToken(ctx, &v1.CreateTokenRequest{User: new(ada), Scopes: []string{"install"}})
	check(t, err)
	daemontest.Upload(t, d.Dial(client.Options{Token: trusted.Token}), "tool", nil)
}

func TestUsersHaveTheirOwnRecordsAndRequestIDs(t *testing.T) {
	d := startWithEval(t, "")
	ctx, product := t.Context(), d.Dial(client.Options{Token: d.Token("default")})
	asAda, asBob := twoUsers(t, d)
	withID := func(id string) func(*v1.RunScriptRequest) {
		return func(request *v1.RunScriptRequest) { request.RequestId = id }
	}
	outputs := map[string]bool{}
	for i, caller := range []*client.Client{asAda, asBob, product} {
		same := eval("cat /proc/sys/kernel/random/uuid", withID("same"))
		first, again := run(t, caller, same), run(t, caller, same)
		if first.Replayed || outputs[string(first.Stdout)] ||
			!again.Replayed || !slices.Equal(first.Stdout, again.Stdout) {
			t.Errorf("caller %d got %v, and then %v", i, first, again)
		}
		outputs[string(first.Stdout)] = true
		prints(t, caller, eval(fmt.Sprint("echo ", i), withID("differs")), fmt.Sprintln(i))
	}
	runFails(t, asAda, script("absent", "x.sh"), fault.SkillNotFound)
	running := converse(t, asAda, eval(waitForStdin))

	lists := func(caller *client.Client, request *v1.ListRecordsRequest, want ...string) {
		t.Helper()
		var got []string
		for _, record := range records(t, caller, request) {
			got = append(got, record.User)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%v lists the records of %q, want %q", request, got, want)
		}
	}
	lists(asAda, &v1.ListRecordsRequest{}, ada, ada, ada, ada)
	lists(asBob, &v1.ListRecordsRequest{}, bob, bob)
	lists(asBob, &v1.ListRecordsRequest{Live: true})
	lists(product, &v1.ListRecordsRequest{Kind: v1.RecordKind_RECORD_KIND_RUN}, ada, "", "", bob, bob, ada, ada)
	lists(product, &v1.ListRecordsRequest{User: new(bob)}, bob, bob)
	lists(d.Client, &v1.ListRecordsRequest{User: new(ada), Live: true}, ada)

	_, err := asAda.PutWorkspaceFiles(ctx, "w", daemontest.Files(map[string]string{"note": "12345"}))
	check(t, err)
	sums := func(caller *client.Client, user *string, want string) {
		t.Helper()
		usage, err := caller.Records.GetUsage(ctx, &v1.GetUsageRequest{User: user})
		check(t, err)
		sum := usage.Tenants[0]
		if got := fmt.Sprint(sum.Runs, sum.Installs, sum.Refusals, sum.StoredBytes); got != want {
			t.Errorf("the runs, installs, refusals and bytes are %s, want %s", got, want)
		}
	}
	sums(asAda, nil, "3 0 1 5")
	sums(asBob, nil, "2 0 0 0")
	sums(product, new(ada), "3 0 1 5")
	_, err = asBob.Records.GetUsage(ctx, &v1.GetUsageRequest{User: new(ada)})
	refused(t, err, fault.ScopeMissing)
	_, err = asBob.Records.ListRecords(ctx, &v1.ListRecordsRequest{User: new(ada)})
	refused(t, err, fault.ScopeMissing)

	cancel := func(caller *client.Client) error {
		live := records(t, product, &v1.ListRecordsRequest{Live: true})
		_, err := caller.Records.CancelRun(ctx, &v1.CancelRunRequest{RunId: live[0].Id})
		return err
	}
	refused(t, cancel(asBob), fault.RunNotFound)
	check(t, cancel(asAda))
	refused(t, <-running.ended, fault.Cancelled)
	running = converse(t, asBob, eval(waitForStdin))
	check(t, cancel(product))
	refused(t, <-running.ended, fault.Cancelled)
}

func TestToolsActAsTheirCallersUser(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	asAda, asBob := twoUsers(t, d)
	// The state names a workspace, and must not say whose.
	started, err := asAda.Tools.StartConversation(t.Context(), &v1.StartConversationRequest{Workspace: "w"})
	check(t, err)
	call := func(caller *client.Client, tool, arguments string) string {
		result, err := caller.Tools.CallTool(t.Context(),
			&v1.CallToolRequest{State: started.State, Name: tool, ArgumentsJson: arguments})
		check(t, err)
		return result.Text
	}
	call(asAda, "write_workspace_file", `{"path": "note", "content": "for ada alone"}`)
	for caller, want := range map[*client.Client]bool{asAda: true, asBob: false, d.Client: false} {
		text := call(caller, "read_workspace_file", `{"path": "note"}`)
		if strings.Contains(text, "ada alone") != want {
			t.Errorf("%v read %q", daemontest.Status(t, caller).Caller, text)
		}
	}
}

func TestNoMethodShowsOrTouchesAnotherUsersThings(t *testing.T) {
	d := startWithEval(t, "")
	asAda, _ := twoUsers(t, d)
	asBob := metadata.AppendToOutgoingContext(client.ForUser(t.Context(), bob),
		client.AuthorizationKey, "Bearer "+d.Token("default", "read", "run", "install", "admin"))
	connection, err := grpc.NewClient(d.Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	defer connection.Close()

	const note = "for ada alone\n"
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(note)))
	probe := func(runID string) (failures []string) {
		for _, method := range slices.Sorted(slices.Values(everyMethod())) {
			if !strings.HasPrefix(method, "/skilld.") {
				continue
			}
			answer, err := firstAnswer(asBob, t, connection, method, map[string]string{
				"skill": "tool", "query": "tool", "digest": digest, "workspace": "w", "path": "note", "run_id": runID,
			})
			if strings.Contains(answer, ada) || strings.Contains(answer, "ada alone") ||
				strings.Contains(answer, runID) {
				t.Errorf("%s shows %s", method, answer)
			}
			if strings.Contains(method, "Content") {
				method += answer
			}
			failures = append(failures, strings.ReplaceAll(fmt.Sprint(method, " ", err), runID, "RUN"))
		}
		return failures
	}
	before := probe("madeuprun")

	files := daemontest.Files(map[string]string{"note": note})
	files[0].Info.Digest = digest
	_, err = asAda.PutWorkspaceFiles(t.Context(), "w", files)
	check(t, err)
	check(t, asAda.UploadMissingContent(t.Context(), files))
	running := converse(t, asAda, eval(waitForStdin))
	for i, after := range probe(records(t, asAda, &v1.ListRecordsRequest{Live: true})[0].Id) {
		if after != before[i] {
			t.Errorf("before: %s\nafter: %s", before[i], after)
		}
	}
	running.stdin.Close()
	check(t, <-running.ended)

	byDigest := eval("cat note")
	byDigest.Files = []*v1.File{{Path: "note", Digest: digest, Size: int64(len(note))}}
	prints(t, asAda, byDigest, note)
	runFails(t, d.Dial(client.Options{User: bob}), byDigest, fault.ContentNotFound)
	download := func(caller *client.Client) error {
		stream, err := caller.Content.DownloadContent(t.Context(),
			&v1.DownloadContentRequest{Digest: digest, Size: int64(len(note))})
		check(t, err)
		_, err = stream.Recv()
		return err
	}
	check(t, download(asAda))
	refused(t, download(d.Dial(client.Options{User: bob})), fault.ContentNotFound)
}
