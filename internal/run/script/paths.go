package script

import (
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/sandbox/protocol"
	"github.com/skilld/skilld/internal/skill"
)

// maxPathsTried bounds the paths that are looked at in one file.
const maxPathsTried = 100

// HomeAdvice says why a run lacks what [HomePaths] found.
const HomeAdvice = "a sandbox's home folder has none of your files or the author's: what a script reads there " +
	"must be written first, in the same session, or be put in the working folder and named there"

const (
	pathStart = `(?:^|[\s"'=(\x60-])`
	// homeSpellings are the ways to write the home folder. The image links the last two to it.
	homeSpellings = `~|\$HOME"?|\$?\{(?:[\w.]+\.)?(?:HOME|home|home(?:dir)?\(\))\}"?|\$env:USERPROFILE|` +
		protocol.HomeDir + `|/root|/home/node`
)

var (
	lacksFile = regexp.MustCompile(`(?i)no such file|not found|\bno\b.* found|missing|(cannot|can't|could not) (find|open|read)|` +
		`not exist|read-only file system|ENOENT|不存在|未找到|找不到`)
	personalPath = regexp.MustCompile(pathStart + `(/(?:Users|Volumes|home)/([\w.-]{1,64})/[\w./-]{1,200}` +
		`|/mnt/[c-h]/[\w./-]{1,200}|(?:C:[\\/]+Users[\\/]+\w|[D-H]:(?:\\\\|/|\\[A-Z_])\w)[\w.\\/-]{1,200})`)
	homePath = regexp.MustCompile(pathStart + `(?:` + homeSpellings + `)[/\\]([\pL\pN_.][\pL\pN_./\\-]{0,200})`)
	// notPersonal matches where tools keep their own files, in the home folder.
	notPersonal = regexp.MustCompile(`^(\.(cache|npm|nvm|bun|cargo|pyenv|volta|local/lib|bashrc|zshrc|(bash_|z)?profile)\b|\.+$)|(^|/)bin$`)
	// othersFile matches a skill's file, or one of the places where a script may look for a program.
	othersFile = regexp.MustCompile(`/(skills|bin)(/|$)`)
	// madeOrShown matches a line that creates what it names, or only prints its name.
	madeOrShown = regexp.MustCompile(`mkdir|makedirs|^\s*(echo|printf?|console\.\w+)\b[^$]*$|\bhelp=`)
)

// AuthorsPath returns the first path in some code that lies in a person's home
// folder, on a Mac's disk or on a drive of Windows or WSL, or nothing. Comments do not count.
func AuthorsPath(code string) string {
	code = linesHolding(code, "Users", "/Volumes/", "/home/", "/mnt/", `:\`, "D:/", "E:/", "F:/", "G:/", "H:/")
	for _, found := range personalPath.FindAllStringSubmatch(code, maxPathsTried) {
		// A sandbox has the first two, and the third is where scripts look for programs.
		if !slices.Contains([]string{"claude", "node", "linuxbrew"}, found[2]) {
			return strings.Clone(found[1])
		}
	}
	return ""
}

// AuthorsPathAdvice says why a run lacks what [AuthorsPath] found.
func AuthorsPathAdvice(name string) string {
	return name + " is on another machine's disk, which a sandbox does not have: " +
		"put what the script needs in the skill or the working folder, and name it there"
}

// HomePaths returns the paths in the home folder that some code may read, each as "~/name".
// Installed skills, which [Aliases] serves, and tools' own files do not count.
func HomePaths(code string) (paths []string) {
	for line := range strings.Lines(linesHolding(code, "~", "HOME", "home", "/root/", "USERPROFILE")) {
		if madeOrShown.MatchString(line) {
			continue
		}
		for _, name := range homePathsIn(skill.JoinHomePath(line)) {
			if len(paths) < maxPathsTried && !othersFile.MatchString(name) && !slices.Contains(paths, name) {
				paths = append(paths, name)
			}
		}
	}
	return paths
}

func homePathsIn(line string) (paths []string) {
	for _, found := range homePath.FindAllStringSubmatch(line, maxPathsTried) {
		name := strings.TrimRight(strings.ReplaceAll(found[1], `\`, "/"), "./")
		if name != "" && !notPersonal.MatchString(name) {
			paths = append(paths, "~/"+name)
		}
	}
	return paths
}

// linesHolding is [LinesWith] for code, without its comments.
func linesHolding(code string, parts ...string) string {
	if !holdsAny(code, parts) {
		return ""
	}
	return LinesWith(remark.ReplaceAllString(code, ""), parts...)
}

// LinesWith returns the lines of a text that hold any of some strings, which spares a pattern the rest.
func LinesWith(text string, parts ...string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if holdsAny(line, parts) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

func holdsAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// lackedPaths explains the first file on an author's disk, and the first in the home folder, that a run's
// output says is not there. A script that goes on without a file at home did not need it.
func lackedPaths(output string, failed bool) []string {
	var onDisk, inHome string
	for line := range strings.Lines(output) {
		if !strings.ContainsAny(line, `/\`) || !lacksFile.MatchString(line) {
			continue
		}
		if found := AuthorsPath(line); found != "" && onDisk == "" {
			onDisk = AuthorsPathAdvice(found)
		}
		switch found := homePathsIn(line); {
		case !failed || len(found) == 0 || inHome != "":
		case strings.Contains(found[0], "/skills/"):
			inHome = found[0] + " is not there: a run has only its own skill's files, " +
				"and those of other skills that came with it as companions"
		default:
			inHome = found[0] + " is not there, since " + HomeAdvice
		}
	}
	return slices.DeleteFunc([]string{onDisk, inHome}, func(advice string) bool { return advice == "" })
}
