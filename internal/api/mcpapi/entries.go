package mcpapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
)

const (
	maxConversations       = 4096
	maxTenantConversations = 1024
	// maxConversationRequests does not hold back a cancellation or a DELETE.
	maxConversationRequests = 32
	// maxCallerRequests is for a caller without MCP sessions. Each of its conversations counts as one.
	maxCallerRequests = 2048
	// lastAnswersTimeout is how long a revoked token's calls have to send their errors.
	lastAnswersTimeout = 2 * time.Second
)

// errNoMCPSession is also the answer for another caller's MCP session, so that ids cannot be probed.
var errNoMCPSession = errors.New("there is no such MCP session, or it has expired: initialize a new one")

// caller is the sender of a request, and what its URL asks for.
type caller struct {
	// daemon calls with credentials.
	daemon      *client.Client
	credentials *credentials
	// key is the same only for the same caller.
	key          string
	tenant, user string
	options      Options
	// filesURL, followed by a handle, is where it reaches a conversation's files.
	filesURL string
}

// entry is what the handler keeps between requests, which must all have the same key.
// It is one of three things:
//
//   - an MCP session, with a conversation and a server;
//   - a caller without MCP sessions, whose one server takes all of its requests;
//   - a conversation of such a caller, with no server.
type entry struct {
	id string
	caller
	*conversation
	server *server
	// gone is closed after the clean-up, which the end of the conversation begins.
	gone chan struct{}
	// answering has one unit taken for each POST that has not had its whole answer.
	answering *semaphore.Weighted
	// release is set for a conversation that this replica has claimed.
	release func()
	saved   saved

	// The handler's lock guards these.
	requests int
	// listening counts the requests that only wait for notifications.
	listening int
	idle      *time.Timer
}

// newEntry returns an entry that has one request in progress, and lasts at most until ctx ends.
// With a record, it goes on from that.
func (h *Handler) newEntry(ctx context.Context, from caller, earlier *record) (*entry, error) {
	start := cmp.Or(earlier, &record{Handle: rand.Text()})
	c, err := newConversation(ctx, from.daemon, from.options, start.State)
	if err != nil {
		return nil, err
	}
	c.handle = start.Handle
	c.filesURI = from.filesURL + c.handle + "/"
	c.slow.hold = func(bytes int64) (func(), error) { return h.options.Hold(from.tenant, bytes) }
	return &entry{
		id: c.handle, caller: from, conversation: c,
		gone: make(chan struct{}), answering: semaphore.NewWeighted(math.MaxInt64), requests: 1,
	}, nil
}

// sharedID is the id of the entry that takes a caller's requests without an MCP session.
func (c caller) sharedID() string {
	return fmt.Sprintf("%x %v %s", c.key, c.options, c.filesURL)
}

// open starts an MCP session, or else a caller's shared server. As after enter, leave must be called.
func (h *Handler) open(from caller, shared bool, earlier *record) (*entry, error) {
	e, err := h.newEntry(context.Background(), from, earlier)
	if err != nil {
		return nil, err
	}
	e.server = &server{daemon: from.daemon, conversation: e.conversation, options: from.options, manifests: h.manifests}
	e.server.credentials = from.credentials
	if shared {
		e.id = from.sharedID()
		e.server.join = func(ctx context.Context, handle string) (*conversation, func(), error) {
			return h.join(ctx, e, handle)
		}
	}
	if err := e.server.start(); err != nil {
		return nil, err
	}
	if !shared {
		err = h.claim(e)
	}
	if err == nil && earlier != nil {
		err = h.repeatHandshake(e, earlier)
	}
	var kept *entry
	if err == nil {
		kept, err = h.add(e)
	}
	if kept != e {
		e.abandon()
		return kept, err
	}
	go h.cleanUp(e)
	return e, nil
}

// abandon ends an entry that was never added. It removes no files: any that exist belong to the
// conversation that the entry was to resume.
func (e *entry) abandon() {
	e.end(errHandedOver)
	if e.server != nil {
		_ = e.server.close() // It removes nothing, and so cannot fail.
	}
	if e.release != nil {
		e.release()
	}
}

// join enters one of a caller's conversations, or starts one if the handle is empty.
func (h *Handler) join(ctx context.Context, parent *entry, handle string) (_ *conversation, leave func(), err error) {
	var e *entry
	if handle == "" {
		e, err = h.openConversation(parent, nil)
	} else {
		e, err = h.enterAnywhere(ctx, handle, parent.caller, maxConversationRequests)
	}
	if errors.Is(err, errNoMCPSession) {
		return nil, nil, errNoConversation
	} else if err != nil {
		return nil, nil, err
	}
	return e.conversation, func() { h.leave(e) }, nil
}

// openConversation starts or resumes a conversation of a caller without MCP sessions. It keeps parent, the
// caller's server, open for as long, since that server is what learns of a revoked token.
func (h *Handler) openConversation(parent *entry, earlier *record) (*entry, error) {
	e, err := h.newEntry(parent.lifetime, parent.caller, earlier)
	if err != nil {
		return nil, err
	}
	if err = h.claim(e); err == nil {
		_, err = h.add(e)
	}
	if err != nil {
		e.abandon()
		return nil, err
	}
	h.mu.Lock()
	parent.requests++
	h.mu.Unlock()
	go func() {
		defer h.leave(parent)
		h.cleanUp(e)
	}()
	return e, nil
}

// cleanUp waits for an entry's end, and then removes it and its workspace.
func (h *Handler) cleanUp(e *entry) {
	defer h.remove(e)
	<-e.lifetime.Done()
	if e.revoked() != nil || e.isHandedOver() {
		e.awaitAnswers()
	}
	if e.release != nil {
		defer e.release()
		if !e.isHandedOver() {
			defer h.forget(e)
		}
	}
	closeAll := e.close
	if e.server != nil {
		closeAll = e.server.close
	}
	// A revoked token cannot remove its own workspace, so the daemon does.
	if errors.Is(closeAll(), fault.Unauthenticated) {
		ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
		defer cancel()
		// A workspace that cannot be removed expires like any other.
		_ = h.options.RemoveWorkspace(ctx, e.tenant, e.user, e.Workspace())
	}
}

// awaitAnswers lets the calls in progress tell their client why they ended.
// Once the SDK begins to close, it drops every answer.
func (e *entry) awaitAnswers() {
	ctx, cancel := context.WithTimeout(context.Background(), lastAnswersTimeout)
	defer cancel()
	// It fails only if a client does not read its answer.
	_ = e.answering.Acquire(ctx, math.MaxInt64)
}

// add registers an entry if there is room, and Close waits for it until remove is called.
// If two requests have opened the same entry at once, the second enters the first's.
func (h *Handler) add(e *entry) (kept *entry, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, fault.New(fault.ShuttingDown, "the daemon is stopping: try again once it is back")
	}
	if first := h.entries[e.id]; first != nil && first.lifetime.Err() == nil {
		first.requests++
		first.stopIdling()
		return first, nil
	}
	if h.ofTenant[e.tenant] >= maxTenantConversations || len(h.entries) >= maxConversations {
		return nil, fault.New(fault.QueueFull,
			"too many MCP conversations are open: end some with DELETE, or wait for them to expire").Retry(time.Minute)
	}
	h.entries[e.id] = e
	h.ofTenant[e.tenant]++
	h.cleanups.Add(1)
	return e, nil
}

func (h *Handler) remove(e *entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.entries[e.id] == e {
		delete(h.entries, e.id)
	}
	if h.ofTenant[e.tenant]--; h.ofTenant[e.tenant] == 0 {
		delete(h.ofTenant, e.tenant)
	}
	e.stopIdling()
	close(e.gone)
	h.cleanups.Done()
}

func (e *entry) stopIdling() {
	if e.idle != nil {
		e.idle.Stop()
	}
}

// enter counts a request in progress, which keeps its entry from expiring until leave is called.
func (h *Handler) enter(id string, from caller, maxRequests int) (*entry, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	e := h.entries[id]
	if e == nil || e.key != from.key || e.lifetime.Err() != nil {
		return nil, errNoMCPSession
	}
	if e.requests >= maxRequests {
		return nil, fault.New(fault.QueueFull,
			"too many requests of this MCP client are in progress: wait for some to end").Retry(time.Second)
	}
	e.credentials.renew(from.credentials)
	e.requests++
	e.stopIdling()
	return e, nil
}

func (h *Handler) leave(e *entry) {
	// The SDK drops an MCP session whose first request did not initialize it.
	if e.isMCPSession() && !e.server.connected() {
		e.end(nil)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if e.requests--; e.requests == 0 && e.lifetime.Err() == nil {
		e.idle = time.AfterFunc(h.options.IdleTimeout, func() { e.end(nil) })
	}
}

func (e *entry) isMCPSession() bool { return e.server != nil && e.server.join == nil }

// Close ends every conversation, and waits until their workspaces are removed. Among replicas it
// leaves them for the others.
func (h *Handler) Close() {
	h.mu.Lock()
	h.closed = true
	var cause error
	if h.options.Replicas != nil {
		cause = errHandedOver
	}
	for _, e := range h.entries {
		e.end(cause)
	}
	h.mu.Unlock()
	h.cleanups.Wait()
}
