package mcpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	sdkauth "github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"google.golang.org/grpc"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
)

// MetadataPath, followed by an endpoint's path, is where a host learns how to sign in for it (RFC 9728).
const MetadataPath = "/.well-known/oauth-protected-resource"

// serveMetadata takes the daemon's address from the request, as filesURLOf does.
func (h *Handler) serveMetadata(w http.ResponseWriter, r *http.Request) {
	issuers, scopes := h.options.SignIn()
	if len(issuers) == 0 {
		http.Error(w, "this daemon offers no sign-in: ask the operator for a token", http.StatusNotFound)
		return
	}
	sdkauth.ProtectedResourceMetadataHandler(&oauthex.ProtectedResourceMetadata{
		Resource: originOf(r) + strings.TrimPrefix(r.URL.RequestURI(), MetadataPath), ResourceName: "skilld",
		AuthorizationServers: issuers, ScopesSupported: scopes, BearerMethodsSupported: []string{"header"},
	}).ServeHTTP(w, r)
}

// refuseCaller is refuse for an error that may be about the credentials. It then says how to get some.
func (h *Handler) refuseCaller(w http.ResponseWriter, r *http.Request, err error) {
	if errors.Is(err, fault.Unauthenticated) {
		w.Header().Set("WWW-Authenticate", h.challenge(r))
	}
	// A client drops its whole MCP session if its stream of notifications is refused, but reopens a stream
	// that merely ends. So after a temporary failure the stream is accepted, and ended at once.
	passing := errors.Is(err, fault.StoreUnavailable) || errors.Is(err, fault.DaemonUnreachable) ||
		errors.Is(err, fault.ShuttingDown) || r.Context().Err() != nil
	if passing && r.Method == http.MethodGet && r.Header.Get(mcpSessionHeader) != "" && !isTransfer(r) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "retry: %d\n\n", reconnectDelay.Milliseconds())
		return
	}
	refuse(w, err)
}

func (h *Handler) challenge(r *http.Request) string {
	issuers, scopes := h.options.SignIn()
	if len(issuers) == 0 {
		return "Bearer"
	}
	metadata := originOf(r) + MetadataPath
	if r.URL.Path != "/" {
		metadata += "/mcp"
	}
	// A host accepts only metadata that names the very URL that it called.
	if r.URL.RawQuery != "" {
		metadata += "?" + r.URL.RawQuery
	}
	challenge := fmt.Sprintf("Bearer resource_metadata=%q", metadata)
	if len(scopes) > 0 {
		challenge += fmt.Sprintf(", scope=%q", strings.Join(scopes, " "))
	}
	if r.Header.Get("Authorization") != "" {
		challenge += `, error="invalid_token"`
	}
	return challenge
}

// credentials is a connection that calls as a caller's latest request does, so that a conversation
// outlasts the token that began it.
type credentials struct {
	latest atomic.Pointer[grpc.ClientConnInterface]
	// renewed has a value after a request. It is nil unless another token can take this one's place.
	renewed chan struct{}
}

// identify reads a request's credentials, which are not checked yet.
func (h *Handler) identify(r *http.Request) caller {
	connection, key, renewable := h.options.Identify(r)
	c := &credentials{}
	c.latest.Store(&connection)
	if renewable {
		c.renewed = make(chan struct{}, 1)
	}
	return caller{daemon: client.New(c), credentials: c, key: key}
}

// renew takes up the checked credentials of a request that has the same key.
func (c *credentials) renew(from *credentials) {
	c.latest.Store(from.latest.Load())
	select {
	case c.renewed <- struct{}{}:
	default:
	}
}

// awaitRenewal reports whether refused credentials are worth another try. A host refreshes its
// token only when it next calls, which may be long after the old one expired.
func (c *credentials) awaitRenewal(ctx context.Context) bool {
	if c == nil || c.renewed == nil {
		return false
	}
	select {
	case <-c.renewed:
		return true
	case <-ctx.Done():
		return false
	}
}

func (c *credentials) Invoke(
	ctx context.Context, method string, request, response any, options ...grpc.CallOption,
) error {
	return (*c.latest.Load()).Invoke(ctx, method, request, response, options...)
}

func (c *credentials) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return (*c.latest.Load()).NewStream(ctx, desc, method, options...)
}
