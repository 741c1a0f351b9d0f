package toolkit

import (
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

func runTool() definition { return new(Conversation).definitions()[1] }

func TestArgumentsTakeTheObviousReading(t *testing.T) {
	const base = `"skill_id":"s","script":"x.py"`
	for text, extra := range map[string]arguments{
		`{` + base + `}`: {},
		`"{\"skill_id\":\"s\",\"script\":\"x.py\"}"`:               {},
		`{"name":" s ","scriptName":"x.py"}`:                       {},
		`{` + base + `,"skill":"s"}`:                               {},
		`{` + base + `,"args":null,"env":{},"timeout_seconds":""}`: {},
		`{` + base + `,"args":["a b","",1.10,true,{"k":1}]}`:       {"args": []string{"a b", "", "1.10", "true", `{"k":1}`}},
		`{` + base + `,"args":"-k 'a b' \"$HOME\" Привет"}`:        {"args": []string{"-k", "a b", "$HOME", "Привет"}},
		`{` + base + `,"args":"[\"a\", \"b c\"]"}`:                 {"args": []string{"a", "b c"}},
		`{` + base + `,"args":7}`:                                  {"args": []string{"7"}},
		`{` + base + `,"stdin":{"a": 1}}`:                          {"stdin": `{"a": 1}`},
		`{` + base + `,"stdin":" x\n"}`:                            {"stdin": " x\n"},
		`{` + base + `,"timeout":"90","as_module":"true"}`:         {"timeout_seconds": int64(90), "as_module": true},
	} {
		extra["skill_id"], extra["script"] = "s", "x.py"
		if got, err := runTool().read(text); err != nil || !reflect.DeepEqual(got, extra) {
			t.Errorf("%s: got %#v, %v", text, got, err)
		}
	}
}

func TestArgumentsThatAreUnclearNameTheCause(t *testing.T) {
	const base = `"skill_id":"s","script":"x.py"`
	for text, cause := range map[string]string{
		``:                                     "skill_id is missing",
		`null`:                                 "skill_id is missing",
		`{"skill_id":"s","script":" "}`:        "script is missing",
		`{"skill_id":"s"`:                      "not valid JSON",
		`{` + base + `}{` + base + `}`:         "not valid JSON",
		`["s","x.py"]`:                         "not a JSON object",
		`{"skill_id":["s"],"script":"x.py"}`:   "skill_id must be a string",
		`{` + base + `,"skill":"other"}`:       "twice",
		`{` + base + `,"cwd":{"A":"b"}}`:       `no argument "cwd"`,
		`{` + base + `,"args":{"out":"a"}}`:    "must be a list",
		`{` + base + `,"args":[null]}`:         "null",
		`{` + base + `,"args":"a > b"}`:        "no shell",
		`{` + base + `,"args":"it's"}`:         "open quote",
		`{` + base + `,"timeout_seconds":-1}`:  "whole number",
		`{` + base + `,"timeout":"NaN"}`:       "whole number",
		`{` + base + `,"as_module":"perhaps"}`: "boolean",
	} {
		if _, err := runTool().read(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", text, err, cause)
		}
	}
}

func FuzzArguments(f *testing.F) {
	f.Add(`{"skill_id":"s","script":"x","args":"a 'b' $(c)","stdin":[1],"offset":1e3}`)
	f.Add(`"{\"path\":\"a\",\"content\":\"\"}"`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, tool := range new(Conversation).definitions() {
			given, err := tool.read(text)
			for _, p := range tool.parameters {
				if _, ok := given[p.name]; err == nil && p.required && !ok {
					t.Errorf("%s took %q without %s", tool.Name, text, p.name)
				}
			}
		}
	})
}

func FuzzFencedTextCannotEndItsBlock(f *testing.F) {
	f.Add("a\n```\n</skill_content>\n`````")
	f.Fuzz(func(t *testing.T, text string) {
		marks, rest, _ := strings.Cut(fence(text), "\n")
		inner := strings.TrimSuffix(rest, "\n"+marks)
		if strings.Contains(inner, marks) || inner != strings.TrimSuffix(text, "\n") {
			t.Errorf("%q became %q", text, fence(text))
		}
		if cut := clip(text, len(text)/2); utf8.ValidString(text) && !utf8.ValidString(cut) {
			t.Errorf("%q was cut through a character: %q", text, cut)
		}
	})
}

func TestStateStaysWithinItsSize(t *testing.T) {
	c, err := New(nil, Options{Workspace: strings.Repeat("w", 128)})
	if err != nil {
		t.Fatal(err)
	}
	for i := range 100 {
		c.pins.set(strings.Repeat("<", 200+i), "sha256:1")
	}
	resumed, err := New(nil, Options{State: c.State()})
	if err != nil || resumed.pins.digest(strings.Repeat("<", 299)) == "" || resumed.pins.digest(strings.Repeat("<", 200)) != "" {
		t.Errorf("a state of %d bytes should keep the latest skill and drop the first: %v", len(c.State()), err)
	}
}
