package mcpapi

import (
	"context"
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/toolkit"
)

const taskArgument = "task"

// listPrompts offers each skill for a person to pick, also those that are hidden from the model.
func (s *server) listPrompts(ctx context.Context, request *mcp.ListPromptsRequest) (*mcp.ListPromptsResult, error) {
	listing := &skilldv1.ListSkillsRequest{}
	if request.Params != nil {
		listing.PageToken = request.Params.Cursor
	}
	page, err := s.daemon.Skills.ListSkills(ctx, listing)
	if err != nil {
		return nil, protocolError(err)
	}
	result := &mcp.ListPromptsResult{Cacheable: uncached(), NextCursor: page.GetNextPageToken()}
	result.Prompts = []*mcp.Prompt{}
	arguments := []*mcp.PromptArgument{{Name: taskArgument, Description: "What to do with the skill."}}
	for _, listed := range page.GetSkills() {
		if !listed.GetPendingReview() {
			result.Prompts = append(result.Prompts, &mcp.Prompt{
				Name: listed.GetName(), Description: skill.Visible(listed.GetDescription()), Arguments: arguments,
			})
		}
	}
	return result, nil
}

// getPrompt loads a skill as the model would, and puts the person's task after it.
func (s *server) getPrompt(ctx context.Context, request *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
	arguments, err := json.Marshal(map[string]string{"skill_id": request.Params.Name})
	if err != nil {
		return nil, err
	}
	loaded := s.conversation.Call(ctx, toolkit.Call{Name: catalogTool, Arguments: string(arguments)})
	if loaded.Err != nil {
		return nil, protocolError(loaded.Err)
	}
	result := &mcp.GetPromptResult{}
	for _, text := range []string{loaded.Text, request.Params.Arguments[taskArgument]} {
		if text != "" {
			message := &mcp.PromptMessage{Role: "user", Content: &mcp.TextContent{Text: text}}
			result.Messages = append(result.Messages, message)
		}
	}
	return result, nil
}
