package environment

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/skill"
)

// imageIDLife spares a run the call to the engine, and is how long a replaced
// image may still get the layer that was built for the old one.
const imageIDLife = 3 * time.Second

// job is all that a build needs to know.
type job struct {
	tenant, image, runtime string
	compilerImage          string
	settings               Settings
	wanted                 requirements
	warnings, ownFolders   []string
	lock, certificates     []byte
	localFiles             map[string]string
	layout                 skill.Layout
	// has is the bare image's inventory. It is nil if the skill needs no package.
	has *inventory
	key filetree.Hash
}

// Needs returns the list of what a skill needs.
func (m *Manager) Needs(ctx context.Context, request *Request) (*needs.List, error) {
	declared, err := m.declarationsOf(ctx, request)
	if err != nil {
		return nil, err
	}
	return declared.needs, nil
}

func (m *Manager) declarationsOf(ctx context.Context, request *Request) (*declarations, error) {
	if request.Digest.IsZero() && len(request.Tree.Manifest) > 0 {
		return nil, fault.New(fault.Internal, "a skill's dependencies were asked for without its digest")
	}
	if declared, ok := m.declared.peek(request.Digest); ok {
		return declared, nil
	}
	return scan(ctx, m, request.Tenant, func() (*declarations, error) {
		return m.declared.get(ctx, request.Digest, func() (*declarations, error) {
			return filetree.ReadUntilDone(ctx, request.Tree, readDeclarations)
		})
	})
}

// plan decides what an environment must have. It builds nothing.
func (m *Manager) plan(ctx context.Context, request *Request) (*job, error) {
	declared, err := m.declarationsOf(ctx, request)
	if err != nil {
		return nil, err
	}
	j := &job{tenant: request.Tenant, image: request.Image, runtime: request.Runtime, settings: m.settings()}
	j.compilerImage, j.layout = request.CompilerImage, declared.layout
	j.wanted, j.warnings = declared.requirements(request.Script, request.Granted.Packages)
	if err := j.addProject(request.Project); err != nil {
		return nil, err
	}
	var instructed []needs.Package
	var imported []needs.Need
	if !request.declaredOnly && !request.Granted.Locked && request.Granted.PackageMode != policy.PackagesNone {
		instructed, imported = declared.needs.Instructed, declared.needs.Installable()
		if request.Own != nil {
			imported = append(slices.Clip(imported), request.Own.Installable()...)
		}
	}
	pythons := declared.pythonsFor(request.Script)
	ofOtherFile := func(d needs.Distant) bool { return d.File != request.Script }
	distant := slices.DeleteFunc(slices.Clone(declared.needs.Distant), ofOtherFile)
	if j.wanted.empty() && len(instructed)+len(imported)+len(pythons)+len(distant) == 0 {
		return j, nil
	}
	if j.has, err = m.imageInventory(ctx, request); err != nil {
		return nil, err
	}
	for _, d := range distant {
		// A file that is named like a module of the image must not hide it.
		if !j.has.lists(needs.PythonModule, d.Module) && !slices.Contains(j.ownFolders, d.Folder) {
			j.ownFolders = append(j.ownFolders, d.Folder)
		}
	}
	j.checkPython(pythons)
	if request.Script != "" && request.Own == nil && !j.scriptsMayUsePackages(declared.needs) {
		instructed, imported = nil, nil
	}
	j.infer(instructed, imported)
	j.dropWhatCannotBeBuilt(request.Granted)
	if !request.Granted.Locked {
		j.wanted.offerAlternatives(declared.needs)
		j.wanted.Imports = j.importsOfPackages(declared.needs)
	}
	pins, err := m.pinsOf(request)
	if err != nil {
		return nil, err
	}
	j.wanted.pin(pins)
	return j, m.identify(ctx, j)
}

// importsOfPackages returns the Python imports that the skill cannot do without, and that the image does not serve.
func (j *job) importsOfPackages(list *needs.List) (imports []string) {
	if len(j.wanted.Python) == 0 {
		return nil
	}
	for _, need := range slices.Concat(list.Needs, list.Submodules, list.Members) {
		if parent, _ := need.Parent(); need.Kind == needs.PythonModule && !need.Optional && !j.has.has(parent) {
			imports = append(imports, need.Name)
		}
	}
	return sortedSet(imports)
}

var packageUser = regexp.MustCompile(`^(python[\d.]*|pytest|uvx?|node|npx|ts-run)$`)

// scriptsMayUsePackages reports whether a skill's scripts start Python, Node or
// a program that the image lacks. If not, the packages in its instructions are
// for the user's project, and a few lines of shell need not wait for them.
func (j *job) scriptsMayUsePackages(list *needs.List) bool {
	return slices.ContainsFunc(list.Needs, func(need needs.Need) bool {
		return !need.InDocument() && (packageUser.MatchString(need.Name) || !j.has.has(need))
	})
}

// infer adds the packages that nothing declares, and that the image lacks.
func (j *job) infer(instructed []needs.Package, imported []needs.Need) {
	j.wanted.NPM = maps.Clone(j.wanted.NPM)
	for _, p := range instructed {
		j.wanted.addInferred(p)
	}
	for _, need := range imported {
		if p, _ := needs.WellKnown(need); !j.has.has(need) && !j.wanted.provides(need) {
			j.wanted.addInferred(p)
		}
	}
	for i, requirement := range j.wanted.Python {
		if headless := needs.Headless(requirement.Name); requirement.Origin != granted && requirement.Hashes == "" {
			j.wanted.Python[i].Name = headless
		}
	}
	j.wanted.Python = sortedRequirements(j.wanted.Python)
}

// dropWhatCannotBeBuilt drops an ecosystem's requirements if the image meets them
// already, or, with a warning, if the policy or the image rules out a build.
func (j *job) dropWhatCannotBeBuilt(granted *policy.Effective) {
	for _, kind := range j.ecosystems() {
		lacking := kind.lacking(j)
		switch {
		case len(lacking) == 0 && (granted.PackageMode == policy.PackagesNone || kind.anyVersion(j)):
		case granted.PackageMode == policy.PackagesNone:
			j.warnings = append(j.warnings, fmt.Sprintf("the skill runs without its %s packages %.200s, because %s",
				kind.title, strings.Join(lacking, ", "), granted.NotLive))
		case !kind.canInstall(j.has):
			j.warnings = append(j.warnings, fmt.Sprintf(
				"the skill's %s packages are not installed, because the image has no %s", kind.title, kind.tool))
		default:
			continue
		}
		kind.drop(&j.wanted)
	}
}

func (m *Manager) identify(ctx context.Context, j *job) error {
	id, err := m.imageID(ctx, j.image)
	if err != nil {
		return err
	}
	parts := []any{"environment-2", j.tenant, id, j.wanted}
	for _, kind := range j.ecosystems() {
		parts = append(parts, m.options.View.Identity(kind.name))
	}
	identity, err := json.Marshal(parts)
	j.key = filetree.HashOf(identity)
	return err
}

type imageID struct {
	id    string
	asked time.Time
}

func (m *Manager) imageID(ctx context.Context, image string) (string, error) {
	m.mu.Lock()
	known := m.imageIDs[image]
	m.mu.Unlock()
	if time.Since(known.asked) < imageIDLife {
		return known.id, nil
	}
	id, err := m.options.Backend.Revision(ctx, image)
	if err != nil {
		return "", err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	remember(m.imageIDs, image, imageID{id: id, asked: time.Now()})
	return id, nil
}
