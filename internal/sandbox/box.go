package sandbox

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// lightRun is the most memory that a run may have used, files included, if its
// container is to be kept for a quiet moment. No slot counts it any more.
const lightRun = 64 << 20

// Box is a container that has been taken for one run.
type Box struct {
	pool    *Pool
	session *session
	warm    bool
	used    atomic.Bool
}

// Run runs the job and uses the box up. A script that fails is a Result. After
// an error with the reason RunLost, or from ctx or the job's own functions, the
// script may have run; after any other, it has not.
func (b *Box) Run(ctx context.Context, job Job) (Result, error) {
	if b.used.Swap(true) {
		return Result{}, errors.New("the box has been used")
	}
	if err := cmp.Or(context.Cause(ctx), job.check()); err != nil {
		b.pool.retire(b.session, false)
		return Result{}, err
	}
	if !b.session.alive() {
		b.pool.retire(b.session, false)
		var err error
		if b.session, b.warm, err = b.pool.take(ctx, b.session.spec); err != nil {
			return Result{}, err
		}
	}

	var retired sync.Once
	retire := func(lazily bool) { retired.Do(func() { b.pool.retire(b.session, lazily) }) }
	result, err := b.session.run(ctx, job, func() { retire(false) })
	retire(err == nil && !result.ChangesLost && result.PeakMemory <= lightRun)
	b.pool.noteCommand(b.session.spec, job.Argv[0])
	if err != nil {
		return Result{}, err
	}
	result.Warm = b.warm
	return result, nil
}

// Discard gives up a box that has not run. After Run it does nothing, so it can be deferred.
func (b *Box) Discard() {
	if !b.used.Swap(true) {
		b.pool.retire(b.session, false)
	}
}
