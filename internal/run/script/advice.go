package script

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// EngineAdvice says why Docker's clients do not work as they do on a laptop.
const EngineAdvice = "the sandbox has no Docker engine, since that runs containers, which a sandbox may not do: " +
	"an engine must be reached over the network, with DOCKER_HOST and a grant for its host"

const npmPackage = `(?:@[\w.-]{1,100}/)?\w[\w.-]{0,99}`

// ExportAdvice says that an npm package lacks something that a script imports from it.
func ExportAdvice(name string) string {
	return fmt.Sprintf("Node package %q is installed, and lacks what the script imports from it: if another version has that, "+
		"name it in the skill's package.json, or have the operator do so in the skill's grant", name)
}

// Advice reads the end of a run's stderr for what works on a laptop and not
// here, and says what does. The skill's files are at dir.
func Advice(stderrTail []byte, failed bool, skill filetree.Manifest, dir string) (advice []string) {
	stderr := string(stderrTail)
	if file := soughtInWorkspace(stderr, skill); file != "" {
		advice = append(advice, fmt.Sprintf(
			"%s is in the skill's folder, and the run started in the working folder: write %s instead",
			file, path.Join(dir, file)))
	}
	advice = append(advice, lackedPaths(stderr, failed)...)
	if lacksEngine.MatchString(stderr) {
		advice = append(advice, EngineAdvice)
	}
	if found := lacksExport.FindStringSubmatch(stderr); found != nil {
		advice = append(advice, ExportAdvice(strings.Join(found[1:], "")))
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
	lacksEngine  = regexp.MustCompile(`(?i)connect to the docker (daemon|API)|Error while fetching server API version`)
	lacksExport  = regexp.MustCompile(`The requested module '(` + npmPackage + `)[\w./-]*' (?:does not provide an export|is a CommonJS)` +
		`|is not defined by "exports" in \S*/node_modules/(` + npmPackage + `)/package\.json`)
)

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
