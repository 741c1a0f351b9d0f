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
	// fromSource means that it failed as it was compiled. It is not stored.
	fromSource bool
}

func (l leftOut) String() string {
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

// foreignPrograms are those that no image can have.
var foreignPrograms = strings.Fields(`
	afplay codesign defaults ditto launchctl mdfind osascript pbcopy pbpaste plutil say screencapture scutil
	security sips sw_vers xcodebuild xcrun cmd.exe powershell.exe taskkill tasklist
	qlmanage mdls vm_stat fdesetup schtasks wmic netsh
	networksetup pmset system_profiler textutil xcode-select choco scoop winget`)

// desktopPrograms show a file or a message to whoever sits at the machine.
var desktopPrograms = strings.Fields(`notify-send open terminal-notifier xdg-open`)

// foreignModules come from packages that work only on macOS or Windows.
var foreignModules = strings.Fields(`
	AppKit Cocoa Foundation Quartz objc mlx_lm mlx_whisper comtypes pythoncom pywinauto win32api win32com win32gui`)

// hugeModules come from packages that bring gigabytes of libraries for graphics cards.
var hugeModules = strings.Fields(`
	torch torchaudio torchvision tensorflow easyocr sentence_transformers ultralytics vllm whisper`)

// hostPrograms manage a machine or its services, so no image would make them work.
var hostPrograms = strings.Fields(`brew crontab docker docker-compose journalctl podman sudo systemctl`)

// Explain says that an environment lacks something, why, and who can provide
// it. `doctor` and a failed run both say this.
func (r *Resolved) Explain(need needs.Need) string {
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
		return needs.Package{Ecosystem: left.Ecosystem, Requirement: left.Name}.Provides(need)
	}); i >= 0 {
		return r.leftOut[i].String() + " (`skillctl prepare` tries again)"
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
	if need.Kind == needs.PythonModule && slices.Contains(foreignModules, need.Name) {
		return "its package is for macOS or Windows, and a sandbox is Linux"
	}
	if need.Kind == needs.PythonModule && slices.Contains(hugeModules, need.Name) {
		return "its packages take gigabytes, so an import alone does not install them: " + otherImage
	}
	isProgram := !need.IsModule()
	if isProgram && slices.Contains(desktopPrograms, need.Name) {
		return "it shows something on a desktop, and a sandbox has none"
	}
	if isProgram && slices.Contains(foreignPrograms, need.Name) {
		return "it is a part of macOS or Windows, and a sandbox is Linux"
	}
	if isProgram && slices.Contains(hostPrograms, need.Name) {
		return "it manages a machine or its containers, which a sandbox may not do"
	}
	p, known := needs.WellKnown(need)
	if !known && isProgram {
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
