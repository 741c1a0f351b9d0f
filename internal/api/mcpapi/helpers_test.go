package mcpapi_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/cli"
	"github.com/skilld/skilld/test/kit/daemontest"
)

const (
	// asSkillctl turns the test's program into skillctl.
	asSkillctl = "MCPAPI_TEST_AS_SKILLCTL"
	overHTTP   = "tls: {terminated_by_proxy: true}\nmcp: {listen: '127.0.0.1:0', allowed_origins: ['https://app.example']}\n"
	// The last version with a handshake, which most hosts speak.
	olderProtocol = "2025-11-25"
	patience      = 2 * time.Minute
)

func TestMain(m *testing.M) {
	if os.Getenv(asSkillctl) != "" {
		os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	os.Exit(m.Run())
}

type object = map[string]any

func skillctl(address string, args ...string) *exec.Cmd {
	command := exec.Command(os.Args[0], append([]string{"mcp"}, args...)...)
	command.Env = append(os.Environ(), asSkillctl+"=1", "SKILLD_ADDR="+address, "SKILLD_TOKEN=")
	return command
}

func stdio(d *daemontest.Daemon, args ...string) *mcp.CommandTransport {
	command := skillctl(d.Address, args...)
	command.Stderr = os.Stderr
	return &mcp.CommandTransport{Command: command, TerminateDuration: patience}
}

func endpoint(d *daemontest.Daemon) string { return "http://" + d.MCPAddress().Address + "/mcp" }

// streamable asks for handles, so that a client gets the version that it names, or else the latest.
func streamable(url, token string) mcp.Transport {
	if strings.Contains(url, "?") {
		return throughWeb(url+"&handles", bearer(token))
	}
	return throughWeb(url+"?handles", bearer(token))
}

func throughWeb(url string, transport http.RoundTripper) mcp.Transport {
	return &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: transport}, MaxRetries: -1}
}

type bearer string

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(r)
}

// host is an agent's side of a session.
type host struct {
	*mcp.ClientSession
	t      *testing.T
	client *mcp.Client
	// handle is that of its conversation, over HTTP with no MCP session.
	handle     string
	url, token string
	// These get the notifications.
	toolsChanged, resourcesChanged, promptsChanged, progress chan string
}

type hostOptions struct{ name, protocol string }

func connect(t *testing.T, transport mcp.Transport, options hostOptions) *host {
	t.Helper()
	h := &host{t: t, toolsChanged: make(chan string, 999), resourcesChanged: make(chan string, 999), progress: make(chan string, 999)}
	h.promptsChanged = make(chan string, 999)
	h.client = mcp.NewClient(&mcp.Implementation{Name: cmp.Or(options.name, "test")}, &mcp.ClientOptions{
		ToolListChangedHandler:      func(context.Context, *mcp.ToolListChangedRequest) { h.toolsChanged <- "" },
		ResourceListChangedHandler:  func(context.Context, *mcp.ResourceListChangedRequest) { h.resourcesChanged <- "" },
		PromptListChangedHandler:    func(context.Context, *mcp.PromptListChangedRequest) { h.promptsChanged <- "" },
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) { h.progress <- r.Params.Message },
	})
	var err error
	h.ClientSession, err = h.client.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: options.protocol})
	check(t, err)
	t.Cleanup(func() { h.Close() })
	return h
}

// onEveryTransport runs a test as the default tenant.
func onEveryTransport(t *testing.T, d *daemontest.Daemon, test func(*testing.T, *host)) {
	t.Run("stdio", func(t *testing.T) { test(t, connect(t, stdio(d), hostOptions{})) })
	t.Run("stdio with a handshake", func(t *testing.T) { test(t, connect(t, stdio(d), hostOptions{protocol: olderProtocol})) })
	for name, protocol := range map[string]string{"HTTP": "", "HTTP with a handshake": olderProtocol} {
		t.Run(name, func(t *testing.T) { test(t, overNetwork(t, endpoint(d), d.Token("default"), protocol)) })
	}
}

func overNetwork(t *testing.T, url, token, protocol string) *host {
	t.Helper()
	h := connect(t, streamable(url, token), hostOptions{protocol: protocol})
	h.url, h.token = url, token
	return h
}

// end ends the conversation. One that has a handle outlasts its connections, and so needs a DELETE.
func (h *host) end() {
	h.t.Helper()
	if h.handle != "" {
		send(h.t, http.StatusNoContent, http.MethodDelete, h.url, "", session, h.handle, "Authorization", "Bearer "+h.token)
	}
	check(h.t, h.Close())
}

// params carries the handle from call to call, as a model is told to.
func (h *host) params(tool string, arguments any) *mcp.CallToolParams {
	if given, ok := arguments.(object); ok && h.handle != "" {
		given = maps.Clone(given)
		given["conversation"] = h.handle
		arguments = given
	}
	return &mcp.CallToolParams{Name: tool, Arguments: arguments}
}

func (h *host) tools() map[string]*mcp.Tool {
	h.t.Helper()
	tools := map[string]*mcp.Tool{}
	for tool, err := range h.Tools(h.t.Context(), nil) {
		check(h.t, err)
		tools[tool.Name] = tool
	}
	return tools
}

func (h *host) catalog() string { return h.tools()["load_skill"].Description }

func (h *host) expect(isError bool, tool string, arguments any, says ...string) *mcp.CallToolResult {
	h.t.Helper()
	result, err := h.CallTool(h.t.Context(), h.params(tool, arguments))
	check(h.t, err)
	if handle, ok := result.Meta["skilld/conversation"].(string); ok {
		h.handle = handle
	}
	text := result.Content[0].(*mcp.TextContent).Text
	if result.IsError != isError {
		h.t.Errorf("%s: isError is %t: %s", tool, result.IsError, text)
	}
	contains(h.t, text, says...)
	return result
}

func (h *host) call(tool string, arguments any, says ...string) *mcp.CallToolResult {
	h.t.Helper()
	return h.expect(false, tool, arguments, says...)
}

func (h *host) fails(tool string, arguments any, says ...string) {
	h.t.Helper()
	h.expect(true, tool, arguments, says...)
}

func (h *host) await(what string, notifications chan string) {
	h.t.Helper()
	select {
	case <-notifications:
	case <-time.After(patience):
		h.t.Fatal("no notification of " + what)
	}
}

// evalSkill runs its first argument, so that one skill serves many tests.
func evalSkill() map[string]string { return map[string]string{"scripts/eval.sh": `eval "$1"`} }

func eval(code string) object {
	return object{"skill_id": "tool", "script": "eval.sh", "args": []string{code}}
}

func skillText(name, more string) map[string]string {
	return map[string]string{"SKILL.md": fmt.Sprintf("---\nname: %s\n%s\n---\nDo it.\n", name, more)}
}

func runs(t *testing.T, d *daemontest.Daemon, outcome string) []*v1.Record {
	t.Helper()
	found, err := d.Client.Records.ListRecords(t.Context(), &v1.ListRecordsRequest{Kind: v1.RecordKind_RECORD_KIND_RUN, Outcome: outcome})
	check(t, err)
	return found.GetRecords()
}

func workspaces(t *testing.T, d *daemontest.Daemon) int {
	t.Helper()
	found, err := d.Client.Workspaces.ListWorkspaces(t.Context(), &v1.ListWorkspacesRequest{})
	check(t, err)
	return len(found.GetWorkspaces())
}

func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is not in:\n%.2000s", word, text)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
