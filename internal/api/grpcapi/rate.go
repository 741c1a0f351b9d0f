package grpcapi

import (
	"context"
	"errors"
	"time"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/wait"
)

const (
	maxRateWait = 5 * time.Second
	// waitsForRateKey marks the calls of the console's pages.
	waitsForRateKey = "skilld-waits-for-rate"
)

// waitForRate holds a call to its tenant's rate. Most calls are refused at once if they are past it, but
// those of a model's tool or a console's page may wait briefly. A tool or a page makes several calls in a
// row, so with a small rate.burst it could otherwise never succeed.
func (a *API) waitForRate(ctx context.Context, tenant string) error {
	began := time.Now()
	for {
		err := a.Queue.Allow(tenant)
		refusal, refused := errors.AsType[*fault.Error](err)
		if !refused || refusal.Reason != fault.RateLimited {
			return err
		}
		mayWait := hasHeader(ctx, client.UnprivilegedKey) || hasHeader(ctx, waitsForRateKey)
		if !mayWait || refusal.RetryAfter > maxRateWait-time.Since(began) {
			return err
		}
		if wait.Within(refusal.RetryAfter, ctx.Done()) {
			return ctx.Err()
		}
	}
}
