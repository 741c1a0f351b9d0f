package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

const (
	forwardChunkBytes = 64 << 10
	// forwardLinger is how long what was written has to arrive after Close.
	forwardLinger = 5 * time.Second
)

// PortConn is a TCP connection to a port in a session, carried over the API. If it breaks, Read
// returns a [*fault.Error], and not io.EOF.
type PortConn struct {
	// A pipe for each direction gives the stream deadlines, and lets one direction end alone.
	in, out net.Conn
	remote  portAddr
	cancel  context.CancelFunc
	// failure is why the stream ended, unless it ended cleanly.
	failure atomic.Pointer[error]
}

var _ net.Conn = (*PortConn)(nil)

// DialPort connects to a port on a session's loopback. As with [net.Dialer], ctx bounds only the
// attempt, and the connection must be closed.
func (c *Client) DialPort(ctx context.Context, session string, port uint16) (*PortConn, error) {
	lifetime, cancel := context.WithCancel(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, cancel)
	stream, err := c.openPort(lifetime, &skilldv1.ForwardTarget{Session: session, Port: uint32(port)})
	if !detach() {
		err = fault.OfContext(ctx)
	}
	if err != nil {
		cancel()
		return nil, err
	}
	in, received := net.Pipe()
	out, written := net.Pipe()
	conn := &PortConn{in: in, out: out, remote: portAddr(fmt.Sprintf("%s:%d", session, port)), cancel: cancel}
	go sendToPort(stream, written)
	go func() {
		if err := receiveFromPort(stream, received); err != nil {
			conn.failure.Store(&err)
		}
		cancel()
		received.Close()
		written.Close()
	}()
	return conn, nil
}

type portStream = skilldv1.SessionService_ForwardPortClient

func (c *Client) openPort(ctx context.Context, target *skilldv1.ForwardTarget) (portStream, error) {
	stream, err := c.Sessions.ForwardPort(ctx)
	if err != nil {
		return nil, err
	}
	// If this fails, Recv says why.
	_ = stream.Send(&skilldv1.ForwardPortRequest{Part: &skilldv1.ForwardPortRequest_Target{Target: target}})
	if _, err = stream.Recv(); errors.Is(err, io.EOF) {
		err = fault.New(fault.Internal, "the daemon ended the call before it had made the connection")
	}
	return stream, err
}

func sendToPort(stream portStream, from io.Reader) {
	buffer := make([]byte, forwardChunkBytes)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			_ = stream.CloseSend() // It never fails.
			return
		}
		// gRPC may read a message after Send has returned.
		data := &skilldv1.ForwardPortRequest_Data{Data: bytes.Clone(buffer[:n])}
		if stream.Send(&skilldv1.ForwardPortRequest{Part: data}) != nil {
			return // Recv says why.
		}
	}
}

func receiveFromPort(stream portStream, to io.Writer) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if len(message.GetData()) > 0 {
			_, err = to.Write(message.GetData())
		}
		if err != nil {
			return err
		}
	}
}

func (c *PortConn) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	if errors.Is(err, io.EOF) {
		err = c.explain(err)
	}
	return n, err
}

func (c *PortConn) Write(p []byte) (int, error) {
	n, err := c.out.Write(p)
	if errors.Is(err, io.ErrClosedPipe) {
		err = c.explain(err)
	}
	return n, err
}

// explain returns the stream's failure, if it had one, in place of a pipe's error.
func (c *PortConn) explain(err error) error { return *cmp.Or(c.failure.Load(), &err) }

// CloseWrite ends what this side sends. The port's answer can still be read.
func (c *PortConn) CloseWrite() error { return c.out.Close() }

// Close ends the connection. It does not wait: what was written has a few seconds more to arrive.
func (c *PortConn) Close() error {
	time.AfterFunc(forwardLinger, c.cancel)
	return errors.Join(c.out.Close(), c.in.Close())
}

// LocalAddr implements net.Conn. This side has no address of its own.
func (c *PortConn) LocalAddr() net.Addr { return portAddr("") }

// RemoteAddr returns SESSION:PORT.
func (c *PortConn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline implements net.Conn.
func (c *PortConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline implements net.Conn.
func (c *PortConn) SetReadDeadline(t time.Time) error {
	_ = c.in.SetReadDeadline(t) // Only a pipe that has ended refuses, and that never blocks.
	return nil
}

// SetWriteDeadline implements net.Conn.
func (c *PortConn) SetWriteDeadline(t time.Time) error {
	_ = c.out.SetWriteDeadline(t)
	return nil
}

type portAddr string

func (portAddr) Network() string  { return "skilld" }
func (a portAddr) String() string { return string(a) }
