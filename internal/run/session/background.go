package session

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/sandbox"
)

const (
	// watchInterval is how often a session's processes are looked at, and how long they keep a slot.
	watchInterval = time.Second
	// busyShare is the part of one core from which processes need a slot.
	busyShare = 0.2
	// pauseDelay is how long busy processes may wait for a slot before they are paused.
	pauseDelay = 20 * time.Millisecond
)

// hold counts a container's memory in the queue for its processes, or returns why they cannot stay.
// To make room, it ends those of the same caller's session that was used longest ago.
func (m *Manager) hold(l *live, rules *policy.Tenant) (refusal string) {
	for {
		var oldest *live
		m.locked(func() {
			holding := 0
			for _, other := range m.live {
				if other.tenant != l.tenant || other.releaseMemory == nil {
					continue
				}
				holding++
				mayEnd := other.user() == l.user() && m.commands[other.id] == nil && other.forwards == 0
				if mayEnd && (oldest == nil || other.used.Before(oldest.used)) {
					oldest = other
				}
			}
			if holding >= rules.Sessions.Background {
				refusal = fmt.Sprintf("the tenant may keep processes in only %d sessions at once: "+
					"the operator can raise session_limits.background", rules.Sessions.Background)
			} else if l.releaseMemory = m.parts.Queue.Reserve(l.tenant, l.container.Spec().Memory); l.releaseMemory == nil {
				refusal = "the host has no memory for more sessions' processes: the operator can raise capacity.memory"
			} else {
				refusal = ""
			}
		})
		if refusal == "" || oldest == nil {
			return refusal
		}
		if _, err := m.kill(oldest, "a newer session needed the room, since "+refusal); err != nil {
			oldest.container.Close()
		}
		m.locked(oldest.release)
	}
}

// watch looks after a session's processes until unwatch, unless that is being done already.
func (m *Manager) watch(l *live) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l.stopWatching != nil || m.closed {
		return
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
		found, exists, _ := m.read(l.id)
		reason := m.whyEnd(l, found)
		if exists && reason == "" && m.unchanged(ctx, l, found) {
			continue
		}
		m.withTurn(ctx, l.id, func(t *Turn) {
			if t.live == l && reason != "" {
				t.endProcesses(reason)
			}
			if t.live == l {
				t.checkpoint(ctx)
			}
			remain = t.live == l && t.HasProcesses()
		})
		remain = remain && exists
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

func (m *Manager) unchanged(ctx context.Context, l *live, found record) bool {
	state, err := l.container.Inspect(ctx)
	revision, revisionErr := m.parts.Workspaces.Revision(l.tenant, found.workspace)
	samePID := func(a, b sandbox.Process) bool { return a.PID == b.PID }
	m.mu.Lock()
	defer m.mu.Unlock()
	return err == nil && revisionErr == nil && revision == l.revision &&
		slices.EqualFunc(state.Processes, l.state.Processes, samePID)
}

// meter has processes that use the CPU take one of their tenant's slots, as a run does. They give it
// back after each interval, and are paused while they wait for the next.
func (m *Manager) meter(ctx context.Context, l *live) {
	var last sandbox.State
	m.locked(func() { last = l.state })
	release := func() {}
	defer func() { release() }()
	for since := time.Now(); !wait.Within(watchInterval, ctx.Done()); {
		now, err := l.container.Inspect(ctx)
		busy := isBusy(last, now, since)
		last, since = now, time.Now()
		if release(); err != nil {
			return
		}
		if busy {
			release = m.awaitSlot(ctx, l)
			since = time.Now()
		}
	}
}

func isBusy(before, after sandbox.State, since time.Time) bool {
	return float64(after.CPUTime-before.CPUTime) > busyShare*float64(max(time.Since(since), watchInterval))
}

// awaitSlot returns once a session's processes have a slot and run, or ctx has ended.
func (m *Manager) awaitSlot(ctx context.Context, l *live) (release func()) {
	admitted := make(chan struct{})
	release = func() {}
	go func() {
		defer close(admitted)
		for {
			slot, err := m.parts.Queue.Admit(ctx, admission.Work{Tenant: l.tenant, Kind: admission.Run})
			if err == nil {
				release = slot
			}
			if err == nil || wait.Within(watchInterval, ctx.Done()) {
				return
			}
		}
	}()
	if wait.Within(pauseDelay, admitted) {
		return release
	}
	// These must arrive even if ctx ends, or the processes could stay paused.
	pause := func(paused bool) sandbox.State {
		state, _ := l.container.Pause(context.Background(), paused)
		return state
	}
	for last, since := pause(true), time.Now(); !wait.Within(watchInterval, admitted); since = time.Now() {
		// A timer can continue a stopped process.
		now := pause(true)
		if isBusy(last, now, since) {
			_, _ = m.kill(l, "they went on using the CPU while they were paused")
		}
		last = now
	}
	pause(false)
	return release
}
