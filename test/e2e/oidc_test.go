package e2e

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth/extauth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/oidctest"
)

func trusting(p *oidctest.Provider) string {
	return `
tls: {terminated_by_proxy: true}
mcp: {listen: "127.0.0.1:0"}
oidc:
  - issuer: ` + p.URL + `
    audience: skilld
    sign_in: true
    sign_in_scopes: [skills]
    rules:
      - {claims: {groups: operators}, operator: true}
      - {claims: {groups: customers}, tenant: default, user_claim: sub}
      - {claims: {groups: staff}, tenant_claim: org, scopes: [read]}
`
}

func inGroup(subject, group string) oidctest.Account {
	return oidctest.Account{Subject: subject, Claims: map[string]any{"groups": []string{group}, "org": "acme"}}
}

func whoHolds(t *testing.T, d *daemontest.Daemon, token string) (string, error) {
	status, err := d.Dial(client.Options{Token: token}).Status.GetStatus(t.Context(), &v1.GetStatusRequest{})
	who := status.GetCaller()
	return fmt.Sprint(who.GetTenant(), "/", who.GetUser(), who.GetScopes(), who.GetOperator()), err
}

func TestJWTGivesItsRulesRightsUntilItExpires(t *testing.T) {
	p := oidctest.Start(t)
	p.Down.Store(true)
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: trusting(p)})
	customer, staff := p.Token(inGroup(ada, "customers")), p.Token(inGroup(bob, "staff"))
	_, err := whoHolds(t, d, customer)
	refused(t, err, fault.IssuerUnreachable)
	expect.Contains(t, fmt.Sprint(daemontest.Status(t, d.Client).Problems), "cannot fetch the keys of the issuer "+p.URL)
	p.Down.Store(false)
	expect.Eventually(t, "the keys are fetched", func() bool {
		who, _ := whoHolds(t, d, customer)
		return who == "default/"+ada+"[read run] false"
	})

	_, err = whoHolds(t, d, p.Token(inGroup(ada, "strangers")))
	refused(t, err, fault.Unauthenticated, "fits none")
	_, err = whoHolds(t, d, staff)
	refused(t, err, fault.Unauthenticated, `"acme", which does not exist`)
	p.Down.Store(true)
	d.Reconfigure(trusting(p) + "tenants: {acme: {}}")
	if who, err := whoHolds(t, d, staff); who != "acme/[read] false" {
		t.Errorf("after a reload with the issuer down, staff is %s, %v", who, err)
	}
	_, err = d.Dial(client.Options{Token: staff, Tenant: "default"}).Skills.ListSkills(t.Context(), &v1.ListSkillsRequest{})
	refused(t, err, fault.ScopeMissing)

	brief := inGroup(ada, "customers")
	brief.Lifetime = 4 * time.Second
	changes, err := d.Dial(client.Options{Token: p.Token(brief)}).Skills.WatchSkills(t.Context(), &v1.WatchSkillsRequest{})
	check(t, err)
	_, err = changes.Recv()
	check(t, err)
	_, err = changes.Recv()
	refused(t, err, fault.Unauthenticated, "has expired")
}

// The keys are where an API server has them: at another address, under a private authority, and
// only for a bearer token that the kubelet renews.
func TestKubernetesServiceAccountToken(t *testing.T) {
	p := oidctest.Start(t)
	var wanted atomic.Value
	apiServer := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/openid/v1/jwks" || r.Header.Get("Authorization") != wanted.Load() {
			http.Error(w, "forbidden", http.StatusForbidden)
			return
		}
		r.URL.Path = "/keys"
		p.Handler.ServeHTTP(w, r)
	}))
	defer apiServer.Close()
	caFile, tokenFile := filepath.Join(t.TempDir(), "ca.crt"), filepath.Join(t.TempDir(), "token")
	check(t, os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: apiServer.Certificate().Raw}), 0o600))
	renew := func(token string) {
		check(t, os.WriteFile(tokenFile, []byte(token+"\n"), 0o600))
		wanted.Store("Bearer " + token)
	}
	renew("first")
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: fmt.Sprintf(`
tenants: {agents: {}}
oidc:
  - {issuer: %q, audience: skilld, jwks_url: "%s/openid/v1/jwks", ca_file: %q, token_file: %q, rules:
      [{claims: {/kubernetes.io/serviceaccount/name: worker}, tenant_claim: /kubernetes.io/namespace}]}`,
		p.URL, apiServer.URL, caFile, tokenFile)})
	pod := oidctest.Account{Subject: "system:serviceaccount:agents:worker", Claims: map[string]any{
		"kubernetes.io": map[string]any{"namespace": "agents", "serviceaccount": map[string]any{"name": "worker"}},
	}}
	for range 2 {
		if who, err := whoHolds(t, d, p.Token(pod)); who != "agents/[read run install] false" || p.Asked.Load() > 0 {
			t.Errorf("the pod is %s, %v, after %d requests to the issuer's own address", who, err, p.Asked.Load())
		}
		renew("second")
		p.Rotate()
	}
}

func TestOperatorOverTCP(t *testing.T) {
	p, authority := oidctest.Start(t), issue(t, "authority", nil)
	secure := fmt.Sprintf("{cert: %q, key: %[1]q, client_ca: %q}", issue(t, "server", authority).file, authority.file)
	d := daemontest.Start(t, daemontest.Options{
		NoEngine: true, Listen: []string{"127.0.0.1:0"},
		Config: strings.Replace(trusting(p), "{terminated_by_proxy: true}", secure, 1) +
			"tenants: {acme: {}, default: {certificates: [{common_name: admin, operator: true}]}}",
	})
	ctx := t.Context()
	for subject, options := range map[string]client.Options{
		"oidc " + ada + " " + p.URL: {Token: p.Token(inGroup(ada, "operators"))},
		"certificate admin":         {CertFile: issue(t, "admin", authority).file},
	} {
		options.Address, options.CAFile, options.Tenant = d.Addresses()[1].Address, authority.file, "acme"
		operator := d.Dial(options)
		_, err := operator.Admin.CreateToken(ctx, &v1.CreateTokenRequest{})
		check(t, err)
		if got := records(t, operator, &v1.ListRecordsRequest{})[0]; got.Action != "CreateToken" || got.Subject != subject || got.Tenant != "acme" {
			t.Errorf("the record is %v", got)
		}
		if daemontest.Status(t, operator).Host == nil {
			t.Errorf("%s does not see the host", subject)
		}

		// The model's tools call as Unprivileged does, and only the operator may act for the shared skills.
		_, err = operator.Admin.CreateToken(client.Unprivileged(ctx), &v1.CreateTokenRequest{})
		refused(t, err, fault.ScopeMissing)
		if got := records(t, operator, &v1.ListRecordsRequest{})[0]; got.Outcome != "refused" || got.Subject != subject {
			t.Errorf("the record is %v", got)
		}
		options.Tenant = "shared"
		daemontest.Upload(t, d.Dial(options), "common", nil)
		_, err = d.Dial(options).Tools.CallTool(ctx, &v1.CallToolRequest{Name: "load_skill", ArgumentsJson: `{"skill_id":"common"}`})
		refused(t, err, fault.TenantNotFound)
	}
}

// bearer is a host's HTTP transport, whose token the test replaces.
type bearer struct{ token atomic.Value }

func (b *bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+b.token.Load().(string))
	return http.DefaultTransport.RoundTrip(r)
}

func TestMCPHostSignsInFromTheMetadata(t *testing.T) {
	p := oidctest.Start(t)
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: trusting(p)})
	origin := "http://" + d.MCPAddress().Address
	challenge := func() string {
		response, err := http.Post(origin+"/mcp", "application/json", nil)
		check(t, err)
		defer response.Body.Close()
		return fmt.Sprint(response.StatusCode, " ", response.Header.Get("WWW-Authenticate"))
	}
	if got := challenge(); got != `401 Bearer resource_metadata="`+origin+`/.well-known/oauth-protected-resource/mcp", scope="skills"` {
		t.Errorf("a stranger gets %s", got)
	}
	for _, path := range []string{"/mcp", "/mcp?wait=50s", "/mcp?handles", ""} {
		signIn, err := extauth.NewClientCredentialsHandler(&extauth.ClientCredentialsHandlerConfig{
			Credentials: &oauthex.ClientCredentials{
				ClientID: p.Register(inGroup(ada, "customers")), ClientSecretAuth: &oauthex.ClientSecretAuth{ClientSecret: oidctest.Secret},
			},
		})
		check(t, err)
		transport := &mcp.StreamableClientTransport{Endpoint: origin + path, OAuthHandler: signIn}
		session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
		check(t, err)
		listed, err := session.ListTools(t.Context(), nil)
		check(t, err)
		if !slices.ContainsFunc(listed.Tools, func(tool *mcp.Tool) bool { return tool.Name == "write_workspace_file" }) {
			t.Errorf("%s: the tools are not those of a customer", path)
		}
		check(t, session.Close())
	}
	d.Reconfigure(strings.Replace(trusting(p), "sign_in: true\n    sign_in_scopes: [skills]", "", 1))
	if got := challenge(); got != "401 Bearer" {
		t.Errorf("with no sign-in, a stranger gets %s", got)
	}
}

func TestConversationOutlastsItsTokenButNotItsIdentity(t *testing.T) {
	p := oidctest.Start(t)
	for _, protocol := range []string{"2025-11-25", "2026-07-28"} {
		d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: trusting(p)})
		account := inGroup(ada, "customers")
		// A token with many groups is long.
		account.Claims["more"], account.Lifetime = strings.Repeat("group ", 1500), 5*time.Second
		host := &bearer{}
		host.token.Store(p.Token(account))
		transport := &mcp.StreamableClientTransport{
			Endpoint: "http://" + d.MCPAddress().Address + "/mcp?handles", HTTPClient: &http.Client{Transport: host},
		}
		session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).
			Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: protocol})
		check(t, err)
		defer session.Close()
		written, err := session.CallTool(t.Context(), &mcp.CallToolParams{
			Name: "write_workspace_file", Arguments: map[string]any{"path": "note", "content": "kept"},
		})
		check(t, err)
		read := func() string {
			arguments := map[string]any{"path": "note"}
			if handle, ok := written.Meta["skilld/conversation"]; ok {
				arguments["conversation"] = handle
			}
			result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "read_workspace_file", Arguments: arguments})
			if err != nil {
				return err.Error()
			}
			return result.Content[0].(*mcp.TextContent).Text
		}
		expect.Eventually(t, "the daemon has ended the first token's calls", func() bool {
			return slices.ContainsFunc(records(t, d.Client, &v1.ListRecordsRequest{}), func(r *v1.Record) bool {
				return r.Action == "WatchSkills" && r.Reason == string(fault.Unauthenticated)
			})
		})
		account.Lifetime = 0
		host.token.Store(p.Token(account))
		expect.Contains(t, read(), "kept")
		host.token.Store(p.Token(inGroup(bob, "customers")))
		if got := read(); strings.Contains(got, "kept") {
			t.Errorf("%s: another identity read %q", protocol, got)
		}
	}
}
