package runner

import (
	"context"
	"errors"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/environment"
)

// The calls in this file take a skill through the first steps of a run, and run
// none of its code. Sharing those steps keeps their answers true of real runs.

// Target names the version of a skill that a call is about.
type Target struct {
	Tenant, Skill string
	// Digest is zero for the current version.
	Digest filetree.Hash
	// Resolved, if set, is called after the skill and policy are found, before the call waits for anything.
	Resolved func()
}

// examined is a pinned version, with what a plain run of it would ask for.
type examined struct {
	skill   *catalog.Pinned
	request environment.Request
	release func()
}

func (r *Runner) examine(ctx context.Context, target Target) (*examined, error) {
	if target.Resolved != nil {
		defer target.Resolved()
	}
	pinned, release, err := r.parts.Pin(ctx, target.Tenant, target.Skill, target.Digest)
	if err != nil {
		return nil, err
	}
	plainRun := policy.Request{Tenant: target.Tenant, Origin: pinned.Origin, Digest: pinned.Digest}
	effective, err := r.parts.Policy().Resolve(plainRun)
	if err != nil {
		release()
		return nil, err
	}
	request := r.environmentRequest(target.Tenant, pinned, &effective)
	return &examined{skill: pinned, request: request, release: release}, nil
}

// Explain returns a version, and the policy that a plain run of it would get.
func (r *Runner) Explain(ctx context.Context, target Target) (catalog.Skill, *policy.Effective, error) {
	found, err := r.examine(ctx, target)
	if err != nil {
		return catalog.Skill{}, nil, err
	}
	defer found.release()
	// The image decides the default limits. Without an engine, the rest is still worth showing.
	_, err = r.chooseImage(ctx, &found.request, false, nil)
	if err != nil && !errors.Is(err, fault.EngineUnavailable) {
		return catalog.Skill{}, nil, err
	}
	return found.skill.Skill, found.request.Granted, nil
}

// Prepared is what a skill's runs will start with.
type Prepared struct {
	Image              string
	Packages, Warnings []string
}

// Prepare builds the image and the environments that a skill's runs would otherwise wait for.
func (r *Runner) Prepare(ctx context.Context, target Target, progress func(string)) (*Prepared, error) {
	found, err := r.examine(ctx, target)
	if err != nil {
		return nil, err
	}
	defer found.release()
	image, err := r.chooseImage(ctx, &found.request, true, progress)
	if err != nil {
		return nil, err
	}
	packages, warnings, err := r.parts.Environments.Prepare(ctx, found.request, progress)
	if err != nil {
		return nil, err
	}
	if first := found.request.Image; image.unneeded {
		_, release, err := r.resolve(ctx, &found.request, &image, true, progress)
		if err != nil {
			return nil, err
		}
		if release(); found.request.Image != first {
			if packages, warnings, err = r.parts.Environments.Prepare(ctx, found.request, progress); err != nil {
				return nil, err
			}
		}
	}
	warnings = append(image.warnings(), warnings...)
	return &Prepared{Image: found.request.Image, Packages: packages, Warnings: warnings}, nil
}

// PinPackages fixes the versions of a skill's packages. installed reports whether
// the tenant still has a skill, since the pins of removed ones may be dropped.
func (r *Runner) PinPackages(
	ctx context.Context, target Target, packages []string, installed func(string) bool,
) (catalog.Skill, error) {
	found, err := r.examine(ctx, target)
	if err != nil {
		return catalog.Skill{}, err
	}
	defer found.release()
	if _, err := r.chooseImage(ctx, &found.request, false, nil); err != nil {
		return catalog.Skill{}, err
	}
	return found.skill.Skill, r.parts.Environments.Pin(ctx, &found.request, packages, installed)
}

// Diagnose reports what a skill appears to need that its runs would lack.
func (r *Runner) Diagnose(ctx context.Context, target Target) (environment.Diagnosis, error) {
	found, err := r.examine(ctx, target)
	if err != nil {
		return environment.Diagnosis{}, err
	}
	defer found.release()
	secrets, err := r.secretNames(ctx, target.Tenant)
	if err != nil {
		return environment.Diagnosis{}, err
	}
	given := environment.Standing{Origin: found.skill.Origin, Secrets: secrets}
	image, err := r.chooseImage(ctx, &found.request, false, nil)
	if err != nil {
		return environment.Diagnosis{}, err
	}
	diagnosis, err := r.parts.Environments.Diagnose(ctx, found.request, given)
	diagnosis.Warnings = append(image.warnings(), diagnosis.Warnings...)
	return diagnosis, err
}
