package environment

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
)

func TestDeclarations(t *testing.T) {
	type files = map[string]string
	twoBlocks := files{
		"a.py": "# /// script\r\n# dependencies = [\r\n#   \"x==1\",\r\n# ]\r\n# ///\r\n",
		"b.py": "# /// script\n# dependencies = ['x==2', 'y']\n#\n# [tool.uv]\n# index-url = 'http://elsewhere.test'\n# ///",
	}
	tests := []struct {
		name     string
		files    files
		script   string
		operator policy.Packages
		want     string
		warnings int
	}{
		{name: "mark, CRLF and comments", files: files{"requirements.txt": "\ufeffB_c [x, y] >= 1, <2  # why\r\n\r\n# note\r\na; os_name == \"posix\""}, want: `a; os_name == "posix" b-c[x,y]>=1,<2`},
		{name: "UTF-16", files: files{"requirements.txt": "\xff\xfea\x00=\x00=\x001\x00\r\x00\n\x00"}, want: "a==1"},
		{name: "hashes", files: files{"requirements.txt": "a==1 \\\n  --hash=sha256:ab \\\n  --hash=sha256:cd\n"}, want: "a==1 --hash=sha256:ab --hash=sha256:cd"},
		{name: "includes that loop", files: files{"scripts/r.py": "", "scripts/requirements.txt": "-r ../base.txt\nb", "base.txt": "a\n-r scripts/requirements.txt"}, want: "a b"},
		{name: "a constraint installs nothing", files: files{"requirements.txt": "a\n-c pins.txt", "pins.txt": "b==1"}, want: "a"},
		{name: "an example's needs", files: files{"examples/app.py": "", "examples/requirements.txt": "a"}},
		{name: "other places", warnings: 11, want: "ok", files: files{"requirements.txt": "-i http://u:secret@x.test\n--extra-index-url=http://x.test\n-f .\n-e .\n./pkg\n" +
			"a @ http://x.test/a.whl\ngit+https://x.test/a\na-1-py3-none-any.whl\n-r ../out.txt\n-r http://u:secret@x.test/r.txt\na; os_name=='x' --pre\nok"}},
		{name: "pyproject", files: files{"pyproject.toml": "[project]\ndependencies = ['a>1']\n[project.optional-dependencies]\ndev = ['b']"}, want: "a>1"},
		{name: "Poetry", warnings: 1, want: "a>=1.2,==1.* b[x]>=0.3.1,==0.3.* c==2 d>=1.2.3,==1.2.*", files: files{
			"pyproject.toml": "[tool.poetry.dependencies]\npython = '^3.9'\na = '^1.2'\nb = {version = '^0.3.1', extras = ['x']}\nc = '2'\nd = '~1.2.3'\ne = {path = '..'}"}},
		{name: "unreadable files", files: files{"pyproject.toml": "[", "package.json": "{", "a.py": "# /// script\n# [\n# ///"}, warnings: 3},
		{name: "a script's own block", files: twoBlocks, script: "b.py", want: "x==2 y"},
		{name: "all blocks", files: twoBlocks, want: "x==1 y"},
		{name: "the operator wins", files: files{"requirements.txt": "A==1", "package.json": `{"dependencies": {"@s/n": "1"}}`},
			operator: policy.Packages{Python: []string{"a==2"}, NPM: []string{"@s/n@2", "m"}}, want: "a==2 @s/n@2 m@*"},
		{name: "npm's other places", warnings: 5, want: "alias@npm:a@^1 ok@>=1 <2", files: files{"node_modules/shipped/package.json": "{}", "package.json": "\ufeff" + `{"dependencies": {
			"a": "file:..", "b": "user/repo", "c": "https://u:secret@x.test/c.tgz", "d": "..", "e": "e.tgz", "alias": "npm:a@^1", "ok": ">=1 <2", "shipped": "1"}}`}},
		{name: "tools for development that a script uses", want: "typescript@5 used@1", files: files{"a.js": "require('used')", "b.sh": "tsc",
			"package.json": `{"devDependencies": {"used": "1", "typescript": "5", "jest": "1"}}`}},
		{name: "an optional group that a script needs", want: "b>=2", files: files{"a.py": "import b",
			"pyproject.toml": "[project.optional-dependencies]\nvoice = ['b>=2', 'c']"}},
		{name: "what the plugin and the repository declare, if it is used", want: "a==1 python-b c@1", files: files{
			"x.py": "import a, b", "x.js": "require('c')",
			".skilld/source/kit/requirements.txt": "a==1\nunused\n-e .",
			".skilld/source/pyproject.toml":       "[project]\ndependencies = ['a==2', 'python-b', 'other']",
			".skilld/source/package.json":         `{"dependencies": {"c": "1", "unused": "1"}}`}},
		{name: "another workspace of the repository", files: files{
			"x.js": "require('@acme/shared')", ".skilld/source/package.json": `{"dependencies": {"@acme/shared": "*"}}`}},
		{name: "uv's other sources", warnings: 1, want: "a", files: files{
			"pyproject.toml": "[project]\ndependencies = ['a', 'Mine']\n[tool.uv.sources]\nmine = {path = '..'}"}},
		{name: "a script's other sources", script: "a.py", warnings: 2, want: "a", files: files{"a.py": "# /// script\n" +
			"# dependencies = ['a', 'mine', 'yours']\n# [tool.uv.sources]\n# mine = {path = 'absent'}\n# yours = {git = 'x'}\n# ///"}},
		{name: "a lock that names git", warnings: 1, want: "a@1", files: files{"package.json": `{"dependencies": {"a": "1"}}`,
			"package-lock.json": `{"packages": {"node_modules/a": {"version": "1.0.0", "resolved": "git+ssh://x.test/a"}}}`}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			declared, err := readDeclarations(filetree.FromMap(test.files))
			must(t, err)
			wanted, warnings := declared.requirements(test.script, test.operator)
			got := pythonLines(wanted.Python, true)
			for _, name := range slices.Sorted(maps.Keys(wanted.NPM)) {
				got = append(got, name+"@"+wanted.NPM[name].Versions)
			}
			if text := strings.Join(got, " "); text != test.want {
				t.Errorf("requirements = %q, want %q", text, test.want)
			}
			if len(warnings) != test.warnings || strings.Contains(strings.Join(warnings, ""), "secret") {
				t.Errorf("want %d warnings with no password, got %q", test.warnings, warnings)
			}
		})
	}
}

func TestInstallerLogKeepsCleanLastLines(t *testing.T) {
	log := installerLog{say: func(string) {}}
	for _, chunk := range []string{strings.Repeat("early\n", 100), strings.Repeat("x", 1<<20), "\nGET http://user:sec", "ret@x.test/\x1b[0m\xff"} {
		_, err := log.Write([]byte(chunk))
		must(t, err)
	}
	got := log.lastLines()
	if !strings.HasSuffix(got, "\nGET http://x.test/ [0m\ufffd") || strings.Count(got, "\n") != keptLines || len(got) > 1000 {
		t.Errorf("got %q", got)
	}
}
