package runner

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/run/session"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/store/workspace"
)

// streamUpTo is the size up to which packages arrive over the stream sooner than a new container starts.
// Larger ones take the session's memory, so they are sent only if a new container would end its processes.
const streamUpTo = 32 << 20

// enterSession waits for the session's turn, and makes its workspace the run's.
func (r *run) enterSession(ctx context.Context, cancel context.CancelCauseFunc) (err error) {
	if r.Session == "" {
		return nil
	}
	waited := r.explainWait("waiting for the session: another command is using it or its workspace")
	turn, err := r.parts.Sessions.Enter(ctx, session.Request{
		Caller: r.Caller, Name: r.Session, Workspace: r.workspace, Cancel: cancel,
	})
	defer waited()
	if err != nil {
		return err
	}
	r.onEnd(turn.End)
	// Undoing this command must not undo what the processes wrote before it. But a caller that names a
	// revision would never catch up with a process that keeps writing.
	if turn.HasProcesses() && r.Revision == "" {
		turn.Checkpoint(ctx)
	}
	if why := turn.TakeNotKept(); why != nil {
		r.notice("what the session's background processes wrote was not kept: %v", why)
	}
	r.workspace = turn.Workspace()
	if !r.policy.Locked {
		r.turn = turn
		return nil
	}
	// A session's processes can control each other, so a locked run must not be among them.
	r.notice("this skill holds network or secrets, so it ran outside the session: " +
		"it had the working folder, but not /tmp, HOME or the session's processes")
	if !r.policy.AllowsSharedWorkspace() {
		r.DiscardChanges = true
		r.notice("the session did not keep its changes, since they could hold a secret")
	}
	return nil
}

// startsBackground matches the usual ways in which a shell, Python or Node leaves a process running.
var startsBackground = regexp.MustCompile(`(?m)(^|[^&<>|])&(\s|\)|$)|\b(nohup|setsid|Popen\(|detached: *true)`)

// prefersFullImage reports whether a command should have the full image though it may not need it.
// A change of image would cost the session its processes, such as the server that a browser is to open.
func (r *run) prefersFullImage() bool {
	if r.turn == nil || r.parts.Full == nil {
		return false
	}
	if container := r.turn.Container(); container != nil && container.Spec().Image == r.parts.Full.Name() {
		return true
	}
	isShell := r.Program.Kind == Command && slices.Contains([]string{"bash", "sh"}, r.Program.Name)
	return !r.turn.HasProcesses() && r.Program.isOwnCode() && slices.ContainsFunc(r.Args, func(arg string) bool {
		// Elsewhere than in a shell, "&" is an operator.
		return slices.ContainsFunc(startsBackground.FindAllString(arg, -1), func(match string) bool {
			return isShell || !strings.Contains(match, "&")
		})
	})
}

// fitSession keeps the session's container if it can serve the command, and then takes its limits.
// Otherwise it retires that container.
func (r *run) fitSession(ctx context.Context) error {
	if r.turn == nil || r.turn.Container() == nil {
		return nil
	}
	container, hasProcesses := r.turn.Container(), r.turn.HasProcesses()
	have, want := container.Spec(), SpecFor(r.environment.Environment, r.policy)
	asked, resized := r.Limits, r.policy
	askedForSize := asked.Memory != 0 || asked.Disk != 0 || asked.Pids != 0 || asked.CPUs != 0
	var change string
	switch {
	case have.Image != want.Image || have.Runtime != want.Runtime:
		change = "another image"
	case have.Size == want.Size:
	case !have.Holds(want.Size), askedForSize && !hasProcesses,
		resized.Resize(have.Memory, have.Disk, have.Pids, have.CPUs) != nil:
		change = "other limits"
	}
	if own := want.Dependencies; change == "" && own != nil && own.Digest != have.DependenciesDigest() {
		bytes, fits, err := container.CostToStream(ctx, own)
		if err != nil {
			return err
		}
		if !fits || bytes > streamUpTo && !hasProcesses {
			change = "packages that the old one had no room for"
		}
	}
	if change != "" {
		r.turn.Retire(ctx, "a command needed a new container, with "+change)
		return nil
	}
	r.policy, r.result.Limits = resized, resized.Limits
	return nil
}

// runInSession runs the script in the session's container, and commits its changes.
func (r *run) runInSession(ctx context.Context, container *sandbox.Session) error {
	streamed := r.environment.InSession(container.Spec().Environment)
	err := r.runIn(ctx, func(ctx context.Context, job sandbox.Job) (sandbox.Result, error) {
		command := sandbox.Command{Job: job, SkillDigest: r.skill.Digest, Streamed: streamed}
		return r.turn.Run(ctx, command, r.snapshot.Revision)
	})
	var next, committed *workspace.Snapshot
	if err == nil {
		next, err = r.commit(ctx)
	}
	if r.result.Committed {
		committed = next
	}
	r.turn.Finish(committed)
	if err == nil {
		err = r.returnChanged(next)
	}
	if err != nil {
		return err
	}
	if r.result.Session = r.turn.Report(); r.result.Session.NotKept != nil {
		r.notice("the run's changes outside the working folder were not kept: %v", r.result.Session.NotKept)
	}
	return nil
}
