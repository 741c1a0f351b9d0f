package grpcapi

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/api/auth/oidc"
	"github.com/skilld/skilld/internal/daemon/telemetry"
)

// This metadata says how the original caller came. Only a server whose Trust forwards believes it.
const (
	// forwardedCertificateKey carries a client certificate that TLS has verified.
	forwardedCertificateKey = "skilld-forwarded-certificate-bin"
	// forwardedLocalKey says that the caller came through a socket that only the operator can open.
	forwardedLocalKey = "skilld-forwarded-local"
)

const inProcessBufferBytes = 256 << 10

// inProcess is the server that the model's tools call, and the connection to it.
// Each of their calls so passes the gate as if their own caller had made it.
type inProcess struct {
	server     *grpc.Server
	connection *grpc.ClientConn
}

func (a *API) startInProcess() (err error) {
	listener := bufconn.Listen(inProcessBufferBytes)
	a.inProcess.connection, err = grpc.NewClient("passthrough:///in-process",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithStaticStreamWindowSize(streamWindowBytes), grpc.WithStaticConnWindowSize(connectionWindowBytes))
	if err != nil {
		return fmt.Errorf("connect the tools: %w", err)
	}
	a.inProcess.server = a.NewServer(trustInProcess, nil)
	// This listener fails only by being closed.
	a.handlers.Go(func() { _ = a.inProcess.server.Serve(listener) })
	return nil
}

func (p inProcess) close() {
	p.connection.Close()
	p.server.Stop()
}

// clientFor returns a client that acts as the caller of an RPC.
func (a *API) clientFor(ctx context.Context) *client.Client {
	c := callOf(ctx)
	conn := a.inProcess.connFor(incoming(ctx), c.certificate, c.local)
	conn.releaseSlot = c.releaseSlot
	return client.New(conn)
}

// ConnForRequest returns a connection that calls with an HTTP request's credentials, which the gate checks
// at each call. key is the same only for the same caller. For a valid JWT, key is made from the identity
// and not from the token, so it stays the same when the token is refreshed; renewable says so.
func (a *API) ConnForRequest(r *http.Request, trust Trust) (_ grpc.ClientConnInterface, key string, renewable bool) {
	var certificate *x509.Certificate
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		certificate = r.TLS.VerifiedChains[0][0]
	}
	conn := a.inProcess.connFor(r.Header.Values, certificate, trust == TrustOperator)
	// This is a plain map, because metadata prints with its values left out.
	who := map[string][]string(conn.credentials.Copy())
	var identity auth.Identity
	if token, ok := bearerToken(who[client.AuthorizationKey]); ok && oidc.IsJWT(token) {
		if _, verified, done, err := a.authenticateJWT(r.Context(), token); err == nil {
			done()
			delete(who, client.AuthorizationKey)
			identity, renewable = verified, true
		}
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %#v", who, identity))
	return conn, string(sum[:]), renewable
}

func incoming(ctx context.Context) (sent func(key string) []string) {
	return func(key string) []string { return metadata.ValueFromIncomingContext(ctx, key) }
}

// connFor returns a connection that acts as a caller, without the operator's rights.
func (p inProcess) connFor(sent func(key string) []string, certificate *x509.Certificate, local bool) callerConn {
	credentials := forwardedCaller(sent, certificate, local)
	credentials.Set(client.UnprivilegedKey, "true")
	return callerConn{connection: p.connection, credentials: credentials}
}

// forwardedCaller passes on the headers that say who a caller is, which sent looks up.
func forwardedCaller(sent func(key string) []string, certificate *x509.Certificate, local bool) metadata.MD {
	credentials := metadata.MD{}
	for _, key := range []string{client.AuthorizationKey, client.TenantKey, client.UserKey, client.UnprivilegedKey} {
		for _, value := range sent(key) {
			credentials.Append(key, printable(value))
		}
	}
	if certificate != nil {
		credentials.Set(forwardedCertificateKey, string(certificate.Raw))
	}
	if local {
		credentials.Set(forwardedLocalKey, "true")
	}
	return credentials
}

// printable replaces what gRPC cannot carry in a header by a comma, which no token, tenant or user
// has. The gate then refuses the value, with its usual message.
func printable(value string) string {
	cleaned := []byte(value[:min(len(value), oidc.MaxTokenBytes+1<<10)])
	for i, b := range cleaned {
		if b < ' ' || b > '~' {
			cleaned[i] = ','
		}
	}
	return string(cleaned)
}

// callerConn is a connection whose calls carry one caller's credentials and trace, and no other metadata.
type callerConn struct {
	connection  *grpc.ClientConn
	credentials metadata.MD
	// releaseSlot gives back the slot of the call that this one acts for. It may be nil.
	releaseSlot func()
}

func (c callerConn) outgoing(ctx context.Context, method string) context.Context {
	if c.releaseSlot != nil && !isBrief(method) {
		c.releaseSlot()
	}
	return telemetry.Forward(metadata.NewOutgoingContext(ctx, c.credentials))
}

func (c callerConn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	return c.connection.Invoke(c.outgoing(ctx, method), method, request, response, options...)
}

func (c callerConn) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return c.connection.NewStream(c.outgoing(ctx, method), desc, method, options...)
}
