package script

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
	"github.com/skilld/skilld/internal/skill"
)

const (
	maxAliases     = 16
	maxSourceBytes = 1 << 20
	maxScanBytes   = 16 << 20
)

var (
	// remark matches comments and docstrings, where a script only shows how to call it.
	remark   = regexp.MustCompile(`(?s:""".*?"""|'''.*?''')|(?m:^[ \t]*(?:#|//|/?\*).*$)`)
	pathWord = regexp.MustCompile(`(?:\$\{?\w+\}?"?/|~/)?[\pL\pN_./-]+`)
)

// InstalledPaths returns the paths at which a skill's scripts expect an agent
// to have installed some skill, such as ".claude/skills/pdf/scripts/fill.py".
func InstalledPaths(tree filetree.Tree) ([]string, error) {
	scripts, err := List(tree)
	if err != nil {
		return nil, err
	}
	var paths []string
	left := maxScanBytes
	for _, name := range scripts {
		source, err := tree.ReadFile(name, maxSourceBytes)
		if err != nil {
			return nil, fmt.Errorf("read %q: %w", name, err)
		}
		paths = append(paths, InstalledPathsIn(string(source))...)
		if left -= len(source); left < 0 {
			break
		}
	}
	slices.Sort(paths)
	paths = slices.Compact(paths)
	return slices.Clone(paths[:min(len(paths), 16*maxAliases)]), nil
}

// InstalledPathsIn is [InstalledPaths] for one piece of code, or one argument.
func InstalledPathsIn(code string) (paths []string) {
	if !strings.Contains(code, "skills") {
		return nil
	}
	for line := range strings.Lines(skill.JoinInstalledPaths(remark.ReplaceAllString(code, ""))) {
		if !strings.Contains(line, "skills/") {
			continue
		}
		for _, word := range pathWord.FindAllString(line, -1) {
			if strings.Contains(word, "skills/") && len(word) <= 256 {
				paths = append(paths, strings.Clone(word))
			}
		}
	}
	return paths
}

// Aliases returns the folders, among installed paths, that stand for the skill
// with one of these names. Each is absolute, or relative to the working folder.
func Aliases(paths, names []string) (aliases []string) {
	for _, written := range paths {
		segments := strings.Split(path.Clean(expandStart(written)), "/")
		start := slices.Index(segments, "skills")
		if start < 0 || slices.Contains(segments, "..") || strings.HasPrefix(segments[0], "$") {
			continue
		}
		// A category may lie between, as in /mnt/skills/public/pdf.
		below := segments[start+1 : min(start+3, len(segments))]
		if at := slices.IndexFunc(below, func(segment string) bool { return slices.Contains(names, segment) }); at >= 0 {
			alias := strings.Join(segments[:start+at+2], "/")
			if len(aliases) < maxAliases && !slices.Contains(aliases, alias) {
				aliases = append(aliases, alias)
			}
		}
	}
	return aliases
}

// expandStart replaces the variables that commonly start a path.
func expandStart(written string) string {
	for _, link := range []string{"/root/", "/home/node/"} { // the image links these to the home folder
		if rest, ok := strings.CutPrefix(written, link); ok {
			return protocol.HomeDir + "/" + rest
		}
	}
	first, rest, _ := strings.Cut(written, "/")
	switch strings.NewReplacer("{", "", "}", "", `"`, "").Replace(first) {
	case "~", "$HOME":
		return protocol.HomeDir + "/" + rest
	case "$PWD", "$CLAUDE_PROJECT_DIR":
		return rest
	}
	return strings.TrimPrefix(written, protocol.WorkspaceDir+"/")
}
