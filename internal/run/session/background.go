package session

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/sandbox"
)

const (
	// watchInterval is how often a session's processes are looked at, and how long they keep a slot.
	watchInterval = time.Second
)

// watch looks after a session's processes until unwatch, unless that is being done already. The
// watchers also end with the last process. Only a command can start more, and Acquire calls unwatch.
func (m *Manager) watch(l *live) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l.stopWatching != nil || m.closed {
		return
	}
	if l.cpu.began.IsZero() {
		l.cpu = cpuUse{counted: l.state.CPUTime, began: time.Now()}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watchers sync.WaitGroup
	watchers.Go(func() { m.meter(ctx, l) })
	watchers.Go(func() {
		defer cancel()
		m.tend(ctx, l)
	})
	m.workers.Go(watchers.Wait)
	l.stopWatching = func() {
		cancel()
		watchers.Wait()
	}
}

// unwatch stops watching. Its caller has the session's turn, and is not a watcher.
func (m *Manager) unwatch(l *live) {
	var stop func()
	m.locked(func() { stop, l.stopWatching = l.stopWatching, nil })
	if stop != nil {
		stop()
	}
}

// tend makes a checkpoint whenever the processes or the workspace have changed, and ends processes
// that may no longer stay. It returns once there are none.
func (m *Manager) tend(ctx context.Context, l *live) {
	for remain := true; remain && !wait.Within(watchInterval, ctx.Done()); {
		found, exists, err := m.read(l.id)
		if err != nil {
			remain = m.liveOf(l.id) == l
			continue
		}
		reason := m.whyEnd(l, found)
		if exists && reason == "" && m.unchanged(ctx, l, found) {
			continue
		}
		m.withTurn(ctx, l.id, func(t *Turn) {
			if t.live == l && reason != "" {
				t.endProcesses(reason)
			}
			if t.live == l {
				t.Checkpoint(ctx)
			}
			// Memory is still held if the checkpoint could not get the workspace.
			remain = t.live == l && (t.HasProcesses() || t.HoldsMemory())
		})
		remain = remain && exists && m.liveOf(l.id) == l
	}
}

// whyEnd returns why a session's processes may no longer stay, or nothing.
func (m *Manager) whyEnd(l *live, found record) string {
	tenant, err := m.parts.Policy().Tenant(l.tenant)
	m.mu.Lock()
	defer m.mu.Unlock()
	if l.forwards > 0 || m.commands[l.id] != nil {
		l.used = time.Now()
	}
	switch {
	case err != nil || !tenant.Sessions.Enabled:
		return "the operator turned sessions off"
	case time.Since(found.created) > tenant.Sessions.Lifetime:
		return "the session reached the end of its lifetime"
	case time.Since(l.used) > tenant.Sessions.BackgroundIdle:
		return fmt.Sprintf("the session went unused for %s", tenant.Sessions.BackgroundIdle)
	}
	return ""
}

// unchanged reports whether the same processes still run, on the workspace as it is stored.
func (m *Manager) unchanged(ctx context.Context, l *live, found record) bool {
	state, err := l.container.Inspect(ctx)
	revision, revisionErr := m.parts.Workspaces.Revision(l.tenant, found.workspace)
	samePID := func(a, b sandbox.Process) bool { return a.PID == b.PID }
	m.mu.Lock()
	defer m.mu.Unlock()
	return err == nil && revisionErr == nil && revision == l.revision && len(state.Processes) > 0 &&
		slices.EqualFunc(state.Processes, l.state.Processes, samePID)
}
