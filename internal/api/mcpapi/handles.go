package mcpapi

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/toolkit"
)

// Over HTTP, protocol version 2026-07-28 has no MCP sessions. There the model carries
// its conversation's handle from one call to the next, as an argument.
const (
	handleParameter = "conversation"
	newHandle       = "new"
)

// errNoConversation is also the answer for another caller's conversation, so that handles cannot be probed.
var errNoConversation = fault.New(fault.WorkspaceNotFound,
	"there is no such conversation, or it has expired with its files: check the handle, or start a new one")

// takesHandle leaves out the tools whose results are the same in every conversation.
func takesHandle(tool string) bool { return tool != "search_skills" && tool != "list_skills" }

// withHandle adds the handle to a tool's schemas.
func withHandle(tool toolkit.Tool) toolkit.Tool {
	tool.InputSchema = editObject(tool.InputSchema, func(schema map[string]any) {
		addProperty(schema, fmt.Sprintf("%q at first, then always the handle that was returned.", newHandle))
		required, _ := schema["required"].([]any)
		schema["required"] = append(required, handleParameter)
	})
	tool.OutputSchema = editObject(tool.OutputSchema, func(schema map[string]any) {
		addProperty(schema, "The handle of a new conversation.")
	})
	return tool
}

func addProperty(schema map[string]any, description string) {
	if properties, ok := schema["properties"].(map[string]any); ok {
		properties[handleParameter] = map[string]any{"type": "string", "description": description}
	}
}

// editObject changes a JSON object, and returns any other text as it is.
func editObject[Value any](encoded []byte, edit func(map[string]Value)) []byte {
	var object map[string]Value
	if json.Unmarshal(encoded, &object) != nil || object == nil {
		return encoded
	}
	edit(object)
	edited, _ := json.Marshal(object) // What was decoded can be encoded.
	return edited
}

// callWithHandle carries out a call in the conversation that it names. One that names none
// starts a conversation, since one that is shared could show a user another's files.
func (s *server) callWithHandle(ctx context.Context, call toolkit.Call, host quirks) *mcp.CallToolResult {
	var handle string
	call.Arguments = string(editObject([]byte(call.Arguments), func(arguments map[string]json.RawMessage) {
		if given := arguments[handleParameter]; json.Unmarshal(given, &handle) != nil {
			handle = string(given)
		}
		delete(arguments, handleParameter)
	}))
	if !takesHandle(call.Name) {
		return s.answer(ctx, s.conversation, call, host)
	}
	isNew := handle == "" || handle == newHandle
	if isNew {
		handle = ""
	}
	c, leave, err := s.join(ctx, handle)
	if err != nil {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: err.Error()}}, IsError: true}
	}
	defer leave()
	answer := s.answer(ctx, c, call, host)
	switch {
	case !isNew:
	case ctx.Err() != nil, answer.IsError && !c.slow.hasParked():
		// Nobody will learn this handle.
		c.end(nil)
	default:
		announceHandle(answer, c)
	}
	return answer
}

// announceHandle tells the model, and a program that reads only data, of a new conversation.
func announceHandle(answer *mcp.CallToolResult, c *conversation) {
	answer.Meta = mcp.Meta{"skilld/conversation": c.handle}
	text := fmt.Sprintf("From now on pass %s %q, to keep your files and loaded skills.", handleParameter, c.handle)
	if c.slow.hasParked() {
		// The model has just been told to repeat the same arguments.
		text += " Pass it when you repeat this call too, or the call starts again."
	}
	answer.Content = append(answer.Content, &mcp.TextContent{Text: text + c.aboutTransfer()})
	if data, ok := answer.StructuredContent.(json.RawMessage); ok {
		answer.StructuredContent = json.RawMessage(editObject(data, func(fields map[string]any) {
			fields[handleParameter] = c.handle
		}))
	}
}
