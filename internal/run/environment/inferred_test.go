package environment_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/skilld/skilld/internal/cli/lockfile"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/indextest"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

func (h *host) publish(modules map[string]string) {
	for name, module := range modules {
		h.index.AddWheel(name, "1.0", files{module + ".py": "print('" + module + "')"})
	}
}

func instructions(text string) string {
	return "---\nname: demo\ndescription: A skill.\n---\n" + text + "\n"
}

func TestUndeclaredPackagesAreInferredUnlessTheRunIsLocked(t *testing.T) {
	h := newHost(t, indexes+"}")
	h.publish(files{"beautifulsoup4": "bs4", "rare-thing": "rare_thing", "python-dotenv": "dotenv", "util": "util"})
	h.index.AddNPM("ws", "1.0.0", files{"index.js": "console.log('ws')"}, nil)
	digest := h.upload("demo", files{
		"SKILL.md": instructions("First `pip install rare-thing`."),
		"a.py":     "import bs4, rare_thing, yaml", "b.js": "require('ws')", "c.py": "import util",
		"tools/deep/d.py": "import mine, json; json.dumps", "tools/mine.py": "print('mine')", "other/json.py": "",
	})
	expect.Eventually(t, "the install has started the build", func() bool { return h.index.Downloads() > 0 })
	h.skillctl(0, "run", "demo", "a.py").exactly("bs4\nrare_thing\n")
	h.skillctl(0, "run", "demo", "b.js").exactly("ws\n")
	h.skillctl(0, "run", "demo", "tools/deep/d.py").exactly("mine\n")
	h.skillctl(0, "run", "demo", "--command", "python", "--", "-c", "import dotenv, bs4").exactly("dotenv\nbs4\n")

	sameStory := func(script, story string) {
		t.Helper()
		_, notice, _ := strings.Cut(h.skillctl(1, "run", "demo", script).says(story).stderr, "skillctl: ")
		h.skillctl(0, "doctor", "demo").says(strings.TrimSpace(notice))
	}
	sameStory("c.py", "no well-known package")
	h.configure(indexes+"}\ntenants: {default: {grants: [{digest: %q, network: ['tracker.test:80']}]}}", digest)
	sameStory("a.py", "gets only declared and granted packages, so list beautifulsoup4")
	h.configure(indexes + "}\ntenants: {default: {packages: none}}")
	sameStory("a.py", "tenant default has packages: none")
}

func TestPlainShellDoesNotWaitForTheInstructionsPackages(t *testing.T) {
	h := newHost(t, indexes+"}")
	h.index.AddWheel("tool", "1.0", files{"tool.py": "def main(): print('tool')", "dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main"})
	resume := h.index.Pause()
	h.upload("plain", files{"SKILL.md": strings.Replace(instructions("`pip install tool`"), "demo", "plain", 1), "a.sh": "echo plain | cat"})
	h.upload("demo", files{"SKILL.md": instructions("`pip install tool`"), "a.sh": "tool"})
	h.skillctl(0, "run", "plain", "a.sh").exactly("plain\n")
	resume()
	h.skillctl(0, "run", "demo", "a.sh").exactly("tool\n")
}

func TestABadRequirementCostsOnlyItself(t *testing.T) {
	h := newHost(t, indexes+", deny: {python: [banned]}}")
	h.publish(files{"good": "good", "old": "old", "banned": "banned", "sqlite3": "squatter"})
	h.index.AddNPM("fetcher", "1.0.0", files{"index.js": "console.log('fetcher')"}, map[string]any{
		"scripts": map[string]string{"postinstall": "curl -s http://binaries.test/tool"},
	})
	h.upload("demo", files{
		"requirements.txt": "sqlite3\nabsent\ngood\nold==0.1\nbanned",
		"pyproject.toml":   "[project]\nrequires-python = '~=3.8.0'",
		"package.json":     `{"dependencies": {"fetcher": "1", "gone": "1"}}`,
		"a.py":             "import good, old, sqlite3", "b.py": "import absent", "c.js": "require('fetcher')",
	})
	h.skillctl(0, "run", "demo", "a.py").says("good\nold\n", "sqlite3 is left out: it is part of Python",
		"banned is under the operator's dependencies.deny", "old could not be installed as asked", "asks for Python ~=3.8.0",
		"gone is left out", "a download from binaries.test was refused")
	h.skillctl(1, "run", "demo", "b.py").says(`module "absent" is missing: the package absent is left out: the index lacks it`)
	h.skillctl(0, "run", "demo", "c.js").says("fetcher\n")
}

func TestAFailedGuessDoesNotCostTheDeclaredPackages(t *testing.T) {
	// With no npm_registry, npm names its own, which no test can resolve.
	h := newHost(t, "dependencies: {python_index: "+indextest.PythonURL+"}")
	h.publish(files{"good": "good"})
	h.upload("demo", files{"requirements.txt": "good", "a.py": "import good", "b.js": "require('ws')"})
	h.skillctl(0, "run", "demo", "a.py").says("good\n", "lacks the packages that it appears to need")
	h.skillctl(1, "run", "demo", "b.js").says("it comes from ws, and", "did not resolve or answer")
}

func TestInstallersWorkOnlyInALiveRun(t *testing.T) {
	h := newHost(t, indexes+"}")
	h.publish(files{"built": "built", "late": "late", "inline": "inline"})
	h.index.AddNPM("ws", "1.0.0", files{"index.js": ""}, nil)
	h.index.AddNPM("tool", "1.0.0", files{"index.js": "#!/usr/bin/env node\nconsole.log('tool')"}, map[string]any{"bin": "index.js"})
	digest := h.upload("demo", files{
		"requirements.txt": "built", "b.js": "require('ws')", "pip.sh": `name=late; pip install -q $name && python -c "import $name, built"`,
		"all.sh": `set -e; cd /tmp; uv -q run --with inline python -c 'import inline'; npx -y tool
			npm install --silent tool; node -e 'require("tool")'; ! grep -r skilld.internal package-lock.json && rm package*.json`,
	})
	h.skillctl(0, "run", "demo", "pip.sh").exactly("late\nbuilt\n")
	h.skillctl(0, "run", "demo", "all.sh").exactly("inline\ntool\ntool\n")
	for _, command := range []string{"name=late; uv pip install $name", "name=late; uv pip install --system $name"} {
		h.skillctl(0, "run", "demo", "--command", "bash", "--", "-c", "! { "+command+"; }").says("use `pip install`")
	}

	project := t.TempDir()
	check(t, os.WriteFile(filepath.Join(project, "pyproject.toml"), []byte("[project]\nname='p'\nversion='1'\ndependencies=['late']"), 0o600))
	h.skillctl(0, "run", "demo", "--dir", project, "--command", "uv", "--", "lock").says("names the sandbox's own package index")
	if _, err := os.Stat(filepath.Join(project, "uv.lock")); err == nil {
		t.Error("the project got a lock file that works nowhere else")
	}

	h.skillctl(1, "run", "demo", "pip.sh", "--no-network").says("may not install packages, because the caller asked for no network")
	h.skillctl(0, "secret", "set", "TOKEN")
	for config, why := range map[string]string{
		"tenants: {default: {packages: ahead}}": "tenant default has packages: ahead",
		"ceiling: {network: []}":                "a ceiling allows no network",
		"tenants: {default: {grants: [{digest: '" + digest + "', secrets: [TOKEN]}]}}": "the run has network or secrets",
	} {
		h.configure("%s}\n%s", indexes, config)
		h.skillctl(1, "run", "demo", "pip.sh").says("may not install packages, because " + why)
	}
}

func TestAProjectsTestsGetItsPackages(t *testing.T) {
	h := newHost(t, indexes+"}")
	h.publish(files{"runtime": "runtime", "checker": "checker", "listed": "listed", "extra": "extra"})
	h.skillctl(0, "install", "../../../examples/skills/Pytest_Skill")
	project := filepath.Join(t.TempDir(), "project")
	check(t, os.CopyFS(project, fstest.MapFS{
		"pyproject.toml": {Data: []byte("[project]\nname = 'p'\ndependencies = ['runtime']\noptional-dependencies = {x = ['extra', 'p[x]']}\n" +
			"[dependency-groups]\ndev = [{include-group = 'lint'}, 'p[x]']\nlint = ['checker', {include-group = 'dev'}]")},
		"requirements-dev.txt": {Data: []byte("-e .\nlisted")},
		"test_it.py":           {Data: []byte("import runtime, checker, listed, extra\ndef test_it(): pass")},
	}))
	for range 2 {
		if got := h.skillctl(0, "run", "Pytest_Skill", "run_pytest.sh", "--dir", project).says("1 passed"); got.stderr != "" {
			t.Errorf("notices: %s", got.stderr)
		}
	}
	h.skillctl(0, "run", "Pytest_Skill", "list_tests.py", "--dir", project).says("test_it")
	check(t, os.WriteFile(filepath.Join(project, "test_it.py"), []byte("import unlisted"), 0o644))
	h.skillctl(2, "run", "Pytest_Skill", "run_pytest.sh", "--dir", project).says("in the project's requirements.txt")
	h.skillctl(2, "run", "Pytest_Skill", "run_pytest.sh", "--dir", project, "--no-network").
		says("a project's own packages are not installed, because the caller asked for no network")
	if builds := h.Logs.FilterMessage("dependencies resolved").Len(); builds != 1 {
		t.Errorf("%d builds, want one", builds)
	}
}

func TestALockFilePinsPackagesForAnotherHost(t *testing.T) {
	server := sourcetest.NewServer(t)
	server.Repo("acme/demo", sourcetest.Files{"SKILL.md": instructions(""), "a.py": "import bs4", "b.js": "require('ws')"})
	start := func() *host {
		h := newHost(t, "")
		config := fmt.Sprintf("hosts: {%s: %q, %s: %q}\n%s}", indextest.Host, h.index.Addr,
			sourcetest.PlainHost, server.Hosts()[sourcetest.PlainHost], indexes)
		h.Reconfigure(config + "\ntenants: {default: {install: {sources: ['" + sourcetest.PlainHost + "/*/*']}}}")
		return h
	}
	publish := func(h *host, major string) {
		h.index.AddWheel("beautifulsoup4", major+".0", files{"bs4.py": "import sieve"}, "sieve")
		h.index.AddWheel("sieve", major+".0", files{"sieve.py": "print(" + major + ")"})
		h.index.AddNPM("ws", major+".0.0", files{"index.js": "require('frame')"}, map[string]any{"dependencies": files{"frame": "*"}})
		h.index.AddNPM("frame", major+".0.0", files{"index.js": "console.log(" + major + ")"}, nil)
	}
	first, file := start(), filepath.Join(t.TempDir(), lockfile.Name)
	publish(first, "1")
	first.skillctl(0, "install", "http://"+sourcetest.PlainHost+"/acme/demo.git")
	first.skillctl(0, "lock", "--packages", "--file", file)
	first.skillctl(0, "lock", "--file", file) // keeps the pins

	second := start()
	publish(second, "1")
	publish(second, "2")
	second.skillctl(0, "sync", file)
	second.skillctl(0, "run", "demo", "a.py").exactly("1\n")
	second.skillctl(0, "run", "demo", "b.js").exactly("1\n")
	second.skillctl(0, "doctor", "demo").says("beautifulsoup4==1.0 sieve==1.0 frame@1.0.0 ws@1.0.0")
}

func TestAModuleThatItsPackageHasDroppedIsNamed(t *testing.T) {
	h := newHost(t, indexes+"}")
	h.index.AddWheel("kit", "2.0", files{
		"kit/__init__.py": "import sys; sys.modules['kit.alias'] = sys", "kit/kept.py": "",
	})
	h.upload("demo", files{"requirements.txt": "kit", "a.py": "import kit.kept, kit.alias\nfrom kit.dropped import x"})
	const story = `Python module "kit.dropped" is missing: "kit" is here, and has no such part`
	h.skillctl(1, "run", "demo", "a.py").says(story)
	if got := h.skillctl(0, "doctor", "demo").says(story).stdout; strings.Contains(got, "kit.alias") || strings.Contains(got, "kit.kept") {
		t.Errorf("doctor names a module that is there:\n%s", got)
	}
}

func TestAPackageThatCannotBeImportedIsNamed(t *testing.T) {
	h := newHost(t, indexes+"}")
	h.index.AddWheel("stale", "1.0", files{"stale.py": "from json import removed"})
	h.index.AddWheel("keyed", "1.0", files{"keyed.py": "print('keyed\\tnoise'); raise SystemExit('set a key')"})
	h.index.AddWheel("kit", "2.0", files{"kit.py": "kept = 1"})
	h.upload("demo", files{
		"requirements.txt": "keyed\nkit\nstale",
		"a.py":             "import keyed, stale\nfrom kit import kept\nfrom kit import renamed",
	})
	h.skillctl(0, "prepare", "demo")
	const story = `Python module "stale" is installed, and cannot be imported (cannot import name 'removed'`
	got := h.skillctl(0, "doctor", "demo").says(story).says(`"kit.renamed" is missing`).stdout
	if strings.Contains(got, `"keyed"`) || strings.Contains(got, "kit.kept") {
		t.Errorf("doctor names a module that lacks nothing:\n%s", got)
	}
}

func TestAnOlderVersionIsTakenForAnImportThatTheNewestDropped(t *testing.T) {
	h := newHost(t, indexes+"}")
	for version, text := range (files{"1.0": "kept = old = 1", "1.5": "kept = old = 1.5", "2.0": "kept = 2", "3.0": "kept = 3"}) {
		h.index.AddWheel("kit", version, files{"kit.py": text})
		h.index.AddWheel("base", version, files{"base/__init__.py": text})
		h.index.AddWheel("held", version, files{"held.py": text})
	}
	h.index.AddWheel("fatal", "1.0", files{"fatal.py": "import os; os.abort()"})
	h.index.AddWheel("fatal", "2.0", files{"fatal.py": ""})
	h.index.AddWheel("swap", "1.0", files{"swap.py": "old = 1"})
	h.index.AddWheel("swap", "2.0", files{"swap.py": "new = 2"})
	h.index.AddWheel("stale", "1.0", files{"stale.py": "import base, imghdr; old = base.old"}, "base")
	h.index.AddWheel("standard-imghdr", "1.0", files{"imghdr.py": ""})
	digest := h.upload("demo", files{
		"requirements.txt": "kit\nstale\nswap\nheld>=2\nfatal",
		"direct.py":        "from kit import kept, old\nprint('got', old)",
		"indirect.py":      "import stale\nprint('got', stale.old)",
		"new.py":           "from swap import new\nprint('got', new)", "old.py": "from swap import old",
		"ruled-out.py": "from held import old", "crashes.py": "from fatal import old",
	})
	h.skillctl(0, "run", "demo", "direct.py").says("got 1.5\n", "kit.old cannot be imported), so the skill has kit<2")
	h.skillctl(0, "run", "demo", "indirect.py").says("got 1.5\n")
	h.skillctl(0, "run", "demo", "new.py").says("got 2\n")
	h.skillctl(0, "doctor", "demo").says("fatal==2.0", "held==3.0", "swap==2.0", `"swap.old" is missing`)

	h.configure(indexes+"}\ntenants: {default: {grants: [{digest: %q, network: ['tracker.test:80']}]}}", digest)
	h.skillctl(1, "run", "demo", "direct.py").says("cannot import name 'old'")
}

func TestAnOlderVersionThatFillsTheDiskCostsNoPackage(t *testing.T) {
	h := newHost(t, indexes+", build_memory: 384MiB}")
	h.index.AddWheel("kit", "1.0", files{"kit.py": "old = 1", "kit.bin": strings.Repeat("0", 200<<20)})
	h.index.AddWheel("kit", "2.0", files{"kit.py": "kept = 2"})
	h.upload("demo", files{
		"requirements.txt": "kit", "old.py": "from kit import old", "kept.py": "from kit import kept\nprint('got', kept)",
	})
	h.skillctl(0, "run", "demo", "kept.py").says("got 2\n")
}

func TestAFileOnTheAuthorsDiskIsNamed(t *testing.T) {
	h := newHost(t, "")
	h.upload("demo", files{"a.sh": "# cat /Users/ann/shown\nls /home/claude/x /tmp/home/a/b\ncat /Users/ann/notes.txt"})
	const story = "/Users/ann/notes.txt is on another machine's disk"
	h.skillctl(1, "run", "demo", "a.sh").says(story)
	h.skillctl(0, "doctor", "demo").says("in a.sh, " + story)
}

func TestAWithdrawnNPMVersionGivesWayUnlessTheRunIsLocked(t *testing.T) {
	h := newHost(t, indexes+"}")
	h.index.AddNPM("frame", "2.0.0", files{"index.js": "console.log(2)"}, nil)
	digest := h.upload("demo", files{
		"package.json":      `{"dependencies": {"frame": "^1.0.0"}}`,
		"package-lock.json": `{"lockfileVersion": 3, "packages": {"node_modules/frame": {"version": "1.0.0"}}}`,
		"a.js":              "require('frame')",
	})
	h.skillctl(0, "run", "demo", "a.js").says("so the skill has another version")
	h.configure(indexes+"}\ntenants: {default: {grants: [{digest: %q, network: ['tracker.test:80']}]}}", digest)
	h.skillctl(1, "run", "demo", "a.js").says("the package frame is left out")
}
