package needs

import (
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/internal/filetree"
)

type files = map[string]string

// summary marks an optional need with "?", and leaves out the usual interpreters.
func summary(list *List) string {
	var words []string
	for _, need := range list.Needs {
		switch {
		case need.Kind == Interpreter && need.Name != Bun && need.Name != Deno:
		case need.Optional:
			words = append(words, need.Name+"?")
		default:
			words = append(words, need.Name)
		}
	}
	return strings.Join(words, " ")
}

func scan(t *testing.T, skill files) *List {
	t.Helper()
	list, err := OfSkill(filetree.FromMap(skill))
	if err != nil {
		t.Fatal(err)
	}
	return list
}

func TestNeedsAndWhichAreOptional(t *testing.T) {
	for name, test := range map[string]struct {
		files files
		want  string
	}{
		"imports": {files{"run.py": "\ufeff'''\r\nimport no\r\n'''\r\nimport a, b.c as d # import no\r\nfrom . import e\r\n" +
			"from google.cloud import storage\r\nx = '#'; import f\r\n"}, "a b google.cloud.storage f"},
		"own modules": {files{"s/a.py": "import util, lib.x, docx, yaml", "lib/x.py": "", "deep/util.py": "",
			"deep/docx.py": "", "s/yaml.py": ""}, "docx"},
		"a package's own imports": {files{"pkg/__init__.py": "import a"}, "a"},
		"try": {files{"run.py": "try:\n  import a\nexcept ImportError:\n  a = None\n" +
			"try:\n  import b\nexcept ImportError:\n  print('no')\n  sys.exit(1)\n"}, "a? b"},
		"a program behind a condition": {files{"a.py": `
def has():
    try:
        subprocess.run(["gtimeout", "--version"])
    except FileNotFoundError:
        return False
def build():
    subprocess.run(
        ["gcc", "-shared"])
def shim():
    build()
def convert(
    name,
):
    if has():
        shim()
    cmd = [
        "soffice", name]
    shutil.which("unoconv")
if __name__ == "__main__":
    convert(1)
`}, "gtimeout? gcc? soffice unoconv?"},
		"shell": {files{"a.sh": "f() { jq .; }\nf\nif command -v bat; then bat x; fi\nopen x || xdg-open x\n" +
			"python3 -m markitdown x\npython3 - <<E\nimport bs4\nE\nnpx -y tool@1"},
			"jq command? bat? open? xdg-open? python3 markitdown bs4 npx tool?"},
		"shell that stops when a program fails": {files{"a.sh": "a || die no\nb || c || exit 1\nd || exit 0"}, "a die? b? c? exit? d?"},
		"a command line in an array": {files{"a.sh": "cmd=(jq .)\ncmd+=(no)\n\"${cmd[@]}\"\nsub_cmd=(convert)\n" +
			"case $1 in a) show=(bat x);; esac\n${show[@]} \"${sub_cmd[@]}\"\n\"\""},
			"jq bat?"},
		"what the frontmatter requires": {files{"a.sh": "a || true", "SKILL.md": "---\nname: x\ndescription: y\nmetadata:\n" +
			`  {"openclaw": {"requires": {"bins": ["a", "b", {}], "anyBins": ["c"]}}, "other": "text"}` + "\n---\n"}, "a true? b"},
		"shell that stops without a program": {files{"a.sh": "command -v a >/dev/null || { echo no; exit 1; }\n" +
			"if ! which b; then die 'no b'; fi\ncommand -v c || exit 0\nif ! type d; then echo slower; fi\n" +
			"if x; then :; elif ! hash e; then exit 1; fi\nif x; then hash f || exit 1; fi"},
			"a command? echo? exit? b which? die? c? type? d? x? hash? e? f?"},
		"Python that stops without a program": {files{"a.py": "if not shutil.which('a'):\n  print('no')\n  sys.exit(1)\n" +
			"if which('b') is None:\n  slow = True\n"}, "a b?"},
		"command lines that are made apart from their call": {files{"a.py": "import subprocess\n" +
			"def line():\n  return ['claude', '-p']\ncolumns = ['name', 'size']"}, "subprocess claude?"},
		"node": {files{"a.mjs": "import {\n a\n} from 'a/deep'\nimport type T from 'no'\nconst b = require('@s/b')\n" +
			"try { await import('c') } catch {}\nimport './d'; import 'node:fs'\nconsole.log('read from \"no\"')"}, "a @s/b c?"},
		"a require made on the spot": {files{"a.mjs": "f(createRequire(import.meta.url)('a'))"}, "a?"},
		"modules that a function loads": {files{"a.cjs": "loadModule('@babel/parser'); loadConfig('mine')",
			"b.py": "importlib.import_module('docx.shared'); load_prices('anthropic')"}, "@babel/parser? docx?"},
		"programs behind a launcher": {files{"a.sh": "timeout 5s a\nenv X=1 timeout \"$T\" b\ntimeout -k 1 2 c\nenv -u D e"}, "a b"},
		"a program in a variable":    {files{"a.sh": "\"${CLAUDE_BIN:-claude}\" -p hi\nMODEL='gemini'"}, "claude?"},
		"Bun":                        {files{"a.ts": "await Bun.write('x', '')"}, "bun"},
		"Deno":                       {files{"a.ts": "Deno.args"}, "deno"},
		"either runtime":             {files{"a.ts": "if (typeof Bun !== 'undefined') Bun.gc()"}, ""},
		"documents": {files{"SKILL.md": "Use `qpdf --check` on `x y`.\n```python\nimport a\n```\n```bash\n$ pandoc <file>\n```",
			"more.md": "```python\nimport no\n```\n```sh\nffmpeg -i x\n```"}, "a? pandoc? qpdf? ffmpeg?"},
		"words that only look like programs": {files{"a.py": "sys.argv = ['mine']", "b.sh": "deactivate"}, ""},
		"a program that npx starts":          {files{"a.sh": "npx tsc; npx prettier"}, "npx tsc? prettier?"},
		"tests":                              {files{"test_a.py": "import unittest, no", "test_api.py": "import httpx", "b.test.ts": "import {it} from 'vitest'"}, "httpx"},
		"examples":                           {files{"examples/a.py": "import no"}, ""},
	} {
		if got := summary(scan(t, test.files)); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestNodesNewerModulesAreNeeds(t *testing.T) {
	if got := summary(scan(t, files{"a.mjs": "import {DatabaseSync} from 'node:sqlite'\nimport 'node:fs'"})); got != "node:sqlite" {
		t.Errorf("got %q", got)
	}
}

func TestEveryImportedMemberIsListed(t *testing.T) {
	var got []string
	for _, need := range scan(t, files{"run.py": "from a import b as c, d\nfrom e import (\n f, # why\n g,\n)\nfrom h import *"}).Members {
		got = append(got, need.Name)
	}
	if want := []string{"a.b", "a.d", "e.f", "e.g"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestASubmoduleIsListedOnce(t *testing.T) {
	got := scan(t, files{"run.py": "from a.b import c, d\nfrom a.b import e\nimport f"}).Submodules
	if want := []Need{{Kind: PythonModule, Name: "a.b", Path: "run.py"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestCallsThatNoImageWouldMakeWorkAreObstacles(t *testing.T) {
	var got []string
	for _, obstacle := range scan(t, files{
		"SKILL.md": "```sh\nsudo x\n```", "a.sh": "systemctl start a\nif mac; then osascript a; fi\nsay() { :; }\nsay hi",
		"b.sh": "if docker info; then :; fi", "c.bat": "", "examples/d.bat": "",
	}).Obstacles {
		got = append(got, obstacle.File+":"+obstacle.Program)
	}
	if want := []string{"a.sh:systemctl", "b.sh:docker", "c.bat:"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOwnModulesInOtherFolders(t *testing.T) {
	got := scan(t, files{
		"s/sub/a.py": "import lib.x, only, beside, twice # not on sys.path", "s/sub/b.py": "sys.path.append('..')\nimport lib",
		"s/lib/x.py": "", "other/lib.py": "", "src/only.py": "", "s/sub/beside.py": "", "p/twice.py": "", "q/twice.py": "",
	}).Distant
	if want := []Distant{{"s/sub/a.py", "lib", "s"}, {"s/sub/a.py", "only", "src"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestInstructedPackages(t *testing.T) {
	for text, want := range map[string]string{
		"```bash\nuv pip install -U a \"b[x]>=1,<2\" \\\n  c==1.0 # why\n```": "a b[x]>=1,<2 c==1.0",
		"Run `python -m pip install a` or `npm i -g @s/b@2 c && c go`.":       "a @s/b@2 c",
		"`uv run --with a --with=b x.py`":                                     "a b",
		"`pip install -r requirements.txt` `pip install -e .` `npm install`":  "",
		"`pip install <package>` `pip install package-name` `npm i your-lib`": "",
		"`pip install a --index-url https://x.test` `pip install git+https:`": "",
		"You should pip install pandas quickly before you start":              "pandas",
		"First pip install rare-thing, please":                                "rare-thing",
		"```\npip install a to get going\n```":                                "a",
	} {
		var got []string
		for _, p := range scan(t, files{"SKILL.md": text, "a.py": "import rare_thing"}).Instructed {
			got = append(got, p.Requirement)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
	list := scan(t, files{"README.md": "`pip install unused`", "a.py": "import rare\nprint('run: pip install python-rare')"})
	if len(list.Instructed) != 1 || list.Instructed[0].Requirement != "python-rare" {
		t.Errorf("outside SKILL.md, only what the code uses should count: got %v", list.Instructed)
	}
}

func TestOnlyWellKnownImportsNameAPackage(t *testing.T) {
	for module, want := range map[string]string{"sklearn": "scikit-learn", "pandas": "pandas", "util": "", "common": ""} {
		if got, _ := WellKnown(Need{Kind: PythonModule, Name: module}); got.Requirement != want {
			t.Errorf("%s gives %q, want %q", module, got.Requirement, want)
		}
	}
	for key, p := range wellKnown().byNeed {
		if len(readOperands(p.Ecosystem, []string{p.Requirement})) != 1 {
			t.Errorf("%v maps to %q, which is no requirement", key, p.Requirement)
		}
	}
}

func TestCommandIsReadWithTheFilesThatItStarts(t *testing.T) {
	list := OfCommand([]string{"bash", "-c", `python3 -c "import a" && python3 mine.py absent.py`}, func(name string) (string, bool) {
		return "import b", name == "mine.py"
	})
	if got := summary(list); got != "bash python3 a b" {
		t.Errorf("got %q", got)
	}
}

func TestNothingIsSeenWithoutACause(t *testing.T) {
	for output, code := range map[string]int{
		"a.sh: line 2: --help: command not found":                         127,
		"No module named 'optional'":                                      0,
		"Error: Cannot find module './sibling'":                           1,
		"FileNotFoundError: [Errno 2] No such file or directory: 'input'": 1,
		"See https://docs.test/usage\nValueError: bad input":              1,
	} {
		if seen := Seen([]byte(output), code); len(seen) > 0 {
			t.Errorf("%q gives %v", output, seen)
		}
	}
}

func TestALargeProgramIsInstalledOnlyIfAScriptCallsIt(t *testing.T) {
	var got []string
	for _, need := range scan(t, files{"SKILL.md": "`claude -p hi` `yt-dlp -x`", "a.sh": "aws s3 ls"}).Installable() {
		p, _ := WellKnown(need)
		got = append(got, p.Requirement)
	}
	if want := []string{"awscli", "yt-dlp"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAPackageNamedAfterAWellKnownProgramDoesNotProvideIt(t *testing.T) {
	for name, want := range map[string]bool{"opencode": false, "opencode-ai": true} {
		if got := (Package{NPM, name}).Provides(Need{Kind: Program, Name: "opencode"}); got != want {
			t.Errorf("%s provides it: got %v, want %v", name, got, want)
		}
	}
}

func TestAMissingPartIsToldFromAMissingPackage(t *testing.T) {
	for module, isPart := range map[string]bool{"langchain.chains": true, "langchain": false, "google.cloud": false} {
		seen := Seen([]byte("ModuleNotFoundError: No module named '"+module+"'"), 1)
		if len(seen) != 1 || seen[0].Name != module {
			t.Fatalf("%s gives %v", module, seen)
		}
		if _, got := seen[0].Parent(); got != isPart {
			t.Errorf("%s is a part of a package: got %v, want %v", module, got, isPart)
		}
	}
}

func TestPackagesThatFrontmatterAndRequireCallFor(t *testing.T) {
	list := scan(t, files{
		"a.js": "const chalk = require('chalk');\nconst ora = require('ora').default\nconst { execa } = require('execa')\n" +
			"const got = require('got');\nconst open = require('open');\nopen.default('a')",
		"b.mjs": "import { RequestError } from 'got'",
		"SKILL.md": "---\nname: x\ndescription: y\nmetadata:\n  clawdbot:\n    install:\n" +
			"      - {kind: node, package: '@acme/tool'}\n      - {kind: uv, package: kit}\n      - {kind: brew, package: no}\n" +
			"      - {kind: node, package: 'https://x.test/a.tgz'}\n      - {kind: node}\n---\n" +
			"```js\nconst boxen = require('boxen');\n```\n",
	})
	if want := []Package{{NPM, "chalk@4"}, {NPM, "@acme/tool"}, {Python, "kit"}}; !slices.Equal(list.Instructed, want) {
		t.Errorf("got %v, want %v", list.Instructed, want)
	}
}
