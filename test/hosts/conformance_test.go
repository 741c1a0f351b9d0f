package hosts

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

func python(code string) object {
	return object{"name": "run_code", "arguments": object{"skill_id": "sample", "language": "python", "code": code}}
}

// standIns has, for each tool, resource and prompt that the suite asks for by a name of its own, one of skilld's.
var standIns = map[string]object{
	"test_simple_text":           {"name": "list_skills"},
	"test_error_handling":        {"name": "load_skill", "arguments": object{"skill_id": "missing"}},
	"test_image_content":         python("from PIL import Image; Image.new('RGB', (1, 1)).save('a.png')"),
	"test_tool_with_progress":    python("import time; time.sleep(4)"),
	"test_trigger_tool_change":   {"name": "list_skills"},
	"test_trigger_prompt_change": {"name": "list_skills"},
	"test://static-text":         {"uri": "skill://sample/SKILL.md"},
	"test://static-binary":       {"uri": "skill://sample/a.bin"},
	"test://template/123/data":   {"uri": "skill://sample/123/data"},
	"test_simple_prompt":         {"name": "sample"},
	"test_prompt_with_arguments": {"name": "sample", "arguments": object{"task": "testValue1 testValue2"}},
}

// useStandIn rewrites a request that has one of the suite's own names, and returns that name.
func useStandIn(r *http.Request) (name string) {
	body, _ := io.ReadAll(r.Body) // The daemon refuses a body that is cut short.
	var message object
	_ = json.Unmarshal(body, &message) // Some scenarios send what is not JSON.
	params, _ := message["params"].(object)
	for _, key := range []string{"name", "uri"} {
		if given, _ := params[key].(string); standIns[given] != nil {
			maps.Copy(params, standIns[given])
			name, body = given, []byte(encode(message))
			if r.Header.Get("Mcp-Name") == name {
				r.Header.Set("Mcp-Name", fmt.Sprint(params[key]))
			}
		}
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return name
}

// The suite cannot send a token, so it calls through a proxy that does. No response is changed.
func TestConformance(t *testing.T) {
	if testing.Short() {
		t.Skip("-short does not install the suite")
	}
	front := httptest.NewUnstartedServer(nil)
	p := newPerson(t, fmt.Sprintf("tls: {terminated_by_proxy: true}\n"+
		"mcp: {listen: '127.0.0.1:0', allowed_origins: ['http://%s']}\n", front.Listener.Addr()))
	daemontest.Upload(t, p.daemon.Client, "sample", map[string]string{"a.bin": "\x00\xff", "123/data": "Item 123."})
	token := p.daemon.Token("default")
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: p.daemon.MCPAddress().Address})
	var changes atomic.Int32
	front.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Authorization", "Bearer "+token)
		if strings.HasPrefix(useStandIn(r), "test_trigger_") {
			daemontest.Upload(t, p.daemon.Client, fmt.Sprint("change-", changes.Add(1)), nil)
		}
		proxy.ServeHTTP(w, r)
	})
	front.Start()
	defer front.Close()

	notApplicable, err := filepath.Abs("testdata/not-applicable.yaml")
	expect.NoError(t, err)
	// skilld does not declare the other extension that the suite knows, which is tasks.
	for _, scenarios := range []string{
		"--suite all --spec-version 2025-06-18",
		"--suite all --spec-version 2025-11-25",
		"--suite all --spec-version 2026-07-28",
		"--scenario sep-2640-skills-enumeration",
		"--scenario sep-2640-skills-manifest",
		"--scenario sep-2640-skills-directory",
	} {
		output := p.types(`conformance server --url "$URL" --expected-failures "$LIST" `+scenarios,
			"URL="+front.URL+"/mcp?handles", "LIST="+notApplicable)
		t.Log(scenarios, output[max(0, strings.Index(output, "=== SUMMARY"), strings.Index(output, "Test Results")):])
	}
}
