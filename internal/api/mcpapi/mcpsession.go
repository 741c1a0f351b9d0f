package mcpapi

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

const (
	maxMCPSessions       = 4096
	maxTenantMCPSessions = 256
	// maxMCPSessionRequests does not hold back a cancellation or a DELETE.
	maxMCPSessionRequests = 32
	// lastAnswersTimeout is how long a revoked token's calls have to send their errors.
	lastAnswersTimeout = 2 * time.Second
)

// errNoMCPSession is also the answer for another caller's MCP session, so that ids cannot be probed.
var errNoMCPSession = errors.New("there is no such MCP session, or it has expired: initialize a new one")

// mcpSession is one client of the HTTP handler. Only requests with the same credentials, which
// key stands for, may use it.
type mcpSession struct {
	id, key, tenant string
	server          *server
	// end begins the clean-up, after which gone is closed.
	end  context.CancelFunc
	gone chan struct{}
	// answering has one unit taken for each POST that has not had its whole answer.
	answering *semaphore.Weighted

	// The handler's lock guards these.
	requests int
	idle     *time.Timer
}

// open starts an MCP session. As after enter, the caller must call leave.
func (h *Handler) open(daemon *client.Client, key string, caller *skilldv1.Caller, budget int) (*mcpSession, error) {
	lifetime, end := context.WithCancel(context.Background())
	s := &mcpSession{
		id: rand.Text(), key: key, tenant: caller.GetTenant(),
		end: end, gone: make(chan struct{}),
		answering: semaphore.NewWeighted(math.MaxInt64), requests: 1,
	}
	if err := h.add(s); err != nil {
		end()
		return nil, err
	}
	var err error
	options := Options{Budget: budget, Version: h.options.Version}
	if s.server, err = start(lifetime, daemon, options, h.manifests, s.id); err != nil {
		h.remove(s)
		return nil, err
	}
	go func() {
		defer h.remove(s)
		s.server.watching.Wait()
		if s.server.revoked() != nil {
			s.awaitAnswers()
		}
		// A revoked token cannot remove its own workspace, so the daemon does.
		if errors.Is(s.server.close(), fault.Unauthenticated) {
			ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
			defer cancel()
			// A workspace that cannot be removed expires like any other.
			_ = h.options.RemoveWorkspace(ctx, s.tenant, caller.GetUser(), s.server.conversation.Workspace())
		}
	}()
	return s, nil
}

// awaitAnswers lets the calls in progress tell their client why they ended.
// Once the SDK begins to close, it drops every answer.
func (s *mcpSession) awaitAnswers() {
	ctx, cancel := context.WithTimeout(context.Background(), lastAnswersTimeout)
	defer cancel()
	// It fails only if a client does not read its answer.
	_ = s.answering.Acquire(ctx, math.MaxInt64)
}

// add registers an MCP session if there is room. Close waits for it until remove is called.
func (h *Handler) add(s *mcpSession) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return fault.New(fault.ShuttingDown, "the daemon is stopping: try again once it is back")
	}
	ofTenant := 0
	for _, other := range h.mcpSessions {
		if other.tenant == s.tenant {
			ofTenant++
		}
	}
	if ofTenant >= maxTenantMCPSessions || len(h.mcpSessions) >= maxMCPSessions {
		return fault.New(fault.QueueFull,
			"too many MCP sessions are open: end some with DELETE, or wait for them to expire").Retry(time.Minute)
	}
	h.mcpSessions[s.id] = s
	h.cleanups.Add(1)
	return nil
}

func (h *Handler) remove(s *mcpSession) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.mcpSessions, s.id)
	s.end()
	s.stopIdling()
	close(s.gone)
	h.cleanups.Done()
}

func (s *mcpSession) stopIdling() {
	if s.idle != nil {
		s.idle.Stop()
	}
}

// enter counts a request in progress, which keeps its MCP session from expiring until leave is called.
func (h *Handler) enter(id, key string, maxRequests int) (*mcpSession, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.mcpSessions[id]
	if s == nil || s.key != key {
		return nil, errNoMCPSession
	}
	if s.requests >= maxRequests {
		return nil, fault.New(fault.QueueFull,
			"the MCP session has too many requests in progress: wait for some to end").Retry(time.Second)
	}
	s.requests++
	s.stopIdling()
	return s, nil
}

func (h *Handler) leave(s *mcpSession) {
	// The SDK drops an MCP session whose first request did not initialize it.
	connected := false
	for range s.server.Sessions() {
		connected = true
	}
	if !connected {
		s.end()
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.requests--; s.requests == 0 && h.mcpSessions[s.id] != nil {
		s.idle = time.AfterFunc(h.options.IdleTimeout, s.end)
	}
}

// Close ends every MCP session, and waits until their workspaces are removed.
func (h *Handler) Close() {
	h.mu.Lock()
	h.closed = true
	for _, s := range h.mcpSessions {
		s.end()
	}
	h.mu.Unlock()
	h.cleanups.Wait()
}
