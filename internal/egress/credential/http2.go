package credential

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"sync"
	"time"
)

const (
	// maxRequests bounds a run's HTTP/2 requests in progress. More wait.
	maxRequests = 128
	// A request that waits keeps its headers, so this bounds the memory of each connection.
	maxStreams = 64
	// These bound what an HTTP/2 server may send ahead of the script's reading.
	streamWindow, connectionWindow = 1 << 20, 4 << 20

	idleTimeout = 90 * time.Second
	// flushDelay is how long a response of known length may wait in a buffer. No other waits at all.
	flushDelay = 20 * time.Millisecond
	copyBytes  = 32 << 10
)

// discardLog keeps a container from filling the daemon's log, and a server's words out of it.
var discardLog = log.New(io.Discard, "", 0)

// serveHTTP2 passes a connection's requests on, in whichever version the server has.
func (c *connection) serveHTTP2(script *tls.Conn) {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	transport := &http.Transport{
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) },
		TLSClientConfig: c.verifying(),
		Protocols:       &protocols, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
		TLSHandshakeTimeout: handshakeTimeout, IdleConnTimeout: idleTimeout, ExpectContinueTimeout: time.Second,
		// A server that has only HTTP/1 takes a connection for each request in progress.
		MaxConnsPerHost: maxRequests / 8, MaxIdleConnsPerHost: maxRequests / 8,
		HTTP2: &http.HTTP2Config{
			MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: connectionWindow,
		},
	}
	defer transport.CloseIdleConnections()

	listener := &oneConnection{conn: script, ended: make(chan struct{})}
	_ = (&http.Server{
		Handler:   http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { c.serveStream(w, r, transport) }),
		Protocols: &protocols, MaxHeaderBytes: maxRequestHeaderBytes, ErrorLog: discardLog,
		ReadHeaderTimeout: idleTimeout, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(listener.ended)
			}
		},
	}).Serve(listener) // it ends only with the connection
}

// serveStream passes one request on.
func (c *connection) serveStream(w http.ResponseWriter, r *http.Request, transport http.RoundTripper) {
	select {
	case c.requests <- struct{}{}:
		defer func() { <-c.requests }()
	case <-r.Context().Done():
		return
	}
	fail := func(w http.ResponseWriter, r *http.Request, err error) {
		if r.Context().Err() == nil {
			status, text := c.refuse(err)
			http.Error(w, text, status)
		}
	}
	uses, mask, err := c.admit(r)
	if err != nil {
		fail(w, r, err)
		return
	}
	r = r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { c.record(uses) },
	}))
	defer mask.coverHeader(w.Header()) // for the trailers
	proxy := httputil.ReverseProxy{
		Transport: transport, FlushInterval: flushDelay, BufferPool: &c.buffers, ErrorLog: discardLog,
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.RawQuery = r.URL.RawQuery // ReverseProxy drops what it cannot parse
			c.rewrite(request.Out)
		},
		ModifyResponse: func(response *http.Response) error {
			c.Reached()
			return maskBody(response, mask)
		},
		ErrorHandler: fail,
	}
	proxy.ServeHTTP(maskedWriter{w, mask}, r)
}

// maskedWriter masks the headers of a response, and of any interim one before it.
type maskedWriter struct {
	http.ResponseWriter
	mask mask
}

func (w maskedWriter) WriteHeader(status int) {
	header := w.Header()
	w.mask.coverHeader(header)
	if _, has := header["Content-Type"]; !has {
		header["Content-Type"] = nil // or one would be guessed
	}
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap lets the response be flushed.
func (w maskedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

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
