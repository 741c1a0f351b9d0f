package sandboxtest

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/skilld/skilld/internal/sandbox/protocol"
	"github.com/skilld/skilld/test/kit/machinetest"
)

// Proxy is a unix socket in front of the engine. Use it from one goroutine.
type Proxy struct {
	t              testing.TB
	socket, engine string
	cut            context.CancelFunc
	workers        sync.WaitGroup
}

// NewProxy returns a working proxy, which ends with the test.
func NewProxy(t testing.TB) *Proxy {
	t.Helper()
	engine, ok := strings.CutPrefix(cmp.Or(os.Getenv("DOCKER_HOST"), "unix:///var/run/docker.sock"), "unix://")
	if !ok {
		machinetest.Need(t, errors.New("this test needs an engine on a unix socket"))
	}
	p := &Proxy{t: t, socket: filepath.Join(SocketDir(t), "engine.sock"), engine: engine}
	t.Cleanup(p.Cut)
	p.Restore()
	return p
}

// Host returns the proxy's address, in the form of DOCKER_HOST.
func (p *Proxy) Host() string { return "unix://" + p.socket }

// Cut breaks every connection and refuses new ones.
func (p *Proxy) Cut() {
	if p.cut != nil {
		p.cut()
		p.cut = nil
	}
	p.workers.Wait()
}

// Restore accepts connections again after Cut.
func (p *Proxy) Restore() {
	p.t.Helper()
	listener, err := net.Listen("unix", p.socket)
	if err != nil {
		p.t.Fatal(err)
	}
	var ctx context.Context
	ctx, p.cut = context.WithCancel(context.Background())
	p.workers.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
	})
	p.workers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			p.workers.Go(func() { Relay(ctx, conn, "unix", p.engine) })
		}
	})
}

// Relay joins a client to a server, until they are done or ctx ends.
func Relay(ctx context.Context, client net.Conn, network, address string) {
	defer client.Close()
	server, err := net.Dial(network, address)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _, _ = client.Close(), server.Close() })()
	var back sync.WaitGroup
	back.Go(func() { protocol.Pump(client, server) })
	protocol.Pump(server, client)
	back.Wait()
}
