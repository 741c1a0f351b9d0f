package environment

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/needs"
)

// origin says who asked for a package. When two requirements conflict, the one with the lower origin is kept.
type origin int8

const (
	granted origin = iota - 1
	_              // declared, the zero value
	inferred
)

// requirements is what one environment must have. Its JSON is part of the
// cache's key, so it is sorted, and names no file.
type requirements struct {
	Python      []pythonRequirement       `json:",omitempty"`
	Constraints []pythonRequirement       `json:",omitempty"`
	NPM         map[string]npmRequirement `json:",omitempty"`
	// Imports holds the Python imports for whose sake a package may be taken in an older version.
	Imports []string `json:",omitempty"`
	// Overrides holds the versions of npm packages that others depend on.
	Overrides map[string]string `json:",omitempty"`
	Lock      filetree.Hash     `json:",omitzero"`
	lockPath  string
	// reserved has the names that only the operator may take from the index.
	reserved map[string]bool
}

func (r *requirements) empty() bool { return len(r.Python) == 0 && len(r.NPM) == 0 }

// requirements adds the operator's packages to the skill's for one script, or
// for any other run if the script has no block of its own.
func (d *declarations) requirements(scriptPath string, operator policy.Packages) (requirements, []string) {
	inline, ok := d.inline[scriptPath]
	if !ok {
		inline = d.allInline
	}
	wanted := requirements{Python: slices.Concat(d.python, inline), Constraints: slices.Clone(d.constraints), NPM: d.npm}
	wanted.reserved = d.reserved
	wanted.Python = slices.DeleteFunc(wanted.Python, func(p pythonRequirement) bool {
		return d.reserved[p.Name] && !p.isLocal()
	})
	warnings := slices.Clip(d.warnings)
	refuse := func(setting, text string) {
		warnings = append(warnings, fmt.Sprintf("%s: %.100q is left out: %s", setting, text, notFromIndex))
	}

	var added []pythonRequirement
	for _, text := range operator.Python {
		requirement, ok := parsePython(text)
		if !ok {
			refuse("packages.python", text)
			continue
		}
		requirement.Origin = granted
		wanted.Python = slices.DeleteFunc(wanted.Python, requirement.sameName)
		wanted.Constraints = slices.DeleteFunc(wanted.Constraints, requirement.sameName)
		added = append(added, requirement)
	}
	wanted.Python = sortedRequirements(append(wanted.Python, added...))

	if len(operator.NPM) > 0 {
		wanted.NPM = maps.Clone(d.npm)
	}
	for _, text := range operator.NPM {
		if name, versions := splitNPM(text); fromRegistry(name, versions) {
			wanted.NPM[name] = npmRequirement{Versions: versions, Origin: granted}
		} else {
			refuse("packages.npm", text)
		}
	}
	wanted.Lock, wanted.lockPath = d.lock.Hash, d.lock.Path
	return wanted, warnings
}

// packages yields each package with who asked for it.
func (r *requirements) packages(yield func(needs.Package, origin) bool) {
	for _, requirement := range r.Python {
		if !yield(needs.Package{Ecosystem: needs.Python, Requirement: requirement.Name}, requirement.Origin) {
			return
		}
	}
	for name, requirement := range r.NPM {
		if !yield(needs.Package{Ecosystem: needs.NPM, Requirement: name}, requirement.Origin) {
			return
		}
	}
}

func (r *requirements) names(wanted needs.Package) bool {
	for p := range r.packages {
		if p == wanted {
			return true
		}
	}
	return false
}

func (r *requirements) provides(need needs.Need) bool {
	for p := range r.packages {
		if p.Provides(need) {
			return true
		}
	}
	return false
}

// inferred returns the requirements that nothing declares.
func (r *requirements) inferred() (packages []needs.Package) {
	for _, requirement := range r.Python {
		if requirement.Origin == inferred {
			packages = append(packages, requirement.asPackage())
		}
	}
	for name, requirement := range r.NPM {
		if requirement.Origin == inferred {
			text := strings.TrimSuffix(name+"@"+requirement.Versions, "@*")
			packages = append(packages, needs.Package{Ecosystem: needs.NPM, Requirement: text})
		}
	}
	return packages
}

// addInferred adds a package unless it is declared. It changes r.NPM, which must not be shared.
func (r *requirements) addInferred(p needs.Package) {
	if p.Ecosystem == needs.NPM {
		name, versions := splitNPM(p.Requirement)
		if _, has := r.NPM[name]; !has && fromRegistry(name, versions) {
			r.NPM[name] = npmRequirement{Versions: versions, Origin: inferred}
		}
		return
	}
	requirement, ok := parsePython(p.Requirement)
	requirement.Origin = inferred
	// Instructions often name a package twice, the second time with extras.
	if ok && !r.reserved[requirement.Name] && !slices.ContainsFunc(r.Python, func(other pythonRequirement) bool {
		return other.sameName(requirement) && (other.Origin != inferred || !strings.HasPrefix(requirement.Rest, "["))
	}) {
		r.Python = append(r.Python, requirement)
	}
}

// offerAlternatives says what to try for a requirement that cannot be
// installed: the well-known package for its module, or else any version of it.
// Skills pin versions that were withdrawn, or that have no wheel for a newer Python.
// It changes r.NPM, which must not be shared.
func (r *requirements) offerAlternatives(list *needs.List) {
	for name, requirement := range r.NPM {
		// Without its versions, an alias would name another package.
		isAlias := strings.HasPrefix(requirement.Versions, "npm:")
		if requirement.Origin != granted && requirement.Versions != "*" && !isAlias {
			requirement.Instead = "*"
			r.NPM[name] = requirement
		}
	}
	for i, requirement := range r.Python {
		if requirement.Origin == granted || requirement.Hashes != "" || requirement.isLocal() {
			continue
		}
		if extras, versions := requirement.split(); versions != "" {
			r.Python[i].Instead = requirement.Name + extras
		}
		p := needs.Package{Ecosystem: needs.Python, Requirement: requirement.Name}
		for _, need := range list.Installable() {
			if known, _ := needs.WellKnown(need); known.Name() != requirement.Name && p.Provides(need) {
				r.Python[i].Instead = known.Requirement
			}
		}
	}
}
