package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
)

const twoTenants = "tenants: {acme: {}, rival: {}}\n"

// everyMethod lists the methods of the API's services, and of health and reflection.
func everyMethod() (methods []string) {
	protoregistry.GlobalFiles.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		name := string(file.Package())
		if name != "skilld.v1" && !strings.HasPrefix(name, "grpc.health.") && !strings.HasPrefix(name, "grpc.reflection.") {
			return true
		}
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				methods = append(methods, fmt.Sprintf("/%s/%s", service.FullName(), service.Methods().Get(j).Name()))
			}
		}
		return true
	})
	return methods
}

// reasonOfEmptyCall sends one empty message, which every kind of method accepts on the wire.
func reasonOfEmptyCall(t *testing.T, connection *grpc.ClientConn, method string, pairs ...string) fault.Reason {
	t.Helper()
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(t.Context(), pairs...))
	defer cancel()
	stream, err := connection.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	check(t, err)
	_ = stream.SendMsg(&emptypb.Empty{})
	check(t, stream.CloseSend())
	if err = stream.RecvMsg(&emptypb.Empty{}); err == nil || errors.Is(err, io.EOF) {
		return ""
	}
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return fault.Reason(info.Reason)
		}
	}
	t.Errorf("%s: an error with no reason: %v", method, err)
	return ""
}

func TestEveryMethodIsGuarded(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Listen: []string{"127.0.0.1:0"}, Config: twoTenants + "tls: {terminated_by_proxy: true}"})
	dial := func(address string) *grpc.ClientConn {
		connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
		check(t, err)
		t.Cleanup(func() { connection.Close() })
		return connection
	}
	socket, tcp := dial(d.Address), dial(d.Addresses()[1].Address)
	bearer := func(scopes ...string) []string {
		return []string{client.AuthorizationKey, "Bearer " + d.Token("acme", scopes...)}
	}
	reader, runner, installer, admin := bearer("read"), bearer("run"), bearer("install"), bearer("read", "run", "install", "admin")

	needsNoScope := func(method string) bool {
		return !strings.HasPrefix(method, "/skilld.") || strings.Contains(method, "StatusService") || strings.Contains(method, "ToolService") && method != v1.ToolService_GetPrompt_FullMethodName
	}
	operatorOnly := []string{
		"ApproveSkill", "VerifyStore", "CollectGarbage", "Backup", "DismissNeed",
		"CreateTenant", "UpdateTenant", "ListTenants", "RemoveTenant", "CreateGrant", "ListGrants", "RemoveGrant",
	}
	methods := everyMethod()
	if len(methods) < 45 {
		t.Fatalf("only %d methods were found", len(methods))
	}
	for _, method := range methods {
		denied := func(connection *grpc.ClientConn, pairs ...string) bool {
			return reasonOfEmptyCall(t, connection, method, pairs...) == fault.ScopeMissing
		}
		if reason := reasonOfEmptyCall(t, socket, method); reason == fault.ScopeMissing || reason == fault.Internal {
			t.Errorf("%s: the operator gets %s", method, reason)
		}
		if method == grpc_health_v1.Health_Check_FullMethodName {
			continue
		}
		if reasonOfEmptyCall(t, tcp, method) != fault.Unauthenticated || reasonOfEmptyCall(t, socket, method, client.AuthorizationKey, "Bearer wrong") != fault.Unauthenticated {
			t.Errorf("%s lets a stranger in", method)
		}
		if !denied(tcp, append([]string{client.TenantKey, "rival"}, admin...)...) {
			t.Errorf("%s lets a token act for another tenant", method)
		}
		if denied(socket, admin...) != slices.Contains(operatorOnly, method[strings.LastIndex(method, "/")+1:]) {
			t.Errorf("%s: a tenant's admin is not treated as it should be", method)
		}
		// A link gives only the rights that its maker has, so a reader may make one.
		isAdmin := strings.Contains(method, "AdminService") && method != v1.AdminService_CreateConsoleLink_FullMethodName ||
			strings.Contains(method, "TeamService")
		if denied(socket, client.UnprivilegedKey, "true") != isAdmin {
			t.Errorf("%s: an unprivileged call is not treated as it should be", method)
		}
		opens := 0
		for _, token := range [][]string{reader, runner, installer} {
			if !denied(tcp, token...) {
				opens++
			}
		}
		if isAdmin && opens != 0 || needsNoScope(method) && opens != 3 || !isAdmin && !needsNoScope(method) && opens != 1 {
			t.Errorf("%s is open to %d of the scopes read, run and install", method, opens)
		}
	}
}

func TestSocketIsPrivate(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	info, err := os.Stat(strings.TrimPrefix(d.Address, "unix://"))
	check(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("mode = %v", info.Mode())
	}
}

func TestTCPNeedsATokenOrACertificate(t *testing.T) {
	authority := issue(t, "authority", nil)
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Listen: []string{"127.0.0.1:0"}, Config: fmt.Sprintf(
		"tls: {cert: %q, key: %[1]q, client_ca: %q}\ntenants: {rival: {}, acme: {certificates: [{common_name: agent, scopes: [read]}]}}",
		issue(t, "server", authority).file, authority.file)})
	whoIs := func(options client.Options) (string, error) {
		options.Address = d.Addresses()[1].Address
		if !options.Plaintext {
			options.CAFile = authority.file
		}
		status, err := d.Dial(options).Status.GetStatus(t.Context(), &v1.GetStatusRequest{})
		if status.GetHost() != nil {
			t.Error("a tenant sees the host's figures")
		}
		return fmt.Sprint(status.GetCaller().GetTenant(), status.GetCaller().GetScopes()), err
	}
	agent := issue(t, "agent", authority).file
	for want, options := range map[string]client.Options{
		"acme[read]":             {CertFile: agent},
		"acme[read run install]": {Token: d.Token("acme")},
		"rival[run]":             {CertFile: agent, Token: d.Token("rival", "run")},
	} {
		if got, err := whoIs(options); got != want || err != nil {
			t.Errorf("identity %s (%v), want %s", got, err, want)
		}
	}
	for name, options := range map[string]client.Options{
		"nothing":            {},
		"an unlisted name":   {CertFile: issue(t, "stranger", authority).file},
		"another authority":  {CertFile: issue(t, "agent", issue(t, "authority", nil)).file},
		"a bad token beside": {CertFile: agent, Token: "wrong"},
		"no TLS":             {Plaintext: true, Token: d.Token("acme")},
	} {
		if got, err := whoIs(options); err == nil {
			t.Errorf("%s passed as %s", name, got)
		}
	}
}

func TestRevokingATokenEndsItsCalls(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{Config: twoTenants})
	acme := d.Dial(client.Options{Token: d.Token("acme")})
	daemontest.Upload(t, acme, "tool", evalScript)
	running := converse(t, acme, eval(waitForStdin))
	// This one waits in a Recv, which no context of the daemon's own can interrupt.
	upload, err := acme.Skills.UploadSkill(t.Context())
	check(t, err)
	_, err = acme.Status.GetStatus(t.Context(), &v1.GetStatusRequest{})
	check(t, err)

	tokens, err := d.Client.Admin.ListTokens(t.Context(), &v1.ListTokensRequest{})
	check(t, err)
	_, err = d.Client.Admin.RevokeToken(t.Context(), &v1.RevokeTokenRequest{Id: tokens.Tokens[0].Id})
	check(t, err)
	refused(t, <-running.ended, fault.Unauthenticated)
	refused(t, upload.RecvMsg(&v1.UploadSkillResponse{}), fault.Unauthenticated)
	runFails(t, acme, eval("true"), fault.Unauthenticated)
}

func TestTenantCannotTellWhatAnotherHas(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{Config: twoTenants})
	all := []string{"read", "run", "install", "admin"}
	acme, rival := d.Dial(client.Options{Token: d.Token("acme", all...)}), d.Dial(client.Options{Token: d.Token("rival", all...)})
	ctx := t.Context()
	own := daemontest.Upload(t, rival, "own", evalScript)

	var digest, runID, tokenID, content string
	probe := func() string {
		var answers strings.Builder
		note := func(response any, err error) { fmt.Fprintln(&answers, response, fault.ReasonOf(err)) }
		note(rival.Skills.ListSkills(ctx, &v1.ListSkillsRequest{}))
		note(rival.Skills.Search(ctx, &v1.SearchRequest{Query: "tool"}))
		note(rival.Skills.GetCatalog(ctx, &v1.GetCatalogRequest{}))
		_, err := rival.Skills.LoadSkill(ctx, &v1.LoadSkillRequest{Skill: "tools"})
		note(err, err)
		note(rival.Skills.LoadSkill(ctx, &v1.LoadSkillRequest{Skill: own.Name, Digest: digest}))
		note(rival.Skills.RemoveSkill(ctx, &v1.RemoveSkillRequest{Skill: "tool"}))
		note(rival.Workspaces.ListWorkspaces(ctx, &v1.ListWorkspacesRequest{}))
		note(rival.Workspaces.ListWorkspaceFiles(ctx, &v1.ListWorkspaceFilesRequest{Workspace: "w"}))
		missing, err := rival.Content.FindMissingContent(ctx, &v1.FindMissingContentRequest{Digests: []string{content}})
		note(len(missing.GetDigests()), err)
		note(rival.Records.ListRecords(ctx, &v1.ListRecordsRequest{Kind: v1.RecordKind_RECORD_KIND_RUN}))
		note(rival.Records.ListRecords(ctx, &v1.ListRecordsRequest{Live: true}))
		note(rival.Records.CancelRun(ctx, &v1.CancelRunRequest{RunId: runID}))
		usage, err := rival.Records.GetUsage(ctx, &v1.GetUsageRequest{})
		note(len(usage.GetTenants()), err)
		activity, err := rival.Records.GetActivity(ctx, &v1.GetActivityRequest{})
		note(activity.GetAll(), err)
		note(rival.Admin.ListSecrets(ctx, &v1.ListSecretsRequest{}))
		note(rival.Admin.ListTokens(ctx, &v1.ListTokensRequest{}))
		note(rival.Admin.RevokeToken(ctx, &v1.RevokeTokenRequest{Id: tokenID}))
		return answers.String()
	}
	digest, content = "sha256:"+strings.Repeat("1", 64), "sha256:"+strings.Repeat("2", 64)
	before := probe()

	digest = daemontest.Upload(t, acme, "tool", evalScript).Digest
	run(t, acme, eval("echo private > file", in("w")))
	content = run(t, acme, eval("head -c 5M /dev/urandom > big")).ChangedFiles[0].Digest
	_, err := acme.Admin.SetSecret(ctx, &v1.SetSecretRequest{Name: "TOKEN", Value: []byte(secretValue)})
	check(t, err)
	token, err := acme.Admin.CreateToken(ctx, &v1.CreateTokenRequest{})
	check(t, err)
	converse(t, acme, eval(waitForStdin))
	runID, tokenID = records(t, acme, &v1.ListRecordsRequest{Live: true})[0].Id, token.Info.Id

	if after := probe(); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

func TestSharedSkillsAreReadOnlyForTenants(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{Config: twoTenants})
	daemontest.Upload(t, d.Dial(client.Options{Tenant: "shared"}), "tool", evalScript)
	acme := d.Dial(client.Options{Token: d.Token("acme")})
	prints(t, acme, eval("echo shared"), "shared\n")
	_, err := acme.Skills.RemoveSkill(t.Context(), &v1.RemoveSkillRequest{Skill: "tool"})
	refused(t, err, fault.ReadOnlySkill)
	_, err = d.Dial(client.Options{Tenant: "shared"}).Admin.CreateToken(t.Context(), &v1.CreateTokenRequest{})
	refused(t, err, fault.TenantNotFound)
}

func TestReloadChangesWhoMayCallAndHowOften(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: twoTenants})
	acme, rival := d.Dial(client.Options{Token: d.Token("acme")}), d.Dial(client.Options{Token: d.Token("rival")})
	list := func(caller *client.Client) error {
		_, err := caller.Skills.ListSkills(t.Context(), &v1.ListSkillsRequest{})
		return err
	}
	d.Reconfigure("tenants: {acme: {rate: {per_second: 0.001, burst: 1}}}")
	refused(t, list(rival), fault.Unauthenticated)
	check(t, list(acme))
	if refused(t, list(acme), fault.RateLimited).RetryAfter <= 0 {
		t.Error("the refusal has no retry delay")
	}
	if got := records(t, d.Dial(client.Options{Tenant: "acme"}), &v1.ListRecordsRequest{}); got[0].Reason != string(fault.RateLimited) {
		t.Errorf("records = %v", got)
	}
}
