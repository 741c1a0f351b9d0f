package toolkit

import (
	"testing"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/catalog/prompt"
)

// A model pays for the tools in every request. They may be a fifth larger than the ten that
// there were before sessions.
func TestTheToolsStaySmall(t *testing.T) {
	c, err := New(nil, Options{})
	if err != nil {
		t.Fatal(err)
	}
	c.caller.Store(&skilldv1.Caller{OwnCode: true, Sessions: true, Upload: true})
	var input, output string
	for _, definition := range c.definitions() {
		tool := definition.describe()
		input += tool.Name + tool.Description + string(tool.InputSchema)
		output += string(tool.OutputSchema)
	}
	for _, size := range []struct {
		what        string
		now, before int
	}{
		{"tokens", prompt.Tokens(input), 1197},
		{"bytes", len(input), 3936},
		{"tokens with the output schemas", prompt.Tokens(input + output), 2441},
	} {
		if t.Logf("%d %s, from %d", size.now, size.what, size.before); size.now*5 > size.before*6 {
			t.Error("that is over a fifth more")
		}
	}
}
