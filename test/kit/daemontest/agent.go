package daemontest

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/test/kit/expect"
)

// Agent is an MCP client that has started `skillctl mcp`, as an agent's host does.
type Agent struct {
	t       testing.TB
	session *mcp.ClientSession
}

// Agent starts `skillctl mcp` with more arguments. It ends with the test.
func (i *Instance) Agent(t testing.TB, args ...string) *Agent {
	t.Helper()
	server := exec.Command(filepath.Join(Programs(t), "skillctl"),
		append([]string{"mcp", "--addr", i.Address}, args...)...)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).
		Connect(t.Context(), &mcp.CommandTransport{Command: server}, nil)
	expect.NoError(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return &Agent{t, session}
}

// Call calls a tool, and ends the test unless it succeeds and its text has all the phrases.
// It repeats a call that is not done yet, as the result asks a model to.
func (a *Agent) Call(tool string, arguments map[string]any, phrases ...string) (text string, images [][]byte) {
	a.t.Helper()
	result, err := a.session.CallTool(a.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	expect.NoError(a.t, err)
	for _, content := range result.Content {
		switch content := content.(type) {
		case *mcp.TextContent:
			text += content.Text
		case *mcp.ImageContent:
			images = append(images, content.Data)
		}
	}
	if result.IsError && strings.HasPrefix(text, "Not done") {
		return a.Call(tool, arguments, phrases...)
	}
	a.t.Logf("%s: %s", tool, text)
	if result.IsError {
		a.t.Fatalf("%s failed", tool)
	}
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			a.t.Fatalf("the result of %s lacks %q", tool, phrase)
		}
	}
	return text, images
}

// Bash is Call for a command of the model's own.
func (a *Agent) Bash(code string, phrases ...string) (text string, images [][]byte) {
	a.t.Helper()
	return a.Call("run_code", map[string]any{"language": "bash", "code": code}, phrases...)
}
