package replica

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/skilld/skilld/internal/plumbing/wait"
)

// A link is a connection between two replicas, with TLS 1.3. Each end proves that it has the key in
// a member's row, so there is no authority, and a replica that has left is trusted no more.

// The protocols that a link can carry, as TLS negotiates them.
const (
	protocolGRPC = "skilld-grpc"
	protocolHTTP = "skilld-http"
)

const (
	linkTimeout = 5 * time.Second
	// pingInterval is how long a link may be silent before it is tested, and how long the test may take.
	pingInterval = 10 * time.Second
	idleLinks    = 16
	idleLinkTime = time.Minute
	acceptPause  = 100 * time.Millisecond

	streamWindowBytes     = 2 << 20
	connectionWindowBytes = 16 << 20
)

var errStranger = errors.New("the other end does not have the key of the replica")

// Member describes a replica.
type Member struct{ ID, Address, Version string }

// Peer is another replica, for as long as it is a member.
type Peer struct {
	Member
	key ed25519.PublicKey
	// present ends when the peer leaves, and every link with it.
	present context.Context
	leave   context.CancelFunc
	web     *http.Transport
	conn    func() (*grpc.ClientConn, error)
}

func (g *Group) newPeer(id string, about advert) *Peer {
	p := &Peer{Member: Member{ID: id, Address: about.Address, Version: about.Version}, key: about.Key}
	p.present, p.leave = context.WithCancel(g.lifetime)
	p.web = &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return g.dial(ctx, p, protocolHTTP) },
		// A body is sent only once the peer asks for it. See Relay.
		ExpectContinueTimeout: maxRouteWait,
		MaxIdleConnsPerHost:   idleLinks, IdleConnTimeout: idleLinkTime, DisableCompression: true,
	}
	p.conn = sync.OnceValues(func() (*grpc.ClientConn, error) {
		retries := backoff.DefaultConfig
		retries.BaseDelay, retries.MaxDelay = minRoutePause, time.Second
		conn, err := grpc.NewClient("passthrough:///replica",
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
				return g.dial(ctx, p, protocolGRPC)
			}),
			grpc.WithTransportCredentials(insecure.NewCredentials()), // The link has TLS already.
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: retries, MinConnectTimeout: linkTimeout}),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: pingInterval}),
			grpc.WithStaticStreamWindowSize(streamWindowBytes), grpc.WithStaticConnWindowSize(connectionWindowBytes),
			grpc.WithDisableRetry())
		if err == nil {
			context.AfterFunc(p.present, func() { conn.Close() })
		}
		return conn, err
	})
	return p
}

// Conn returns the connection on which the peer takes gRPC calls. It closes when the peer leaves.
func (p *Peer) Conn() (*grpc.ClientConn, error) { return p.conn() }

// Calls returns the listener on which the peers' gRPC connections arrive, once they are authenticated.
func (g *Group) Calls() net.Listener { return g.calls }

// newCertificate makes this process's key. Peers check only the key, so the certificate needs no name or
// date.
func newCertificate() (tls.Certificate, ed25519.PublicKey, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return tls.Certificate{}, nil, err
	}
	blank := &x509.Certificate{}
	signed, err := x509.CreateCertificate(rand.Reader, blank, blank, public, private)
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: private}, public, err
}

// tlsConfig serves either end of a link. trusts decides on the key that the other end has proved.
func (g *Group) tlsConfig(trusts func(key any) bool, protocols ...string) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{g.certificate}, MinVersion: tls.VersionTLS13, NextProtos: protocols,
		ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection checks the key itself, in place of a chain.
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !trusts(state.PeerCertificates[0].PublicKey) {
				return errStranger
			}
			return nil
		},
	}
}

func (g *Group) dial(ctx context.Context, to *Peer, protocol string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: g.tlsConfig(func(key any) bool { return to.key.Equal(key) }, protocol)}
	conn, err := dialer.DialContext(ctx, "tcp", to.Address)
	if err != nil {
		return nil, err
	}
	return to.bind(conn), nil
}

func (g *Group) acceptLinks() {
	for {
		conn, err := g.options.Listener.Accept()
		if err == nil {
			g.workers.Go(func() { g.acceptLink(conn) })
		} else if wait.Within(acceptPause, g.lifetime.Done()) {
			return
		}
	}
}

// acceptLink passes a connection to the server of its protocol, if it comes from a member.
func (g *Group) acceptLink(raw net.Conn) {
	var from *Peer
	conn := tls.Server(raw, g.tlsConfig(func(key any) bool {
		from = g.findPeer(func(peer *Peer) bool { return peer.key.Equal(key) })
		return from != nil
	}, protocolGRPC, protocolHTTP))
	ctx, cancel := context.WithTimeout(g.lifetime, linkTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		g.options.Log.Debug("a connection to replicas.listen was refused", zap.Error(err))
		raw.Close()
		return
	}
	server := g.requests
	if conn.ConnectionState().NegotiatedProtocol == protocolGRPC {
		server = g.calls
	}
	select {
	case server.conns <- from.bind(conn):
	case <-server.closed:
		raw.Close()
	}
}

// link is a connection that closes when its peer leaves. That ends the calls to a host that has
// stopped answering.
type link struct {
	net.Conn
	unbind func() bool
}

func (p *Peer) bind(conn net.Conn) net.Conn {
	return link{conn, context.AfterFunc(p.present, func() { conn.Close() })}
}

func (l link) Close() error {
	l.unbind()
	return l.Conn.Close()
}

// handoff is a listener for connections that were accepted elsewhere.
type handoff struct {
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	close   sync.Once
}

func newHandoff(address net.Addr) *handoff {
	return &handoff{address: address, conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (h *handoff) Addr() net.Addr { return h.address }

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error {
	h.close.Do(func() { close(h.closed) })
	return nil
}
