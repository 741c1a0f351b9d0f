package toolapi_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

// The SDKs' tests follow whole delegations. This one sends what no SDK does.
func TestASubagentsBadRequestsAreNamed(t *testing.T) {
	d, ctx := daemontest.Start(t, daemontest.Options{NoEngine: true}), t.Context()
	daemontest.Upload(t, d.Client, "tool", map[string]string{"notes.md": "A note."})
	started, err := d.Client.Tools.CallTool(ctx, &v1.CallToolRequest{
		Name: "use_skill", ArgumentsJson: `{"skill_id":"tool","task":"Work."}`, Delegation: &v1.Delegation{},
	})
	expect.NoError(t, err)
	state, step := started.GetState(), started.GetSubagent().GetState()

	for reason, request := range map[fault.Reason]*v1.ContinueSubagentRequest{
		fault.InvalidArgument: {SubagentState: step},
		fault.TooLarge:        {State: state, SubagentState: step, Calls: make([]*v1.ModelCall, 1001)},
	} {
		if _, err := d.Client.Tools.ContinueSubagent(ctx, request); !errors.Is(err, reason) {
			t.Errorf("got %v, want %s", err, reason)
		}
	}
	for sent, want := range map[string]string{"": "damaged", "{}": "damaged", string(step): "The answer."} {
		response, err := d.Client.Tools.ContinueSubagent(ctx, &v1.ContinueSubagentRequest{
			State: state, SubagentState: []byte(sent), Text: "The answer.",
		})
		if !strings.Contains(response.GetResult().GetText(), want) {
			t.Errorf("with the state %q: got %v, %v", sent, response, err)
		}
	}
}
