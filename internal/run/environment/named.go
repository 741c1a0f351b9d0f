package environment

import (
	"context"
	"slices"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/needs"
)

// Packages returns each package that a build for a skill might install, like "python pandas>=2", in
// order. It only reads the skill's files, and so suits a version that waits for review.
func Packages(ctx context.Context, tree filetree.Tree) ([]string, error) {
	declared, err := filetree.ReadUntilDone(ctx, tree, readDeclarations)
	if err != nil {
		return nil, err
	}
	packages := slices.Clone(declared.needs.Instructed)
	for _, requirement := range slices.Concat(declared.python, declared.allInline) {
		packages = append(packages, requirement.asPackage())
	}
	for name, requirement := range declared.npm {
		packages = append(packages, needs.Package{Ecosystem: needs.NPM, Requirement: name + "@" + requirement.Versions})
	}
	for _, need := range declared.needs.Installable() {
		if !slices.ContainsFunc(packages, func(p needs.Package) bool { return p.Provides(need) }) {
			known, _ := needs.WellKnown(need)
			packages = append(packages, known)
		}
	}
	names := make([]string, len(packages))
	for i, p := range packages {
		names[i] = string(p.Ecosystem) + " " + p.Requirement
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
