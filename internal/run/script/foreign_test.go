package script

import (
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/internal/filetree"
)

func TestScriptsThatWereMadeForSomethingElse(t *testing.T) {
	for _, test := range []struct{ file, code, want string }{
		{"a.ps1", `$logs = "C:\logs"`, "for Windows"},
		{"a.ps1", `Get-CimInstance Win32_Process`, "uses Get-CimInstance"},
		{"a.ps1", `if ($IsWindows) { curl.exe } else { curl }`, ""},
		{"a.ps1", "<#\n./a.ps1 C:\\in\n#>\n# or a.exe\nGet-ChildItem", ""},
		{"a.js", "export const meta = {}\nreturn await agent('go')", "an agent's own runtime"},
		{"a.js", "export const meta = {}\nhttp.agent()", ""},
		{"a.js", "(() => {\n  window.ready = true\n})()", "for a browser"},
		{"a.js", "const p = require('puppeteer')\npage.evaluate(() => document.title)", ""},
		{"a.js", "const document = {}\nconsole.log(document.title)", ""},
		{"a.js", "console.log('open document.pdf')", ""},
	} {
		got := MadeForAnother(Interpreter(test.file, nil), test.code)
		if !strings.Contains(got, test.want) || test.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", test.code, got, test.want)
		}
	}
}

func TestABatchFileIsNamedUnlessItHasATwin(t *testing.T) {
	tree := filetree.FromMap(map[string]string{"a.bat": "", "b.cmd": "", "b.sh": ""})
	if got := BatchFiles(tree.Manifest); !slices.Equal(got, []string{"a.bat"}) {
		t.Errorf("got %q", got)
	}
	if _, err := Resolve(tree, "a.bat"); err == nil || !strings.Contains(err.Error(), BatchAdvice) {
		t.Errorf("got %v", err)
	}
}
