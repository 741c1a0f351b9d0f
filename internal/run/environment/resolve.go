package environment

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/sandbox"
)

// failureLife is how long runs go without inferred packages before their build is tried again.
const failureLife = time.Minute

// UserBase is where a run's own `pip install` and `npm install --global` put packages.
const UserBase = sandbox.HomeDir + "/.local"

// Request names what needs an environment. Its trees are not read after the call returns.
type Request struct {
	Tenant, Skill string
	// Digest identifies Tree, the skill's files. Both are empty for a run with no skill.
	Digest filetree.Hash
	Tree   filetree.Tree
	// Script is the path of the skill's script that will run, if it is one. A
	// script with a PEP 723 block is spared the other scripts' blocks.
	Script string
	// Own, if set, is what the caller's own code needs.
	Own *needs.List
	// RunsTests means that the run tests the caller's project.
	RunsTests bool
	// Project, if set, is a working folder whose declared packages the run gets too.
	Project filetree.Tree
	// Image is the base image's name, and Runtime is sandbox.Spec's.
	Image, Runtime string
	// CompilerImage, if set, is Image with a compiler added. A package that does
	// not build on Image is built there, if the engine has it.
	CompilerImage string
	// Granted is the run's policy. Its packages win over the skill's own of the same name.
	Granted *policy.Effective
	// Elsewhere, if set, explains a need that another image than Image meets, and gives nothing for the rest.
	Elsewhere func(needs.Need) string

	declaredOnly bool
}

// Resolved is where a script runs. Its slices must not be changed.
type Resolved struct {
	Environment sandbox.Environment
	// Env and PathPrefix belong in the sandbox.Job, and PythonPath on its PYTHONPATH.
	Env, PathPrefix, PythonPath []string
	// OwnFolders are folders of the skill, by their stored paths, that belong on PYTHONPATH.
	OwnFolders []string
	// Links belong in the job too.
	Links []sandbox.Link
	// Packages lists what was added to the image, as "name==version" for Python
	// and "name@version" for npm.
	Packages []string
	// Warnings name what was declared and is not there.
	Warnings []string

	// These let Explain say why something is missing.
	granted   *policy.Effective
	elsewhere func(needs.Need) string
	job       *job
	leftOut   []leftOut
	failure   string
	runsTests bool
}

// Progress takes a line about a build, in the caller's goroutine. A line may be
// an installer's, and so untrusted. Lines are dropped if it falls behind.
type Progress func(line string)

// Resolve returns the environment for a run, building it if need be, and keeps
// it from collection until release is called. Progress may be nil.
//
// A build goes on when its callers give up, so that a later call finds it done.
// A package that cannot be installed is left out, unless the operator granted
// it. That, or an index that is down, is fault.BuildFailed, and the next call
// tries again. But packages that are only inferred never stop a run: it starts
// with the declared ones.
func (m *Manager) Resolve(ctx context.Context, request Request, progress Progress) (Resolved, func(), error) {
	job, held, err := m.lookUp(ctx, &request)
	if err != nil {
		return Resolved{}, nil, err
	}
	if job.wanted.empty() {
		return m.describe(nil, job, &request), func() {}, nil
	}
	failure := m.recentFailure(job)
	if held == nil && failure == "" {
		held, err = m.buildFor(ctx, &request, job, progress)
		if err != nil && (!errors.Is(err, fault.BuildFailed) || len(job.wanted.inferred()) == 0) {
			return Resolved{}, nil, err
		}
	}
	if held != nil {
		release, err := m.leaseHeld(held)
		if errors.Is(err, errCollected) {
			return m.Resolve(ctx, request, progress)
		}
		return m.describe(held, job, &request), release, err
	}

	request.declaredOnly = true
	resolved, release, declaredErr := m.Resolve(ctx, request, progress)
	if declaredErr != nil {
		return Resolved{}, nil, declaredErr
	}
	if failure == "" {
		failure = m.noteFailure(job, err)
	}
	resolved.job, resolved.failure = job, failure
	resolved.Warnings = append(resolved.Warnings, "the run lacks the packages that it appears to need: "+failure)
	return resolved, release, nil
}

// lookUp plans a job, and holds its entry if that is cached.
func (m *Manager) lookUp(ctx context.Context, request *Request) (*job, *entry, error) {
	job, err := m.plan(ctx, request)
	if err != nil || job.wanted.empty() {
		return job, nil, err
	}
	if err := m.refresh(ctx); err != nil {
		return nil, nil, err
	}
	if held := m.find(job); held != nil || request.Own == nil {
		return job, held, nil
	}
	// The caller's code often imports only what the skill's own environment has already, which saves a build.
	plain := *request
	plain.Own = nil
	plainJob, held, err := m.lookUp(ctx, &plain)
	if held == nil {
		return job, nil, err
	}
	for p := range job.wanted.packages {
		if !plainJob.wanted.names(p) && !isAmong(held.packages, p) {
			m.releaser(held)()
			return job, nil, nil
		}
	}
	return plainJob, held, nil
}

// Adds reports whether the environment was given the well-known package for a need.
func (r *Resolved) Adds(need needs.Need) bool {
	p, known := needs.WellKnown(need)
	return known && isAmong(r.Packages, p)
}

// LackedLibraries returns the system libraries that the skill's imports were found to lack in the image.
func (r *Resolved) LackedLibraries() (lacked []needs.Need) {
	for _, left := range r.leftOut {
		if left.Library {
			lacked = append(lacked, needs.Need{Kind: needs.Program, Name: left.Name})
		}
	}
	return lacked
}

func isAmong(packages []string, p needs.Package) bool {
	prefix := p.Name() + "=="
	if p.Ecosystem == needs.NPM {
		prefix = p.Name() + "@"
	}
	return slices.ContainsFunc(packages, func(installed string) bool { return strings.HasPrefix(installed, prefix) })
}

func (m *Manager) buildFor(ctx context.Context, request *Request, job *job, progress Progress) (held *entry, err error) {
	// These are read now, because the build may outlive the tree.
	if job.lock, err = readLock(request.Tree, job.wanted.lockPath); err != nil {
		return nil, err
	}
	if job.localFiles, err = job.readLocal(request.Tree); err != nil {
		return nil, err
	}
	return m.await(ctx, job, progress)
}

type failure struct {
	why  string
	when time.Time
}

func (m *Manager) recentFailure(job *job) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if last := m.failures[job.key]; time.Since(last.when) < failureLife {
		return last.why
	}
	return ""
}

func (m *Manager) noteFailure(job *job, err error) string {
	why, _, _ := strings.Cut(err.Error(), lastLinesLead)
	m.mu.Lock()
	defer m.mu.Unlock()
	remember(m.failures, job.key, failure{why, time.Now()})
	return why
}

// describe says how a run uses an entry's layer. A nil entry means the bare image.
func (m *Manager) describe(held *entry, job *job, request *Request) Resolved {
	resolved := Resolved{
		Environment: sandbox.Environment{Image: job.image},
		Warnings:    slices.Clip(job.warnings),
		OwnFolders:  job.ownFolders,
		granted:     request.Granted,
		job:         job,
		elsewhere:   request.Elsewhere,
		runsTests:   request.RunsTests,
	}
	if held == nil {
		return resolved
	}
	resolved.Environment = m.environment(held, job.image)
	resolved.Packages, resolved.leftOut = held.packages, held.leftOut
	resolved.OwnFolders = job.unbuiltFolders(held.leftOut)
	for _, left := range held.leftOut {
		// What was only inferred is named when a run misses it.
		if !left.Inferred && len(resolved.Warnings) < 2*maxWarnings {
			resolved.Warnings = append(resolved.Warnings, left.String())
		}
	}
	if resolved.Environment.Dependencies == nil {
		return resolved
	}
	if len(job.wanted.Python) > 0 {
		// The packages are in a user base or in a plain folder, depending on the image: see jobs/install.py.
		minor := job.has.python[:max(strings.LastIndexByte(job.has.python, '.'), 0)]
		resolved.Env = append(resolved.Env, "PYTHONUSERBASE="+UserBase)
		resolved.Links = []sandbox.Link{{
			Path:   UserBase + "/lib/python" + minor + "/site-packages/skilld.pth",
			Target: sandbox.DependenciesDir + "/skilld.pth",
		}}
		resolved.PythonPath = []string{sandbox.DependenciesDir + "/python"}
		resolved.PathPrefix = append(resolved.PathPrefix, sandbox.DependenciesDir+"/bin")
	}
	if len(job.wanted.NPM) > 0 {
		// Node finds the modules themselves through the layer's link at /node_modules.
		resolved.PathPrefix = append(resolved.PathPrefix, sandbox.DependenciesDir+"/node_modules/.bin")
	}
	return resolved
}

// allWarnings also names the inferred packages that were left out.
func (r *Resolved) allWarnings() []string {
	warnings := slices.Clone(r.Warnings)
	for _, left := range r.leftOut {
		warnings = append(warnings, left.String())
	}
	return sortedSet(warnings)
}

func sortedSet(values []string) []string {
	slices.Sort(values)
	return slices.Compact(values)
}
