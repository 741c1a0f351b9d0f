package kubernetes

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/skilld/skilld/internal/plumbing/wait"
)

const (
	// renewals is how often a lease is renewed within its length.
	renewals   = 6
	endTimeout = 5 * time.Second
)

// lease is a Job that runs nothing, and owns all of one daemon's pods. The daemon keeps moving its
// deadline. Once that stops, the cluster's own controllers fail the Job and delete it with its pods, in
// whatever state they are. So no daemon has to judge whether another is alive, or even be left.
//
// A Lease object would not do, since nothing deletes one that has expired. Nor would the daemon's own
// pod, since an owner must be in the same namespace.
type lease struct {
	client  *client
	options Options
	stop    context.CancelFunc
	renewer sync.WaitGroup
	// renewing is a semaphore for the one caller that may replace held.
	renewing chan struct{}
	held     atomic.Pointer[owner]
}

// owner is the Job of a lease, as it was last renewed.
type owner struct {
	name             string
	uid              types.UID
	created, renewed time.Time
}

func newName(prefix string) string { return prefix + strings.ToLower(rand.Text()[:16]) }

// startLease returns a lease that has no Job until a pod needs one.
func startLease(client *client, options Options) *lease {
	ctx, stop := context.WithCancel(context.Background())
	l := &lease{client: client, options: options, stop: stop, renewing: make(chan struct{}, 1)}
	interval := options.Lease / renewals
	l.renewer.Go(func() {
		for !wait.Within(interval, ctx.Done()) {
			if l.current() == nil {
				continue
			}
			// One call that hangs must leave time for others.
			attempt, cancel := context.WithTimeout(ctx, interval)
			if _, err := l.renew(attempt, 0); err != nil && ctx.Err() == nil {
				options.Logger.Warn("cannot renew the lease on this daemon's pods", zap.Error(err))
			}
			cancel()
		}
	})
	return l
}

func (l *lease) current() *owner { return l.held.Load() }

// forPod returns an owner that will last.
func (l *lease) forPod(ctx context.Context) (*owner, error) { return l.renew(ctx, l.options.Lease/2) }

// renew moves the deadline, unless that was done within maxAge. It replaces a Job that has expired.
func (l *lease) renew(ctx context.Context, maxAge time.Duration) (*owner, error) {
	fresh := func(held *owner) bool { return held != nil && time.Since(held.renewed) < maxAge }
	if held := l.current(); fresh(held) {
		return held, nil
	}
	select {
	case l.renewing <- struct{}{}:
		defer func() { <-l.renewing }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	held := l.current()
	switch {
	case held == nil:
		return l.create(ctx)
	case fresh(held):
		return held, nil
	}
	// The deadline counts from the Job's start, so the two machines' clocks need not agree.
	next := *held
	next.renewed = time.Now()
	patch := fmt.Appendf(nil, `{"spec":{"activeDeadlineSeconds":%d}}`, l.deadline(next.renewed.Sub(next.created)))
	var job batch.Job
	request := l.client.batch.Patch(types.MergePatchType).Resource("jobs").Name(next.name).Body(patch)
	err := l.client.do(ctx, "renew a job", request, &job)
	if apierrors.IsNotFound(err) || err == nil && hasEnded(&job) {
		l.options.Logger.Warn("the lease on this daemon's pods has ended, so the cluster removes them")
		l.held.Store(nil)
		return l.create(ctx)
	}
	if err != nil {
		return nil, err
	}
	l.held.Store(&next)
	return &next, nil
}

func (l *lease) deadline(age time.Duration) int64 {
	return int64((age+l.options.Lease)/time.Second) + 1
}

func hasEnded(job *batch.Job) bool {
	return job.DeletionTimestamp != nil || slices.ContainsFunc(job.Status.Conditions, func(c batch.JobCondition) bool {
		return c.Status == core.ConditionTrue && (c.Type == batch.JobFailed || c.Type == batch.JobFailureTarget)
	})
}

func (l *lease) create(ctx context.Context) (*owner, error) {
	held := &owner{name: newName("skilld-replica-"), created: time.Now(), renewed: time.Now()}
	job := &batch.Job{
		ObjectMeta: meta.ObjectMeta{Name: held.name, Labels: labels(held.name)},
		Spec: batch.JobSpec{
			Parallelism: new(int32(0)), ActiveDeadlineSeconds: new(l.deadline(0)), TTLSecondsAfterFinished: new(int32(0)),
			// A Job must have a template, though this one makes no pod of it.
			Template: core.PodTemplateSpec{Spec: core.PodSpec{
				RestartPolicy: core.RestartPolicyNever, Containers: []core.Container{l.options.streamContainer()},
			}},
		},
	}
	if err := l.client.do(ctx, "create a job", l.client.batch.Post().Resource("jobs").Body(job), job); err != nil {
		return nil, err
	}
	held.uid = job.UID
	l.held.Store(held)
	return held, nil
}

// end gives the lease up. If that fails, it expires.
func (l *lease) end() {
	l.stop()
	l.renewer.Wait()
	if held := l.held.Swap(nil); held != nil {
		ctx, cancel := context.WithTimeout(context.Background(), endTimeout)
		defer cancel()
		_ = l.client.remove(ctx, l.client.batch, "jobs", held.name)
	}
}
