package egress

import (
	"context"
	"net"
	"sync"

	"github.com/skilld/skilld/internal/egress/credential"
)

// proxied is the script's end of a connection that the credentials' proxy serves.
type proxied struct {
	net.Conn
	// end closes the connections to the server, on which a request may be blocked.
	end func()
}

func (p proxied) Close() error {
	p.end()
	return p.Conn.Close()
}

// CloseWrite ends the requests in progress, as an HTTP server does when its client hangs up.
func (p proxied) CloseWrite() error { return p.Close() }

// newProxied puts the credentials' proxy between the script and the server that c has dialled. The
// caller must run the function that it returns, on a goroutine of its own.
func (c *conn) newProxied(inFull bool) func() {
	g := c.gateway
	// Traffic is counted on the script's side, and so after decompression.
	near, far := net.Pipe()
	dialled := make(chan net.Conn, 1)
	first := c.Conn
	dialled <- first
	ended, end := context.WithCancel(context.Background())
	context.AfterFunc(ended, func() { first.Close() })
	c.Conn = proxied{near, end}
	server := credential.Server{
		Host: c.host, Port: c.port,
		Reached: sync.OnceFunc(func() { g.reached(c.host, c.port) }),
		Refused: func(reason string) { _ = g.refuse(c.host, c.port, Credential, reason) },
		Dial: func(context.Context) (net.Conn, error) {
			select {
			case upstream := <-dialled:
				return upstream, nil
			default:
			}
			more, err := g.connect(ended, c.host, c.port, inFull, nil)
			if err != nil {
				return nil, err
			}
			return uncounted{more.Conn, more, context.AfterFunc(ended, func() { more.Close() })}, nil
		},
	}
	return func() {
		defer end()
		g.options.Credentials.Serve(far, server)
	}
}

// uncounted is a further connection of the proxy's to a server. It counts among the run's
// connections, but its bytes are counted where the script gets them.
type uncounted struct {
	net.Conn
	registered *conn
	unwatch    func() bool
}

func (u uncounted) Close() error {
	u.unwatch()
	return u.registered.Close()
}
