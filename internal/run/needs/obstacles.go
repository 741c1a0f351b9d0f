package needs

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/run/script"
)

const (
	maxObstacles    = 100
	maxAuthorsPaths = 5
	maxHomePaths    = 8
)

// Obstacle is a reason why a file cannot do its job in a sandbox, whatever is installed there.
type Obstacle struct {
	File string
	// Program, if set, is what the file calls, and what Why is about.
	Program string
	Why     string
}

func (o Obstacle) String() string {
	if o.Program == "" {
		return o.File + " " + o.Why
	}
	return fmt.Sprintf("%s calls %q: %s", o.File, o.Program, o.Why)
}

// unusable has what no package or image would make work, and why.
var unusable = []struct {
	kind  Kind
	why   string
	names []string
}{
	{Program, script.EngineAdvice, strings.Fields(`docker docker-compose`)},
	{Program, "it is a part of macOS, and a sandbox is Linux", strings.Fields(`
		afplay caffeinate codesign defaults diskutil ditto dscl fdesetup hdiutil iconutil ioreg launchctl mdfind mdls
		networksetup osacompile osascript pbcopy pbpaste plutil pmset qlmanage say screencapture scutil security shortcuts
		sips softwareupdate spctl sw_vers system_profiler textutil tmutil vm_stat xcode-select xcodebuild xcodegen xcrun`)},
	{Program, "it is a part of Windows, and a sandbox is Linux", strings.Fields(`
		choco cmd cscript icacls netsh powershell robocopy schtasks scoop taskkill tasklist winget wmic wscript wsl`)},
	{Program, "it shows or drives something on a desktop, and a sandbox has none", strings.Fields(`
		gnome-screenshot notify-send open scrot terminal-notifier wl-copy wl-paste wmctrl xclip xdg-open xdotool xsel`)},
	{Program, "it manages a machine or its containers, which a sandbox may not do", strings.Fields(`
		apk apt apt-get brew crontab ddev dnf iptables journalctl loginctl nft pacman podman snap sudo systemctl
		systemd-analyze timedatectl ufw visudo yum zypper`)},
	{Program, "it needs a graphics card, and a sandbox has none", strings.Fields(`nvidia-smi rocm-smi trtexec`)},
	{PythonModule, "its package is for macOS or Windows, and a sandbox is Linux", strings.Fields(`
		AppKit Cocoa EventKit Foundation Quartz Vision objc mlx_audio mlx_lm mlx_whisper rumps comtypes pythoncom
		pywinauto pywintypes uiautomation win32api win32clipboard win32com win32con win32gui win32process wmi`)},
	{PythonModule, "it drives a desktop, and a sandbox has none", strings.Fields(`pyautogui pygetwindow pynput`)},
	{PythonModule, "it is a part of an application, such as Blender, which runs the script itself", strings.Fields(`
		bmesh bpy c4d FreeCAD hou maya unreal`)},
}

// Unusable says why no package or image would meet a need, or nothing if one might.
func Unusable(need Need) string {
	if need.Kind == Interpreter {
		need.Kind = Program
	}
	if need.Kind == Program {
		if need.Name = path.Base(need.Name); slices.Contains([]string{".exe", ".cmd", ".bat"}, path.Ext(need.Name)) {
			return "it is a program for Windows, and a sandbox is Linux"
		}
	}
	for _, group := range unusable {
		if group.kind == need.Kind && slices.Contains(group.names, need.Name) {
			return group.why
		}
	}
	return ""
}

// noteUnusable records a call that cannot work even where the image has the program. A call under a
// condition is mostly for another platform, but scripts that ask for docker first do go on to need it.
func (s *scanner) noteUnusable(need Need) {
	if need.Kind != Program || s.inDocument || need.Optional && !strings.HasPrefix(need.Name, "docker") {
		return
	}
	if why := Unusable(need); why != "" && plainName.MatchString(need.Name) {
		s.addObstacle(Obstacle{File: s.file, Program: need.Name, Why: why})
	}
}

func (s *scanner) addObstacle(o Obstacle) {
	if len(s.Obstacles) < maxObstacles && !slices.Contains(s.Obstacles, o) {
		s.Obstacles = append(s.Obstacles, o)
	}
}

// scanPaths notes the paths in a file that lead to its author's own files.
func (s *scanner) scanPaths(text string) {
	if found := script.AuthorsPath(text); found != "" && len(s.AuthorsPaths) < maxAuthorsPaths {
		s.AuthorsPaths = append(s.AuthorsPaths, AuthorsPath{s.file, found})
	}
	for _, found := range script.HomePaths(text) {
		listed := slices.ContainsFunc(s.HomePaths, func(other AuthorsPath) bool { return other.Path == found })
		if !listed && len(s.HomePaths) < MaxNeeds {
			s.HomePaths = append(s.HomePaths, AuthorsPath{s.file, found})
		}
	}
}

// filesFirst keeps a few paths, and prefers those with an extension: a script often makes a folder itself.
func filesFirst(paths []AuthorsPath) []AuthorsPath {
	var files, folders []AuthorsPath
	for _, named := range paths {
		if base := path.Base(named.Path); strings.Contains(base[1:], ".") || base == ".env" {
			files = append(files, named)
		} else {
			folders = append(folders, named)
		}
	}
	return slices.Clone(append(files, folders...)[:min(len(paths), maxHomePaths)])
}
