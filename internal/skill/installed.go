package skill

import (
	"regexp"
	"strings"
	"sync"
)

var (
	homeCall = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?:\w+\.)*(?:home(?:dir)?\(\)|expanduser\(["']~["']\)|\b(?:HOME|home))\s*[/,]\s*["']`)
	})
	pathJoint = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`["']\s*/\s*["']`) })
	// A comma parts a path's names only in a call that joins them.
	joinCall  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?:join|joinpath|resolve|Path)\([^)]*`) })
	joinComma = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`["']\s*,\s*["']`) })
)

// JoinInstalledPaths rewrites the paths to an installed skill that code builds from the home folder
// and pieces, so that Path.home() / ".claude" / "skills" / "pdf" reads "~/.claude/skills/pdf".
func JoinInstalledPaths(code string) string {
	var joined strings.Builder
	for line := range strings.Lines(code) {
		if strings.Contains(line, "skills") {
			line = JoinHomePath(line)
		}
		joined.WriteString(line)
	}
	return joined.String()
}

// JoinHomePath is [JoinInstalledPaths] for any path in the home folder, in one line of code.
func JoinHomePath(line string) string {
	if !homeCall().MatchString(line) {
		return line
	}
	line = homeCall().ReplaceAllLiteralString(line, `"~/`)
	line = pathJoint().ReplaceAllLiteralString(line, "/")
	return joinCall().ReplaceAllStringFunc(line, func(call string) string {
		return joinComma().ReplaceAllLiteralString(call, "/")
	})
}
