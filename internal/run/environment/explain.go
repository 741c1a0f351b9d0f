package environment

import (
	"fmt"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/needs"
)

// leftOut is a requirement that an installer could not meet as it stood.
type leftOut struct {
	Ecosystem needs.Ecosystem `json:"ecosystem"`
	Name      string          `json:"name"`
	Why       string          `json:"why"`
	// Instead, if set, is what was installed in its place.
	Instead  string `json:"instead,omitempty"`
	Inferred bool   `json:"inferred,omitempty"`
	// Library means that Name is a system library, which an installed package needs and the image lacks.
	Library bool `json:"library,omitempty"`
	// fromSource means that it failed as it was compiled. It is not stored.
	fromSource bool
}

func (l leftOut) String() string {
	if l.Library {
		return "a package needs the system library " + l.Name + ", which the image lacks"
	}
	if l.Instead != "" {
		return fmt.Sprintf("the package %s could not be installed as asked (%s), so the skill has %s",
			l.Name, l.Why, l.Instead)
	}
	return fmt.Sprintf("the package %s is left out: %s", l.Name, l.Why)
}

// newerNode has the first version of Node with each of its newer modules.
var newerNode = map[string]string{"node:sqlite": "22.13"}

// desktopModules are in Python's standard library, and no package provides them.
var desktopModules = []string{"tkinter", "turtle", "msvcrt", "winreg", "winsound"}

// hugeModules come from packages that bring gigabytes of libraries for graphics cards.
var hugeModules = strings.Fields(`
	torch torchaudio torchvision tensorflow easyocr sentence_transformers ultralytics vllm whisper
	docling keras lightning marker monai paddleocr pyannote pytorch_lightning surya whisperx`)

// Explain says that an environment lacks something, why, and who can provide
// it. `doctor` and a failed run both say this.
func (r *Resolved) Explain(need needs.Need) string {
	if need.IsLibrary() {
		return fmt.Sprintf("the system library %s is not in the sandbox's image: %s", need.Name, r.whyMissing(need))
	}
	switch need.Kind {
	case needs.PythonModule:
		return fmt.Sprintf("Python module %q is missing: %s", need.Name, r.whyMissing(need))
	case needs.NodeModule:
		return fmt.Sprintf("Node package %q is missing: %s", need.Name, r.whyMissing(need))
	default:
		return fmt.Sprintf("program %q is not in the sandbox's image: %s", need.Name, r.whyMissing(need))
	}
}

func (r *Resolved) whyMissing(need needs.Need) string {
	const otherImage = "have the operator set image, in the skill's grant, to one that has it"
	if i := slices.IndexFunc(r.leftOut, func(left leftOut) bool {
		return !left.Library && needs.Package{Ecosystem: left.Ecosystem, Requirement: left.Name}.Provides(need)
	}); i >= 0 {
		return r.leftOut[i].String() + " (`skillctl prepare` tries again)"
	}
	if why := needs.Unusable(need); why != "" {
		return why
	}
	if r.job != nil && r.job.wanted.lacksLocal(need) {
		return "the skill takes its package from a folder of its own, and the index's package of that name may be a stranger's"
	}
	if r.elsewhere != nil && r.elsewhere(need) != "" {
		return r.elsewhere(need)
	}
	if parent, isPart := need.Parent(); isPart {
		return fmt.Sprintf("%q is here, and has no such part; if another version of its package has, "+
			"name that version in the skill's requirements.txt, or have the operator do so in the skill's grant",
			parent.Name)
	}
	if since, ok := newerNode[need.Name]; ok {
		return "it needs Node " + since + " or later: " + otherImage
	}
	if need.Kind == needs.PythonModule && slices.Contains(desktopModules, need.Name) {
		return "it is a part of Python for desktops or for Windows, which a sandbox is not"
	}
	if need.Kind == needs.PythonModule && slices.Contains(hugeModules, need.Name) {
		return "its packages take gigabytes, so an import alone does not install them: " + otherImage
	}
	p, known := needs.WellKnown(need)
	if !known && !need.IsModule() {
		return otherImage
	}
	install, file, key := "pip install", "requirements.txt", "packages.python"
	if p.Ecosystem == needs.NPM || need.Kind == needs.NodeModule {
		install, file, key = "npm install", "package.json", "packages.npm"
	}
	lead, name := "it is no file of the skill and no well-known package; if a package has it, ", "PACKAGE"
	if known {
		lead, name = "", p.Requirement
	}
	declare := fmt.Sprintf("list %s in the skill's %s, or have the operator add it to %s in the skill's grant",
		name, file, key)
	switch {
	case r.granted.PackageMode == policy.PackagesNone:
		return r.granted.NotLive + ", so runs get only what the image has"
	case r.failure != "" && known && r.job.wanted.provides(need):
		return "it comes from " + name + ", and " + r.failure
	case r.granted.Locked && known:
		return "a run with network or secrets gets only declared and granted packages, so " + declare
	case r.runsTests && need.Kind == needs.PythonModule && r.granted.PackageMode != policy.PackagesLive:
		return "a project's own packages are not installed, because " + r.granted.NotLive + "; " + lead + declare
	case r.runsTests && need.Kind == needs.PythonModule:
		return fmt.Sprintf("%slist %s in the project's requirements.txt or pyproject.toml", lead, name)
	case r.granted.PackageMode == policy.PackagesLive:
		return fmt.Sprintf("%sbegin the command with `%s %s &&`, or %s", lead, install, name, declare)
	default:
		return lead + declare
	}
}

// withoutScripts ends what jobs/install.cjs says that a skill has, of a package whose install script failed.
const withoutScripts = " without its install scripts"

// Incomplete explains that a program's package was installed without its install
// scripts, which is how many fetch their binary. It gives nothing for any other need.
func (r *Resolved) Incomplete(need needs.Need) string {
	for _, left := range r.leftOut {
		p := needs.Package{Ecosystem: left.Ecosystem, Requirement: left.Name}
		if need.Kind == needs.Program && strings.HasSuffix(left.Instead, withoutScripts) && p.Provides(need) {
			return fmt.Sprintf("program %q may lack its binary: %s", need.Name, left)
		}
	}
	return ""
}
