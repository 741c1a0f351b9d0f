package postgrestest

import (
	"bytes"
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/skilld/skilld/test/kit/expect"
)

// Proxy is a network between one replica and its database, which a test can break.
type Proxy struct {
	// URL is that of the database, by way of the proxy.
	URL string

	// flowing is locked while the network is cut.
	flowing sync.RWMutex
	cut     atomic.Bool
	// breakCommit, if set, is how the next commit is broken.
	breakCommit atomic.Pointer[Loss]
	requests    atomic.Int64
}

// Loss says which way a commit's packet is lost.
type Loss int

// The losses.
const (
	LoseRequest Loss = iota
	LoseAnswer
)

// NewProxy returns a proxy to the database at a URL, which stops with the test.
func NewProxy(t testing.TB, database string) *Proxy {
	t.Helper()
	target, err := url.Parse(database)
	expect.NoError(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	p, server := &Proxy{}, target.Host
	target.Host = listener.Addr().String()
	p.URL = target.String()

	var relays sync.WaitGroup
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() { p.relay(client, server) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		p.Mend()
		relays.Wait()
	})
	return p
}

// Cut holds every packet and tells neither end, as a partition does.
func (p *Proxy) Cut() {
	p.flowing.Lock()
	p.cut.Store(true)
}

// Mend ends a cut, and delivers what was held, however late.
func (p *Proxy) Mend() {
	if p.cut.Swap(false) {
		p.flowing.Unlock()
	}
}

// BreakNextCommit closes the connection of the next COMMIT, before or after the server has it.
func (p *Proxy) BreakNextCommit(loss Loss) { p.breakCommit.Store(&loss) }

// Requests counts the packets that were sent to the server, which is about one for each round trip.
func (p *Proxy) Requests() int64 { return p.requests.Load() }

func (p *Proxy) relay(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address) //nolint:noctx // It is on loopback.
	if err != nil {
		return
	}
	var (
		answering  sync.WaitGroup
		loseAnswer atomic.Bool
	)
	answering.Go(func() {
		p.copy(client, server, func([]byte) bool { return !loseAnswer.Load() })
		client.Close()
	})
	p.copy(server, client, func(packet []byte) bool {
		p.requests.Add(1)
		if !bytes.HasSuffix(packet, []byte("COMMIT\x00")) {
			return true
		}
		loss := p.breakCommit.Swap(nil)
		loseAnswer.Store(loss != nil)
		return loss == nil || *loss == LoseAnswer
	})
	server.Close()
	answering.Wait()
}

// copy relays packets until one end closes, or pass refuses one.
func (p *Proxy) copy(to io.Writer, from io.Reader, pass func(packet []byte) bool) {
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		p.flowing.RLock()
		p.flowing.RUnlock() //nolint:staticcheck // It only waits out a cut.
		if err != nil || !pass(buffer[:n]) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
