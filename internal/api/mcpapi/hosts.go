package mcpapi

import (
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// quirks are the ways in which a host would keep an answer, or part of one, from its model.
type quirks struct {
	// descriptionBytes is where it cuts a tool's description. Zero means nowhere.
	descriptionBytes int
	// dropsContent means that it shows a structured result in place of the text or the
	// pictures. Such a host gets no structured results, and so no output schemas.
	dropsContent bool
	// wait is how long a call may take by default. Zero means that it is answered only when it is done,
	// which is what a program expects.
	wait time.Duration
}

// quirksOf knows a host by the name that it gives. test/hosts holds the real programs to this.
func quirksOf(host *mcp.Implementation) quirks {
	if host == nil {
		return quirks{}
	}
	switch host.Name {
	case "claude-code":
		return quirks{descriptionBytes: 4096, dropsContent: true, wait: agentWait}
	case "codex-mcp-client", "opencode": // Only some versions of OpenCode drop content.
		return quirks{dropsContent: true, wait: agentWait}
	case "gemini-cli-mcp-client":
		return quirks{wait: agentWait}
	}
	return quirks{}
}
