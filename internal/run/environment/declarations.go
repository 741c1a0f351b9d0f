package environment

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/run/script"
	"github.com/skilld/skilld/internal/skill"
)

const (
	maxFileBytes    = 1 << 20
	maxRequirements = 1000
	maxWarnings     = 20
)

// declarations is what one version of a skill asks for. It does not change once read.
type declarations struct {
	python, constraints []pythonRequirement
	// inline holds each script's PEP 723 block, and allInline what they ask for together.
	inline    map[string][]pythonRequirement
	allInline []pythonRequirement
	npm       map[string]npmRequirement
	lock      filetree.Entry
	pythons   []pythonVersion
	layout    skill.Layout
	// reserved has the Python packages that the skill takes from a path, whether or not it came with them.
	reserved map[string]bool
	// needs is what the skill's files use, declared or not.
	needs    *needs.List
	warnings []string
}

const notFromIndex = "only a package's name and versions can be installed, and only from the operator's index"

// reader gathers a skill's declarations. What it cannot use becomes a warning,
// since the script may well run without it.
type reader struct {
	declarations
	tree     filetree.Tree
	included map[string]bool
	// local has each folder that was named as a package, with the zero value if it is none.
	local map[string]localPackage
	// forTests also takes the groups of packages that are for development.
	forTests bool
	// onlyUsed passes over the packages that the skill's code does not use.
	onlyUsed bool
	count    int
	err      error // the store's, which ends the reading
}

func readDeclarations(tree filetree.Tree) (*declarations, error) {
	scripts, err := script.List(tree)
	if err != nil {
		return nil, err
	}
	r := reader{tree: tree, included: map[string]bool{}, local: map[string]localPackage{}}
	// Any name does, since only the paths between the skill's files matter.
	if r.layout, err = skill.ReadLayout(tree, "skill"); err != nil {
		return nil, err
	}
	if r.needs, err = needs.OfSkill(tree); err != nil {
		return nil, fmt.Errorf("read what the skill needs: %w", err)
	}
	r.reserved = map[string]bool{}
	r.inline, r.npm = map[string][]pythonRequirement{}, map[string]npmRequirement{}
	for _, dir := range declaringFolders(scripts) {
		r.readFolder(dir)
	}
	for _, name := range scripts {
		if ext := path.Ext(name); ext == "" || strings.EqualFold(ext, ".py") {
			r.readInline(name)
		}
	}
	r.onlyUsed = true
	for _, dir := range companionFolders(tree.Manifest) {
		r.readFolder(dir)
	}
	r.constraints = sortedRequirements(r.constraints)
	if r.err != nil {
		return nil, fmt.Errorf("read the skill's dependencies: %w", r.err)
	}
	read := r.declarations // a copy, so that the memo does not keep the tree
	return &read, nil
}

func (r *reader) readFolder(dir string) {
	r.readRequirementsFile(path.Join(dir, "requirements.txt"), &r.python)
	r.readPyproject(path.Join(dir, "pyproject.toml"))
	r.readPackageJSON(dir)
}

// uses reports whether the skill's code imports or calls what a package provides.
func (r *reader) uses(ecosystem needs.Ecosystem, name string) bool {
	p := needs.Package{Ecosystem: ecosystem, Requirement: name}
	return r.needs.CodeUses(p)
}

// companionFolders returns the folders outside the skill that have declarations,
// the deepest first. Those serve a whole plugin or repository, so they name much that the skill does not need.
func companionFolders(files filetree.Manifest) (folders []string) {
	for _, entry := range files.Under(skill.CompanionDir) {
		declares := slices.Contains([]string{"requirements.txt", "pyproject.toml", "package.json"}, path.Base(entry.Path))
		if dir := path.Dir(entry.Path); declares && !needs.IsAside(entry.Path) && !slices.Contains(folders, dir) {
			folders = append(folders, dir)
		}
	}
	slices.SortStableFunc(folders, func(a, b string) int { return depth(b) - depth(a) })
	return folders
}

func depth(dir string) int { return strings.Count(path.Join(dir, "file"), "/") }

// declaringFolders returns the skill's root and each folder above one of its own scripts,
// the shallowest first.
func declaringFolders(scripts []string) []string {
	folders := map[string]bool{".": true}
	for _, name := range scripts {
		if needs.IsAside(name) || strings.HasPrefix(name, skill.CompanionDir+"/") {
			continue
		}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			folders[dir] = true
		}
	}
	return slices.SortedFunc(maps.Keys(folders), func(a, b string) int {
		return cmp.Or(depth(a)-depth(b), cmp.Compare(a, b))
	})
}

// text returns a file's text, and reports whether the skill has the file.
func (r *reader) text(name string) (string, bool) {
	entry, ok := r.tree.Manifest.Find(name)
	if !ok || entry.Kind != filetree.File || r.err != nil {
		return "", false
	}
	if entry.Size > maxFileBytes {
		r.warn("%s is not read for dependencies: it is over %d MiB", name, maxFileBytes>>20)
		return "", false
	}
	var text string
	text, r.err = needs.ReadText(r.tree, name, maxFileBytes)
	return text, r.err == nil
}

// admit counts one more requirement, and reports whether there is room for it.
func (r *reader) admit() bool {
	if r.count++; r.count == maxRequirements+1 {
		r.warn("the skill declares more than %d requirements, and the rest are left out", maxRequirements)
	}
	return r.count <= maxRequirements
}

func (r *reader) warn(format string, args ...any) {
	switch {
	case len(r.warnings) < maxWarnings:
		r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
	case len(r.warnings) == maxWarnings:
		r.warnings = append(r.warnings, "there are more problems with the skill's dependencies than are listed")
	}
}
