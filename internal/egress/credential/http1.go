package credential

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"github.com/skilld/skilld/internal/egress/http1"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
)

// These are what ReverseProxy keeps from passing, so both versions of HTTP send the same.
var (
	hopByHop = []string{
		"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "Te", "Trailer",
		"Upgrade",
	}
	forwarding = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}
)

// pair is a script's HTTP/1 connection, and the one to the server that lasts as long.
//
// One goroutine waits on each, as for a host with no credential. net/http's server and client would
// hand each request between several more, which costs more than all the work that is done on it.
type pair struct {
	*connection
	script *tls.Conn
	// server is set at the first request.
	server    *tls.Conn
	answering sync.WaitGroup

	// idle has a token while no response is due, and is closed once none can come. A request takes the
	// token, so that requests are never pipelined, and goes into due.
	idle chan struct{}
	due  chan *exchange
}

// exchange is a request on its way.
type exchange struct {
	request *http.Request
	mask    mask
	// sending says that the script has more of the body to send.
	sending atomic.Bool
}

func (c *connection) serveHTTP1(script *tls.Conn) {
	p := &pair{connection: c, script: script, idle: make(chan struct{}, 1), due: make(chan *exchange, 1)}
	p.idle <- struct{}{}
	if err := p.passRequests(); err != nil {
		p.answer(err)
	}
	// Hanging up on a script that still sends would reset its connection, and lose it the response.
	_, _ = io.Copy(io.Discard, script)
	script.NetConn().Close()
	if p.server != nil {
		p.server.Close()
	}
	p.answering.Wait()
}

// passRequests returns once no more can be sent. With an error, the script is owed an answer.
func (p *pair) passRequests() error {
	toServer := iofunc.Writer(func(data []byte) (int, error) { return p.server.Write(data) })
	requests := http1.NewFlow(p.script, toServer, maxRequestHeaderBytes)
	for requests.Await() == nil {
		request, err := requests.ReadRequest()
		if errors.Is(err, http1.ErrCutShort) {
			return nil
		}
		if _, open := <-p.idle; !open {
			return nil
		}
		switch {
		case errors.Is(err, http1.ErrHeadTooLarge):
			return refusal{http.StatusRequestHeaderFieldsTooLarge, "the request's headers are too large"}
		case err != nil || request.Proto != "HTTP/1.1" && request.Proto != "HTTP/1.0":
			return refusal{http.StatusBadRequest, "this host gets a credential, so it takes only HTTP requests"}
		}
		uses, mask, err := p.admit(request)
		if err != nil {
			return err
		}
		first := p.server == nil
		if first {
			if p.server, err = p.connect(); err != nil {
				return err
			}
		}
		p.record(uses)
		next := p.newExchange(request, mask)
		p.due <- next
		if first {
			p.answering.Go(p.passResponses)
		}
		if requests.WriteRequest(next.request) != nil {
			// The server must not wait for the rest, but may have answered already.
			_ = p.server.CloseWrite()
			return nil
		}
	}
	return nil
}

func (p *pair) connect() (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	conn, err := p.dial(ctx)
	if err != nil {
		return nil, err
	}
	config := p.verifying()
	config.NextProtos = []string{"http/1.1"}
	server := tls.Client(conn, config)
	if err := server.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return server, nil
}

func (p *pair) newExchange(request *http.Request, mask mask) *exchange {
	// Trailers arrive in the original, and so are not sent: nothing has checked them.
	out := new(*request)
	out.Trailer = nil
	takesTrailers := httpguts.HeaderValuesContainsToken(out.Header["Te"], "trailers")
	dropHopByHop(out.Header)
	for _, name := range forwarding {
		delete(out.Header, name)
	}
	if takesTrailers {
		out.Header.Set("Te", "trailers")
	}
	p.rewrite(out)
	if out.Close = out.Close || !out.ProtoAtLeast(1, 1); out.Close {
		out.Header.Set("Connection", "close")
	}

	e := &exchange{request: out, mask: mask}
	e.sending.Store(out.ContentLength != 0)
	out.Body = atEnd(request.Body, func() { e.sending.Store(false) })
	return e
}

// passResponses ends the script's connection when the server ends its own.
func (p *pair) passResponses() {
	defer func() {
		select {
		case <-p.idle:
		default:
		}
		close(p.idle)
		p.server.Close()
		p.endResponses()
	}()
	responses := http1.NewFlow(p.server, p.script, maxHeaderBytes)
	for first := true; ; first = false {
		// A client knows what to do when a kept connection ends, so only a new one's end is explained.
		if err := responses.Await(); err != nil && !first {
			return
		}
		select {
		case due := <-p.due:
			if !p.passResponse(responses, due) {
				return
			}
			p.idle <- struct{}{}
		default:
			return // what nobody asked for must not answer the next request
		}
	}
}

// passResponse reports whether the connections can take another request.
func (p *pair) passResponse(responses *http1.Flow, e *exchange) bool {
	// The body is never closed, since that would read all that is left of it.
	response, err := readFinalResponse(responses, e)
	if err != nil {
		p.answer(err)
		return false
	}
	p.Reached()
	raw := response.Body
	if err := maskBody(response, e.mask); err != nil {
		p.answer(err)
		return false
	}
	// A server that answers before the end of a body may take the rest for a request.
	keep := !e.request.Close && !response.Close && !e.sending.Load()
	lifetime := response.Header["Keep-Alive"]
	dropHopByHop(response.Header)
	if keep {
		response.Header["Keep-Alive"] = lifetime // the two connections end together
	} else {
		response.Header.Set("Connection", "close")
	}
	e.mask.coverHeader(response.Header)
	response.Body = atEnd(response.Body, func() {
		// A decompressor may stop short of the body's end, and so of the trailers.
		if _, err := io.CopyN(io.Discard, raw, 1); !errors.Is(err, io.EOF) {
			keep = false
		}
		e.mask.coverHeader(response.Trailer)
	})
	if responses.WriteResponse(response) != nil {
		p.script.NetConn().Close() // TLS's own farewell would say that the body is whole
		return false
	}
	return keep
}

// readFinalResponse passes on the interim responses that come before it.
func readFinalResponse(responses *http1.Flow, e *exchange) (*http.Response, error) {
	for {
		response, err := responses.ReadResponse(e.request)
		if err != nil || response.StatusCode/100 != 1 || response.StatusCode == http.StatusSwitchingProtocols {
			return response, err
		}
		e.mask.coverHeader(response.Header)
		if err := responses.WriteResponse(response); err != nil {
			return nil, err
		}
	}
}

// answer tells the script why it gets no response, and that no more follows.
func (p *pair) answer(err error) {
	if errors.Is(err, net.ErrClosed) || errors.Is(err, io.ErrClosedPipe) {
		return // the script has hung up, or its run has ended
	}
	status, text := p.refuse(err)
	_ = (&http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Close: true,
		Header: http.Header{"Content-Type": {"text/plain; charset=utf-8"}},
		Body:   io.NopCloser(strings.NewReader(text + "\n")), ContentLength: int64(len(text) + 1),
	}).Write(p.script)
	p.endResponses()
}

// endResponses tells the script that no more comes. TLS gives that up if the script is slow to read.
func (p *pair) endResponses() {
	if p.script.CloseWrite() != nil {
		p.script.NetConn().Close()
	}
}

// dropHopByHop removes the headers that speak of one connection.
func dropHopByHop(header http.Header) {
	for _, names := range header["Connection"] {
		for name := range strings.SplitSeq(names, ",") {
			header.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopByHop {
		delete(header, name)
	}
}

// atEnd returns a body that calls ended as it returns io.EOF.
func atEnd(body io.Reader, ended func()) io.ReadCloser {
	return io.NopCloser(iofunc.Reader(func(buffer []byte) (int, error) {
		n, err := body.Read(buffer)
		if errors.Is(err, io.EOF) {
			ended()
		}
		return n, err
	}))
}
