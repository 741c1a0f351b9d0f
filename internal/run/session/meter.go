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

// cpuUse is what the meter knows of a session's processes. It outlasts a meter, which each command
// stops, so that frequent commands cannot hide them.
type cpuUse struct {
	// counted is the container's CPU time when the interval began, plus that of the commands since.
	counted time.Duration
	began   time.Time
	// busy describes the interval before.
	busy bool
}

// meter has processes that use the CPU take one of their tenant's slots, as a run does. They give it
// back after each interval, and are paused while they wait for the next.
func (m *Manager) meter(ctx context.Context, l *live) {
	for use := &l.cpu; ; {
		release := func() {}
		if use.busy {
			asked := time.Now()
			release = m.awaitSlot(ctx, l)
			use.began = use.began.Add(time.Since(asked))
		}
		if wait.Within(time.Until(use.began.Add(watchInterval)), ctx.Done()) {
			release()
			return
		}
		now, err := l.container.Inspect(ctx)
		if release(); err != nil {
			return
		}
		*use = cpuUse{counted: now.CPUTime, began: time.Now(), busy: isBusy(now.CPUTime-use.counted, use.began)}
	}
}

func isBusy(used time.Duration, since time.Time) bool {
	return float64(used) > busyShare*float64(max(time.Since(since), watchInterval))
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
		// A timer can continue a stopped process. The init's own work, such as sending a file, is not theirs.
		now := pause(true)
		if isBusy(now.CPUTime-last.CPUTime-(now.InitCPUTime-last.InitCPUTime), since) {
			_, _ = m.kill(l, "they went on using the CPU while they were paused")
		}
		last = now
	}
	pause(false)
	return release
}
