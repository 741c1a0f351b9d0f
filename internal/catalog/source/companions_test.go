package source_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/internal/catalog/source"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skill"
)

// around is a repository around the skill kit/skills/a.
func around() files {
	return files{
		"README.md": "", "package.json": "{}", ".env": "KEY=s3cret", "lib/top.sh": "", "docs/a.md": "[b](b.md) ../README.md",
		"kit/.claude-plugin/plugin.json": "{}", "kit/scripts/tool.py": "HERE = Path(__file__).parent\nimport helper, json",
		"kit/scripts/helper.py": "",
		"kit/scripts/unused.py": "", "kit/shared/env.sh": `. "${BASH_SOURCE%/*}/more.sh"`, "kit/shared/more.sh": "",
		"kit/shared/other.sh": "", "kit/js/x.ts": `import "./y.js"`, "kit/js/y.ts": "", "kit/js/z.ts": "",
		"kit/where.sh": `KIT_TOP="$(dirname "${BASH_SOURCE[0]}")/.."`, "kit/core/__init__.py": "", "kit/core/data.json": "",
		"kit/skills/b/SKILL.md": doc("b"), "kit/skills/b/scripts/util.py": "", "kit/skills/b/scripts/common.py": "",
		"kit/skills/a/SKILL.md": doc("a"),
	}
}

func uploadOf(t *testing.T, all files) *source.Snapshot {
	t.Helper()
	snapshot, err := source.FromTree(t.Context(), filetree.FromMap(all), "a")
	must(t, err)
	return snapshot
}

func companionsIn(content files) string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(content)) {
		if rest, ok := strings.CutPrefix(name, skill.CompanionDir+"/"); ok {
			names = append(names, strings.TrimPrefix(rest, "kit/"))
		}
	}
	return strings.Join(names, " ")
}

func TestCompanions(t *testing.T) {
	const (
		env     = "shared/env.sh shared/more.sh"
		tool    = "scripts/helper.py scripts/tool.py"
		sibling = "skills/b/scripts/common.py skills/b/scripts/util.py"
		modules = "js/x.ts js/y.ts package.json"
	)
	for _, test := range []struct{ file, text, want string }{
		{"run.sh", "source ../../shared/env.sh", env},
		{"scripts/run.sh", "source ../../shared/env.sh\r\n", env},
		{"scripts/run.sh", `source "$(dirname "$0")/../../../shared/env.sh"`, env},
		{"scripts/run", "#!/bin/sh\n. $UNKNOWN/../../../shared/env.sh", env},
		{"scripts/run.sh", `HERE="$(cd "$(dirname "${BASH_SOURCE[0]}")" >/dev/null 2>&1 && pwd)"
			TOP=$(cd "$HERE/../../../.." && pwd); . "${TOP}/lib/top.sh"`, "lib/top.sh"},
		{"run.sh", `. ../../where.sh; . "$KIT_TOP/lib/top.sh"`, "where.sh lib/top.sh"},
		{"run.sh", `for f in ../../shared/*.sh; do . $f; done`, env + " shared/other.sh"},
		{"run.sh", `python "${CLAUDE_PLUGIN_ROOT:-.}"/scripts/tool.py`, tool},
		{"run.sh", "python ~/.claude/skills/b/scripts/util.py", "skills/b/scripts/util.py"},
		{"scripts/x.py", `sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", "..", "b", "scripts"))
			import util; importlib.import_module("common")`, sibling},
		{"x.py", "LIB = Path(__file__).parents[1] / 'b/scripts'\nsys.path.append(str(LIB))\nimport util", "skills/b/scripts/util.py"},
		{"x.py", "LIB = Path(__file__).parents[1] / 'b/scripts'\nsys.path.append(str(LIB))\nrun(LIB / name)", sibling},
		{"scripts/x.py", "lib = (\n  Path(__file__).resolve().parent.parent.parent\n  / 'b' / 'scripts')", sibling},
		{"scripts/x.py", "ROOT: Path = Path(__file__).parents[3]\nsys.path.append(str(ROOT))\nfrom core import x\nimport js",
			"core/__init__.py core/data.json"},
		{"scripts/x.py", "sys.path += [dirname(dirname(dirname(abspath(__file__))))]\nfrom b.scripts import (\n util,\n)",
			"skills/b/scripts/util.py"},
		{"scripts/x.py", "for up in Path(__file__).parents:\n  if (up / 'lib/top.sh').exists(): break", "lib/top.sh"},
		{"scripts/x.py", "from ...b.scripts.util import f", "skills/b/scripts/util.py"},
		{"x.py", `run([Path(os.environ["CLAUDE_PLUGIN_ROOT"]) / "scripts" / "tool.py", "go"])`, tool},
		{"x.py", "sys.path.insert(0, '/mnt/skills/user/b/scripts')\nimport util", "skills/b/scripts/util.py"},
		{"x.py", `run([Path.home() / ".claude" / "skills" / "b" / "scripts" / "util.py", "go"])`, "skills/b/scripts/util.py"},
		{"x.js", `const x = require("../../js/x")`, modules},
		{"x.mjs", `await import(path.join(import.meta.dirname, '..', '..', 'js', 'x.ts'))`, modules},
		{"SKILL.md", "Run `python ${CLAUDE_PLUGIN_ROOT}/scripts/tool.py`.", tool},
		{"SKILL.md", "Run python scripts/tool.py", tool},
		{"SKILL.md", "uv run <plugin>/scripts/tool.py", tool},
		{"SKILL.md", "Read {baseDir}/../../../docs/a.md.", "docs/a.md"},

		{"SKILL.md", "See [b](../b/), ../.. and ../nothing.md, and edit package.json or docs/a.md", ""},
		{"README.md", "[top](../../../README.md)", ""},
		{"tests/x.sh", "source ../../../shared/env.sh", ""},
		{"scripts/x.py", "ROOT = Path(__file__).parent.parent\nopen(ROOT / 'README.md')\nimport core", ""},
		{"run.sh", "cat ../../../.env ../../../../../etc/passwd", ""},
	} {
		all := around()
		all["kit/skills/a/"+test.file] += test.text
		snapshot := uploadOf(t, all)
		content, _ := contentOf(t, snapshot, choose(t, snapshot, "a"))
		equal(t, test.text, companionsIn(content), test.want)
		// A skill that names nothing keeps the digest of its own folder.
		layout := `{"path":"kit/skills/a","plugin":"kit"}`
		if test.want == "" {
			layout = ""
		}
		equal(t, test.text, content[skill.LayoutFile], layout)
	}
}

func TestDeclarationsAboveASkillComeIfItImportsWhatTheyList(t *testing.T) {
	for _, test := range []struct{ file, text, want string }{
		{"x.py", "from rare_thing.part import x", "requirements.txt"},
		{"x.py", "import other", "pyproject.toml"},
		{"x.mjs", "import x from '@acme/kit/part'", "package.json"},
		{"x.py", "import json, name, project", ""},
		{"x.js", "require('scripts')", ""},
	} {
		all := around()
		all["kit/requirements.txt"] = "# json\npython-rare-thing>=2\n"
		all["pyproject.toml"] = "[project]\nname = \"json\"\ndependencies = [\"other[x]\"]"
		all["package.json"] = `{"scripts": {}, "devDependencies": {"@acme/kit": "1"}}`
		all["kit/skills/a/"+test.file] = test.text
		snapshot := uploadOf(t, all)
		content, _ := contentOf(t, snapshot, choose(t, snapshot, "a"))
		equal(t, test.text, companionsIn(content), test.want)
	}
}

func TestASiblingComesFromWhereItsRepositoryKeepsIt(t *testing.T) {
	for place, want := range map[string]string{
		"far": "skills/far/util.py", "skills/far": "skills/far/util.py", "far/skills/far": "skills/far/util.py",
		"unrelated/far": "",
	} {
		all := around()
		all[place+"/SKILL.md"], all[place+"/util.py"] = doc("far"), "found = True"
		all["kit/skills/a/x.py"] = "sys.path.insert(0, Path(__file__).parents[1] / 'far')\nimport util"
		snapshot := uploadOf(t, all)
		content, _ := contentOf(t, snapshot, choose(t, snapshot, "a"))
		equal(t, place, companionsIn(content), want)
		if want != "" {
			equal(t, place, content[skill.CompanionDir+"/kit/"+want], "found = True")
		}
	}
}

func TestCompanionsFromARepository(t *testing.T) {
	h, all := newHost(t), around()
	all["kit/skills/a/run.sh"] = "source ../../shared/env.sh; ls ../../../many; cat ../../../.env"
	for i := range 2001 {
		all[fmt.Sprint("many/", i)] = ""
	}
	h.Repo("acme/skills", all)
	snapshot := h.fetch("acme/skills/kit/skills/a")
	must(t, snapshot.Prefetch(t.Context(), snapshot.Skills()))
	content, warnings := contentOf(t, snapshot, choose(t, snapshot))
	equal(t, "companions", companionsIn(content), "shared/env.sh shared/more.sh")
	for _, word := range []string{"../../shared/env.sh, ../../shared/more.sh", `"many"`, `".env"`} {
		if !slices.ContainsFunc(warnings, mentioning(word)) {
			t.Errorf("no warning has %s: %q", word, warnings)
		}
	}

	// What was exported installs as it is.
	snapshot = uploadOf(t, content)
	again, _ := contentOf(t, snapshot, choose(t, snapshot))
	equal(t, "uploaded again", again, content)
}

func TestSkillWithoutItsRepository(t *testing.T) {
	snapshot := uploadOf(t, files{
		"SKILL.md": doc("a"), "data.txt": "",
		"run.sh": "cat $CLAUDE_PLUGIN_ROOT/skills/tools/a/data.txt; source ../../shared/env.sh",
	})
	content, warnings := contentOf(t, snapshot, choose(t, snapshot))
	equal(t, "layout", content[skill.LayoutFile], `{"path":"skills/tools/a","plugin":""}`)
	if !slices.ContainsFunc(warnings, mentioning(`"../../shared/env.sh", outside the folder that was given`)) {
		t.Errorf("warnings: %q", warnings)
	}
}

// FuzzCompanions checks that no text takes a secret or gives a layout that a sandbox cannot have.
func FuzzCompanions(f *testing.F) {
	f.Add(`R = Path(__file__).parents[4]; R / ".env"; sys.path += R; from ...b import x`)
	f.Add(`. "$(cd "$(dirname $0)/.." && pwd)/../shared/$x" ${CLAUDE_PLUGIN_ROOT}/skills/x/SKILL.md ./ ..'`)
	f.Fuzz(func(t *testing.T, text string) {
		all := around()
		for _, name := range []string{"x.py", "x.sh", "x.js", "x.md"} {
			all["kit/skills/a/"+name] = text
		}
		snapshot := uploadOf(t, all)
		content, _ := contentOf(t, snapshot, choose(t, snapshot, "a"))
		layout, err := skill.ReadLayout(filetree.FromMap(content), "a")
		must(t, err)
		if got := companionsIn(content); strings.Contains(got, ".env") || got != "" && layout.Path != "kit/skills/a" {
			t.Errorf("companions %s, layout %+v", got, layout)
		}
	})
}
