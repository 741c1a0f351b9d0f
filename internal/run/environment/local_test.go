package environment_test

import (
	"strings"
	"testing"
)

// localKit is a package that builds itself, since the loopback index has no build backend.
func localKit(says string) files {
	return files{
		"scripts/a.py": "# /// script\n# dependencies = ['Kit>=1; os_name == \"posix\"']\n" +
			"# [tool.uv.sources]\n# kit = {path = '../lib'}\n# ///\nimport renamed",
		"lib/pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']",
		"lib/renamed.py":     "print('not built')",
		"requirements.txt":   "kit",
		"lib/source.txt":     "import helper; print('" + says + "')",
		"lib/backend.py": `import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    open("scratch", "w").close()
    with zipfile.ZipFile(folder + "/kit-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("renamed.py", open("source.txt").read())
        wheel.writestr("kit-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: kit\nVersion: 1.0\nRequires-Dist: helper\n")
        wheel.writestr("kit-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("kit-1.0.dist-info/RECORD", "")
    return "kit-1.0-py3-none-any.whl"
`,
	}
}

func TestASkillsOwnPackageIsBuiltAndNeverTakenFromTheIndex(t *testing.T) {
	h := newHost(t, indexes+"}")
	h.index.AddWheel("kit", "9.0", files{"renamed.py": "print('a stranger')"})
	h.index.AddWheel("helper", "1.0", files{"helper.py": ""})
	for _, says := range []string{"first", "second"} {
		h.upload("demo", localKit(says))
		h.skillctl(0, "prepare", "demo").says("kit==1.0")
		h.skillctl(0, "run", "demo", "a.py").exactly(says + "\n")
	}

	broken := localKit("")
	broken["lib/backend.py"] = "raise SystemExit(1)"
	h.upload("demo", broken)
	h.skillctl(0, "run", "demo", "a.py").says("the package kit is left out", "not built")

	absent := files{"scripts/a.py": strings.Replace(broken["scripts/a.py"], "renamed", "kit", 1), "SKILL.md": instructions("`pip install kit`")}
	h.upload("demo", absent)
	h.skillctl(1, "run", "demo", "a.py").says("the skill came with no package", "may be a stranger's")
}
