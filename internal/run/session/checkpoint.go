package session

import (
	"context"
	"io"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/store/workspace"
)

// checkpointTimeout is the job's time-out of a checkpoint, which runs nothing.
const checkpointTimeout = 30 * time.Second

// Checkpoint does a command's work on the files, and runs nothing: the container gets others' changes
// to the workspace, and its processes' changes are committed. The session must have a container.
func (t *Turn) Checkpoint(ctx context.Context) {
	l := t.live
	if err := t.exchangeFiles(ctx); err != nil && ctx.Err() == nil {
		t.m.parts.Log.Debug("a session's checkpoint failed", zap.String("tenant", l.tenant), zap.Error(err))
	}
	if t.report.NotKept != nil {
		t.m.locked(func() { l.notKept = t.report.NotKept })
	}
	// These were no command's doing.
	t.report.Written, t.report.NotKept = nil, nil
}

// TakeNotKept returns why a checkpoint has had to drop changes since the last call, or nil.
func (t *Turn) TakeNotKept() (why error) {
	if t.live != nil {
		t.m.locked(func() { why, t.live.notKept = t.live.notKept, nil })
	}
	return why
}

func (t *Turn) exchangeFiles(ctx context.Context) error {
	store, tenant, name := t.m.parts.Workspaces, t.record.tenant, t.record.workspace
	writer, err := store.Begin(ctx, tenant, name, t.limits())
	if err != nil {
		return err
	}
	defer writer.End()
	// Only the wait above may be cancelled. Later, that would undo the processes' changes.
	ctx = context.WithoutCancel(ctx)
	before, err := store.Snapshot(ctx, tenant, name)
	if err != nil {
		return err
	}
	defer before.Release()
	if !t.live.container.Unpark() {
		return nil
	}
	var committed *workspace.Snapshot
	defer func() { t.settle(committed) }()
	changed := false
	stage := func(entry filetree.Entry, content io.Reader) error {
		changed = true
		_ = writer.Add(entry, content) // Commit reports the error
		return nil
	}
	job := sandbox.Job{Workspace: before.Tree, Changed: stage, Timeout: checkpointTimeout}
	ended, err := t.Run(ctx, sandbox.Command{Job: job}, before.Revision)
	if err != nil || ended.ChangesLost {
		return err
	}
	if !changed && len(ended.Deleted) == 0 {
		committed = &before
		return nil
	}
	if _, err := writer.Commit(ctx, ended.Deleted); err != nil {
		t.report.NotKept = err
		return err
	}
	after, err := store.Snapshot(ctx, tenant, name)
	if err == nil {
		committed = &after
		after.Release()
	}
	return err
}
