package grpcapi

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
)

const (
	maxRateWait = 5 * time.Second
	// patientKey marks the calls of the console's pages.
	patientKey = "skilld-waits-for-rate"
)

// waitForRate holds a call to its tenant's rate. Most calls are refused at once
// if they are past it, but a tool's or a page's may wait briefly. Each makes several calls
// in a row, so under a small burst it would be refused at every try.
func (a *API) waitForRate(ctx context.Context, tenant string) error {
	began := time.Now()
	for {
		err := a.Queue.Allow(tenant)
		refusal, refused := errors.AsType[*fault.Error](err)
		if !refused || refusal.Reason != fault.RateLimited {
			return err
		}
		has := func(key string) bool { return len(metadata.ValueFromIncomingContext(ctx, key)) > 0 }
		if !has(client.UnprivilegedKey) && !has(patientKey) || refusal.RetryAfter > maxRateWait-time.Since(began) {
			return err
		}
		select {
		case <-time.After(refusal.RetryAfter):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
