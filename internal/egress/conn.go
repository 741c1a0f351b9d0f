package egress

import (
	"bufio"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/skilld/skilld/internal/policy"
)

// conn is a connection to a granted host, as the script's side sees it.
type conn struct {
	net.Conn
	gateway *Gateway
	host    string
	port    uint16

	// These are set when what the script sends is inspected first.
	toInspector *io.PipeWriter
	// responseStart is the first bytes from the server, which tell whether it accepted a WebSocket.
	// answered is closed once they are all there or never will be, and switched then says that it
	// did.
	responseStart []byte
	answered      chan struct{}
	markAnswered  func()
	switched      atomic.Bool
}

// violation is what a script sent that its grant's protocol does not allow.
type violation string

func (v violation) Error() string { return string(v) }

// newInspector sends the script's writes through a check of their protocol. The caller must run the
// function that it returns, on a goroutine of its own.
func (c *conn) newInspector(protocol policy.Protocol) func() {
	var fromScript *io.PipeReader
	fromScript, c.toInspector = io.Pipe()
	c.answered = make(chan struct{})
	c.markAnswered = sync.OnceFunc(func() { close(c.answered) })
	return func() {
		err := c.inspect(fromScript, protocol)
		fromScript.CloseWithError(err)
		if broken, ok := errors.AsType[violation](err); ok {
			_ = c.gateway.refuse(c.host, c.port, Protocol, string(broken))
			c.Close()
		} else {
			// The server may still be answering what it got.
			_ = c.closeUpstreamWrite()
		}
	}
}

func (c *conn) inspect(fromScript io.Reader, protocol policy.Protocol) error {
	script := bufio.NewReaderSize(fromScript, 32<<10)
	first, err := script.Peek(1)
	switch {
	case err != nil:
		return err
	case first[0] == tlsHandshakeRecord && protocol&policy.TLS != 0:
		return c.relayTLS(script)
	case first[0] != tlsHandshakeRecord && protocol&policy.HTTP != 0:
		return c.relayHTTP(script)
	case protocol&policy.TLS != 0:
		return violation("the grant allows only TLS here: grant http:// or tcp:// for anything else")
	default:
		return violation("the grant allows only plain HTTP here: grant tls:// for TLS")
	}
}

func (c *conn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if c.answered != nil && len(c.responseStart) < len(switchingProtocols) {
		missing := len(switchingProtocols) - len(c.responseStart)
		c.responseStart = append(c.responseStart, buffer[:min(n, missing)]...)
		if err != nil || len(c.responseStart) == len(switchingProtocols) {
			c.switched.Store(string(c.responseStart) == switchingProtocols)
			c.markAnswered()
		}
	}
	if overspent := c.spend(n); overspent != nil {
		return 0, overspent
	}
	return n, err
}

func (c *conn) Write(data []byte) (int, error) {
	if err := c.spend(len(data)); err != nil {
		return 0, err
	}
	if c.toInspector != nil {
		return c.toInspector.Write(data)
	}
	return c.Conn.Write(data)
}

// spend counts bytes against the run's traffic, and ends the connection once that is used up or its
// host is no longer granted.
func (c *conn) spend(bytes int) error {
	if protocol, _ := c.gateway.granted(c.host, c.port); protocol == 0 {
		defer c.Close()
		return c.gateway.refuse(c.host, c.port, NotGranted, "its grant was withdrawn")
	}
	if bytes == 0 || c.gateway.bytesLeft.Add(-int64(bytes)) >= 0 {
		return nil
	}
	defer c.Close()
	return c.gateway.refuse(c.host, c.port, OverLimit, c.gateway.outOfBytesReason())
}

// CloseWrite tells the server that the script has no more to send.
func (c *conn) CloseWrite() error {
	if c.toInspector != nil {
		return c.toInspector.Close()
	}
	return c.closeUpstreamWrite()
}

func (c *conn) closeUpstreamWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

func (c *conn) Close() error {
	c.gateway.forget(c)
	if c.toInspector != nil {
		c.toInspector.CloseWithError(net.ErrClosed)
		c.markAnswered()
	}
	return c.Conn.Close()
}
