// Package credential lets a script use a secret that it never holds.
//
// The script gets a placeholder. For the hosts that the secret is bound to, a [Proxy] ends the
// script's TLS, puts the value in the placeholder's place, verifies the real server, and masks the
// value in what comes back.
//
// authority.go makes placeholders and certificates, proxy.go serves a connection, and swap.go
// changes a request. response.go passes a response through the mask of mask.go.
package credential

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/skilld/skilld/internal/policy"
)

const (
	// maxRequests bounds a run's requests in progress. More wait.
	maxRequests = 128
	// A request that waits keeps its headers, so these two bound the memory of each connection.
	maxStreams            = 64
	maxRequestHeaderBytes = 32 << 10
	// maxHeaderBytes is a response's.
	maxHeaderBytes = 256 << 10
	// These bound what an HTTP/2 server may send ahead of the script's reading.
	streamWindow, connectionWindow = 1 << 20, 4 << 20
	// maxMasked bounds the values that stay masked, as secrets are replaced during a session.
	maxMasked = 256

	handshakeTimeout = 30 * time.Second
	idleTimeout      = 90 * time.Second
	// flushDelay is how long a response of known length may wait in a buffer. No other waits at all.
	flushDelay = 20 * time.Millisecond
	copyBytes  = 32 << 10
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
	address   string
	transport *http.Transport
}

// dialError marks a failure that Server.Dial has reported.
type dialError struct{ error }

// Serve answers the script's side of a connection, until that ends.
func (p *Proxy) Serve(script net.Conn, server Server) {
	defer script.Close()
	c := &connection{Proxy: p, Server: server, address: net.JoinHostPort(server.Host, strconv.Itoa(int(server.Port)))}
	secure, err := c.handshake(script)
	if err != nil {
		return
	}
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	c.transport = &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := c.Dial(ctx)
			if err != nil {
				return nil, dialError{err}
			}
			return conn, nil
		},
		TLSClientConfig: &tls.Config{RootCAs: p.options.Roots(), MinVersion: tls.VersionTLS12},
		Protocols:       &protocols, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
		TLSHandshakeTimeout: handshakeTimeout, IdleConnTimeout: idleTimeout, ExpectContinueTimeout: time.Second,
		// A script's HTTP/2 connection may need several to a server that has only HTTP/1.
		MaxConnsPerHost: maxRequests / 8, MaxIdleConnsPerHost: maxRequests / 8,
		HTTP2: &http.HTTP2Config{
			MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: connectionWindow,
		},
	}
	defer c.transport.CloseIdleConnections()

	listener := &oneConnection{conn: secure, ended: make(chan struct{})}
	_ = (&http.Server{
		Handler: c, Protocols: &protocols, MaxHeaderBytes: maxRequestHeaderBytes, ErrorLog: discardLog,
		ReadHeaderTimeout: idleTimeout, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(listener.ended)
			}
		},
	}).Serve(listener) // it ends only with the connection
}

// discardLog keeps a container from filling the daemon's log, and a server's words out of it.
var discardLog = log.New(io.Discard, "", 0)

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

// ServeHTTP passes one request on.
func (c *connection) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case c.requests <- struct{}{}:
		defer func() { <-c.requests }()
	case <-r.Context().Done():
		return
	}
	credentials, mask := c.current()
	if err := c.checkRequest(r); err != nil {
		c.refuse(w, http.StatusMisdirectedRequest, err.Error())
		return
	}
	uses, encoded, err := c.swap(r, credentials)
	if err != nil {
		c.refuse(w, http.StatusForbidden, err.Error())
		return
	}
	// A request that gets no verified connection has not used its secret.
	r = r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) {
			for _, use := range uses {
				c.options.Used(use)
			}
		},
	}))
	mask = mask.with(encoded)
	defer mask.coverHeader(w.Header()) // for the trailers
	proxy := httputil.ReverseProxy{
		Transport: c.transport, FlushInterval: flushDelay, BufferPool: &c.buffers, ErrorLog: discardLog,
		Rewrite: c.rewrite, ErrorHandler: c.fail,
		ModifyResponse: func(response *http.Response) error {
			c.Reached()
			return maskBody(response, mask)
		},
	}
	proxy.ServeHTTP(maskedWriter{w, mask}, r)
}

// checkRequest keeps a request from another site at the same address, and from what cannot be masked.
func (c *connection) checkRequest(r *http.Request) error {
	target := url.URL{Host: r.Host}
	name, _ := policy.CanonicalHost(target.Hostname())
	switch port := strconv.Itoa(int(c.Port)); {
	case name != c.Host || cmp.Or(target.Port(), port) != port:
		return errors.New("the request's Host is not the granted host")
	case r.Method == http.MethodConnect || strings.EqualFold(r.Header.Get("Upgrade"), "websocket"):
		return errors.New("this host gets a credential, so it takes no WebSocket or tunnel")
	case r.URL.Opaque != "":
		return errors.New("the request's target is not a path")
	}
	return nil
}

func (c *connection) rewrite(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL.Scheme, out.URL.Host, out.URL.User = "https", c.address, nil
	out.URL.RawQuery = r.In.URL.RawQuery // ReverseProxy drops what it cannot parse
	out.Header.Del("Upgrade")
	out.Header.Del("Connection")
	// Some servers leave such a body unread, and take it for the start of the next request. The script
	// would then choose the method and path that go with that request's credential.
	out.Close = out.ContentLength != 0 && slices.Contains([]string{"GET", "HEAD", "OPTIONS", "TRACE"}, out.Method)
	// Only a response that can be decoded here can be masked.
	if accepted := out.Header.Get("Accept-Encoding"); strings.Contains(accepted, "gzip") && out.Header["Range"] == nil {
		out.Header.Set("Accept-Encoding", "gzip")
	} else {
		out.Header.Set("Accept-Encoding", "identity")
	}
}

// fail answers a request that got no response. It never quotes the error, which may quote the server.
func (c *connection) fail(w http.ResponseWriter, r *http.Request, err error) {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, reported := errors.AsType[dialError](err)
	switch {
	case r.Context().Err() != nil:
	case badCertificate:
		c.refuse(w, http.StatusBadGateway,
			"the server's certificate is not valid for it: for a private authority, the operator sets network.ca_file")
	case errors.Is(err, errUnmaskable):
		c.refuse(w, http.StatusBadGateway, errUnmaskable.Error())
	case reported:
		http.Error(w, "skilld: "+c.Host+": no connection was made", http.StatusBadGateway)
	default:
		c.refuse(w, http.StatusBadGateway, "it is granted, but gave no valid HTTPS response")
	}
}

func (c *connection) refuse(w http.ResponseWriter, status int, reason string) {
	c.Refused(reason)
	http.Error(w, fmt.Sprintf("skilld: %s: %s", c.Host, reason), status)
}

// oneConnection is a listener that yields one connection, and fails once that has ended.
type oneConnection struct {
	conn     net.Conn
	accepted bool
	ended    chan struct{}
}

func (l *oneConnection) Accept() (net.Conn, error) {
	if l.accepted {
		<-l.ended
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.conn, nil
}

func (*oneConnection) Close() error     { return nil }
func (l *oneConnection) Addr() net.Addr { return l.conn.LocalAddr() }

// bufferPool spares each response a new buffer.
type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[copyBytes]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBytes)
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[copyBytes]byte)(buffer)) }
