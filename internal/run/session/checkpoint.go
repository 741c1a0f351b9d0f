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

// checkpoint does a command's work on the files, and runs nothing: the container gets others' changes
// to the workspace, and its processes' changes are committed.
func (t *Turn) checkpoint(ctx context.Context) {
	store, tenant, name := t.m.parts.Workspaces, t.record.tenant, t.record.workspace
	err := func() error {
		writer, err := store.Begin(ctx, tenant, name, t.limits())
		if err != nil {
			return err
		}
		defer writer.End()
		ctx := context.WithoutCancel(ctx)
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
			return err
		}
		after, err := store.Snapshot(ctx, tenant, name)
		if err == nil {
			committed = &after
			after.Release()
		}
		return err
	}()
	t.report.Written = nil
	if err != nil && ctx.Err() == nil {
		t.m.parts.Log.Debug("a session's background changes were not kept", zap.String("tenant", tenant), zap.Error(err))
	}
}
