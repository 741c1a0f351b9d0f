package mcpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/wait"
)

// handOverInterval is how soon a draining replica sees that a conversation is between requests.
const handOverInterval = 50 * time.Millisecond

// Replicas is what a handler needs in order to share conversations with other daemons. One at a time
// has a conversation in memory, and keeps a record from which another can go on.
type Replicas interface {
	// Route has the replica with a conversation answer a request. If that is this one, it returns a
	// release to call afterwards, and otherwise nil. With an error it has not answered.
	Route(w http.ResponseWriter, r *http.Request, handle string) (release func(), err error)
	// Claim keeps a conversation here until release. If this replica loses it first, lost is called.
	Claim(ctx context.Context, handle string, lost func()) (release func(), err error)
	// Has reports whether a conversation is claimed here.
	Has(handle string) bool
	// Relayed reports whether a request came by way of another replica.
	Relayed(r *http.Request) bool

	// Save writes a record, and notes that it was used now.
	Save(ctx context.Context, handle string, record []byte) error
	// Load returns nil if there is no such record.
	Load(handle string) (record []byte, used time.Time, err error)
	Remove(ctx context.Context, handle string) error
	// UnusedSince returns the handles whose records were last saved before a time.
	UnusedSince(ctx context.Context, since time.Time) ([]string, error)
}

// errHandedOver ends a conversation on this replica alone, and so leaves its files and its record.
var errHandedOver = fault.New(fault.ShuttingDown, "the conversation is moving to another replica: try again")

// isHandle reports whether text has the form of rand.Text, with room for that to grow.
func isHandle(text string) bool {
	return len(text) >= 26 && len(text) <= 64 && strings.Trim(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
}

// route is Replicas.Route for a handle that a caller sent, which may be empty or malformed. If release
// is nil, the request has been answered.
func (h *Handler) route(w http.ResponseWriter, r *http.Request, handle string) (release func()) {
	if h.options.Replicas == nil || !isHandle(handle) {
		return func() {}
	}
	var err error
	// A stranger must not make work for the database or another replica.
	if !h.options.Replicas.Has(handle) {
		err = h.identify(r).check(r.Context())
	}
	if err == nil {
		release, err = h.options.Replicas.Route(w, r, handle)
	}
	if err != nil {
		h.refuseCaller(w, r, err)
	}
	return release
}

// peek returns the method of a message with no MCP session, and the handle in its arguments or its link.
// The SDK says what is wrong with a malformed one.
func peek(body []byte) (method, handle string) {
	// Maps, because a struct's fields would match keys in any case, and the SDK's do not.
	fieldsOf := func(object []byte) (fields map[string]json.RawMessage) {
		_ = json.Unmarshal(object, &fields)
		return fields
	}
	textOf := func(value []byte) (text string) {
		_ = json.Unmarshal(value, &text)
		return text
	}
	message := fieldsOf(body)
	switch method = textOf(message["method"]); method {
	case "tools/call":
		handle = textOf(fieldsOf(fieldsOf(message["params"])["arguments"])[handleParameter])
	case "resources/read":
		handle, _ = handleInLink(textOf(fieldsOf(message["params"])["uri"]))
	}
	return method, handle
}

// endable ties a request that only waits for notifications to EndStreams. A relayed request is left alone:
// its client would only be routed here again, so it lasts until its conversation moves.
func (h *Handler) endable(r *http.Request) (_ *http.Request, done func()) {
	if h.options.Replicas == nil || h.options.Replicas.Relayed(r) {
		return r, func() {}
	}
	ctx, cancel := context.WithCancel(r.Context())
	stop := context.AfterFunc(h.streams, cancel)
	return r.WithContext(ctx), func() {
		stop()
		cancel()
	}
}

// EndStreams ends the requests that only wait for notifications, so that their clients open them elsewhere.
func (h *Handler) EndStreams() { h.endStreams() }

// HandOver lets go of each conversation once it is between requests, until ctx ends. Its next request
// takes it up again, on whichever replica that reaches.
func (h *Handler) HandOver(ctx context.Context) {
	for done := false; !done; done = wait.Within(handOverInterval, ctx.Done()) {
		h.mu.Lock()
		for _, e := range h.entries {
			if e.id == e.handle && e.requests == e.listening && !e.slow.hasParked() {
				e.end(errHandedOver)
			}
		}
		h.mu.Unlock()
	}
}

// listen marks one of an entry's requests as only waiting for notifications, until done is called. Such a
// request does not hold up HandOver. Meanwhile it saves the record from time to time, or the conversation
// would look expired as soon as no replica had it.
func (h *Handler) listen(e *entry) (done func()) {
	if h.options.Replicas == nil {
		return func() {}
	}
	count := func(change int) {
		h.mu.Lock()
		defer h.mu.Unlock()
		e.listening += change
	}
	count(1)
	ctx, stop := context.WithCancel(e.lifetime)
	var saving sync.WaitGroup
	saving.Go(func() {
		for !wait.Within(useGranularity, ctx.Done()) {
			e.changed()
		}
	})
	return func() {
		stop()
		saving.Wait()
		count(-1)
	}
}

// enterAnywhere is enter, but resumes the conversation from its record if it is not in memory here. The
// request must have been routed to this replica first.
func (h *Handler) enterAnywhere(ctx context.Context, handle string, from caller, maxRequests int) (*entry, error) {
	for {
		e, err := h.enter(handle, from, maxRequests)
		if !errors.Is(err, errNoMCPSession) || h.options.Replicas == nil || !isHandle(handle) {
			return e, err
		}
		// The loop repeats only if a drain hands the conversation over between resume and enter.
		_, err, _ = h.resuming.Do(handle+from.key, func() (any, error) { return nil, h.resume(handle, from) })
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
	}
}

// Expire removes the conversations that no replica has and no caller came back for, with their files.
func (h *Handler) Expire(ctx context.Context) error {
	since := time.Now().Add(-h.options.IdleTimeout - useGranularity)
	handles, err := h.options.Replicas.UnusedSince(ctx, since)
	for _, handle := range handles {
		if h.options.Replicas.Has(handle) {
			continue
		}
		if release, elsewhere := h.options.Replicas.Claim(ctx, handle, func() {}); elsewhere == nil {
			err = errors.Join(err, h.expire(ctx, handle, since))
			release()
		}
	}
	return err
}

func (h *Handler) expire(ctx context.Context, handle string, since time.Time) error {
	found, used, err := h.load(handle)
	if found == nil || used.After(since) {
		return err
	}
	// A workspace that cannot be removed expires like any other.
	_ = h.options.RemoveWorkspace(ctx, found.Tenant, found.User, found.Workspace)
	return h.options.Replicas.Remove(ctx, handle)
}

// sharedServer enters the server of a caller without MCP sessions, or opens it.
func (h *Handler) sharedServer(from caller) (*entry, error) {
	if e, err := h.enter(from.sharedID(), from, math.MaxInt); err == nil {
		return e, nil
	}
	return h.open(from, true, nil)
}
