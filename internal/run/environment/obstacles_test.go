package environment_test

import (
	"strings"
	"testing"
)

func TestAFileInTheAuthorsHomeIsNamed(t *testing.T) {
	h := newHost(t, "")
	h.upload("demo", files{"a.sh": "cat ~/.tool/registry.json", "b.sh": `echo "no config found at $HOME/.b"; exit 1`})
	const story = "a sandbox's home folder has none of your files"
	h.skillctl(1, "run", "demo", "a.sh").says("~/.tool/registry.json is not there", story)
	h.skillctl(1, "run", "demo", "b.sh").says("~/.b is not there", story)
	h.skillctl(0, "doctor", "demo").says("~/.tool/registry.json (in a.sh)", story, "but see the warnings")
}

func TestTheHomeFoldersOfAgentsInContainersLeadHome(t *testing.T) {
	h := newHost(t, "")
	h.upload("demo", files{
		"data.txt": "own\n",
		"a.sh":     "cat /root/.openclaw/workspace/skills/demo/data.txt /home/node/.hermes/skills/demo/data.txt",
	})
	h.skillctl(0, "run", "demo", "a.sh").exactly("own\nown\n")
}

func TestWhatNoEnvironmentWouldMendIsNamed(t *testing.T) {
	h := newHost(t, "")
	h.upload("demo", files{
		"flow.js": "export const meta = {}\nreturn await agent('go')",
		"mac.sh":  "sw_vers 2>/dev/null", "ok.sh": "exit 1",
	})
	const flow, mac = "flow.js is a workflow for an agent's own runtime", "it is a part of macOS"
	h.skillctl(1, "run", "demo", "flow.js").says(flow)
	h.skillctl(127, "run", "demo", "mac.sh").says(mac)
	h.skillctl(1, "run", "demo", "ok.sh").exactly("")
	got := h.skillctl(0, "doctor", "demo").says(flow, mac).stdout
	if strings.Contains(got, "an image of your own") {
		t.Errorf("doctor advises an image with a program of macOS:\n%s", got)
	}
}

func TestASystemLibraryThatNoImageHasIsNamed(t *testing.T) {
	h := newHost(t, indexes+"}")
	h.index.AddWheel("kit", "1.0", files{"kit.py": ""})
	h.index.AddWheel("kit", "2.0", files{"kit.py": "import ctypes; ctypes.CDLL('librare.so.1')"})
	h.upload("demo", files{"requirements.txt": "kit", "a.py": "import kit"})
	const story = "the system library librare.so.1 is not in the sandbox's image"
	h.skillctl(1, "run", "demo", "a.py").says(story)
	h.skillctl(0, "doctor", "demo").says(story, "kit==2.0", "a package needs the system library librare.so.1")
}

func TestAProgramWhoseBinaryCouldNotBeFetchedIsNamed(t *testing.T) {
	h := newHost(t, indexes+"}")
	h.index.AddNPM("tool", "1.0.0", files{"index.js": "#!/usr/bin/env node\nprocess.exit(1)"}, map[string]any{
		"bin": "index.js", "scripts": map[string]string{"postinstall": "curl -s http://binaries.test/tool"},
	})
	h.upload("demo", files{"SKILL.md": instructions("`npm install -g tool`"), "a.sh": "tool"})
	story := []string{`program "tool" may lack its binary`, "binaries.test was refused"}
	h.skillctl(1, "run", "demo", "a.sh").says(story...)
	h.skillctl(0, "doctor", "demo").says(story...)
}

func TestWhatAnNPMPackageHasDroppedIsNamed(t *testing.T) {
	h := newHost(t, indexes+"}")
	for _, name := range []string{"names", "paths", "whole"} {
		h.index.AddNPM(name, "2.0.0", files{"index.js": "export const kept = 1"},
			map[string]any{"type": "module", "exports": "./index.js"})
	}
	h.upload("demo", files{
		"package.json": `{"dependencies": {"names": "*", "paths": "*", "whole": "*"}}`,
		"names.mjs":    "import { kept, old as mine } from 'names'", "paths.mjs": "import * as all from 'paths/old.js';",
		"whole.mjs": "import { kept } from 'whole'",
	})
	story := func(name string) string { return `"` + name + `" is installed, and lacks what the script imports` }
	h.skillctl(1, "run", "demo", "names.mjs").says(story("names"))
	h.skillctl(1, "run", "demo", "paths.mjs").says(story("paths"))
	if got := h.skillctl(0, "doctor", "demo").says(story("names"), story("paths")).stdout; strings.Contains(got, story("whole")) {
		t.Errorf("doctor names a package that lacks nothing:\n%s", got)
	}
}

func TestAProgramWhoseAbsenceTheScriptHidesIsNamed(t *testing.T) {
	h := newHost(t, "")
	h.upload("demo", files{
		"hides.sh": "rare list 2>/dev/null || { echo 'cannot ask rare.' >&2; exit 1; }",
		"other.sh": "jq . nothing 2>/dev/null || { echo 'jq failed on a rare file'; exit 1; }",
		"seeks.sh": "command -v docker; exit 1",
	})
	h.skillctl(1, "run", "demo", "hides.sh").says(`program "rare" is not`)
	h.skillctl(1, "run", "demo", "other.sh").exactly("jq failed on a rare file\n")
	h.skillctl(1, "run", "demo", "seeks.sh").exactly("")
}
