// Package credential lets a script use a secret that it never holds.
//
// The script gets a placeholder. For the hosts that the secret is bound to, a [Proxy] ends the
// script's TLS, puts the value in the placeholder's place, verifies the real server, and masks the
// value in what comes back.
//
// authority.go makes placeholders and certificates. proxy.go takes a connection, which http1.go or
// http2.go carries. Both put each request through request.go and swap.go, and each response through
// response.go and mask.go. refusal.go answers in the server's place.
package credential

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/skilld/skilld/internal/policy"
)

const (
	maxRequestHeaderBytes = 32 << 10
	// maxHeaderBytes is a response's.
	maxHeaderBytes = 256 << 10
	// maxMasked bounds the values that stay masked, as secrets are replaced during a session.
	maxMasked = 256

	handshakeTimeout = 30 * time.Second
)

// Credential is a binding with its secret's value.
type Credential struct {
	policy.Binding
	Value string
}

// Use is one request that was sent with a secret.
type Use struct {
	Secret string
	// Address is HOST:PORT.
	Address string
	// Method and Path are the script's own text. Path has no query.
	Method, Path string
}

// Options configure one run's proxy.
type Options struct {
	Authority *Authority
	// Credentials is asked for each connection and request, so that one can be withdrawn.
	Credentials func() []Credential
	// Roots returns the authorities of real servers. Nil, from it, means the system's.
	Roots func() *x509.CertPool
	// Used is told of each use, before the request is sent.
	Used func(Use)
}

// Proxy serves one run's connections to the hosts that have credentials. It is safe for concurrent use.
type Proxy struct {
	options  Options
	requests chan struct{}
	buffers  bufferPool

	mu     sync.Mutex
	values []string
	mask   mask
}

// NewProxy returns a proxy, which has no goroutine of its own.
func NewProxy(options Options) *Proxy {
	return &Proxy{options: options, requests: make(chan struct{}, maxRequests)}
}

// Covers reports whether connections to a host and port must go through Serve.
func (p *Proxy) Covers(host string, port uint16) bool {
	return slices.ContainsFunc(p.options.Credentials(), func(c Credential) bool { return c.Covers(host, port) })
}

// current returns the credentials in force, and a mask of their values and of earlier ones.
func (p *Proxy) current() ([]Credential, mask) {
	credentials := p.options.Credentials()
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.ContainsFunc(credentials, func(c Credential) bool { return !slices.Contains(p.values, c.Value) }) {
		// Those in force go last, so that only replaced values are ever dropped.
		for _, c := range credentials {
			p.values = append(slices.DeleteFunc(p.values, func(v string) bool { return v == c.Value }), c.Value)
		}
		p.values = p.values[max(len(p.values)-maxMasked-len(credentials), 0):]
		p.mask = newMask(p.values)
	}
	return credentials, p.mask
}

// Server is the real server of one connection.
type Server struct {
	Host string
	Port uint16
	// Dial connects to it, within the run's limits. It reports its own failures.
	Dial func(context.Context) (net.Conn, error)
	// Reached is told of each response, and Refused of each reason why there is none.
	Reached func()
	Refused func(reason string)
}

// connection is one connection of the script's, with those to the server that its requests need.
type connection struct {
	*Proxy
	Server
	address string
}

// Serve answers the script's side of a connection, until that ends.
func (p *Proxy) Serve(script net.Conn, server Server) {
	defer script.Close()
	c := &connection{Proxy: p, Server: server, address: net.JoinHostPort(server.Host, strconv.Itoa(int(server.Port)))}
	switch secure, err := c.handshake(script); {
	case err != nil:
	case secure.ConnectionState().NegotiatedProtocol == "h2":
		c.serveHTTP2(secure)
	default:
		c.serveHTTP1(secure)
	}
}

func (c *connection) handshake(script net.Conn) (*tls.Conn, error) {
	why := "this host gets a credential, so it takes only HTTPS"
	secure := tls.Server(script, &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if name, _ := policy.CanonicalHost(hello.ServerName); name != c.Host {
				why = "the TLS server name is not the granted host"
				return nil, errors.ErrUnsupported
			}
			why = "the client did not accept the run's certificate: have it trust the file that $SSL_CERT_FILE names"
			return c.options.Authority.certify(c.Host)
		},
	})
	// There is no deadline, since some clients open a connection long before they use it, if they ever do.
	err := secure.Handshake()
	unused := errors.Is(err, io.EOF) && secure.ConnectionState().Version == 0
	if err != nil && !unused && !errors.Is(err, io.ErrClosedPipe) {
		c.Refused(why)
	}
	return secure, err
}

// verifying returns the settings of a connection to the real server.
func (c *connection) verifying() *tls.Config {
	return &tls.Config{ServerName: c.Host, RootCAs: c.options.Roots(), MinVersion: tls.VersionTLS12}
}
