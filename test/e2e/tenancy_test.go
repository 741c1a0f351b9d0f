package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

// fillIn sets each text field that values names, also in the messages that open a stream.
func fillIn(message protoreflect.Message, values map[string]string) {
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		value, known := values[strings.TrimSuffix(string(field.Name()), "s")]
		switch {
		case field.Kind() == protoreflect.MessageKind && (field.Name() == "start" || field.Name() == "run"):
			fillIn(message.Mutable(field).Message(), values)
		case !known || field.Kind() != protoreflect.StringKind:
		case field.IsList():
			message.Mutable(field).List().Append(protoreflect.ValueOfString(value))
		default:
			message.Set(field, protoreflect.ValueOfString(value))
		}
	}
}

// firstAnswer calls any method of the API with a request that is filled in from values.
func firstAnswer(ctx context.Context, t *testing.T, connection *grpc.ClientConn, method string, values map[string]string) (string, error) {
	t.Helper()
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(method[1:], "/", ".")))
	check(t, err)
	described := found.(protoreflect.MethodDescriptor)
	request, response := dynamicpb.NewMessage(described.Input()), dynamicpb.NewMessage(described.Output())
	fillIn(request, values)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := connection.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	check(t, err)
	_ = stream.SendMsg(request)
	check(t, stream.CloseSend())
	err = stream.RecvMsg(response)
	return response.String(), err
}

func TestNoMethodShowsOrTouchesAnotherTenantsThings(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{Config: twoTenants})
	all := []string{"read", "run", "install", "admin"}
	acme := d.Dial(client.Options{Token: d.Token("acme", all...)})
	asRival := metadata.AppendToOutgoingContext(t.Context(), client.AuthorizationKey, "Bearer "+d.Token("rival", all...))
	connection, err := grpc.NewClient(d.Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	defer connection.Close()

	const note = "for acme alone\n"
	content := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(note)))
	probe := func(digest, runID, tokenID string) (failures []string) {
		hide := strings.NewReplacer(digest, "DIGEST", digest[:19], "DIGEST", runID, "RUN")
		for _, method := range slices.Sorted(slices.Values(everyMethod())) {
			for _, pinned := range []string{"", digest, content} {
				if !strings.HasPrefix(method, "/skilld.") {
					continue
				}
				answer, err := firstAnswer(asRival, t, connection, method, map[string]string{
					"skill": "tool", "script": "eval.sh", "query": "tool", "digest": pinned, "workspace": "w", "path": "note",
					"run_id": runID, "id": tokenID, "name": "TOKEN",
				})
				if strings.Contains(answer, "acme") || strings.Contains(answer, tokenID) {
					t.Errorf("%s shows %s", method, answer)
				}
				failures = append(failures, hide.Replace(fmt.Sprint(method, " ", pinned, " ", err)))
			}
		}
		return failures
	}
	before := probe("sha256:"+strings.Repeat("1", 64), "madeuprun", "tok_madeup")

	digest := daemontest.Upload(t, acme, "tool", map[string]string{
		"SKILL.md": "---\nname: tool\ndescription: A tool of acme.\n---\n", "scripts/eval.sh": `eval "$1"`, "note": note,
	}).Digest
	run(t, acme, eval("cp $SKILL_DIR/note .", in("w")))
	_, err = acme.Admin.SetSecret(t.Context(), &v1.SetSecretRequest{Name: "TOKEN", Value: []byte(secretValue)})
	check(t, err)
	tokens, err := acme.Admin.ListTokens(t.Context(), &v1.ListTokensRequest{})
	check(t, err)
	running := converse(t, acme, eval(waitForStdin))

	for i, after := range probe(digest, records(t, acme, &v1.ListRecordsRequest{Live: true})[0].Id, tokens.Tokens[0].Id) {
		if after != before[i] {
			t.Errorf("before: %s\nafter: %s", before[i], after)
		}
	}
	running.stdin.Close()
	check(t, <-running.ended)
	prints(t, acme, eval("cat note", in("w")), note)
	_, err = acme.Admin.RemoveSecret(t.Context(), &v1.RemoveSecretRequest{Name: "TOKEN"})
	check(t, err)
}

func TestEveryActAndRefusalLeavesARecord(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{Config: twoTenants})
	operator, ctx := d.Dial(client.Options{Tenant: "acme"}), t.Context()
	token, err := operator.Admin.CreateToken(ctx, &v1.CreateTokenRequest{})
	check(t, err)
	acme := d.Dial(client.Options{Token: token.Token})
	done := func(_ any, err error) {
		t.Helper()
		check(t, err)
	}
	digest := daemontest.Upload(t, acme, "tool", evalScript).Digest
	daemontest.Upload(t, acme, "tool", map[string]string{"other.sh": ""})
	done(acme.Skills.RollbackSkill(ctx, &v1.RollbackSkillRequest{Skill: "tool"}))
	run(t, acme, eval("getent hosts other.example; exit 3"))
	runFails(t, acme, eval("true", within(&v1.Limits{Pids: 1 << 20})), fault.OverCeiling)
	running := converse(t, acme, eval(waitForStdin))
	done(operator.Records.CancelRun(ctx, &v1.CancelRunRequest{RunId: records(t, acme, &v1.ListRecordsRequest{Live: true})[0].Id}))
	refused(t, <-running.ended, fault.Cancelled)
	_, err = acme.Admin.SetSecret(ctx, &v1.SetSecretRequest{Name: "TOKEN", Value: []byte(secretValue)})
	refused(t, err, fault.ScopeMissing)
	done(operator.Admin.SetSecret(ctx, &v1.SetSecretRequest{Name: "TOKEN", Value: []byte(secretValue)}))
	done(operator.Admin.RemoveSecret(ctx, &v1.RemoveSecretRequest{Name: "TOKEN"}))
	done(acme.Skills.RemoveSkill(ctx, &v1.RemoveSkillRequest{Skill: "tool"}))
	done(operator.Admin.RevokeToken(ctx, &v1.RevokeTokenRequest{Id: token.Info.Id}))
	runFails(t, acme, eval("true"), fault.Unauthenticated)
	done(d.Client.Admin.VerifyStore(ctx, &v1.VerifyStoreRequest{}))
	done(d.Client.Admin.CollectGarbage(ctx, &v1.CollectGarbageRequest{}))
	d.Reconfigure(twoTenants)
	awaitIdle(t, d.Client)

	var got strings.Builder
	for _, r := range slices.Backward(records(t, d.Client, &v1.ListRecordsRequest{})) {
		line := fmt.Sprint(r.Action, " ", r.Tenant, " ", r.Subject, " ", r.Outcome, " ", r.Reason)
		fmt.Fprintln(&got, strings.Join(strings.Fields(strings.ReplaceAll(line, token.Info.Id, "agent")), " "))
		if r.Outcome == "exited" && (r.Digest != digest || r.Policy == "" || r.ExitCode != 3 || r.PeakMemoryBytes == 0 || len(r.RefusedHosts) != 1) {
			t.Errorf("the run's record is %v", r)
		}
	}
	const want = `CreateToken acme operator ok
UploadSkill acme agent ok
UploadSkill acme agent ok
RollbackSkill acme agent ok
RunScript acme agent exited
Connect acme agent refused POLICY_DENIED
RunScript acme agent refused OVER_CEILING
StreamScript acme agent cancelled CANCELLED
CancelRun acme operator ok
SetSecret acme agent refused SCOPE_MISSING
SetSecret acme operator ok
RemoveSecret acme operator ok
RemoveSkill acme agent ok
RevokeToken acme operator ok
RunScript refused UNAUTHENTICATED
VerifyStore default operator ok
CollectGarbage default operator ok
Reload operator ok
`
	if got.String() != want {
		t.Errorf("records:\n%swant:\n%s", &got, want)
	}
}

func TestGitAndPlainTCPWorkUnderAGrant(t *testing.T) {
	site := sourcetest.NewServer(t)
	repository := site.Repo("acme/notes", sourcetest.Files{"note": "cloned\n"})
	page := site.Handle("/page", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "page") }))
	mail, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer mail.Close()
	go func() {
		if connection, err := mail.Accept(); err == nil {
			defer connection.Close()
			fmt.Fprintln(connection, "220 ready")
			_, _ = io.Copy(connection, connection)
		}
	}()
	hosts := site.Hosts()
	d := startGranted(t, map[string]string{"scripts/eval.sh": `eval "$1"`, "ca.pem": string(site.CAPEM)},
		fmt.Sprintf("hosts: {%s: %q, %s: %q, mail.example: %q}", sourcetest.Host, hosts[sourcetest.Host], sourcetest.PlainHost, hosts[sourcetest.PlainHost], mail.Addr()),
		fmt.Sprintf(`network: ["%s:443", "%s:80", "tcp://mail.example:25"]`, sourcetest.Host, sourcetest.PlainHost))

	got := prints(t, d.Client, eval(fmt.Sprintf(`set -e; cd /tmp; ca=$SKILL_DIR/ca.pem
		export GIT_SSL_CAINFO=$ca REQUESTS_CA_BUNDLE=$ca NODE_EXTRA_CA_CERTS=$ca
		git clone -q %s a; git clone -q http://%s/acme/%s b; cat a/note b/note
		python -c 'import requests; print(requests.get("%[4]s").text, end="")'
		node -e 'fetch("%[4]s").then(r => r.text()).then(t => process.stdout.write(t))'
		exec 3<>/dev/tcp/mail.example/25; head -1 <&3; echo again >&3; head -1 <&3`, repository.URL, sourcetest.PlainHost, path.Base(repository.URL), page)),
		"cloned\ncloned\npage\npage\n220 ready\nagain\n")
	if len(got.ReachedHosts) != 3 || len(got.RefusedHosts) > 0 {
		t.Errorf("reached %v, refused %v", got.ReachedHosts, got.RefusedHosts)
	}
}
