package replicas

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

// protocols has the last version of MCP with sessions, and the latest, which has handles.
var protocols = map[string]string{"an MCP session": "2025-11-25", "a handle": ""}

// agent is an MCP client behind a load balancer that the test steers.
type agent struct {
	session *mcp.ClientSession
	token   string
	to      atomic.Pointer[daemontest.Process]
	// handle is the MCP session's id, or what the first call returned.
	handle   string
	isHandle bool
	// changed has a value after a notice that the tools have changed.
	changed chan struct{}
}

func (a *agent) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if a.token != "" {
		r.Header.Set("Authorization", "Bearer "+a.token)
	}
	return overSocket(a.to.Load(), "mcp").RoundTrip(r)
}

// connect begins a conversation on a replica. With no token, it is the local user's.
func connect(t *testing.T, to *daemontest.Process, protocol, token string) *agent {
	t.Helper()
	a := &agent{token: token, isHandle: protocol == "", changed: make(chan struct{}, 1)}
	a.to.Store(to)
	host := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) {
			select {
			case a.changed <- struct{}{}:
			default:
			}
		},
	})
	transport := &mcp.StreamableClientTransport{
		Endpoint: "http://localhost/mcp?handles", HTTPClient: &http.Client{Transport: a}, MaxRetries: 100,
	}
	var err error
	a.session, err = host.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: protocol})
	expect.NoError(t, err)
	t.Cleanup(func() { _ = a.session.Close() })
	a.handle = a.session.ID()
	return a
}

// at sends the next requests to a replica.
func (a *agent) at(replica *daemontest.Process) *agent {
	a.to.Store(replica)
	return a
}

// call ends the test unless a tool succeeds, and returns its text.
func (a *agent) call(t *testing.T, tool string, arguments map[string]any) (text string) {
	t.Helper()
	if a.isHandle {
		arguments["conversation"] = a.handle
	}
	result, err := a.session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	expect.NoError(t, err)
	for _, content := range result.Content {
		if content, ok := content.(*mcp.TextContent); ok {
			text += content.Text
		}
	}
	if result.IsError {
		t.Fatalf("%s failed: %s", tool, text)
	}
	if handle, ok := result.Meta["skilld/conversation"].(string); ok {
		a.handle = handle
	}
	return text
}

func (a *agent) bash(t *testing.T, code string, phrases ...string) {
	t.Helper()
	expect.Contains(t, a.call(t, "run_code", map[string]any{"language": "bash", "code": code}), phrases...)
}

// transfer moves a file of a conversation over plain HTTP.
func (a *agent) transfer(t *testing.T, method, handle, name, body string) (code int, answer string) {
	t.Helper()
	url := "http://localhost/mcp/files/" + handle + "/" + name
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	expect.NoError(t, err)
	response, err := a.RoundTrip(request)
	expect.NoError(t, err)
	defer response.Body.Close()
	read, err := io.ReadAll(response.Body)
	expect.NoError(t, err)
	return response.StatusCode, string(read)
}
