package guest

import (
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

const (
	// drainTimeout is how long the last bytes that a script sent may take to reach the daemon.
	drainTimeout = time.Second
	// acceptPause spaces out attempts while descriptors or memory are short.
	acceptPause = 10 * time.Millisecond
)

// network gives each granted host an address on loopback, and relays the
// connections to it. It decides nothing: the daemon checks every connection.
type network struct {
	mux      *protocol.Mux
	enabled  atomic.Bool
	hostname string
	// sending counts the listeners, and the connections that may have more for the daemon.
	sending sync.WaitGroup

	mu        sync.Mutex
	hosts     map[string]netip.Addr // the zero address for a refused one
	last      netip.Addr            // the address that was given out last
	listeners []*socket
}

func loopback() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// startNetwork serves DNS where a resolver looks when resolv.conf is empty.
func startNetwork(mux *protocol.Mux) (*network, error) {
	server, err := listen(unix.SOCK_DGRAM, netip.AddrPortFrom(loopback(), 53))
	if err != nil {
		return nil, err
	}
	hostname, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	n := &network{
		mux:      mux,
		hostname: hostname,
		hosts:    map[string]netip.Addr{},
		last:     netip.AddrFrom4([4]byte{127, 77, 0, 0}),
	}
	go serveDNS(server, n.resolve)
	return n, nil
}

// begin starts a script's use of the network. Names that were refused are asked about again, so
// that each of a session's commands hears of its own.
func (n *network) begin(enabled bool) {
	n.enabled.Store(enabled)
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.DeleteFunc(n.hosts, func(_ string, address netip.Addr) bool { return !address.IsValid() })
}

// resolve returns a host's address. At a name's first look-up it asks the daemon, and begins to
// listen on the granted ports.
func (n *network) resolve(host string) (netip.Addr, bool) {
	if host == "localhost" || host == n.hostname || strings.HasSuffix(host, ".localhost") {
		return loopback(), true
	}
	n.mu.Lock()
	address, known := n.hosts[host]
	full := len(n.hosts) >= protocol.MaxHosts
	n.mu.Unlock()
	if known || full || !n.enabled.Load() {
		return address, address.IsValid()
	}

	granted, err := n.ask(host)
	n.mu.Lock()
	defer n.mu.Unlock()
	if err == nil && granted.Allowed && n.enabled.Load() {
		n.last = n.last.Next()
		address = n.last
		// The usual ports are served even when not granted, so that the daemon
		// sees the attempt and can name the grant that is missing.
		ports := append(granted.Ports, 22, 80, 443) //nolint:gocritic // granted is not used again
		slices.Sort(ports)
		for _, port := range slices.Compact(ports) {
			n.serve(address, protocol.Dial{Host: host, Port: port})
		}
	}
	n.hosts[host] = address
	return address, address.IsValid()
}

func (n *network) ask(host string) (*protocol.Ports, error) {
	stream, err := n.mux.Open()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	if err := protocol.Send(stream, &protocol.Lookup{Host: host}); err != nil {
		return nil, err
	}
	return protocol.Expect[*protocol.Ports](stream)
}

// serve listens for the script's connections to one host and port. It needs n.mu.
func (n *network) serve(address netip.Addr, target protocol.Dial) {
	listener, err := listen(unix.SOCK_STREAM, netip.AddrPortFrom(address, target.Port))
	if err != nil {
		return // the script itself listens on that port of every address
	}
	n.listeners = append(n.listeners, listener)
	n.sending.Go(func() {
		when, draining := listener.whenReadable, false
		for {
			switch conn, err := accept(when); {
			case err == nil:
				n.relay(conn, target)
			case draining:
				return
			case errors.Is(err, os.ErrDeadlineExceeded):
				when, draining = listener.now, true
			default:
				time.Sleep(acceptPause)
			}
		}
	})
}

// relay waits for a free stream, and then carries the connection in the background.
func (n *network) relay(conn *socket, target protocol.Dial) {
	// A refused or broken connection must not look like one that ended well.
	conn.resetOnClose(true)
	stream, err := n.mux.Open()
	if err != nil || protocol.Send(stream, &target) != nil {
		_ = conn.Close()
		return
	}
	sent := make(chan struct{})
	n.sending.Go(func() {
		defer close(sent)
		protocol.Pump(stream, conn)
	})
	go func() {
		conn.resetOnClose(!protocol.Pump(conn, stream))
		<-sent
		_, _ = conn.Close(), stream.Close()
	}()
}

// drain passes on what the script sent just before it ended.
func (n *network) drain() {
	n.enabled.Store(false)
	n.mu.Lock()
	listeners := n.listeners
	n.mu.Unlock()
	if len(listeners) == 0 {
		return
	}
	for _, listener := range listeners {
		_ = listener.SetReadDeadline(time.Now())
	}
	drained := make(chan struct{})
	go func() {
		n.sending.Wait()
		close(drained)
	}()
	wait.Within(drainTimeout, drained)
}
