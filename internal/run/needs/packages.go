package needs

import (
	_ "embed"
	"regexp"
	"strings"
	"sync"
)

// Ecosystem is a kind of package.
type Ecosystem string

// The ecosystems.
const (
	Python Ecosystem = "python"
	NPM    Ecosystem = "npm"
)

// Package is something to install.
type Package struct {
	Ecosystem Ecosystem
	// Requirement is a name, perhaps with extras and versions, as its installer takes it.
	Requirement string
}

var (
	packageName   = regexp.MustCompile(`^@?[\w./-]*`)
	nameSeparator = regexp.MustCompile(`[-_.]+`)
	// affix is what Python packages commonly add to the name of their module.
	affix = regexp.MustCompile(`^py(thon)?-?|-(py|python|sdk|client|api|binary|headless|cli|contrib)\b|\d$`)
)

// PythonName returns the one spelling of a Python package's name.
func PythonName(name string) string {
	return strings.ToLower(nameSeparator.ReplaceAllString(name, "-"))
}

// Name returns the package's name, normalised.
func (p Package) Name() string {
	name := packageName.FindString(p.Requirement)
	if p.Ecosystem == Python {
		return PythonName(name)
	}
	return name
}

// Provides reports whether the package appears to be the one meant by a need.
// It compares a name that someone wrote, and never makes one up.
func (p Package) Provides(need Need) bool {
	name := p.Name()
	known, isKnown := WellKnown(need)
	switch {
	case isKnown && known.Ecosystem != p.Ecosystem:
		return false
	case isKnown && p.Ecosystem == NPM:
		// Instructions sometimes give a program's name for that of its package.
		return known.Name() == name
	case isKnown && known.Name() == name, name == need.Name && !need.IsModule():
		return true
	case p.Ecosystem == NPM:
		return need.Kind == NodeModule && name == need.Name
	}
	// A package may have variants, such as opencv-python and opencv-python-headless.
	stem := func(name string) string { return affix.ReplaceAllString(PythonName(name), "") }
	if isKnown {
		return need.Kind == PythonModule && (name == PythonName(need.Name) || strings.HasPrefix(known.Name(), name+"-") ||
			strings.HasPrefix(name, known.Name()+"-") && stem(name) == stem(known.Name()))
	}
	return need.Kind == PythonModule && stem(name) == stem(need.Name)
}

// Headless returns the variant of a Python package that needs no display's libraries.
func Headless(name string) string {
	if name == "opencv-python" || name == "opencv-contrib-python" {
		return name + "-headless"
	}
	return name
}

//go:embed wellknown.txt
var wellKnownText string

type needKey struct {
	kind Kind
	name string
}

type wellKnownTable struct {
	byNeed map[needKey]Package
	// names has each package under its bare name.
	names map[Package]bool
	// onlyIfCalled has the needs that a document's mention does not install.
	onlyIfCalled map[needKey]bool
	// These have the requirement for each module that Python has dropped, and each that require() no longer loads.
	retired, commonJS map[string]string
}

var wellKnown = sync.OnceValue(func() wellKnownTable {
	table := wellKnownTable{byNeed: map[needKey]Package{}, names: map[Package]bool{}, onlyIfCalled: map[needKey]bool{}}
	table.retired, table.commonJS = map[string]string{}, map[string]string{}
	var (
		kind                      Kind
		ecosystem                 Ecosystem
		called, retired, commonJS bool
	)
	for line := range strings.Lines(wellKnownText) {
		line, _, _ = strings.Cut(line, "#")
		if heading, ok := strings.CutPrefix(strings.TrimSpace(line), "["); ok {
			heading, called = strings.CutPrefix(heading, "called ")
			heading, retired = strings.CutPrefix(heading, "retired ")
			heading, commonJS = strings.CutPrefix(heading, "CommonJS ")
			of, from, _ := strings.Cut(strings.TrimSuffix(heading, "]"), " from ")
			kind, ecosystem = Kind(of), Ecosystem(from)
			continue
		}
		for pair := range strings.FieldsSeq(line) {
			name, requirement, differs := strings.Cut(pair, "=")
			if !differs {
				requirement = name
			}
			if commonJS {
				table.commonJS[Package{ecosystem, requirement}.Name()] = requirement
				continue
			}
			key, p := needKey{kind, name}, Package{ecosystem, requirement}
			table.byNeed[key] = p
			table.onlyIfCalled[key] = called
			table.names[Package{ecosystem, p.Name()}] = true
			if retired {
				table.retired[name] = requirement
			}
		}
	}
	return table
})

// WellKnown returns the package that provides a need, if the table has it. A
// name outside the table is never guessed: anyone can publish a package under
// the name of a module that a skill forgot to bring.
func WellKnown(need Need) (Package, bool) {
	if need.Kind == Interpreter {
		need.Kind = Program
	}
	p, ok := wellKnown().byNeed[needKey{need.Kind, need.Name}]
	return p, ok
}

// RetiredModules returns the requirement for each module that Python once came with. The map must not be changed.
func RetiredModules() map[string]string { return wellKnown().retired }

// isInstallable reports whether a need is reason enough to install its well-known package.
func isInstallable(need Need) bool {
	if _, known := WellKnown(need); !known || need.InReference() {
		return false
	}
	return !need.InDocument() || !need.Optional || !wellKnown().onlyIfCalled[needKey{need.Kind, need.Name}]
}

func (p Package) isWellKnown() bool { return wellKnown().names[Package{p.Ecosystem, p.Name()}] }
