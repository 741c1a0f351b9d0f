package mcpapi_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/test/kit/daemontest"
)

// asUser is a token's transport, confined to an end user.
type asUser struct{ token, user string }

func (u asUser) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(client.UserKey, u.user)
	return bearer(u.token).RoundTrip(r)
}

func TestHandles(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP + "tenants: {rival: {}}"})
	url, token := endpoint(d), d.Token("default")
	file := object{"path": "a"}

	t.Run("are asked for only where there is no MCP session", func(t *testing.T) {
		for h, want := range map[*host]bool{
			overNetwork(t, url, token, ""):            true,
			overNetwork(t, url, token, olderProtocol): false,
			connect(t, stdio(d), hostOptions{}):       false,
		} {
			required := h.tools()["run_skill_script"].InputSchema.(object)["required"].([]any)
			if slices.Contains(required, any("conversation")) != want {
				t.Errorf("on %s, these are required: %v", h.InitializeResult().ProtocolVersion, required)
			}
		}
	})

	t.Run("reach the model, and outlast a connection", func(t *testing.T) {
		first := overNetwork(t, url, token, "")
		result := first.call("write_workspace_file", object{"path": "a", "content": "kept", "conversation": "new"})
		contains(t, result.Content[1].(*mcp.TextContent).Text, fmt.Sprintf("conversation %q", first.handle))
		check(t, first.Close())
		second := overNetwork(t, url, token, "")
		second.fails("read_workspace_file", file)
		if second.handle != "" {
			t.Error("a failed call left a conversation")
		}
		second.handle = first.handle
		second.call("read_workspace_file", file, "kept")
		second.end()
		third := overNetwork(t, url, token, "")
		third.fails("read_workspace_file", object{"path": "a", "conversation": first.handle}, "expired")
	})

	t.Run("are bound to their caller", func(t *testing.T) {
		as := func(transport http.RoundTripper) *host {
			return connect(t, throughWeb(url+"?handles", transport), hostOptions{})
		}
		owner := as(asUser{token, "ann"})
		owner.call("write_workspace_file", object{"path": "a", "content": "private"})
		link := url + "/files/" + owner.handle + "/a"
		others := []http.RoundTripper{
			asUser{token, "bob"}, bearer(token), asUser{d.Token("default"), "ann"}, asUser{d.Token("rival"), "ann"},
		}
		for _, transport := range others {
			other := as(transport)
			other.handle = owner.handle
			other.fails("read_workspace_file", file, "no such conversation")
			_, err := other.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: link})
			invalidParams(t, "another caller's link", err)
			for _, method := range []string{http.MethodGet, http.MethodPut} {
				transfer(t, transport, http.StatusNotFound, method, link, strings.NewReader("x"))
			}
		}
		owner.call("read_workspace_file", file, "private")
	})

	t.Run("that are malformed are refused", func(t *testing.T) {
		h := overNetwork(t, url, token, "")
		for _, handle := range []any{7, []string{"a"}, "NEW!", strings.Repeat("x", 1<<16)} {
			h.fails("list_workspace_files", object{"conversation": handle}, "no such conversation")
		}
	})

	t.Run("are apart when they begin at once", func(t *testing.T) {
		token := d.Token("default")
		var clients sync.WaitGroup
		for i := range 8 {
			clients.Go(func() {
				h, mine := overNetwork(t, url, token, ""), fmt.Sprint("client ", i)
				h.call("write_workspace_file", object{"path": "a", "content": mine})
				h.call("read_workspace_file", file, mine)
			})
		}
		clients.Wait()
	})
}

func TestAClientThatKnowsNoHandlesKeepsItsFiles(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP})
	h := connect(t, throughWeb(endpoint(d), bearer(d.Token("default"))), hostOptions{})
	h.call("write_workspace_file", object{"path": "a", "content": "kept"})
	h.call("read_workspace_file", object{"path": "a"}, "kept")
	if version := h.InitializeResult().ProtocolVersion; h.handle != "" || version != olderProtocol {
		t.Errorf("the client speaks %s, with the handle %q", version, h.handle)
	}
}

func TestARequestOfTheLatestVersionNeedsNoProbe(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP})
	const list = `{"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": {
		"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}}}`
	header := send(t, http.StatusOK, http.MethodPost, endpoint(d), list,
		"Authorization", "Bearer "+d.Token("default"), "Mcp-Protocol-Version", "2026-07-28", "Mcp-Method", "tools/list")
	if id := header.Get(session); id != "" {
		t.Errorf("it opened the MCP session %q", id)
	}
}
