package needs

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// The runtimes whose own APIs a script may use.
const (
	Bun  = "bun"
	Deno = "deno"
)

const maxNodeImports = 50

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
	// requiredWhole matches a require whose result is used as it is. Of an ES module, that is not its default export.
	requiredWhole = regexp.MustCompile(`(?m)\b(?:const|let|var) ([\w$]+) *= *require\(["']([\w-]+)["']\) *(?:;|$)`)
	nodeProgram   = regexp.MustCompile(`(?:^|[^.\w]|\b(?:cp|child_process|Bun)\.|\)\.)(?:spawn|exec|execFile)(?:Sync)?\(` +
		"\\s*\\[?\\s*[\"'`](\\w[\\w.+-]*)[\"'` ]")
	bunAPI  = regexp.MustCompile(`\bBun\.[\w$]|["']bun(?::\w+)?["'];?\s*(?:\n|$)|\bimport\.meta\.(?:dir|path)\b`)
	denoAPI = regexp.MustCompile(`\bDeno\.\w|\bfrom\s*["'](?:npm|jsr):`)
	// Code that asks which runtime it is in has a way for Node too.
	asksForRuntime = regexp.MustCompile(`\btypeof (?:Bun|Deno)\b`)
)

// NodeImport is one import statement. Its Need is the package.
type NodeImport struct {
	Need
	// Specifier is what the statement imports from, and Names what it takes, such as "default".
	Specifier string
	Names     []string
}

// nodeBindings matches an import's default name, the names in its braces, its specifier and its package.
var nodeBindings = regexp.MustCompile(`(?m)^import\s+([\w$]+)?[\s,]*(?:\{([\w$\s,]{0,1000})\}|\* as [\w$]+)?\s*from\s*` +
	`["'](((?:@[\w.-]{1,100}/)?\w[\w.-]{0,99})(?:/[\w./-]{1,100})?)["'];?$`)

// scanNodeImports is not for TypeScript, whose imports also name types.
func (s *scanner) scanNodeImports(text string) {
	for _, found := range nodeBindings.FindAllStringSubmatch(nodeCode(text), maxNodeImports-len(s.NodeImports)) {
		one := NodeImport{Need: Need{Kind: NodeModule, Name: strings.Clone(found[4]), Path: s.file}}
		one.Specifier = strings.Clone(found[3])
		if found[1] != "" {
			one.Names = []string{"default"}
		}
		for binding := range strings.SplitSeq(found[2], ",") {
			if words := strings.Fields(binding); len(words) > 0 {
				one.Names = append(one.Names, strings.Clone(words[0]))
			}
		}
		if !slices.Contains(commonBuiltins, one.Name) {
			s.NodeImports = append(s.NodeImports, one)
		}
	}
}

// commonBuiltins would otherwise use up maxNodeImports.
var commonBuiltins = strings.Fields(`child_process crypto fs http https os path url util`)

func nodeCode(text string) string {
	return nodeTemplate.ReplaceAllString(nodeNonCode.ReplaceAllString(text, ""), "``")
}

func (s *scanner) scanNode(text string, optional bool) {
	text = nodeCode(text)
	addAll := func(kind Kind, pattern *regexp.Regexp, optional bool) {
		for _, found := range pattern.FindAllStringSubmatch(text, -1) {
			if name := strings.Join(found[1:], ""); kind != NodeModule || name != Bun {
				s.add(kind, name, optional)
			}
		}
	}
	addAll(NodeModule, nodeImport, optional)
	addAll(NodeModule, nodeLateImport, true)
	if !s.inDocument {
		s.scanRequires(text)
	}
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

// scanRequires counts the loads of each package that has become an ES module, and those among them
// that expect its older form.
func (s *scanner) scanRequires(text string) {
	for _, found := range nodeLateImport.FindAllStringSubmatch(text, MaxNeeds) {
		if _, changed := wellKnown().commonJS[found[1]]; changed {
			s.modernLoads[strings.Clone(found[1])]++
		}
	}
	for _, found := range requiredWhole.FindAllStringSubmatch(text, MaxNeeds) {
		if _, changed := wellKnown().commonJS[found[2]]; changed && !strings.Contains(text, found[1]+".default") {
			s.modernLoads[strings.Clone(found[2])]--
		}
	}
}

// olderSeries returns the requirement for each package that all the code expects in its older form.
func (s *scanner) olderSeries() (packages []Package) {
	for _, name := range slices.Sorted(maps.Keys(s.modernLoads)) {
		if s.modernLoads[name] == 0 {
			packages = append(packages, Package{NPM, wellKnown().commonJS[name]})
		}
	}
	return packages
}
