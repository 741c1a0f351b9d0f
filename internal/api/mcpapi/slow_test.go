package mcpapi_test

import (
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestASlowCallIsTakenUpAgain(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{Config: overHTTP + "defaults: {timeout: 5m}"})
	daemontest.Upload(t, d.Client, "tool", evalSkill())
	url, token := endpoint(d)+"?wait=300ms", d.Token("default")
	for i, h := range []*host{connect(t, stdio(d, "--wait", "300ms"), hostOptions{}), overNetwork(t, url, token, "")} {
		slow := eval("sleep 2; echo once >>log; cat log")
		first := h.expect(true, "run_skill_script", slow, "Not done", "same arguments")
		if h.handle != "" {
			contains(t, first.Content[1].(*mcp.TextContent).Text, h.handle, "when you repeat this call")
		}
		var text string
		expect.Eventually(t, "the call is done", func() bool {
			result, err := h.CallTool(t.Context(), h.params("run_skill_script", slow))
			check(t, err)
			text = result.Content[0].(*mcp.TextContent).Text
			return !result.IsError
		})
		if strings.Count(text, "once") != 1 || len(runs(t, d, "exited")) != i+1 {
			t.Errorf("after %d runs the result is: %s", len(runs(t, d, "exited")), text)
		}

		h.fails("run_skill_script", eval("sleep 600"), "Not done")
		expect.Eventually(t, "the script runs", func() bool { return len(runs(t, d, "running")) == 1 })
		h.end()
		expect.Eventually(t, "the run ends with its conversation", func() bool {
			return len(runs(t, d, "cancelled")) == i+1
		})
	}
}
