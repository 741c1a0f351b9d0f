package runner

import (
	"cmp"
	"context"
	"slices"

	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/environment"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/run/script"
)

func (r *Runner) environmentRequest(
	tenant string, pinned *catalog.Pinned, effective *policy.Effective,
) environment.Request {
	return environment.Request{
		Tenant: tenant, Skill: pinned.Name, Digest: pinned.Digest, Tree: pinned.Tree,
		Image: cmp.Or(effective.Image, r.parts.Image), Runtime: effective.Runtime, Granted: effective,
	}
}

// findEnvironment chooses the run's image, and finds or builds its packages.
func (r *run) findEnvironment(ctx context.Context) error {
	request := r.runner.environmentRequest(r.tenant.Name, &r.skill, &r.policy)
	if r.Program.Kind == Script {
		request.Script = r.Program.Name
	}
	list, err := r.parts.Environments.Needs(ctx, &request)
	if err != nil {
		return err
	}
	if err := r.describeCallersCode(ctx, &request, list); err != nil {
		return err
	}
	if r.image, err = r.runner.chooseImage(ctx, &request, true, r.Progress); err != nil {
		return err
	}
	if r.image.unneeded && r.prefersFullImage() && r.parts.Full.Find(ctx) == nil {
		r.image.unneeded = false
		if err := r.runner.useFullImage(&request); err != nil {
			return err
		}
	}
	resolved, release, err := r.runner.resolve(ctx, &request, &r.image, true, r.Progress)
	r.result.Limits = r.policy.Limits
	if err != nil {
		return err
	}
	r.onEnd(release)
	r.environment, r.needs = resolved, list
	r.result.Notices = append(r.result.Notices, resolved.Warnings...)
	r.chooseRuntime(list)
	return nil
}

// chooseRuntime starts a script that uses Bun's or Deno's own APIs with that runtime.
func (r *run) chooseRuntime(list *needs.List) {
	if r.Program.Kind != Script {
		return
	}
	isTypeScript := script.Interpreter(r.Program.Name, nil) == script.TypeScript
	for _, need := range list.Needs {
		// One file's use counts for all TypeScript, since they import each other.
		applies := need.Path == r.Program.Name || isTypeScript
		if need.Kind != needs.Interpreter || !applies || !r.environment.Adds(need) {
			continue
		}
		if need.Name == needs.Bun || need.Name == needs.Deno {
			r.argv = slices.Concat(script.Runtime(need.Name), []string{r.skill.Layout.File(r.Program.Name)}, r.Args)
			return
		}
	}
}
