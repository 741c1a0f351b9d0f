package replica

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
)

const (
	// envelopeHeader has an envelope, as JSON in base64. Only a link's server reads it.
	envelopeHeader = "Skilld-Envelope"
	// stallTimeout ends a relayed request whose caller sends or reads nothing that is due for so long.
	stallTimeout = time.Minute
	// maxHeaderBytes has room for a caller's headers and its certificate.
	maxHeaderBytes = 256 << 10
)

// envelope says what a request over a link is for, and how its caller came to the first replica.
type envelope struct {
	Target
	// Local means through a socket that only the operator can open.
	Local bool `json:"local,omitempty"`
	TLS   bool `json:"tls,omitempty"`
	// Certificate is a client certificate that TLS has verified.
	Certificate []byte `json:"certificate,omitempty"`
}

// fromPeerKey has the resource of a request that a peer sent, and localKey whether its caller was local.
type (
	fromPeerKey struct{}
	localKey    struct{}
)

// Handle registers a handler for callers' requests that peers relay. A request looks as it did to the
// replica that first got it. CameLocally tells whether it came there over the operator's socket.
func (g *Group) Handle(pattern string, handler http.Handler) { g.routes.Handle(pattern, handler) }

// CameLocally reports whether a request was relayed, and if so, whether its caller came through a
// socket that only the operator can open.
func CameLocally(r *http.Request) (local, relayed bool) {
	local, relayed = r.Context().Value(localKey{}).(bool)
	return local, relayed
}

func (g *Group) newHTTPServer() *http.Server {
	debugLog, _ := zap.NewStdLogAt(g.options.Log, zap.DebugLevel) // It fails only for an unknown level.
	return &http.Server{
		Handler: http.HandlerFunc(g.serveHTTP), ErrorLog: debugLog,
		ReadHeaderTimeout: stallTimeout, IdleTimeout: 2 * idleLinkTime, MaxHeaderBytes: maxHeaderBytes,
	}
}

// serveHTTP claims a request's resource before any of its body is read, or else refuses it as misdirected.
func (g *Group) serveHTTP(w http.ResponseWriter, r *http.Request) {
	from, state, err := openEnvelope(r.Header.Get(envelopeHeader))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if from.Resource != "" {
		_, pattern := g.routes.Handler(r)
		release, err := g.Accept(r.Context(), from.Target)
		if err == nil {
			defer release()
		}
		if err != nil || pattern == "" {
			w.WriteHeader(http.StatusMisdirectedRequest)
			return
		}
	}
	ctx := context.WithValue(r.Context(), fromPeerKey{}, from.Resource)
	r = r.WithContext(context.WithValue(ctx, localKey{}, from.Local))
	r.TLS = state
	aborted := true
	defer func() {
		// After a panic the server would wait to read the body, which the peer sends only once it is asked
		// for.
		if aborted {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now())
		}
	}()
	g.routes.ServeHTTP(w, r)
	aborted = false
}

func openEnvelope(header string) (from envelope, _ *tls.ConnectionState, err error) {
	encoded, err := base64.StdEncoding.DecodeString(header)
	if err == nil {
		err = json.Unmarshal(encoded, &from)
	}
	if err != nil || !from.TLS {
		return from, nil, err
	}
	if from.Certificate == nil {
		return from, &tls.ConnectionState{}, nil
	}
	certificate, err := x509.ParseCertificate(from.Certificate)
	return from, &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{certificate}}}, err
}

// StopServing refuses the peers' new HTTP requests, and waits until ctx ends for those in progress.
func (g *Group) StopServing(ctx context.Context) {
	_ = g.server.Shutdown(ctx) // Close ends what is left.
}

func (p *Peer) roundTrip(r *http.Request, from envelope) (*http.Response, error) {
	encoded, err := json.Marshal(from)
	if err != nil {
		return nil, err
	}
	r.Header.Set(envelopeHeader, base64.StdEncoding.EncodeToString(encoded))
	response, err := p.web.RoundTrip(r)
	if err != nil {
		return nil, p.Unreachable(err)
	}
	if response.StatusCode == http.StatusMisdirectedRequest {
		response.Body.Close()
		return nil, ErrElsewhere
	}
	return response, nil
}

// Unreachable returns ErrUnreachable with its cause.
func (p *Peer) Unreachable(cause error) error {
	return fmt.Errorf("%w from %s: %w", ErrUnreachable, p.Address, cause)
}

// Relay sends a caller's request to the peer, and copies the answer to w. Its errors are those that Route
// expects of send, and after one nothing has been written to w. A request without a body may be sent
// twice, and so must be safe to repeat.
func (p *Peer) Relay(w http.ResponseWriter, r *http.Request, target Target, local bool) error {
	from := envelope{Target: target, Local: local, TLS: r.TLS != nil}
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		from.Certificate = r.TLS.VerifiedChains[0][0].Raw
	}
	control := http.NewResponseController(w)
	body := &offeredBody{source: r.Body, control: control}
	sent := r.Clone(r.Context())
	sent.RequestURI, sent.URL.Scheme, sent.URL.Host, sent.Close, sent.Body = "", "http", "replica", false, nil
	sent.Header.Del("Connection")
	if sent.Header.Del("Expect"); r.ContentLength != 0 {
		// The peer asks for the body once it has the resource. Until then, it cannot have done anything.
		sent.Header.Set("Expect", "100-continue")
		sent.Body = io.NopCloser(body)
	}
	response, err := p.roundTrip(sent, from)
	if err != nil && body.withdraw() {
		return err
	} else if err != nil {
		return fault.New(fault.RunLost, "the replica that had this request was lost, and may have carried it out").
			Because(errors.New(err.Error())) // As text, so that Route does not send it again.
	}
	defer response.Body.Close()
	response.Header.Del("Connection")
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	// A stream of events may begin with a long silence.
	_ = control.Flush()
	_, err = io.Copy(iofunc.Writer(func(data []byte) (int, error) {
		_ = control.SetWriteDeadline(time.Now().Add(stallTimeout))
		defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
		n, err := w.Write(data)
		return n, errors.Join(err, control.Flush())
	}), response.Body)
	if err != nil && r.Context().Err() == nil {
		// This breaks the connection, so that the caller cannot take a part of the answer for the whole.
		panic(http.ErrAbortHandler)
	}
	return nil
}

// offeredBody is a request's body, which can be offered to another peer if this one has read none of it.
type offeredBody struct {
	source  io.Reader
	control *http.ResponseController
	// decide runs once, for whichever comes first of the first Read and withdraw.
	decide    sync.Once
	withdrawn bool
}

func (b *offeredBody) Read(data []byte) (int, error) {
	if b.decide.Do(func() {}); b.withdrawn {
		return 0, io.ErrClosedPipe
	}
	_ = b.control.SetReadDeadline(time.Now().Add(stallTimeout))
	defer func() { _ = b.control.SetReadDeadline(time.Time{}) }()
	return b.source.Read(data)
}

// withdraw reports whether the body is still whole, and if so keeps the peer from reading it.
func (b *offeredBody) withdraw() bool {
	b.decide.Do(func() { b.withdrawn = true })
	return b.withdrawn
}
