package grpcapi

import (
	"context"
	"sync"

	"github.com/skilld/skilld/fault"
)

// tenantCalls holds the calls in progress, so that those of a tenant that is removed can be ended.
type tenantCalls struct {
	mu    sync.Mutex
	calls map[*call]chan struct{}
}

// track counts a call as its tenant's until it ends.
func (t *tenantCalls) track(c *call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.calls == nil {
		t.calls = map[*call]chan struct{}{}
	}
	ended := make(chan struct{})
	t.calls[c] = ended
	c.onEnd(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.calls, c)
		close(ended)
	})
}

// EndCallsOf ends a removed tenant's calls, and waits until they are over and recorded.
func (a *API) EndCallsOf(ctx context.Context, tenant string) error {
	var ending []chan struct{}
	a.inProgress.mu.Lock()
	for c, ended := range a.inProgress.calls {
		if c.Tenant == tenant {
			c.cancel(fault.New(fault.Unauthenticated, "the tenant was removed: ask the operator"))
			ending = append(ending, ended)
		}
	}
	a.inProgress.mu.Unlock()
	for _, ended := range ending {
		select {
		case <-ended:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
