package mcpapi

import (
	"cmp"
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/toolkit"
)

const (
	catalogTool = "load_skill"
	// heartbeat is the longest silence of a call, well within the minute after which clients commonly give up.
	heartbeat = 10 * time.Second
)

// listTools makes the list anew, since no notice comes when the policy changes.
func (s *server) listTools(ctx context.Context, host quirks) *mcp.ListToolsResult {
	// If the daemon cannot be reached, the last list will do.
	_ = s.refreshTools(ctx, host)
	result := &mcp.ListToolsResult{Cacheable: uncached(), Tools: []*mcp.Tool{}}
	for _, tool := range *s.tools.Load() {
		if host.dropsContent {
			tool.OutputSchema = nil
		}
		if s.join != nil && takesHandle(tool.Name) {
			tool = withHandle(tool)
		}
		result.Tools = append(result.Tools, describe(tool))
	}
	return result
}

func (s *server) refreshTools(ctx context.Context, host quirks) error {
	tools, err := s.conversation.Tools(ctx)
	for i, tool := range tools {
		if tool.Name == catalogTool {
			tools[i].Description, err = s.withCatalog(ctx, tool.Description, host.descriptionBytes)
		}
	}
	if err == nil {
		s.tools.Store(&tools)
	}
	return err
}

// withCatalog adds the catalog to a description. Unless the user chose a budget,
// it shrinks to fit a host that would cut it blindly at maxBytes.
func (s *server) withCatalog(ctx context.Context, description string, maxBytes int) (string, error) {
	for budget := cmp.Or(s.options.Budget, toolkit.DefaultBudget); ; {
		catalog, err := s.conversation.Prompt(ctx, "", budget)
		text := strings.TrimSpace(description + "\n" + catalog)
		mayShrink := s.options.Budget == 0 && maxBytes > 0 && budget != toolkit.MinBudget
		if err != nil || len(text) <= maxBytes || !mayShrink {
			return text, err
		}
		budget = max(budget*(maxBytes-len(description))/(len(text)-len(description)), toolkit.MinBudget)
	}
}

func describe(tool toolkit.Tool) *mcp.Tool {
	described := &mcp.Tool{
		Name: tool.Name, Title: tool.Title, Description: tool.Description, InputSchema: tool.InputSchema,
		Annotations: &mcp.ToolAnnotations{
			Title: tool.Title, ReadOnlyHint: tool.ReadOnly, DestructiveHint: &tool.Destructive,
			IdempotentHint: tool.Idempotent, OpenWorldHint: &tool.OpenWorld,
		},
	}
	if tool.Name == catalogTool {
		// Claude Code otherwise holds a tool's description back until the model searches for it.
		described.Meta = mcp.Meta{"anthropic/alwaysLoad": true}
	}
	if tool.OutputSchema != nil {
		described.OutputSchema = tool.OutputSchema
	}
	return described
}

// callTool takes any name, since the toolkit tells a model what to call in place of an unknown tool.
func (s *server) callTool(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	call := toolkit.Call{Name: request.Params.Name, Arguments: string(request.Params.Arguments)}
	call.Progress = func(string) {}
	if request.Params.GetProgressToken() != nil {
		var stop func()
		call.Progress, stop = reportProgress(ctx, request)
		defer stop()
	}
	var answer *mcp.CallToolResult
	if host := quirksOf(request.ClientInfo()); s.join != nil {
		answer = s.callWithHandle(ctx, call, host)
	} else {
		answer = s.answer(ctx, s.conversation, call, host)
	}
	if revoked := s.conversation.revoked(); revoked != nil {
		return nil, protocolError(revoked)
	}
	return answer, nil
}

// answer carries out a call, and puts its result in MCP's form.
func (s *server) answer(ctx context.Context, c *conversation, call toolkit.Call, host quirks) *mcp.CallToolResult {
	result, done := c.call(ctx, call, cmp.Or(s.options.Wait, host.wait, math.MaxInt64))
	answer := &mcp.CallToolResult{
		Content: []mcp.Content{&mcp.TextContent{Text: result.Text}},
		// A call that is not done has none of the data that a success must have.
		IsError: result.Err != nil || !done,
	}
	if result.Structured != nil && !host.dropsContent {
		answer.StructuredContent = result.Structured
	}
	for _, image := range result.Images {
		answer.Content = append(answer.Content, &mcp.ImageContent{MIMEType: image.MediaType, Data: image.Data})
	}
	for _, file := range result.Files[:min(len(result.Files), maxLinks)] {
		answer.Content = append(answer.Content, c.link(file))
	}
	return answer
}

// reportProgress sends a call's lines of progress, and a sign of life in between.
func reportProgress(ctx context.Context, request *mcp.CallToolRequest) (report func(string), stop func()) {
	var sending sync.Mutex
	sent := 0.0
	report = func(message string) {
		sending.Lock()
		defer sending.Unlock()
		sent++
		// A client that has gone also ends the call.
		_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
			ProgressToken: request.Params.GetProgressToken(), Progress: sent, Message: message,
		})
	}
	report("started")
	began, done := time.Now(), make(chan struct{})
	var beating sync.WaitGroup
	beating.Go(func() {
		for pause := time.Second; !wait.Within(pause, done); pause = min(2*pause, heartbeat) {
			report("still working after " + time.Since(began).Round(time.Second).String())
		}
	})
	return report, func() {
		close(done)
		beating.Wait()
	}
}
