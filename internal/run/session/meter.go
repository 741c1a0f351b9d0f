package session

import (
	"context"
	"time"

	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/sandbox"
)

const (
	// busyShare is the part of one core from which processes need a slot.
	busyShare = 0.2
	// pauseDelay is how long busy processes may wait for a slot before they are paused.
	pauseDelay = 20 * time.Millisecond
)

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
