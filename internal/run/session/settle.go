package session

import (
	"context"
	"io"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/sandbox/protocol"
	"github.com/skilld/skilld/internal/store/workspace"
)

// checkpointTimeout is the job's time-out of a checkpoint, which runs nothing.
const checkpointTimeout = 30 * time.Second

// lose notes processes that are gone, for the next result.
func (t *Turn) lose(processes []sandbox.Process, reason string) {
	if len(processes) == 0 {
		return
	}
	lost := slices.Concat(t.record.lost, processes)
	t.record.lost, t.record.lostReason = lost[max(len(lost)-protocol.MaxProcesses, 0):], reason
}

// observe records what runs now. A process that is gone was lost if skilld or the kernel killed
// any, and otherwise has just ended.
func (t *Turn) observe(state sandbox.State) {
	var reason string
	t.m.locked(func() {
		l := t.live
		if reason, l.endReason = l.endReason, ""; reason == "" && state.MemoryKills > l.state.MemoryKills {
			reason = "the session ran out of memory"
		}
		l.state = state
	})
	if reason != "" {
		t.lose(slices.DeleteFunc(slices.Clone(t.record.processes), func(old sandbox.Process) bool {
			return slices.ContainsFunc(state.Processes, func(now sandbox.Process) bool { return now.PID == old.PID })
		}), reason)
	}
	t.record.processes = state.Processes
}

// settle parks the container after a command or a checkpoint. Processes may stay only if the tenant
// and the host have room for them.
func (t *Turn) settle(committed *workspace.Snapshot) {
	m, l := t.m, t.live
	if t.Container() == nil {
		t.drop("the session's container ended with the command")
		return
	}
	revision := ""
	if committed != nil {
		l.container.Committed(&committed.Tree.Manifest, nil)
		revision = committed.Revision
	}
	if t.HasProcesses() && !t.HoldsMemory() {
		if refusal := m.hold(l, t.rules); refusal != "" {
			t.endProcesses(refusal)
		}
	}
	pinned := t.HasProcesses()
	m.locked(func() {
		l.running, l.revision = false, revision
		if !pinned {
			l.release()
		}
	})
	l.container.Park(pinned)
	if pinned {
		m.watch(l)
	}
}

// endProcesses kills every process, and notes them as lost.
func (t *Turn) endProcesses(reason string) {
	state, err := t.m.kill(t.live, reason)
	if err != nil || len(state.Processes) > 0 {
		t.live.container.Close()
		state.Processes = nil
	}
	t.observe(state)
}

// kill kills every process of a session, whose next turn notes them as lost.
func (m *Manager) kill(l *live, reason string) (sandbox.State, error) {
	m.locked(func() { l.endReason = reason })
	return l.container.Kill(context.Background(), 0)
}

// Retire removes the session's container, if it has one, after committing what its processes wrote.
func (t *Turn) Retire(ctx context.Context, reason string) {
	if t.HasProcesses() {
		t.m.unwatch(t.live)
		t.endProcesses(reason)
		t.checkpoint(ctx)
	}
	if t.live != nil {
		t.drop(reason)
	}
}

// drop removes the container, and notes its processes as lost.
func (t *Turn) drop(reason string) {
	t.live.container.Close()
	t.m.forget(t.live)
	t.lose(t.record.processes, reason)
	t.live, t.record.processes = nil, nil
}

// forget frees what a session held for a container that is gone.
func (m *Manager) forget(l *live) {
	m.locked(func() {
		if l.release(); m.live[l.id] == l {
			delete(m.live, l.id)
		}
	})
}

// release gives back the memory that was held for processes. It needs Manager.mu.
func (l *live) release() {
	if l.releaseMemory != nil {
		l.releaseMemory()
		l.releaseMemory = nil
	}
}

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
