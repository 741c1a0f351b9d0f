package needs

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	// pythonNonCode also matches short strings, so that a "#" or a triple quote inside one is passed over.
	pythonNonCode = regexp.MustCompile(`(?s)""".*?"""|'''.*?'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#[^\n]*`)
	pythonImport  = regexp.MustCompile(`(?m)(?:^|;|\btry:)[ \t]*` +
		`(?:from +([A-Za-z_][\w.]*) +import +(\([\w\s,]*|[\w ,]*)|import +([\w., ]+))`)
	pythonProgram = regexp.MustCompile(`(?:\b(?:subprocess\.\w+|Popen|check_output|check_call|os\.system)\(\s*\[?` +
		`|(?i:\b(?:sys\.)?\w*(?:cmd|command|argv))(?:: [\w\[\]]+)?\s*=\s*\[)\s*f?["'](\w[\w.+-]*)["' ]`)
	// pythonList matches the first item of a list that may be a command line. Group 1 marks argparse's choices.
	pythonList  = regexp.MustCompile(`(choices\s*=\s*)?\[\s*["'](\w[\w.+-]*)["']\s*,`)
	pythonWhich = regexp.MustCompile(`\bwhich\(\s*["'](\w[\w.+-]*)["']`)
	// pythonGuard matches a test that a program is absent, and what then runs, up to the first line that does not print.
	pythonGuard = regexp.MustCompile(`(?m)^ *if (?:not (?:shutil\.)?which\(["']([\w.+-]+)["']\)` +
		`|(?:shutil\.)?which\(["']([\w.+-]+)["']\) is None):\n((?: +print\(.*\n)*.*)`)
	// pandas imports these itself, and only when asked to.
	pandasEngine = regexp.MustCompile(`\.(?:(?:read|to)_(excel|parquet)|to_(markdown))\(`)
)

func (s *scanner) scanPython(text string, optional bool) {
	text = pythonNonCode.ReplaceAllStringFunc(text, func(found string) string {
		switch {
		case found[0] == '#':
			return ""
		case strings.HasPrefix(found, `"""`) || strings.HasPrefix(found, `'''`):
			return `""`
		}
		return found
	})
	s.setsPath = strings.Contains(text, "sys.path")
	flow := readFlow(text)
	each := func(pattern *regexp.Regexp, visit func(groups []string, optional bool)) {
		for _, at := range pattern.FindAllStringSubmatchIndex(text, -1) {
			groups := make([]string, len(at)/2)
			for i := range groups {
				groups[i] = text[max(at[2*i], 0):max(at[2*i+1], 0)]
			}
			visit(groups, optional || flow.conditionalAt(at[0]))
		}
	}
	each(pythonImport, func(groups []string, optional bool) {
		s.addSubmodule(&s.Submodules, groups[1], optional)
		for i, item := range strings.Split(strings.TrimPrefix(groups[2], "("), ",") {
			name, _, _ := strings.Cut(strings.TrimSpace(item), " ")
			if groups[1] == "" || name == "" && i > 0 {
				break
			}
			s.addPythonModule(groups[1]+"."+name, optional)
			s.addSubmodule(&s.Members, strings.TrimSuffix(groups[1]+"."+name, "."), optional)
		}
		for item := range strings.SplitSeq(groups[3], ",") {
			module, _, _ := strings.Cut(strings.TrimSpace(item), " ")
			s.addPythonModule(module, optional)
			s.addSubmodule(&s.Submodules, module, optional)
		}
	})
	s.scanLoaders(PythonModule, text)
	each(pythonProgram, func(groups []string, optional bool) {
		if !strings.HasPrefix(groups[0], "sys.argv") { // that names the script itself
			s.add(Program, groups[1], optional)
		}
	})
	if strings.Contains(text, "subprocess") {
		each(pythonList, func(groups []string, _ bool) {
			if groups[1] == "" {
				s.addCandidate(groups[2])
			}
		})
	}
	each(pythonWhich, func(groups []string, _ bool) { s.seek(Program, groups[1], true) })
	each(pythonGuard, func(groups []string, optional bool) {
		s.add(Program, groups[1]+groups[2], optional || !givesUp.MatchString(groups[3]))
	})
	each(pandasEngine, func(groups []string, _ bool) {
		engines := map[string]string{"excel": "openpyxl", "parquet": "pyarrow", "markdown": "tabulate"}
		s.add(PythonModule, engines[groups[1]+groups[2]], true)
	})
}

// addCandidate notes a word that may name a program.
func (s *scanner) addCandidate(word string) {
	if _, known := WellKnown(Need{Kind: Program, Name: word}); known {
		s.add(Program, word, true)
		return
	}
	isCandidate := !s.inDocument && plainName.MatchString(word)
	if isCandidate && len(s.Candidates) < MaxNeeds && !slices.Contains(s.Candidates, word) {
		s.Candidates = append(s.Candidates, strings.Clone(word))
	}
}

// addPythonModule notes an import, unless it is of the skill's own module. Scripts extend their path
// freely, so a file of that name anywhere in the skill counts as its own. If a well-known package
// has the name too, only a file that Python would find by itself does.
func (s *scanner) addPythonModule(module string, optional bool) {
	top, _, _ := strings.Cut(module, ".")
	module = providedPart(module)
	if module == "pydub" { // it imports this, and does not ask for it
		s.add(PythonModule, "audioop", optional)
	}
	own := s.modules[top] || top == "__main__"
	if _, known := WellKnown(Need{Kind: PythonModule, Name: module}); known {
		own = s.modules["/"+top] || s.modules[path.Join("/", path.Dir(s.file), top)]
	}
	if !own {
		s.add(PythonModule, module, optional)
	} else if !s.inDocument && !s.setsPath && len(s.Distant) < MaxNeeds {
		s.noteDistant(top)
	}
}

// addSubmodule adds an import of a part of a third-party package to a list.
func (s *scanner) addSubmodule(list *[]Need, module string, optional bool) {
	top, _, _ := strings.Cut(module, ".")
	if optional || s.inDocument || s.modules[top] || !plainName.MatchString(module) || len(*list) == maxSubmodules {
		return
	}
	need := Need{Kind: PythonModule, Name: strings.Clone(module), Path: s.file}
	listed := slices.ContainsFunc(*list, func(other Need) bool { return other.Name == module })
	if _, isPart := need.Parent(); isPart && !listed {
		*list = append(*list, need)
	}
}

// Parent returns the Python module that a need is a part of, if one package provides both.
func (n Need) Parent() (Need, bool) {
	if n.Kind != PythonModule {
		return Need{}, false
	}
	parent := n
	parent.Name = providedPart(n.Name)
	_, known := WellKnown(parent)
	// In a namespace that many packages share, a part may well be a package of its own.
	return parent, parent.Name != n.Name && (known || !strings.Contains(parent.Name, "."))
}

// noteDistant records where to find a module that is neither beside the file nor at the skill's top:
// in the nearest folder above the file that has it, or else in the only folder that does.
func (s *scanner) noteDistant(module string) {
	folders, here := s.folders[module], path.Dir(s.file)
	if slices.Contains(folders, ".") || slices.Contains(folders, here) {
		return
	}
	for here != "." && !slices.Contains(folders, here) {
		here = path.Dir(here)
	}
	if here == "." && len(folders) == 1 {
		here = folders[0]
	}
	if distant := (Distant{s.file, strings.Clone(module), here}); here != "." && !slices.Contains(s.Distant, distant) {
		s.Distant = append(s.Distant, distant)
	}
}

// providedPart returns the part of a module's name that one package provides.
// That is the first, except in a namespace that many share.
func providedPart(module string) string {
	parts := strings.Split(strings.TrimSuffix(module, "."), ".")
	for n := min(len(parts), 4); n > 1; n-- {
		if _, known := WellKnown(Need{Kind: PythonModule, Name: strings.Join(parts[:n], ".")}); known {
			return strings.Join(parts[:n], ".")
		}
	}
	if parts[0] == "google" || parts[0] == "azure" {
		return strings.Join(parts[:min(len(parts), 2)], ".")
	}
	return parts[0]
}
