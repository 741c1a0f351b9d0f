package mcpapi_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/mcpapi"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

const (
	initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`
	ping       = `{"jsonrpc":"2.0","id":2,"method":"ping"}`
	session    = "Mcp-Session-Id"
)

// send checks a request's status, and returns the response's headers.
func send(t *testing.T, want int, method, url, body string, headers ...string) http.Header {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	check(t, err)
	headers = append(headers, "Content-Type", "application/json", "Accept", "application/json, text/event-stream")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	if text, err := io.ReadAll(response.Body); response.StatusCode != want || err != nil {
		t.Errorf("%s %.40s: got %s (%s, %v), want %d", method, body, response.Status, text, err, want)
	}
	return response.Header
}

func TestHTTP(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP +
		"tenants: {acme: {}, rival: {}, slow: {rate: {per_second: 20, burst: 1}}, spent: {rate: {per_second: 0.001, burst: 20}}}"})
	url, acme := endpoint(d), "Bearer "+d.Token("acme")
	post := func(t *testing.T, want int, body string, headers ...string) http.Header {
		t.Helper()
		return send(t, want, http.MethodPost, url, body, headers...)
	}

	t.Run("needs a token", func(t *testing.T) {
		post(t, http.StatusUnauthorized, initialize)
		post(t, http.StatusUnauthorized, initialize, "Authorization", "Bearer wröng")
		post(t, http.StatusUnauthorized, initialize, "Skilld-Forwarded-Local", "true")
		post(t, http.StatusForbidden, initialize, "Authorization", acme, client.TenantKey, "rival")
		post(t, http.StatusForbidden, initialize, "Authorization", "Bearer "+d.Token("acme", "run"))
	})
	t.Run("checks the origin", func(t *testing.T) {
		for _, origin := range []string{"https://other.example", "null", "https://app.example.other.example"} {
			post(t, http.StatusForbidden, initialize, "Authorization", acme, "Origin", origin)
		}
		send(t, http.StatusNoContent, http.MethodOptions, url, "", "Origin", "https://app.example")
		if got := post(t, http.StatusOK, initialize, "Authorization", acme, "Origin", "https://app.example"); got.Get("Access-Control-Allow-Origin") != "https://app.example" {
			t.Errorf("the headers are %v", got)
		}
	})
	t.Run("refuses malformed requests", func(t *testing.T) {
		for _, body := range []string{"", "{", "[]"} {
			post(t, http.StatusBadRequest, body, "Authorization", acme)
		}
		send(t, http.StatusBadRequest, http.MethodGet, url, "", "Authorization", acme)
		for _, budget := range []string{"many", "5"} {
			send(t, http.StatusBadRequest, http.MethodPost, url+"?budget="+budget, initialize, "Authorization", acme)
		}
	})
	t.Run("keeps a session to its token", func(t *testing.T) {
		id := post(t, http.StatusOK, initialize, "Authorization", acme).Get(session)
		post(t, http.StatusUnauthorized, ping, session, id)
		post(t, http.StatusNotFound, ping, session, id, "Authorization", "Bearer "+d.Token("acme"))
		post(t, http.StatusOK, ping, session, id, "Authorization", acme)
		send(t, http.StatusNoContent, http.MethodDelete, url, "", session, id, "Authorization", acme)
		post(t, http.StatusNotFound, ping, session, id, "Authorization", acme)
	})
	t.Run("keeps tenants and sessions apart", func(t *testing.T) {
		daemontest.Upload(t, d.Dial(client.Options{Tenant: "acme"}), "private", nil)
		token := d.Token("acme")
		first, second := connect(t, streamable(url, token), hostOptions{}), connect(t, streamable(url, token), hostOptions{})
		first.call("write_workspace_file", object{"path": "a", "content": "x"})
		second.fails("read_workspace_file", object{"path": "a"})
		contains(t, second.catalog(), "private")

		rival := connect(t, streamable(url, d.Token("rival")), hostOptions{})
		rival.fails("load_skill", object{"skill_id": "private"})
		_, err := rival.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: "skill://private/SKILL.md"})
		invalidParams(t, "another tenant's skill", err)
	})
	t.Run("audits as the token, until it is revoked", func(t *testing.T) {
		operator := d.Dial(client.Options{Tenant: "rival"})
		created, err := operator.Admin.CreateToken(t.Context(), &v1.CreateTokenRequest{Scopes: []string{"read"}})
		check(t, err)
		h := overNetwork(t, url, created.GetToken(), olderProtocol)
		h.fails("run_skill_script", eval("true"))
		found, err := operator.Records.ListRecords(t.Context(), &v1.ListRecordsRequest{Outcome: "refused", PageSize: 1})
		check(t, err)
		last := found.GetRecords()[0]
		contains(t, last.GetSubject()+" "+last.GetReason(), created.GetInfo().GetId(), "SCOPE_MISSING")

		_, err = operator.Admin.RevokeToken(t.Context(), &v1.RevokeTokenRequest{Id: created.GetInfo().GetId()})
		check(t, err)
		post(t, http.StatusUnauthorized, ping, session, h.ID(), "Authorization", "Bearer "+created.GetToken())
	})
	t.Run("works within a burst smaller than a tool needs", func(t *testing.T) {
		token := d.Token("slow")
		for _, transport := range []mcp.Transport{streamable(url, token), stdio(d, "--token", token)} {
			connect(t, transport, hostOptions{}).call("write_workspace_file", object{"path": "a/b/c", "content": "x"})
		}
	})
	t.Run("holds a tenant to its rate", func(t *testing.T) {
		token := d.Token("spent")
		h := overNetwork(t, url, token, olderProtocol)
		for range 20 {
			check(t, h.Ping(t.Context(), nil))
		}
		h.fails("list_skills", nil, "rate", "Try again in")
		if post(t, http.StatusTooManyRequests, initialize, "Authorization", "Bearer "+token).Get("Retry-After") == "" {
			t.Error("there is no Retry-After")
		}
	})
}

func TestSessionsEndAndTakeTheirWorkspaces(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP})
	t.Run("when idle", func(t *testing.T) {
		connection, err := grpc.NewClient(d.Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
		check(t, err)
		defer connection.Close()
		handler := mcpapi.NewHandler(mcpapi.HTTPOptions{
			Identify:    func(*http.Request) (grpc.ClientConnInterface, string, bool) { return connection, "", false },
			IdleTimeout: 3 * time.Second,
			Hold:        func(string, int64) (func(), error) { return func() {}, nil },
		})
		server := httptest.NewServer(handler)
		defer server.Close()
		defer handler.Close()
		for _, protocol := range []string{"", olderProtocol} {
			overNetwork(t, server.URL, "", protocol).call("write_workspace_file", object{"path": "a", "content": "x"})
		}
		// A client that has crashed sends no DELETE.
		server.CloseClientConnections()
		expect.Eventually(t, "the workspace is removed", func() bool { return workspaces(t, d) == 0 })
	})
	t.Run("when the daemon stops", func(t *testing.T) {
		for _, protocol := range []string{"", olderProtocol} {
			h := overNetwork(t, endpoint(d), d.Token("default"), protocol)
			h.call("write_workspace_file", object{"path": "a", "content": "x"})
		}
		check(t, d.Stop(t.Context()))
		if left := workspaces(t, daemontest.Start(t, daemontest.Options{NoEngine: true, DataDir: d.DataDir})); left != 0 {
			t.Errorf("%d workspaces are left", left)
		}
	})
}
