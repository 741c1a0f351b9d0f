package runner

import (
	"context"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/skill"
)

// takeContainer waits for a container, and returns the function that runs the script in it and commits.
func (r *run) takeContainer(ctx context.Context) (run func() error, err error) {
	defer r.explainWait("waiting for a container: the first of an image takes longest, since the init is added to it")()
	spec := SpecFor(r.environment.Environment, r.policy)
	if r.turn != nil {
		container, err := r.turn.Acquire(ctx, spec, r.snapshot.Key)
		return func() error { return r.runInSession(ctx, container) }, err
	}
	container, err := r.parts.Pool.Take(ctx, spec, r.snapshot.Key)
	return func() error {
		if err := r.runIn(ctx, container.Run); err != nil {
			return err
		}
		next, err := r.commit(ctx)
		if err == nil {
			err = r.returnChanged(next)
			r.prepareNext(spec, next)
		}
		return err
	}, err
}

// SpecFor returns the container that a policy calls for.
func SpecFor(environment sandbox.Environment, effective policy.Effective) sandbox.Spec {
	limits := effective.Limits
	return sandbox.Spec{
		Environment: environment, Runtime: effective.Runtime,
		Size: sandbox.Size{Memory: limits.Memory, Disk: limits.Disk, Pids: limits.Pids, CPUs: limits.CPUs},
	}
}

// runIn runs the script in a container, and fills in the result.
func (r *run) runIn(ctx context.Context, run func(context.Context, sandbox.Job) (sandbox.Result, error)) error {
	if r.OutputCap > 0 {
		r.result.Limits.Output = min(r.result.Limits.Output, r.OutputCap)
	}
	stdout := newStream(r.Stdout, r.secrets.mask, r.result.Limits.Output)
	stderr := newStream(r.Stderr, r.secrets.mask, r.result.Limits.Output)
	gateway, uses := r.openGateway()
	defer uses.flush()
	network := r.openView(gateway)
	job := sandbox.Job{
		Argv: r.argv, Env: r.environ(), PathPrefix: r.searchPath(), Links: r.environment.Links,
		Skill: r.arranged, Aliases: r.aliases,
		SkillIsLinked: r.skill.Layout.Path != "",
		Workspace:     r.snapshot.Tree, Remove: r.Remove, Inputs: r.walkScreenedInputs,
		Stdin: r.Stdin, Stdout: stdout, Stderr: stderr,
		Timeout: r.policy.Limits.Timeout, Network: network,
		NetworkDone: func() { network.Close(); gateway.Close(); uses.flush() },
		Changed:     r.collect, OutputFirst: r.Changed != nil && r.writer == nil, BeforeStart: r.markStarted,
	}
	if r.Skill != "" {
		job.SkillDir = skill.Dir(r.skill.Name)
	}
	if r.credentials.authority != nil {
		job.Authority = r.credentials.authority.PEM()
	}
	if r.StartInSkill {
		job.Dir = r.skill.Layout.Dir()
	}
	ended, err := run(ctx, job)
	r.result.Network = r.secrets.maskHosts(gateway.Report())
	if err != nil {
		return r.secrets.maskError(err)
	}
	// A write of output to the caller is still blocked, and only the end of the call can free it.
	if ended.OutputLost {
		return fault.New(fault.DeadlineExceeded,
			"the script's time ran out while the caller was not reading its output: read it as it comes")
	}
	r.result.Stdout, r.result.Stderr = stdout.close(), stderr.close()
	r.noticeLeftOut()
	for _, problem := range network.Report().Problems {
		r.notice("%s", r.secrets.mask.Apply(problem))
	}
	r.report(ctx, ended, stdout.last.Bytes(), stderr.last.Bytes())
	return nil
}
