package script

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// Advice reads the end of a run's stderr for what works on a laptop and not
// here, and says what does. The skill's files are at dir.
func Advice(stderrTail []byte, skill filetree.Manifest, dir string) (advice []string) {
	stderr := string(stderrTail)
	if file := soughtInWorkspace(stderr, skill); file != "" {
		advice = append(advice, fmt.Sprintf(
			"%s is in the skill's folder, and the run started in the working folder: write %s instead",
			file, path.Join(dir, file)))
	}
	for line := range strings.Lines(stderr) {
		if home := AuthorsPath(line); home != "" && lacksFile.MatchString(line) {
			advice = append(advice, AuthorsPathAdvice(home))
			break
		}
	}
	if lacksSQLite.MatchString(stderr) {
		advice = append(advice, "node:sqlite needs Node 22.13 or later, and this image's is older: "+
			"only the operator can change the image")
	}
	if missingGlyph.MatchString(stderr) {
		advice = append(advice, `the chart's font lacks some of its characters: for Chinese, Japanese or Korean, `+
			`set rcParams["font.family"] = "WenQuanYi Micro Hei" after any style or theme`)
	}
	return advice
}

var (
	// notFound matches how Python, Node and the shells name a script that is not there.
	notFound = regexp.MustCompile(`(?m)(?:can't open file|Cannot find module|No such file or directory:) '([\w./-]{1,200})'` +
		`|(?:^|[ '"])([\w./-]{1,200})['"]?: (?:No such file|not found)`)
	missingGlyph = regexp.MustCompile(`Glyph \d+ .*missing from`)
	lacksSQLite  = regexp.MustCompile(`No such built-in module: node:sqlite`)
	lacksFile    = regexp.MustCompile(`(?i)no such file|not found|cannot find|does not exist|read-only file system`)
	personalPath = regexp.MustCompile(`(?:^|[\s"'=(-])(/(?:Users|Volumes|home)/([\w.-]{1,64})/[\w./-]{1,200})`)
)

// AuthorsPath returns the first path in some code that lies in a person's home
// folder or on a Mac's disk, or nothing. Comments do not count.
func AuthorsPath(code string) string {
	if !strings.Contains(code, "/Users/") && !strings.Contains(code, "/Volumes/") && !strings.Contains(code, "/home/") {
		return ""
	}
	const maxTried = 100
	for _, found := range personalPath.FindAllStringSubmatch(remark.ReplaceAllString(code, ""), maxTried) {
		// A sandbox has the first, and the second is where scripts look for programs.
		if found[2] != "claude" && found[2] != "linuxbrew" {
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

// soughtInWorkspace returns a file of the skill that a program looked for in the working folder.
func soughtInWorkspace(stderr string, skill filetree.Manifest) string {
	for _, found := range notFound.FindAllStringSubmatch(stderr, -1) {
		name := strings.TrimPrefix(path.Clean(found[1]+found[2]), protocol.WorkspaceDir+"/")
		if entry, ok := skill.Find(name); ok && entry.Kind == filetree.File {
			return name
		}
	}
	return ""
}
