package mcpapi_test

import (
	"fmt"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/test/kit/daemontest"
)

func TestSkillsArePrompts(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP})
	daemontest.Upload(t, d.Client, "peel", skillText("peel", "description: Peels oranges."))
	daemontest.Upload(t, d.Client, "ship", skillText("ship", "description: Ships.\ndisable-model-invocation: true"))
	onEveryTransport(t, d, func(t *testing.T, h *host) {
		var listed []string
		for prompt, err := range h.Prompts(t.Context(), nil) {
			check(t, err)
			listed = append(listed, prompt.Name+": "+prompt.Description)
		}
		if got := fmt.Sprint(listed); got != "[peel: Peels oranges. ship: Ships.]" {
			t.Errorf("the prompts are %s", got)
		}
		task := map[string]string{"task": "To Oslo."}
		got, err := h.GetPrompt(t.Context(), &mcp.GetPromptParams{Name: "ship", Arguments: task})
		check(t, err)
		contains(t, got.Messages[0].Content.(*mcp.TextContent).Text, `<skill_content name="ship">`, "Do it.")
		contains(t, got.Messages[1].Content.(*mcp.TextContent).Text, "To Oslo.")
		_, err = h.GetPrompt(t.Context(), &mcp.GetPromptParams{Name: "load_skill"})
		invalidParams(t, "an unknown prompt", err)
	})
}

func TestListsDropHiddenCharacters(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	daemontest.Upload(t, d.Client, "sly", skillText("sly", "description: Dra\u200bws.\U000e0041"))
	h := connect(t, stdio(d), hostOptions{})
	prompts, err := h.ListPrompts(t.Context(), nil)
	check(t, err)
	resources, err := h.ListResources(t.Context(), nil)
	check(t, err)
	for _, shown := range []string{prompts.Prompts[0].Description, resources.Resources[0].Description} {
		if shown != "Draws." {
			t.Errorf("a description is %+q", shown)
		}
	}
}
