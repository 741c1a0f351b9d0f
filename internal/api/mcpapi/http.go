package mcpapi

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

const (
	mcpSessionHeader = "Mcp-Session-Id"
	bodyTimeout      = time.Minute
)

// HTTPOptions configures the server on streamable HTTP.
type HTTPOptions struct {
	// Identify returns a client that calls with a request's credentials, and a
	// key that is the same only for the same credentials. It need not check them.
	Identify func(*http.Request) (daemon *client.Client, key string)
	// Hold counts bytes against a tenant's budget, until release is called.
	Hold func(tenant string, bytes int64) (release func(), err error)
	// RemoveWorkspace cleans up after an MCP session whose credentials no longer can.
	RemoveWorkspace func(ctx context.Context, tenant, user, name string) error
	// AllowedOrigins are the web pages that may call, such as "https://app.example".
	AllowedOrigins []string
	// IdleTimeout ends an MCP session that has had no request open for so long.
	IdleTimeout time.Duration
	// Version is the program's.
	Version string
}

// Handler serves streamable HTTP. It requires MCP sessions, since a conversation
// has state. Clients that prefer the protocol without them fall back.
type Handler struct {
	options   HTTPOptions
	protocol  *mcp.StreamableHTTPHandler
	manifests *manifestCache

	mu          sync.Mutex
	mcpSessions map[string]*mcpSession
	closed      bool
	cleanups    sync.WaitGroup
}

type mcpSessionKey struct{}

// NewHandler returns a handler, which must be closed.
func NewHandler(options HTTPOptions) *Handler {
	serverOf := func(r *http.Request) *mcp.Server {
		return r.Context().Value(mcpSessionKey{}).(*mcpSession).server.Server
	}
	protocol := mcp.NewStreamableHTTPHandler(serverOf, &mcp.StreamableHTTPOptions{
		MaxRequestBodyBytes: maxMessageBytes,
		// The SDK's guard against DNS rebinding would also refuse a proxy on this host. It is
		// not needed, since a web page that tries it sends an Origin and has no token.
		DisableLocalhostProtection: true,
	})
	return &Handler{
		options:     options,
		protocol:    protocol,
		manifests:   newManifestCache(),
		mcpSessions: map[string]*mcpSession{},
	}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !h.allowOrigin(w, r) {
		return
	}
	if r.Method == http.MethodPost {
		// The server lifts this once the body has been read.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
	}
	current, err := h.mcpSessionFor(r)
	if err != nil {
		refuse(w, err)
		return
	}
	defer h.leave(current)
	if r.Method == http.MethodDelete {
		current.end()
		<-current.gone
		w.WriteHeader(http.StatusNoContent)
		return
	}
	release, err := h.holdBody(r, current.tenant)
	defer release()
	if err != nil {
		refuse(w, err)
		return
	}
	if r.Method == http.MethodPost && current.answering.TryAcquire(1) {
		defer current.answering.Release(1)
	}
	h.protocol.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), mcpSessionKey{}, current)))
}

// mcpSessionFor enters a request's MCP session, or opens one.
func (h *Handler) mcpSessionFor(r *http.Request) (*mcpSession, error) {
	daemon, key := h.options.Identify(r)
	if id := r.Header.Get(mcpSessionHeader); id != "" {
		// This is the cheapest call that checks credentials. A request that is past its rate
		// or finds the queue full has passed that check, and may be here to cancel a run.
		_, err := daemon.Skills.ListSkills(r.Context(), &skilldv1.ListSkillsRequest{PageSize: 1})
		if err != nil && !errors.Is(err, fault.RateLimited) && !errors.Is(err, fault.QueueFull) {
			return nil, err
		}
		current, err := h.enter(id, key, maxMCPSessionRequests)
		if errors.Is(err, fault.QueueFull) && endsWork(r) {
			return h.enter(id, key, math.MaxInt)
		}
		return current, err
	}
	status, err := daemon.Status.GetStatus(r.Context(), &skilldv1.GetStatusRequest{})
	if err != nil {
		return nil, err
	}
	if r.Method != http.MethodPost {
		return nil, fault.New(fault.InvalidArgument,
			"this is an MCP endpoint: POST an initialize request, and then send its %s", mcpSessionHeader)
	}
	budget, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("budget"), "0"))
	if err != nil {
		return nil, fault.New(fault.InvalidArgument, "the URL's budget is not a number of tokens: write it as ?budget=1000")
	}
	return h.open(daemon, key, status.GetCaller(), budget)
}

// allowOrigin refuses web pages that the operator has not listed, and answers
// the preflight of the others. It reports whether the request should go on.
func (h *Handler) allowOrigin(w http.ResponseWriter, r *http.Request) bool {
	w.Header().Add("Vary", "Origin")
	origins := r.Header.Values("Origin")
	if len(origins) == 0 {
		return true
	}
	origin := strings.Join(origins, ",")
	matches := func(allowed string) bool { return strings.EqualFold(allowed, origin) }
	if !slices.ContainsFunc(h.options.AllowedOrigins, matches) {
		refuse(w, fault.New(fault.PolicyDenied,
			"this web page's origin may not call: ask the operator to add it to mcp.allowed_origins"))
		return false
	}
	w.Header().Set("Access-Control-Allow-Origin", origin)
	w.Header().Set("Access-Control-Expose-Headers", mcpSessionHeader)
	if r.Method != http.MethodOptions {
		return true
	}
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	w.WriteHeader(http.StatusNoContent)
	return false
}

func refuse(w http.ResponseWriter, err error) {
	if errors.Is(err, errNoMCPSession) {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	reason, code := fault.ReasonOf(err), http.StatusServiceUnavailable
	switch reason {
	case fault.InvalidArgument:
		code = http.StatusBadRequest
	case fault.Unauthenticated:
		code = http.StatusUnauthorized
		w.Header().Set("WWW-Authenticate", "Bearer")
	case fault.ScopeMissing, fault.PolicyDenied:
		code = http.StatusForbidden
	case fault.RateLimited, fault.QueueFull:
		code = http.StatusTooManyRequests
	}
	if known, ok := errors.AsType[*fault.Error](err); ok && known.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(known.RetryAfter.Seconds()))))
	}
	http.Error(w, err.Error()+" ["+string(reason)+"]", code)
}
