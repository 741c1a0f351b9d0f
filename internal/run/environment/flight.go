package environment

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
)

const progressBacklog = 64

// flight is one build, with all who wait for it. Manager.mu guards its fields.
type flight struct {
	waiters map[chan string]struct{}
	done    chan struct{}
	// Once done is closed, either err is set or each waiter has a hold on built.
	built *entry
	err   error
}

// await returns a held entry, from the build that is under way or a new one.
func (m *Manager) await(ctx context.Context, job *job, progress Progress) (*entry, error) {
	lines := make(chan string, progressBacklog)
	held, build, err := m.join(job, lines)
	if build == nil {
		return held, err
	}
	if progress == nil {
		progress = func(string) {}
	}
	for {
		select {
		case line := <-lines:
			progress(line)
		case <-build.done:
			for len(lines) > 0 {
				progress(<-lines)
			}
			return build.built, build.err
		case <-ctx.Done():
			m.leave(build, lines)
			return nil, context.Cause(ctx)
		}
	}
}

// join returns the flight to wait for, unless one has ended since the caller looked.
func (m *Manager) join(job *job, lines chan string) (*entry, *flight, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if held := m.findLocked(job); held != nil {
		return held, nil, nil
	}
	if err := context.Cause(m.life); err != nil {
		return nil, nil, err
	}
	if build, ok := m.flights[job.key]; ok {
		build.waiters[lines] = struct{}{}
		lines <- "waiting for a build of the same dependencies"
		return nil, build, nil
	}
	build := &flight{waiters: map[chan string]struct{}{lines: {}}, done: make(chan struct{})}
	m.flights[job.key] = build
	m.workers.Go(func() { m.runFlight(job, build) })
	return nil, build, nil
}

func (m *Manager) leave(build *flight, lines chan string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(build.waiters, lines)
	if build.built != nil {
		build.built.users--
	}
}

func (m *Manager) runFlight(job *job, build *flight) {
	started := time.Now()
	built, err := m.buildOnce(m.life, job, func(line string) { m.announce(build, line) })

	m.mu.Lock()
	delete(m.flights, job.key)
	if err == nil {
		// A refresh may have found the record first.
		if known := m.entries[built.key]; built.is(known) {
			built = known
		}
		built.users += len(build.waiters)
		m.entries[built.key] = built
	}
	build.built, build.err = built, err
	close(build.done)
	m.mu.Unlock()

	log := m.options.Logger.With(zap.String("tenant", job.tenant), zap.String("image", job.image))
	log = log.With(zap.Duration("took", time.Since(started)))
	if err != nil {
		// The message holds the installer's output, which stays out of the log.
		log.Info("dependency build failed", zap.String("reason", string(fault.ReasonOf(err))))
		return
	}
	log.Info("dependencies resolved", zap.Int("packages", len(built.packages)), zap.Int64("bytes", built.bytes))
	if _, err := m.collect(m.life, false); err != nil && m.life.Err() == nil {
		log.Warn("collecting environments failed", zap.Error(err))
	}
}

func (m *Manager) announce(build *flight, line string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for lines := range build.waiters {
		select {
		case lines <- line:
		default:
		}
	}
}
