package mcpapi_test

import (
	"net/http"
	"testing"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestMCPSessionIsBoundToItsUser(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP})
	created, err := d.Client.Admin.CreateToken(t.Context(), &v1.CreateTokenRequest{})
	check(t, err)
	post := func(want int, body string, headers ...string) http.Header {
		t.Helper()
		headers = append(headers, "Authorization", "Bearer "+created.Token)
		return send(t, want, http.MethodPost, endpoint(d), body, headers...)
	}
	// Two names that differ only in what gRPC cannot carry must not become one.
	for _, user := range []string{"", "josé", "ada, bob"} {
		post(http.StatusBadRequest, initialize, client.UserKey, user)
	}
	id := post(http.StatusOK, initialize, client.UserKey, "ada").Get(session)
	post(http.StatusNotFound, ping, session, id, client.UserKey, "bob")
	post(http.StatusNotFound, ping, session, id)
	const write = `{"jsonrpc": "2.0", "id": 2, "method": "tools/call",
		"params": {"name": "write_workspace_file", "arguments": {"path": "a", "content": "x"}}}`
	post(http.StatusOK, write, session, id, client.UserKey, "ada")

	workspacesOf := func(user string) int {
		ctx := client.ForUser(t.Context(), user)
		listed, err := d.Client.Workspaces.ListWorkspaces(ctx, &v1.ListWorkspacesRequest{})
		check(t, err)
		return len(listed.Workspaces)
	}
	if ada, bob := workspacesOf("ada"), workspacesOf("bob"); ada != 1 || bob != 0 || workspaces(t, d) != 0 {
		t.Errorf("ada has %d workspaces, bob %d and the tenant %d", ada, bob, workspaces(t, d))
	}
	_, err = d.Client.Admin.RevokeToken(t.Context(), &v1.RevokeTokenRequest{Id: created.Info.Id})
	check(t, err)
	expect.Eventually(t, "the daemon to remove ada's workspace", func() bool { return workspacesOf("ada") == 0 })
}
