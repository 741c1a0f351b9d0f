package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/skilld/skilld/toolkit"
)

const (
	replyTimeout  = 10 * time.Minute
	maxReplyBytes = 16 << 20
)

// endpoint is a model behind the Chat Completions API. It gets text only, since
// that API takes no images in a tool's result.
type endpoint struct{ url, key, name string }

type chatRequest struct {
	Model string `json:"model"`
	// Messages holds a chatMessage, or the JSON of one that the model sent.
	Messages []any      `json:"messages"`
	Tools    []chatTool `json:"tools,omitempty"`
}

type chatMessage struct {
	Role    toolkit.Role `json:"role"`
	Content string       `json:"content"`
	Calls   []chatTool   `json:"tool_calls,omitempty"`
	CallID  string       `json:"tool_call_id,omitempty"`
}

// chatTool is a tool on offer, or a call of one.
type chatTool struct {
	ID       string       `json:"id,omitempty"`
	Type     string       `json:"type"`
	Function chatFunction `json:"function"`
}

type chatFunction struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Arguments   string          `json:"arguments,omitempty"`
}

// next is a toolkit.Model.
func (e endpoint) next(ctx context.Context, chat toolkit.ModelRequest) (toolkit.Message, error) {
	request := chatRequest{Model: e.name}
	for _, tool := range chat.Tools {
		function := chatFunction{Name: tool.Name, Description: tool.Description, Parameters: tool.InputSchema}
		request.Tools = append(request.Tools, chatTool{Type: "function", Function: function})
	}
	for _, message := range chat.Messages {
		// The model's own messages go back as they came: some providers add fields,
		// such as signed reasoning, and refuse a conversation that has lost them.
		sent := message.Native
		if sent == nil {
			sent = chatMessage{Role: message.Role, Content: message.Text, CallID: message.CallID}
		}
		request.Messages = append(request.Messages, sent)
	}
	var reply chatMessage
	native, err := e.post(ctx, request)
	if err == nil {
		err = json.Unmarshal(native, &reply)
	}
	if err != nil {
		return toolkit.Message{}, fmt.Errorf("call the model: %w", err)
	}
	message := toolkit.Message{Role: toolkit.RoleAssistant, Text: reply.Content, Native: native}
	for _, call := range reply.Calls {
		message.Calls = append(message.Calls, toolkit.Call{
			ID:        call.ID,
			Name:      call.Function.Name,
			Arguments: call.Function.Arguments,
		})
	}
	return message, nil
}

// post returns the model's message.
func (e endpoint) post(ctx context.Context, chat chatRequest) (json.RawMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	body, err := json.Marshal(chat)
	if err != nil {
		return nil, err
	}
	url := strings.TrimSuffix(e.url, "/") + "/chat/completions"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if e.key != "" {
		request.Header.Set("Authorization", "Bearer "+e.key)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes)); err != nil {
		return nil, err
	}
	var reply struct {
		Choices []struct{ Message json.RawMessage }
	}
	if response.StatusCode != http.StatusOK || json.Unmarshal(body, &reply) != nil || len(reply.Choices) == 0 {
		return nil, fmt.Errorf("the endpoint answered %s with %.300q", response.Status, body)
	}
	return reply.Choices[0].Message, nil
}
