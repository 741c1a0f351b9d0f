package session

import (
	"context"
	"fmt"
	"slices"

	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/sandbox/protocol"
	"github.com/skilld/skilld/internal/store/workspace"
)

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
		t.noteUse(l.used) // a long command and a forwarded port count too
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
		t.Checkpoint(ctx)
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

// hold counts a container's memory in the queue for its processes, or returns why they cannot stay.
// To make room, it ends those of the same caller's session that was used longest ago.
func (m *Manager) hold(l *live, rules *policy.Tenant) string {
	for {
		refusal, oldest := m.tryHold(l, rules.Sessions.Background)
		if oldest == nil {
			return refusal
		}
		if _, err := m.kill(oldest, "a newer session needed the room, since "+refusal); err != nil {
			oldest.container.Close()
		}
		m.locked(oldest.release)
	}
}

// tryHold is hold's one attempt. With a refusal it returns the session whose processes should end,
// or nil if ending all that may be ended would not make room.
func (m *Manager) tryHold(l *live, maxSessions int) (refusal string, oldest *live) {
	m.mu.Lock()
	defer m.mu.Unlock()
	queue, memory := m.parts.Queue, l.container.Spec().Memory
	holding, staying, freeable := 0, 0, int64(0)
	for _, other := range m.live {
		if other.tenant != l.tenant || other.releaseMemory == nil {
			continue
		}
		holding++
		if other.user() != l.user() || m.commands[other.id] != nil || other.forwards > 0 {
			staying++
			continue
		}
		freeable += other.container.Spec().Memory
		if oldest == nil || other.used.Before(oldest.used) {
			oldest = other
		}
	}
	if holding >= maxSessions {
		refusal = fmt.Sprintf("the tenant may keep processes in only %d sessions at once: "+
			"the operator can raise session_limits.background", maxSessions)
	} else if l.releaseMemory = queue.Reserve(l.tenant, memory); l.releaseMemory != nil {
		return "", nil
	} else {
		refusal = "the host has no memory for more sessions' processes: the operator can raise capacity.memory"
	}
	if staying >= maxSessions || !queue.CouldReserve(l.tenant, memory, freeable) {
		return refusal, nil
	}
	return refusal, oldest
}
