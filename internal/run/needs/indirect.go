package needs

import (
	"regexp"
	"strings"

	"github.com/skilld/skilld/internal/run/script"
)

// Scripts often name what they need to a function of their own, or in a variable that the user may override.
// Most words in such places are something else, so only those count that a table or an image has.
var (
	// moduleLoaders match loadModule("a"), import_module("a") and the like.
	moduleLoaders = map[Kind]*regexp.Regexp{
		NodeModule:   regexp.MustCompile(`(?:[lL]oad|[rR]equire|[iI]mport|[rR]esolve)\w*\(\s*` + nodePackage),
		PythonModule: regexp.MustCompile(`(?:import|(?:ensure|require)_(?:dep|module|package))\w*\(\s*["']([\w.]+)["']`),
	}
	// programFinder matches findBinary("a") and the shell's `require_cmd a`.
	programFinder = regexp.MustCompile(`(?:[wW]hich|[bB]in(?:ary)?|[eE]xecutable|[pP]rogram|` +
		`(?:[cC]heck|[fF]ind|[hH]as|[nN]eed|[rR]equire)_?(?:[cC]md|[cC]ommand|[dD]ep|[tT]ool))` +
		`(?:\(\s*["']| +)(\w[\w.+-]*)["'\n]`)
	// programVariable matches ${A_BIN:-a}, A = "a", env.A || "a" and getenv("A", "a").
	programVariable = regexp.MustCompile(`([A-Z][A-Z0-9_]+)(?::-|(?: *= *|["'], *| (?:\|\||\?\?) )["'])(\w[\w.+-]*)["'}]`)
	holdsProgram    = regexp.MustCompile(`_(BIN|BINARY|CLI|CMD|EXE|PATH)$`)
	// nodeCommandLine matches run("a", [ and run("a", args.
	nodeCommandLine = regexp.MustCompile(`\(\s*["'](\w[\w.+-]*)["']\s*,\s*(?:\[|\w*[aA]rg[sv])`)
)

// scanLoaders notes the well-known modules that code loads through a function.
func (s *scanner) scanLoaders(kind Kind, text string) {
	text = script.LinesWith(text, "oad", "equire", "mport", "esolve", "ensure")
	for _, found := range moduleLoaders[kind].FindAllStringSubmatch(text, -1) {
		name := found[1]
		if kind == PythonModule {
			name = providedPart(name)
		}
		if _, known := WellKnown(Need{Kind: kind, Name: name}); known && !s.modules[name] {
			s.add(kind, name, true)
		}
	}
}

// scanProgramNames notes the words that a file of any language appears to hold as a program's name.
func (s *scanner) scanProgramNames(text string) {
	calls := script.LinesWith(text,
		"hich", "bin", "Bin", "xecutable", "rogram", "cmd", "Cmd", "ommand", "_dep", "Dep", "tool", "Tool")
	for _, found := range programFinder.FindAllStringSubmatch(calls, -1) {
		s.addCandidate(found[1])
	}
	settings := script.LinesWith(text, ":-", "_BIN", "_CLI", "_CMD", "_EXE", "_PATH")
	for _, found := range programVariable.FindAllStringSubmatch(settings, -1) {
		if strings.EqualFold(found[1], found[2]) && strings.Contains(found[0], ":-") || holdsProgram.MatchString(found[1]) {
			s.addCandidate(found[2])
		}
	}
	if strings.Contains(text, "child_process") {
		for _, found := range nodeCommandLine.FindAllStringSubmatch(text, -1) {
			s.addCandidate(found[1])
		}
	}
}
