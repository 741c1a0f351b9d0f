package runner

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/replica"
	"github.com/skilld/skilld/internal/run/environment"
	"github.com/skilld/skilld/internal/run/fullimage"
	"github.com/skilld/skilld/internal/run/needs"
)

// tenantVersion names a skill's version as one tenant runs it.
type tenantVersion struct {
	tenant string
	digest filetree.Hash
}

// missed is an entry of Runner.missedPrograms.
type missed struct {
	Tenant  string        `json:"tenant"`
	Digest  filetree.Hash `json:"digest"`
	Program string        `json:"program"`
}

// missedTopic tells the other replicas, since the caller's next run may reach any of them.
const missedTopic replica.Topic[missed, struct{}] = "missed-program"

// imageChoice says whether some code needs the full image, and whether it gets it.
type imageChoice struct {
	// unneeded means that policy names no image, and that the code was not seen to need the full one.
	unneeded bool
	// neededFor names what the code calls that only the full image has.
	neededFor string
	// whyNot says why the code does not get that image, if it does not.
	whyNot string
}

// chooseImage moves a request and its limits to the full image, if its code
// needs that and the engine has it. With build, the default tenant waits for a
// missing one to be built. Code that cannot get it still runs, since it may
// never reach the call.
func (r *Runner) chooseImage(
	ctx context.Context, request *environment.Request, build bool, progress func(string),
) (choice imageChoice, err error) {
	if r.parts.Full == nil || request.Granted.Image != "" {
		return choice, nil
	}
	list, err := r.parts.Environments.Needs(ctx, request)
	if err != nil {
		return choice, err
	}
	lacked, _ := r.missedPrograms.Get(tenantVersion{request.Tenant, request.Digest})
	choice.neededFor = cmp.Or(fullimage.NeededFor(list, request.Script), fullimage.NeededFor(request.Own, ""), lacked)
	request.CompilerImage = r.parts.Full.Name()
	// If the code stays on the usual image, this tells its caller where a missing program is.
	request.Elsewhere = func(need needs.Need) string {
		if !fullimage.Contains(need) {
			return ""
		}
		return cmp.Or(choice.whyNot, "the full image has it, and a run that calls it gets that image")
	}
	choice.unneeded = choice.neededFor == ""
	if choice.unneeded {
		return choice, nil
	}

	mayBuild := request.Tenant == policy.DefaultTenant && r.parts.Full.Builds()
	if build && mayBuild {
		err = r.parts.Full.Ensure(ctx, choice.neededFor, progress)
	} else {
		err = r.parts.Full.Find(ctx)
	}
	switch {
	case err == nil:
		return choice, r.useFullImage(request)
	case errors.Is(err, fault.BuildFailed):
		choice.whyNot = "the full image has it, but " + err.Error() + " (`skilld image build --full` shows more)"
	case !errors.Is(err, fault.ImageMissing):
		return choice, err
	case mayBuild:
		choice.whyNot = "the full image has it, which the skill's first run or `skillctl prepare` builds"
	default:
		choice.whyNot = "the full image has it, which the operator builds with `skilld image build --full`"
	}
	return choice, nil
}

// resolve finds or builds a request's packages. If their build finds that they
// need a system library of the full image, it chooses the image again.
func (r *Runner) resolve(
	ctx context.Context, request *environment.Request, choice *imageChoice, build bool, progress func(string),
) (environment.Resolved, func(), error) {
	resolved, release, err := r.parts.Environments.Resolve(ctx, *request, progress)
	lacked := resolved.LackedLibraries()
	i := slices.IndexFunc(lacked, fullimage.Provides)
	if err != nil || !choice.unneeded || i < 0 {
		return resolved, release, err
	}
	release()
	r.noteMissed(ctx, missed{request.Tenant, request.Digest, lacked[i].Name})
	if *choice, err = r.chooseImage(ctx, request, build, progress); err != nil {
		return environment.Resolved{}, nil, err
	}
	return r.parts.Environments.Resolve(ctx, *request, progress)
}

// noteMissed gives a version's later runs the full image, on every replica.
func (r *Runner) noteMissed(ctx context.Context, m missed) {
	r.missedPrograms.Add(tenantVersion{m.Tenant, m.Digest}, m.Program)
	missedTopic.Survey(ctx, r.parts.Replicas, m)
}

func (r *Runner) useFullImage(request *environment.Request) error {
	request.Image, request.Elsewhere = r.parts.Full.Name(), nil
	return request.Granted.FitFullImage(r.parts.HostMemory())
}

// warnings tells the caller why the code does not get the full image, if it needs that and does not.
func (c imageChoice) warnings() []string {
	if c.whyNot == "" {
		return nil
	}
	return []string{"the sandbox's image lacks a program, for " + c.neededFor + ": " + c.whyNot}
}

// explainMissing says why a run lacked something. If that is a program of the full
// image which no reading of the code found, later runs get that image.
func (r *run) explainMissing(ctx context.Context, need needs.Need) {
	if r.image.unneeded && need.Kind == needs.Program && fullimage.Provides(need) {
		r.runner.noteMissed(ctx, missed{r.tenant.Name, r.skill.Digest, need.Name})
		what := "program"
		if need.IsLibrary() {
			what = "system library"
		}
		r.notice("%s %q is only in the full image, which the skill's runs ask for from now on: run it again",
			what, need.Name)
		return
	}
	r.notice("%s", r.environment.Explain(need))
}
