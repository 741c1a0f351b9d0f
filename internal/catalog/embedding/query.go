package embedding

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

const (
	defaultTimeout = 2 * time.Second
	// queryPause is how long after a failure a tenant's searches do without the endpoint.
	queryPause = 10 * time.Second
	// maxTenantQueries is how many of a tenant's queries are at the endpoint at once.
	maxTenantQueries = 4
	queryCacheBytes  = 4 << 20
)

// errUnavailable is all that a tenant learns of a failure.
var errUnavailable = errors.New("the embeddings endpoint is slow or failing, as the daemon's log explains")

// queryKey has the tenant, or the speed of a search would tell it what others look for.
type queryKey struct{ tenant, text string }

func weighQuery(v Vector) int { return maxTextBytes + len(v.values) }

// tenantState is apart for each tenant, so that one's flood or refused query pauses no other.
type tenantState struct {
	slots       chan struct{}
	pausedUntil atomic.Pointer[time.Time]
}

func (t *tenantState) isPaused() bool {
	until := t.pausedUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// Query returns the vector of a search's text, within the time-out. It calls waiting
// first, unless it can answer at once. A text with nothing visible has the zero vector.
// The error is fit to show to the tenant.
func (c *Client) Query(ctx context.Context, tenant, text string, waiting func()) (Vector, error) {
	key := queryKey{tenant, Clip(text)}
	if vector, ok := c.queries.Get(key); ok || key.text == "" {
		return vector, nil
	}
	known, _ := c.tenants.LoadOrStore(tenant, &tenantState{slots: make(chan struct{}, maxTenantQueries)})
	state := known.(*tenantState)
	if state.isPaused() {
		return Vector{}, errUnavailable
	}
	waiting()
	vector, err := c.ask(ctx, state, key.text)
	if err == nil {
		c.queries.Add(key, vector)
		return vector, nil
	}
	// A caller that gave up says nothing about the endpoint.
	if ctx.Err() == nil && !state.isPaused() {
		state.pausedUntil.Store(new(time.Now().Add(queryPause)))
		c.options.Log.Warn("a query could not be embedded", zap.String("tenant", tenant), zap.Error(err))
	}
	return Vector{}, errUnavailable
}

func (c *Client) ask(ctx context.Context, state *tenantState, text string) (Vector, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.options.Timeout, errors.New("embeddings.timeout has passed"))
	defer cancel()
	select {
	case state.slots <- struct{}{}:
		defer func() { <-state.slots }()
	case <-ctx.Done():
		return Vector{}, context.Cause(ctx)
	}
	vectors, err := c.Embed(ctx, []string{text})
	if err != nil {
		return Vector{}, err
	}
	return vectors[0], nil
}
