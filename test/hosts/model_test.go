package hosts

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
)

type object = map[string]any

// call is a model's use of one of skilld's tools.
type call struct {
	tool      string
	arguments object
}

// model speaks Anthropic's, OpenAI's and Google's APIs. It makes its calls in turn, and does
// what results ask of it: it carries a conversation's handle, and repeats a call that is not done.
type model struct {
	*httptest.Server
	t *testing.T

	mu    sync.Mutex
	calls []call
	made  int
	// requests are those that offered skilld's tools.
	requests []string
}

func newModel(t *testing.T, calls ...call) *model {
	m := &model{t: t, calls: calls}
	m.Server = httptest.NewServer(m)
	t.Cleanup(m.Close)
	return m
}

// sent returns the first request and the last, which has the whole conversation.
func (m *model) sent() (first, last string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.requests) == 0 {
		m.t.Fatal("the model was never offered skilld's tools")
	}
	return m.requests[0], m.requests[len(m.requests)-1]
}

const notDone = "Not done after"

var (
	offered = regexp.MustCompile(`"name":"(\w*)load_skill"`)
	handle  = regexp.MustCompile(`From now on pass conversation \\+"(\w+)`)
)

// next returns the call to make, under the host's name for its tool, or nil to end the turn.
func (m *model) next(request string) (id string, _ *call) {
	m.mu.Lock()
	defer m.mu.Unlock()
	prefix := offered.FindStringSubmatch(request)
	if prefix == nil {
		// The host wants a title, or the like.
		return "", nil
	}
	if n := len(m.requests); n > 0 && strings.Count(request, notDone) > strings.Count(m.requests[n-1], notDone) {
		m.made--
	}
	m.requests = append(m.requests, request)
	if m.made == len(m.calls) {
		return "", nil
	}
	next := m.calls[m.made]
	m.made++
	if strings.Contains(request, "then always the handle") && next.tool != "search_skills" {
		next.arguments["conversation"] = "new"
		if found := handle.FindStringSubmatch(request); found != nil {
			next.arguments["conversation"] = found[1]
		}
	}
	return fmt.Sprint("call_", len(m.requests)), &call{prefix[1] + next.tool, next.arguments}
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	dialects := map[string]func(id string, next *call) []object{
		"/messages": anthropic, "/responses": openAI, ":streamGenerateContent": google,
	}
	for suffix, events := range dialects {
		if err != nil || !strings.HasSuffix(r.URL.Path, suffix) {
			continue
		}
		// With -artifacts, the last request is kept.
		if err := os.WriteFile(filepath.Join(m.t.ArtifactDir(), "request.json"), body, 0o600); err != nil {
			m.t.Error(err)
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events(m.next(string(body))) {
			if kind, named := event["type"]; named {
				fmt.Fprintf(w, "event: %s\n", kind)
			}
			fmt.Fprintf(w, "data: %s\n\n", encode(event))
		}
		return
	}
	http.NotFound(w, r)
}

func encode(value any) string {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(encoded)
}

const lastWords = "All done."

func anthropic(id string, next *call) []object {
	block, delta := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": lastWords}
	stop := "end_turn"
	if next != nil {
		block = object{"type": "tool_use", "id": id, "name": next.tool, "input": object{}}
		delta, stop = object{"type": "input_json_delta", "partial_json": encode(next.arguments)}, "tool_use"
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	message := object{
		"id": "msg_" + id, "type": "message", "role": "assistant", "model": "scripted",
		"content": []any{}, "usage": usage,
	}
	return []object{
		{"type": "message_start", "message": message},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage},
		{"type": "message_stop"},
	}
}

func openAI(id string, next *call) []object {
	words := []object{{"type": "output_text", "text": lastWords}}
	item := object{"type": "message", "role": "assistant", "content": words}
	if next != nil {
		// Codex puts a server's tools in a namespace.
		item = object{
			"type": "function_call", "call_id": id, "namespace": "mcp__skilld",
			"name": next.tool, "arguments": encode(next.arguments),
		}
	}
	return []object{
		{"type": "response.output_item.done", "item": item},
		{"type": "response.completed", "response": object{"id": "resp_" + id}},
	}
}

func google(_ string, next *call) []object {
	part := object{"text": lastWords}
	if next != nil {
		part = object{"functionCall": object{"name": next.tool, "args": next.arguments}}
	}
	content := object{"role": "model", "parts": []object{part}}
	return []object{{"candidates": []object{{"content": content, "finishReason": "STOP"}}}}
}
