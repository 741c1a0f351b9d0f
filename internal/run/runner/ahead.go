package runner

import (
	"context"
	"slices"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/policy"
)

// maxBuiltAhead is the most skills that one install starts builds for. Whoever
// installs a whole collection will run few of them.
const maxBuiltAhead = 8

// BuildAhead starts to build what newly installed skills need, and does not wait.
func (r *Runner) BuildAhead(tenant string, skills []catalog.Skill) {
	skills = slices.DeleteFunc(slices.Clone(skills), func(s catalog.Skill) bool { return s.Action == "" || s.Pending })
	if len(skills) == 0 || len(skills) > maxBuiltAhead || tenant == policy.SharedOwner {
		return
	}
	r.parts.Environments.Go(tenant, func(ctx context.Context) {
		for _, installed := range skills {
			// A run that needs the packages tries again, and tells its caller.
			if err := r.buildAhead(ctx, tenant, installed); err != nil && ctx.Err() == nil {
				r.parts.Log.Debug("a skill's packages were not built ahead", zap.String("skill", installed.Name))
			}
		}
	})
}

func (r *Runner) buildAhead(ctx context.Context, tenant string, installed catalog.Skill) error {
	found, err := r.examine(ctx, Target{Tenant: tenant, Skill: installed.Name, Digest: installed.Digest})
	if err != nil {
		return err
	}
	defer found.release()
	// Most skills are only read, whatever their examples import.
	scripts := found.skill.Scripts
	if len(scripts) == 0 {
		return nil
	}
	found.request.Script = scripts[0].Path
	// The full image is too large to build before a run needs it, and packages are built on their image.
	choice, err := r.chooseImage(ctx, &found.request, false, nil)
	if err != nil || choice.whyNot != "" {
		return err
	}
	_, release, err := r.resolve(ctx, &found.request, &choice, false, nil)
	if err == nil {
		release()
	}
	return err
}
