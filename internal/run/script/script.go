// Package script owns the choice of what a run executes: which of a skill's
// files are scripts, which one a name means, and the command line that starts
// it. It also reads a run's stderr for advice (advice.go), and finds the paths at
// which scripts expect their skill (aliases.go) or their author's files (paths.go),
// and the scripts that were written for another system (foreign.go).
package script

import (
	"bytes"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

// HeadBytes is how much of a file's start decides how it runs.
const HeadBytes = 512

// maxNamed bounds the scripts that an error's message names.
const maxNamed = 40

// List returns the paths of a skill's scripts, in order. It opens only files
// with no extension.
func List(tree filetree.Tree) ([]string, error) {
	var scripts []string
	for _, entry := range tree.Manifest {
		if entry.Kind != filetree.File || isSupport(entry.Path) {
			continue
		}
		runs := byExtension(entry.Path) != ""
		if extension(entry.Path) == "" {
			head, err := readHead(tree, entry.Path)
			if err != nil {
				return nil, err
			}
			runs = describesItself(head)
		}
		if runs {
			scripts = append(scripts, entry.Path)
		}
	}
	return scripts, nil
}

// isSupport reports whether a file is code that nobody means to start, such as
// a vendored library or a template. Its exact path still runs it.
func isSupport(name string) bool {
	dir, base := path.Split(name)
	if base == "__init__.py" || strings.HasSuffix(base, ".d.ts") || strings.HasSuffix(base, ".min.js") {
		return true
	}
	for part := range strings.SplitSeq(dir, "/") {
		switch part {
		case "node_modules", "site-packages", ".venv", ".git", "assets", "templates":
			return true
		}
	}
	return false
}

// skillFolder matches the ways in which a skill's instructions name its folder.
var skillFolder = regexp.MustCompile(
	`^(/mnt/skills/[^/]+/[^/]+|([^/]*/){0,4}?skills/[^/]+|\$\{?(CLAUDE_)?SKILL_DIR\}?|\{baseDir\})/`)

// Resolve returns the path of the script that a name means. The name is a path
// in the skill or in its scripts folder, or else the end of one script's path,
// in any letter case and with or without its extension.
func Resolve(tree filetree.Tree, name string) (string, error) {
	wanted, err := filetree.CleanPath(skillFolder.ReplaceAllString(strings.ReplaceAll(name, `\`, "/"), ""))
	if err != nil {
		return "", err
	}
	problem := fmt.Sprintf("the skill has no script %q", wanted)
	for _, exact := range []string{path.Clean(name), wanted, "scripts/" + wanted} {
		if entry, ok := tree.Manifest.Find(exact); !ok || entry.Kind != filetree.File {
			continue
		}
		if byExtension(exact) != "" {
			return exact, nil
		}
		head, err := readHead(tree, exact)
		if err != nil {
			return "", err
		}
		if describesItself(head) {
			return exact, nil
		}
		problem = fmt.Sprintf("%q is not a script, since it has neither a shebang nor a known extension", exact)
		if isBatch(exact) {
			problem = fmt.Sprintf("%q %s", exact, BatchAdvice)
		}
	}

	scripts, err := List(tree)
	if err != nil {
		return "", err
	}
	switch matches := match(scripts, wanted); {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return "", fault.New(fault.ChoiceNeeded, "%q fits several scripts: name one of %s", wanted, quoted(matches))
	case len(scripts) == 0:
		return "", fault.New(fault.ScriptNotFound,
			"%s, and has no scripts at all: load it and follow its instructions", problem)
	default:
		return "", fault.New(fault.ScriptNotFound, "%s: choose from %s", problem, quoted(scripts))
	}
}

// match returns the scripts that fit under the strictest reading that any fits.
func match(scripts []string, wanted string) []string {
	stem := func(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }
	readings := []func(script string) bool{
		func(script string) bool { return endsWith(script, wanted) },
		func(script string) bool { return endsWith(strings.ToLower(script), strings.ToLower(wanted)) },
		func(script string) bool { return endsWith(strings.ToLower(stem(script)), strings.ToLower(wanted)) },
	}
	for _, fits := range readings {
		matches := slices.DeleteFunc(slices.Clone(scripts), func(script string) bool { return !fits(script) })
		if len(matches) > 0 {
			return matches
		}
	}
	return nil
}

func endsWith(name, tail string) bool { return name == tail || strings.HasSuffix(name, "/"+tail) }

func quoted(names []string) string {
	shown := make([]string, 0, maxNamed)
	for _, name := range names[:min(len(names), maxNamed)] {
		shown = append(shown, fmt.Sprintf("%q", name))
	}
	text := strings.Join(shown, ", ")
	if len(names) > maxNamed {
		text += fmt.Sprintf(" and %d more", len(names)-maxNamed)
	}
	return text
}

func readHead(tree filetree.Tree, name string) ([]byte, error) {
	head, err := tree.ReadFile(name, HeadBytes)
	if err != nil {
		return nil, fmt.Errorf("read the start of %q: %w", name, err)
	}
	return head, nil
}

// describesItself reports whether a file says how it runs, whatever its name.
func describesItself(head []byte) bool {
	return isELF(head) || len(shebang(head)) > 0
}

func isELF(head []byte) bool { return bytes.HasPrefix(head, []byte("\x7fELF")) }

// extension is lower-case. A leading dot, as in ".envrc", counts as one.
func extension(name string) string { return strings.ToLower(path.Ext(name)) }
