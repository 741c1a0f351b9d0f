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
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

const (
	mcpSessionHeader = "Mcp-Session-Id"
	versionHeader    = "Mcp-Protocol-Version"
	methodHeader     = "Mcp-Method"
	// firstStatelessVersion is the first with no MCP sessions. Versions are dates, which sort as text.
	firstStatelessVersion = "2026-07-28"
	bodyTimeout           = time.Minute
	// reconnectDelay is the advice to a client whose stream of notices cannot be served just now.
	reconnectDelay = 5 * time.Second
)

// HTTPOptions configures the server on streamable HTTP.
type HTTPOptions struct {
	// Identify returns a connection that calls with a request's credentials, which it need not check,
	// and a key that is the same only for the same caller. If they are renewable, other credentials
	// with that key may follow them.
	Identify func(*http.Request) (daemon grpc.ClientConnInterface, key string, renewable bool)
	// SignIn returns the OAuth issuers at which hosts may sign in, if any, and the scopes to ask for.
	SignIn func() (issuers, scopes []string)
	// Hold counts bytes against a tenant's budget, until release is called.
	Hold func(tenant string, bytes int64) (release func(), err error)
	// RemoveWorkspace cleans up after a conversation whose credentials no longer can.
	RemoveWorkspace func(ctx context.Context, tenant, user, name string) error
	// AllowedOrigins are the web pages that may call, such as "https://app.example".
	AllowedOrigins []string
	// IdleTimeout ends a conversation that has had no request open for so long.
	IdleTimeout time.Duration
	// Replicas is nil for a daemon that has none.
	Replicas Replicas
	// Version is the program's.
	Version string
}

// Handler serves streamable HTTP, with MCP sessions and without, and conversations' files.
type Handler struct {
	options HTTPOptions
	// The SDK has one handler for the protocol's versions with MCP sessions, and one for the later ones.
	stateful, stateless *mcp.StreamableHTTPHandler
	manifests           *manifestCache
	// resuming has one request at a time bring a conversation back from its record.
	resuming   singleflight.Group
	streams    context.Context
	endStreams context.CancelFunc

	mu       sync.Mutex
	entries  map[string]*entry
	ofTenant map[string]int
	closed   bool
	cleanups sync.WaitGroup
}

type serverKey struct{}

// NewHandler returns a handler, which must be closed.
func NewHandler(options HTTPOptions) *Handler {
	protocol := func(stateless bool) *mcp.StreamableHTTPHandler {
		serverOf := func(r *http.Request) *mcp.Server { return r.Context().Value(serverKey{}).(*mcp.Server) }
		return mcp.NewStreamableHTTPHandler(serverOf, &mcp.StreamableHTTPOptions{
			Stateless: stateless, PropagateRequestCancellation: true, MaxRequestBodyBytes: maxMessageBytes,
			// The SDK's guard against DNS rebinding would also refuse a proxy on this host. It is
			// not needed, since a web page that tries it sends an Origin and has no token.
			DisableLocalhostProtection: true,
		})
	}
	streams, endStreams := context.WithCancel(context.Background())
	return &Handler{
		options: options, stateful: protocol(false), stateless: protocol(true), manifests: newManifestCache(),
		entries: map[string]*entry{}, ofTenant: map[string]int{}, streams: streams, endStreams: endStreams,
	}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !h.allowOrigin(w, r) {
		return
	}
	if strings.HasPrefix(r.URL.Path, MetadataPath) {
		h.serveMetadata(w, r)
		return
	}
	if isTransfer(r) {
		if err := h.transfer(w, r); err != nil {
			h.refuseCaller(w, r, err)
		}
		return
	}
	if r.Method == http.MethodPost {
		// The server lifts this once the body has been read.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
	}
	if r.Method == http.MethodGet {
		var done func()
		r, done = h.endable(r)
		defer done()
	}
	if !isStateless(r) {
		release := h.route(w, r, r.Header.Get(mcpSessionHeader))
		if release == nil {
			return
		}
		defer release()
	}
	current, err := h.entryFor(r)
	if err != nil {
		h.refuseCaller(w, r, err)
		return
	}
	defer h.leave(current)
	h.serveEntry(w, r, current)
}

func (h *Handler) serveEntry(w http.ResponseWriter, r *http.Request, current *entry) {
	switch {
	case r.Method == http.MethodDelete:
		current.end(nil)
		<-current.gone
		w.WriteHeader(http.StatusNoContent)
		return
	case current.server == nil:
		refuse(w, errNoMCPSession)
		return
	case r.Method == http.MethodGet:
		defer h.listen(current)()
	}
	body, release, err := h.holdBody(r, current.tenant)
	defer release()
	if err != nil {
		refuse(w, err)
		return
	}
	if h.options.Replicas != nil && !current.isMCPSession() {
		method, handle := peek(body)
		var done func()
		if method == "subscriptions/listen" {
			r, done = h.endable(r)
		} else if done = h.route(w, r, handle); done == nil {
			return
		}
		defer done()
	}
	if r.Method == http.MethodPost && current.answering.TryAcquire(1) {
		defer current.answering.Release(1)
	}
	protocol := h.stateless
	if current.isMCPSession() {
		protocol = h.stateful
	}
	w = &heldAnswer{ResponseWriter: w, request: r, hold: func(bytes int64) (func(), error) {
		return h.options.Hold(current.tenant, bytes)
	}}
	protocol.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), serverKey{}, current.server.Server)))
}

// entryFor enters a request's MCP session or its caller's shared server, or opens one.
func (h *Handler) entryFor(r *http.Request) (*entry, error) {
	from, err := h.callerOf(r)
	if err != nil {
		return nil, err
	}
	id := r.Header.Get(mcpSessionHeader)
	shared := isStateless(r)
	switch {
	case shared:
		current, err := h.enterAs(r.Context(), from, from.sharedID(), maxCallerRequests)
		if !errors.Is(err, errNoMCPSession) {
			return current, err
		}
	case id != "":
		current, err := h.enterAs(r.Context(), from, id, maxConversationRequests)
		if errors.Is(err, fault.QueueFull) && endsWork(r) {
			return h.enter(id, from, math.MaxInt)
		}
		return current, err
	}
	status, err := from.daemon.Status.GetStatus(r.Context(), &skilldv1.GetStatusRequest{})
	if err != nil {
		return nil, err
	}
	if r.Method != http.MethodPost {
		return nil, fault.New(fault.InvalidArgument,
			"this is an MCP endpoint: POST an initialize request, and then send its %s", mcpSessionHeader)
	}
	from.tenant, from.user = status.GetCaller().GetTenant(), status.GetCaller().GetUser()
	return h.open(from, shared, nil)
}

// isStateless reports whether a request is served with no MCP session. A client that knows both ways
// probes with server/discover, and opens an MCP session if that is declined. So the probe is declined
// unless the URL asks for handles: a program that passes none would lose its files between calls.
func isStateless(r *http.Request) bool {
	declined := r.Header.Get(methodHeader) == "server/discover" && !r.URL.Query().Has("handles")
	return !declined && r.Method == http.MethodPost && r.Header.Get(versionHeader) >= firstStatelessVersion
}

// callerOf reads a request's credentials and URL. It leaves the tenant and the user unknown.
func (h *Handler) callerOf(r *http.Request) (from caller, err error) {
	from = h.identify(r)
	from.options.Version, from.filesURL = h.options.Version, filesURLOf(r)
	if from.options.Budget, err = strconv.Atoi(cmp.Or(r.URL.Query().Get("budget"), "0")); err != nil {
		return from, fault.New(fault.InvalidArgument,
			"the URL's budget is not a number of tokens: write it as ?budget=1000")
	}
	if from.options.Wait, err = time.ParseDuration(cmp.Or(r.URL.Query().Get("wait"), "0")); err != nil {
		return from, fault.New(fault.InvalidArgument, "the URL's wait is not a length of time: write it as ?wait=50s")
	}
	return from, nil
}

// enterAs is enterAnywhere, once the caller's credentials have been checked.
func (h *Handler) enterAs(ctx context.Context, from caller, id string, maxRequests int) (*entry, error) {
	if err := from.check(ctx); err != nil {
		return nil, err
	}
	return h.enterAnywhere(ctx, id, from, maxRequests)
}

// check refuses a caller whose credentials are not good.
func (c caller) check(ctx context.Context) error {
	// This is the cheapest call that checks credentials. A request that is past its rate
	// or finds the queue full has passed that check, and may be here to cancel a run.
	_, err := c.daemon.Skills.ListSkills(ctx, &skilldv1.ListSkillsRequest{PageSize: 1})
	if errors.Is(err, fault.RateLimited) || errors.Is(err, fault.QueueFull) {
		return nil
	}
	return err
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
	w.Header().Set("Access-Control-Expose-Headers", mcpSessionHeader+", WWW-Authenticate")
	if r.Method != http.MethodOptions {
		return true
	}
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, PUT, DELETE")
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
	case fault.InvalidArgument, fault.InvalidPath:
		code = http.StatusBadRequest
	case fault.FileNotFound, fault.WorkspaceNotFound:
		code = http.StatusNotFound
	case fault.TooLarge, fault.QuotaExceeded:
		code = http.StatusRequestEntityTooLarge
	case fault.Unauthenticated:
		code = http.StatusUnauthorized
	case fault.ScopeMissing, fault.PolicyDenied:
		code = http.StatusForbidden
	case fault.RateLimited, fault.QueueFull:
		code = http.StatusTooManyRequests
	case fault.RunLost:
		code = http.StatusBadGateway
	}
	if known, ok := errors.AsType[*fault.Error](err); ok && known.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(known.RetryAfter.Seconds()))))
	}
	http.Error(w, err.Error()+" ["+string(reason)+"]", code)
}
