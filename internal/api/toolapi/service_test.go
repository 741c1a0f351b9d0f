package toolapi_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
)

func TestAConversationOverGRPC(t *testing.T) {
	d, ctx := daemontest.Start(t, daemontest.Options{Config: "tenants: {rival: {}}"}), t.Context()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	daemontest.Upload(t, d.Client, "tool", map[string]string{"scripts/eval.sh": `echo first; eval "$1"`})
	prompt, err := d.Client.Tools.GetPrompt(ctx, &v1.GetPromptRequest{})
	if !strings.Contains(prompt.GetText(), "<name>tool</name>") {
		t.Errorf("the prompt is %q: %v", prompt.GetText(), err)
	}
	started, err := d.Client.Tools.StartConversation(ctx, &v1.StartConversationRequest{})
	check(err)
	state := started.GetState()
	call := func(caller *client.Client, tool, arguments string, reason fault.Reason, says string) *v1.CallToolResponse {
		t.Helper()
		result, err := caller.Tools.CallTool(ctx, &v1.CallToolRequest{Name: tool, ArgumentsJson: arguments, State: state})
		check(err)
		if result.GetFailureReason() != string(reason) || !strings.Contains(result.GetText(), says) {
			t.Errorf("%s: got %q (%s), want %q (%s)", tool, result.GetText(), result.GetFailureReason(), says, reason)
		}
		return result
	}

	state = call(d.Client, "load_skill", `{"skill_id":"tool"}`, "", "run_skill_script").GetState()
	daemontest.Upload(t, d.Client, "tool", map[string]string{"scripts/eval.sh": "echo second"})
	// Two pictures of 3 MB are more than a client takes by default.
	const draw = `{"skill_id": "tool", "script": "eval.sh", "args": ["python3 - && cp a.png b.png"], "stdin":
		"import os, PIL.Image; PIL.Image.frombytes('RGB', (1000, 1000), os.urandom(3000000)).save('a.png')"}`
	if drawn := call(d.Client, "run_skill_script", draw, "", "did not fit"); len(drawn.GetImages()) != 1 || !strings.Contains(drawn.GetStructuredJson(), "first") {
		t.Errorf("got %d images and %s", len(drawn.GetImages()), drawn.GetStructuredJson())
	}
	call(d.Client, "load_skill", `{"skill_id":`, fault.InvalidArgument, "not valid JSON")

	// The state gives another tenant nothing.
	rival := d.Dial(client.Options{Token: d.Token("rival", "read", "run")})
	call(rival, "read_workspace_file", `{"path":"a.png"}`, fault.FileNotFound, "")
	call(rival, "run_skill_script", draw, fault.SkillNotFound, "")
	offered, err := rival.Tools.ListTools(ctx, &v1.ListToolsRequest{})
	if len(offered.GetTools()) == 0 || slices.ContainsFunc(offered.GetTools(), func(tool *v1.Tool) bool { return tool.GetName() == "install_skill" }) {
		t.Errorf("without the install scope, the tools are %v: %v", offered, err)
	}

	records, err := d.Client.Records.ListRecords(ctx, &v1.ListRecordsRequest{Outcome: "exited"})
	if len(records.GetRecords()) != 1 || records.GetRecords()[0].GetSubject() != "local" {
		t.Errorf("the run should not be the operator's: %v, %v", records, err)
	}

	if _, err := d.Client.Tools.CallTool(ctx, &v1.CallToolRequest{Name: "list_skills", State: []byte("?")}); !errors.Is(err, fault.InvalidArgument) {
		t.Errorf("with a damaged state: %v", err)
	}
	_, err = d.Client.Tools.EndConversation(ctx, &v1.EndConversationRequest{State: state})
	check(err)
	call(d.Client, "list_workspace_files", "", "", "0 files")
}
