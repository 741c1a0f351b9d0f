package skill_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skill"
)

const clean = "---\nname: pdf\ndescription: Читает PDF.\n---\n# PDF\n\nRun it.\n"

func parse(t *testing.T, text string) *skill.Document {
	t.Helper()
	doc, err := skill.Parse([]byte(text), "folder")
	if err != nil {
		t.Fatalf("Parse(%q): %v", text, err)
	}
	return doc
}

func withFrontmatter(lines string) string { return "---\n" + lines + "\n---\nBody\n" }

func TestSavedFormsEqualTheCleanFile(t *testing.T) {
	want := &skill.Document{
		Name: "pdf", Description: "Читает PDF.", Body: "# PDF\n\nRun it.",
		Frontmatter: map[string]any{"name": "pdf", "description": "Читает PDF."},
	}
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(clean)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	for name, text := range map[string]string{
		"clean":               clean,
		"byte-order mark":     "\ufeff" + clean,
		"two marks":           "\ufeff\ufeff" + clean,
		"zero-width space":    "\u200b" + clean,
		"CRLF":                strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                  strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16 LE":           utf16(unicode.LittleEndian),
		"UTF-16 BE":           utf16(unicode.BigEndian),
		"blank lines first":   "\n \n" + clean,
		"licence first":       "<!-- MIT - see --help -->\n" + clean,
		"spaces after fences": strings.ReplaceAll(clean, "---\n", "--- \t\n"),
		"long fences":         strings.ReplaceAll(clean, "---", "-----"),
		"no last newline":     strings.TrimSpace(clean),
		"indented":            "  ---\n  name: pdf\n  description: Читает PDF.\n  ---\n# PDF\n\nRun it.",
	} {
		if diff := cmp.Diff(want, parse(t, text)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestAFileCopiedWithItsCodeBlock(t *testing.T) {
	for _, text := range []string{"```markdown\n" + clean + "```\n", "```yaml\n" + strings.Replace(clean, "# PDF", "```\n# PDF", 1)} {
		if doc := parse(t, text); doc.Name != "pdf" || doc.Body != parse(t, clean).Body || len(doc.Warnings) != 1 {
			t.Errorf("%q: %+v", text, doc)
		}
	}
}

func TestReadFindsTheFileInAnyCase(t *testing.T) {
	doc, err := skill.Read(filetree.FromMap(map[string]string{"skill.md": clean, "a/SKILL.md": "x"}), "")
	if err != nil || doc.Name != "pdf" {
		t.Errorf("skill.md: %v, %v", doc, err)
	}
	if entry, _ := skill.FindFile(filetree.FromMap(map[string]string{"SKILL.MD": "", "SKILL.md": ""}).Manifest); entry.Path != "SKILL.md" {
		t.Errorf("chose %q", entry.Path)
	}
	if _, err := skill.Read(filetree.FromMap(map[string]string{"a/SKILL.md": clean}), "x"); !errors.Is(err, fault.InvalidSkill) {
		t.Errorf("no file at the top: %v", err)
	}
}

func TestUnusualNamesAreKeptWithAWarning(t *testing.T) {
	for _, name := range []string{"Pytest_Skill", "AI SDK Core", "kit:design", "Excel / XLSX", "Проверка", "../up", "-rf"} {
		doc := parse(t, withFrontmatter("name: "+name+"\ndescription: D"))
		if doc.Name != name || len(doc.Warnings) != 1 || !strings.HasPrefix(doc.Warnings[0], "SKILL.md:2: ") {
			t.Errorf("%q: name %q, warnings %q", name, doc.Name, doc.Warnings)
		}
	}
	if doc := parse(t, withFrontmatter(`name: "a\u202eb\e\n c"`)); doc.Name != "ab c" {
		t.Errorf("invisible characters stay in %q", doc.Name)
	}
	if doc := parse(t, withFrontmatter("name: 007")); doc.Name != "007" {
		t.Errorf("a number as name became %q", doc.Name)
	}
}

func TestMissingFieldsFallBack(t *testing.T) {
	for text, description := range map[string]string{
		"# Title\n\nFirst line\nand second.\n\nMore.":             "First line and second.",
		"---\n---\nTitle\n=====\n\nProse.":                        "Prose.",
		"---\nname:\n---\n```sh\nls\n\nls\n```\n<!--\nc\n-->\nP.": "P.",
		"# Only a title": "Only a title",
	} {
		doc := parse(t, text)
		if doc.Name != "folder" || doc.Description != description || len(doc.Warnings) != 2 {
			t.Errorf("%q: name %q, description %q, warnings %q", text, doc.Name, doc.Description, doc.Warnings)
		}
	}
	if _, err := skill.Parse([]byte("Text"), ""); !errors.Is(err, fault.InvalidSkill) {
		t.Errorf("no name and no folder: %v", err)
	}
}

func TestDescriptionsAsPeopleTypeThem(t *testing.T) {
	long := strings.Repeat("я", 1025)
	for _, test := range []struct {
		typed, want string
		warns       bool
	}{
		{"description: >\n  One <b> & two\n  ---\n  three", "One <b> & two --- three", false},
		{"description: |-\n  One\n  two", "One\ntwo", false},
		{"description: a --- b", "a --- b", false},
		{"description: For C# and F#", "For C# and F#", false},
		{`description: "Fix #12" # note`, "Fix #12", false},
		{"Description: Capital key", "Capital key", false},
		{"description: " + long[2:], long[2:], false},
		{"description: " + long, long, true},
		{"description: Use when: the user asks", "Use when: the user asks", true},
		{"description: Use when: one\n  or two", "Use when: one or two", true},
		{"description: Wrapped with\nno indent, see\nhttps://a.example", "Wrapped with no indent, see https://a.example", true},
		{"description:\n  Use when: asked", "Use when: asked", true},
		{"description: [Beta] reads", "[Beta] reads", true},
		{"description: [TODO]", "[TODO]", true},
		{"description: *Bold* claim", "*Bold* claim", true},
		{"description: `code` first", "`code` first", true},
		{"description: !important thing", "!important thing", true},
		{"description: Fixes bug #12 fast", "Fixes bug #12 fast", true},
		{"description: #1 tool", "#1 tool", true},
		{"description: Counts # of rows", "Counts", true},
		{`description: "Say "hi" now"`, `Say "hi" now`, true},
		{`description: "PDF" or "scan"`, `"PDF" or "scan"`, true},
		{"description: 'It's fine'", "It's fine", true},
		{`description: "C:\Users\x"`, `C:\Users\x`, true},
		{"description: “Curly: quotes”", "Curly: quotes", true},
		{"description:No space", "No space", true},
		{"description：全角", "全角", true},
		{"description:\u00a0No-break", "No-break", true},
		{"description: >\n\tTabbed\n\ttext", "Tabbed text", true},
		{"description: First\ndescription: Last", "Last", true},
		{"description: caf\xe9", "caf\ufffd", true},
	} {
		doc := parse(t, withFrontmatter("name: a\n"+test.typed+"\nlicense: MIT"))
		if doc.Description != test.want || (len(doc.Warnings) > 0) != test.warns || doc.Name != "a" || doc.Frontmatter["license"] != "MIT" {
			t.Errorf("%.60q: description %.60q, warnings %q, frontmatter %.60v", test.typed, doc.Description, doc.Warnings, doc.Frontmatter)
		}
	}
}

func TestFrontmatterIsKeptAsTyped(t *testing.T) {
	lines := `name: a
description: D
allowed-tools: [Read, "Bash(git:*)"]
base: &base {x: 1}
metadata:
  <<: *base
  version: 1.10
  date: 2025-01-02
  octal: 010
  country: no
  draft: false
  none: ~
  1: {deep: [1e3]}`
	want := map[string]any{
		"name": "a", "description": "D", "allowed-tools": []any{"Read", "Bash(git:*)"}, "base": map[string]any{"x": "1"},
		"metadata": map[string]any{
			"x": "1", "version": "1.10", "date": "2025-01-02", "octal": "010", "country": "no", "draft": false, "none": nil,
			"1": map[string]any{"deep": []any{"1e3"}},
		},
	}
	for i := range 50 {
		lines += fmt.Sprintf("\nkey%d: v", i)
		want[fmt.Sprint("key", i)] = "v"
	}
	doc := parse(t, withFrontmatter(lines))
	if diff := cmp.Diff(want, doc.Frontmatter); diff != "" || doc.Warnings != nil {
		t.Errorf("warnings %q (-want +got):\n%s", doc.Warnings, diff)
	}
}

func TestOneBadValueCostsTheOthersNothing(t *testing.T) {
	doc := parse(t, withFrontmatter("name: a\ndescription: D\nargument-hint: [a] [b]\nallowed-tools:\n- Read\nmetadata:\n\tnote: x: y\n\tinternal: true"))
	want := map[string]any{
		"name": "a", "description": "D", "argument-hint": "[a] [b]", "allowed-tools": []any{"Read"},
		"metadata": map[string]any{"note": "x: y", "internal": true},
	}
	if diff := cmp.Diff(want, doc.Frontmatter); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if !doc.Internal || len(doc.Warnings) != 2 || !strings.HasPrefix(doc.Warnings[0], "SKILL.md:4: ") || !strings.HasPrefix(doc.Warnings[1], "SKILL.md:8: ") {
		t.Errorf("internal %v, warnings %q", doc.Internal, doc.Warnings)
	}
}

func TestKeysOfOtherHosts(t *testing.T) {
	doc := parse(t, withFrontmatter("name: a\ndescription: D.\ndisable-model-invocation: \"true\"\ncontext: fork\nagent: Explore\nmodel: small\nwhen-to-use:\n  - one\n  - two"))
	if !doc.HiddenFromModel || !doc.Fork || doc.Frontmatter["agent"] != "Explore" || doc.Frontmatter["model"] != "small" || doc.Summary() != "D. one; two" {
		t.Errorf("%+v", doc)
	}
	if doc := parse(t, withFrontmatter("name: a\ndisable-model-invocation: false\ncontext: inline")); doc.HiddenFromModel || doc.Fork || doc.Internal {
		t.Errorf("%+v", doc)
	}
}

func aliasBomb() string {
	lines := "a0: &a0 [x, x, x, x, x, x, x, x, x]"
	for i := 1; i < 9; i++ {
		lines += fmt.Sprintf("\na%d: &a%d [%s]", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	return withFrontmatter(lines)
}

func TestUnreadableFilesNameTheLine(t *testing.T) {
	for _, test := range []struct{ text, line, cause string }{
		{"\n---\nname: a\ndescription: D\n\n# Title\n", "2", "never closed"},
		{"---\nname: a\ndescription: D\n\n# Title\nSome prose.\n\n---\nMore", "6", "close the frontmatter"},
		{"---\nname: a\ndescription: D\n\n# Title\n- a step\n\n---\nMore", "6", "close the frontmatter"},
		{"", "1", "empty"},
		{withFrontmatter("name: a\n{{{ ???"), "3", "cannot be read"},
		{withFrontmatter("- a\n- list"), "2", "cannot be read"},
		{withFrontmatter("name: " + strings.Repeat("n", 256)), "2", "name"},
		{withFrontmatter("a: " + strings.Repeat("[", 50) + strings.Repeat("]", 50)), "2", "nested"},
		{withFrontmatter("a: &a [*a]"), "2", "nested"},
		{withFrontmatter("a: " + strings.Repeat("x", 200<<10)), "1", "KiB"},
		{aliasBomb(), "2", "aliases"},
		{"text\nP\x00K", "2", "not text"},
	} {
		_, err := skill.Parse([]byte(test.text), "folder")
		refusal, ok := errors.AsType[*fault.Error](err)
		if !ok || refusal.Reason != fault.InvalidSkill || refusal.Details["line"] != test.line ||
			!strings.HasPrefix(refusal.Message, "SKILL.md:"+test.line+": ") || !strings.Contains(refusal.Message, test.cause) {
			t.Errorf("%.60q: %v", test.text, err)
		}
	}
}

func TestSizeLimit(t *testing.T) {
	largest := clean + strings.Repeat("x", skill.MaxFileBytes-len(clean))
	if doc := parse(t, largest); !strings.HasSuffix(largest, doc.Body) || len(doc.Body) < skill.MaxFileBytes-len(clean) {
		t.Errorf("the body has %d bytes", len(doc.Body))
	}
	if _, err := skill.Read(filetree.FromMap(map[string]string{"SKILL.md": largest + "x"}), ""); !errors.Is(err, fault.TooLarge) {
		t.Errorf("one byte more: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		clean, aliasBomb(), "\xff\xfe-\x00", "---", withFrontmatter("description: a: b\nc\nmetadata:\n\tx: [1] [2]\n? [k]\n: !!binary /w=="),
		withFrontmatter("name: “x”\nname: {a: b}\nwhen_to_use: >\n \u2028x\n<<: *y"),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		doc, err := skill.Parse(data, "folder")
		if err != nil {
			if !errors.Is(err, fault.InvalidSkill) || !utf8.ValidString(err.Error()) {
				t.Fatalf("unexpected error %q", err)
			}
			return
		}
		if err := skill.CheckName(doc.Name); err != nil {
			t.Fatal(err)
		}
		// JSON keeps only valid UTF-8 and plain values unchanged.
		encoded, err := json.Marshal(doc)
		var again skill.Document
		if err != nil || json.Unmarshal(encoded, &again) != nil || !cmp.Equal(doc, &again) {
			t.Fatalf("%#v does not survive JSON: %v", doc, err)
		}
	})
}

func TestADoubledOpeningIsReadAsOne(t *testing.T) {
	want := parse(t, clean)
	for _, before := range []string{"---\n", "---\r\n\r\n", "---\n--- \n"} {
		doc := parse(t, before+clean)
		if doc.Name != want.Name || doc.Description != want.Description || doc.Body != want.Body || len(doc.Warnings) != 1 {
			t.Errorf("after %q: %+v", before, doc)
		}
	}
}

func TestHeadingAboveTheFrontmatter(t *testing.T) {
	doc := parse(t, "\n# Title\n\n"+clean)
	if doc.Name != "pdf" || doc.Body != "# Title\n\n# PDF\n\nRun it." || len(doc.Warnings) != 1 ||
		!strings.HasPrefix(doc.Warnings[0], "SKILL.md:2: a heading") {
		t.Errorf("%+v", doc)
	}
	for _, rules := range []string{"# Title\n---\nProse.", "# Title\n\n---\nNote: read this\n---\nProse."} {
		if doc := parse(t, rules); doc.Name != "folder" || doc.Body != rules {
			t.Errorf("%q: %+v", rules, doc)
		}
	}
}

func TestJSONWithNoIndentation(t *testing.T) {
	want := parse(t, withFrontmatter("name: a\n"+`metadata: {"tool": {"bins": ["jq"], "emoji": "}"}}`+"\ndescription: D"))
	const inner = "\n\"tool\": {\n\"bins\": [\n\"jq\"\n],\n\n\"emoji\": \"}\"\n}\n}"
	for _, value := range []string{"\n{" + inner, "\n{" + strings.ReplaceAll(inner, "\n\"", "\n  \"")} {
		doc := parse(t, withFrontmatter("name: a\nmetadata:"+value+"\ndescription: D"))
		if !cmp.Equal(doc.Frontmatter, want.Frontmatter) || len(doc.Warnings) != 1 || !strings.HasPrefix(doc.Warnings[0], "SKILL.md:3: ") {
			t.Errorf("%q: %+v", value, doc)
		}
	}
	if doc := parse(t, withFrontmatter("name: a\nmetadata: {"+inner+"\ndescription: Use when: asked")); !cmp.Equal(
		doc.Frontmatter["metadata"], want.Frontmatter["metadata"]) {
		t.Errorf("beside another fault: %+v", doc)
	}
}

func TestImplicitInvocation(t *testing.T) {
	for settings, hidden := range map[string]bool{
		"policy:\n  allow_implicit_invocation: false\n":                                              true,
		"\ufeff---\r\ninterface:\r\n  prompt: Use: it\r\npolicy:\r\n\tallow_implicit_invocation: no": true,
		"allow_implicit_invocation: \"false\"":                                                       true,
		"policy:\n  allow_implicit_invocation: true\n":                                               false,
		"policy:\n  # allow_implicit_invocation: false\n":                                            false,
		"": false,
	} {
		doc, err := skill.Read(filetree.FromMap(map[string]string{"SKILL.md": clean, "agents/openai.yaml": settings}), "")
		if err != nil || doc.HiddenFromModel != hidden || len(doc.Warnings) > 0 {
			t.Errorf("%q: %+v, %v", settings, doc, err)
		}
	}
}
