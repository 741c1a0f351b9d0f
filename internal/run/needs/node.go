package needs

import (
	"regexp"
	"strings"
)

// The runtimes whose own APIs a script may use.
const (
	Bun  = "bun"
	Deno = "deno"
)

const nodePackage = `["']((?:@[\w.-]+/)?\w[\w.-]*|node:sqlite)(?:/[^"'\s]*)?["']`

var (
	nodeNonCode = regexp.MustCompile(`(?m)^\s*(?://|/?\*|(?:import|export) type\b).*$`)
	// A template literal often holds code that the script writes out.
	nodeTemplate = regexp.MustCompile("(?m)`\n(?:[^`]|\\\\`)*`")
	// A static import or a require at the margin is needed to load the file at all.
	nodeImport = regexp.MustCompile(`(?m)(?:^|; )(?:import|export)\b[^"';()=]*?\bfrom\s*` + nodePackage +
		`|^(?:import\s*|(?:const|let|var|\})[^"';()\n]*\brequire\(\s*|require\(\s*)` + nodePackage)
	nodeLateImport = regexp.MustCompile(`(?:\b(?:import|require|createRequire\([^()]*\))\(\s*` +
		`|\bimport\b[^"';()=]*?\bfrom\s*)` + nodePackage)
	nodeProgram = regexp.MustCompile(`(?:^|[^.\w]|\b(?:cp|child_process|Bun)\.|\)\.)(?:spawn|exec|execFile)(?:Sync)?\(` +
		"\\s*\\[?\\s*[\"'`](\\w[\\w.+-]*)[\"'` ]")
	bunAPI  = regexp.MustCompile(`\bBun\.[\w$]|["']bun(?::\w+)?["'];?\s*(?:\n|$)|\bimport\.meta\.(?:dir|path)\b`)
	denoAPI = regexp.MustCompile(`\bDeno\.\w|\bfrom\s*["'](?:npm|jsr):`)
	// Code that asks which runtime it is in has a way for Node too.
	asksForRuntime = regexp.MustCompile(`\btypeof (?:Bun|Deno)\b`)
)

func (s *scanner) scanNode(text string, optional bool) {
	text = nodeTemplate.ReplaceAllString(nodeNonCode.ReplaceAllString(text, ""), "``")
	addAll := func(kind Kind, pattern *regexp.Regexp, optional bool) {
		for _, found := range pattern.FindAllStringSubmatch(text, -1) {
			if name := strings.Join(found[1:], ""); kind != NodeModule || name != Bun {
				s.add(kind, name, optional)
			}
		}
	}
	addAll(NodeModule, nodeImport, optional)
	addAll(NodeModule, nodeLateImport, true)
	s.scanLoaders(NodeModule, text)
	// Nothing here follows JavaScript's branches, and scripts that start programs mostly choose by platform.
	addAll(Program, nodeProgram, true)
	switch {
	case s.inDocument || asksForRuntime.MatchString(text):
	case bunAPI.MatchString(text):
		s.add(Interpreter, Bun, optional)
	case denoAPI.MatchString(text):
		s.add(Interpreter, Deno, optional)
	}
}
