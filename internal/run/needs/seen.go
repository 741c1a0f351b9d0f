package needs

import (
	"regexp"
	"slices"
	"strings"
)

const (
	maxSeen        = 5
	libraryPattern = `lib[\w.+-]{1,60}\.so(?:\.\d{1,9}){0,3}`
)

var libraryName = regexp.MustCompile(`^` + libraryPattern + `$`)

// IsLibrary reports whether a need is a system library, such as libGL.so.1. The API counts those as programs.
func (n Need) IsLibrary() bool { return n.Kind == Program && libraryName.MatchString(n.Name) }

// The patterns capture only plain names, since a script wrote the text.
var (
	// A shell goes on after this one, so it counts even when the script succeeds.
	missingInShell = regexp.MustCompile(`(?m)(?:line \d+|: \d+|exec|bash): ([\w./][\w./+-]{0,99}): (?:command )?not found\r?$`)
	missingOnError = []struct {
		kind    Kind
		pattern *regexp.Regexp
	}{
		{PythonModule, regexp.MustCompile(`No module named '?([A-Za-z_][\w.]{0,99})`)},
		{NodeModule, regexp.MustCompile(`Cannot find (?:module|package) '((?:@[\w.-]{1,100}/)?\w[\w.-]{0,99})[/']`)},
		{Program, regexp.MustCompile(`env: ['‘]([\w.+-]{1,100})['’]: No such file`)},
		{Program, regexp.MustCompile(`(?s)in _execute_child\n.{0,400}?` +
			`FileNotFoundError: \[Errno 2\] No such file or directory: '([\w./+-]{1,100})'`)},
		{Program, regexp.MustCompile(`spawn(?:Sync)? ([\w./+-]{1,100}) ENOENT`)},
		{Program, regexp.MustCompile(`\b(` + libraryPattern + `): cannot open shared object file`)},
		{Interpreter, regexp.MustCompile(`ReferenceError: (Bun|Deno) is not defined|Received protocol '(bun):'`)},
	}
)

// Seen returns what a run lacked, going by the end of its output and its exit code.
func Seen(outputTail []byte, exitCode int) (lacked []Need) {
	add := func(kind Kind, pattern *regexp.Regexp) {
		for _, found := range pattern.FindAllStringSubmatch(string(outputTail), -1) {
			need := Need{Kind: kind, Name: strings.Join(found[1:], "")}
			switch kind {
			case PythonModule:
				// Python names a part of a package only when it has found the package.
				if parent, isPart := need.Parent(); !isPart {
					need = parent
				}
			case Interpreter:
				need.Name = strings.ToLower(need.Name)
			default:
			}
			if len(lacked) < maxSeen && !slices.Contains(lacked, need) {
				lacked = append(lacked, need)
			}
		}
	}
	add(Program, missingInShell)
	if exitCode != 0 {
		for _, missing := range missingOnError {
			add(missing.kind, missing.pattern)
		}
	}
	return lacked
}
