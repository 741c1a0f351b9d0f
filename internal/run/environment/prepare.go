package environment

import (
	"context"
	"maps"
	"slices"
	"time"
)

// maxPrepared bounds the environments that Prepare builds for one skill's scripts.
const maxPrepared = 32

// Prepare builds the environment of each of a skill's scripts ahead of need,
// and returns their packages and warnings together. It tries again what an
// earlier build left out.
func (m *Manager) Prepare(
	ctx context.Context, request Request, progress Progress,
) (packages, warnings []string, err error) {
	declared, err := m.declarationsOf(ctx, &request)
	if err != nil {
		return nil, nil, err
	}
	scripts := append([]string{""}, slices.Sorted(maps.Keys(declared.inline))...)
	if len(scripts) > maxPrepared {
		scripts = scripts[:maxPrepared]
		warnings = append(warnings, "the skill has too many scripts with dependencies of their own to prepare them all: "+
			"the rest are built when first run")
	}
	began := time.Now()
	for _, request.Script = range scripts {
		resolved, err := m.prepareOne(ctx, &request, began, progress)
		if err != nil {
			return nil, nil, err
		}
		packages, warnings = append(packages, resolved.Packages...), append(warnings, resolved.allWarnings()...)
	}
	return sortedSet(packages), sortedSet(warnings), nil
}

func (m *Manager) prepareOne(
	ctx context.Context, request *Request, began time.Time, progress Progress,
) (Resolved, error) {
	job, held, err := m.lookUp(ctx, request)
	if err != nil {
		return Resolved{}, err
	}
	if held != nil && len(held.leftOut) > 0 && held.created.Before(began) {
		m.releaser(held)()
		if err := m.drop(ctx, held); err != nil {
			return Resolved{}, err
		}
		held = nil
	}
	if held == nil && !job.wanted.empty() {
		if held, err = m.buildFor(ctx, request, job, progress); err != nil {
			return Resolved{}, err
		}
	}
	if held != nil {
		defer m.releaser(held)()
	}
	resolved := m.describe(held, job, request)
	return resolved, m.tryOut(ctx, request.Tenant, resolved.Environment, request.Runtime)
}
