package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
)

const tlsHandshakeRecord = 0x16

// relayTLS passes the connection on once its ClientHello has named the granted
// host. What follows is encrypted, and so cannot be checked.
func (c *conn) relayTLS(script io.Reader) error {
	var hello bytes.Buffer
	name, ok := serverName(io.TeeReader(io.LimitReader(script, maxHeadBytes), &hello))
	if !ok {
		return violation("what the script sent is not a TLS hello: grant tcp:// for other protocols")
	}
	if name == "" {
		return violation("the TLS hello names no server: grant tcp:// for such a client")
	}
	if name, _ = canonical(name); name != c.host {
		return violation(fmt.Sprintf("the TLS server name %s is not the granted host", name))
	}
	c.gateway.reached(c.host, c.port)
	_, err := io.Copy(c.Conn, io.MultiReader(&hello, script))
	return err
}

// serverName has crypto/tls read a ClientHello, and stops it there.
func serverName(hello io.Reader) (name string, ok bool) {
	config := &tls.Config{GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
		name, ok = info.ServerName, true
		return nil, errors.ErrUnsupported
	}}
	_ = tls.Server(readOnlyConn{from: hello}, config).Handshake()
	return name, ok
}

// readOnlyConn has the two methods that a handshake calls, and drops its alert.
type readOnlyConn struct {
	net.Conn
	from io.Reader
}

func (c readOnlyConn) Read(buffer []byte) (int, error) { return c.from.Read(buffer) }
func (readOnlyConn) Write(data []byte) (int, error)    { return len(data), nil }
