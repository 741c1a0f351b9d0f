package sandbox

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
)

// Reservation is a container that has been taken from the pool for one run.
type Reservation struct {
	pool *Pool
	conn *initConn
	warm bool
	used atomic.Bool
}

// Run runs the job and ends the reservation. A script that fails is a Result. After
// an error with the reason RunLost, or from ctx or the job's own functions, the
// script may have run; after any other, it has not.
func (r *Reservation) Run(ctx context.Context, job Job) (Result, error) {
	if err := r.claim(ctx, job.check()); err != nil {
		job.DropNetwork()
		return Result{}, err
	}
	defer r.pool.release(r.conn)
	r.pool.recordInterpreter(r.conn.spec, job.Argv[0])
	result, err := r.conn.run(ctx, job, nil, r.kill)
	if err != nil || result.ChangesLost {
		r.kill() // the script may still be running
	}
	if err != nil {
		return Result{}, err
	}
	result.Warm = r.warm
	return result, nil
}

// claim takes the reservation's one use, unless there is an objection. It replaces a container that
// has died since Take, as nothing has run yet.
func (r *Reservation) claim(ctx context.Context, objection error) (err error) {
	if r.used.Swap(true) {
		return errors.New("the container's reservation has ended")
	}
	if err = cmp.Or(context.Cause(ctx), objection); err == nil && r.conn.alive() {
		return nil
	}
	if r.pool.release(r.conn); err == nil {
		r.conn, r.warm, err = r.pool.acquire(ctx, r.conn.spec)
	}
	return err
}

// kill ends the container at once.
func (r *Reservation) kill() {
	r.conn.close()
	r.pool.release(r.conn)
}

// Release ends a reservation that has not run. After Run it does nothing, so it can be deferred.
func (r *Reservation) Release() {
	if !r.used.Swap(true) {
		r.pool.release(r.conn)
	}
}
