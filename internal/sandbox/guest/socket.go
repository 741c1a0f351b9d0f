package guest

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// socket is the little of package net that the init needs.
type socket struct {
	*os.File
	raw syscall.RawConn
}

const socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

func newSocket(fd int) (*socket, error) {
	file := os.NewFile(uintptr(fd), "socket")
	raw, err := file.SyscallConn()
	return &socket{file, raw}, err
}

// newConnection turns off Nagle's algorithm, as package net does. It would hold the second of two
// small writes for the 40 ms by which the script's side may delay acknowledging the first.
func newConnection(fd int) (*socket, error) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // it works without, if slower
	return newSocket(fd)
}

// listen binds a socket of kind SOCK_STREAM or SOCK_DGRAM to an IPv4 address.
func listen(kind int, address netip.AddrPort) (*socket, error) {
	fd, err := unix.Socket(unix.AF_INET, kind|socketFlags, 0)
	if err != nil {
		return nil, err
	}
	err = unix.Bind(fd, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())})
	if err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("listen on %s: %w", address, err), unix.Close(fd))
	}
	return newSocket(fd)
}

// dial connects to a port on loopback. A server for "localhost" may listen on either version of IP.
func dial(port uint16) (conn *socket, err error) {
	for _, target := range []struct {
		family  int
		address unix.Sockaddr
	}{
		{unix.AF_INET, &unix.SockaddrInet4{Addr: loopback().As4(), Port: int(port)}},
		{unix.AF_INET6, &unix.SockaddrInet6{Addr: netip.IPv6Loopback().As16(), Port: int(port)}},
	} {
		var fd int
		if fd, err = unix.Socket(target.family, unix.SOCK_STREAM|socketFlags, 0); err != nil {
			continue
		}
		if conn, err = newConnection(fd); err == nil {
			if err = conn.connect(target.address); err == nil {
				return conn, nil
			}
		}
		_ = conn.Close()
	}
	return nil, err
}

func (s *socket) connect(address unix.Sockaddr) error {
	const timeout = 10 * time.Second // a server's backlog is full
	_ = s.SetWriteDeadline(time.Now().Add(timeout))
	var failure error
	err := s.raw.Write(func(fd uintptr) bool {
		// Asked again, connect says how the first attempt ended.
		if failure = unix.Connect(int(fd), address); errors.Is(failure, unix.EISCONN) {
			failure = nil
		}
		return !errors.Is(failure, unix.EINPROGRESS) && !errors.Is(failure, unix.EALREADY)
	})
	return errors.Join(err, failure, s.SetWriteDeadline(time.Time{}))
}

// whenReadable calls try until it stops failing with EAGAIN.
func (s *socket) whenReadable(try func(fd int) error) error {
	var failure error
	err := s.raw.Read(func(fd uintptr) bool {
		failure = try(int(fd))
		return !errors.Is(failure, unix.EAGAIN)
	})
	return errors.Join(err, failure)
}

// now calls do without waiting for the socket.
func (s *socket) now(do func(fd int) error) error {
	var failure error
	err := s.raw.Control(func(fd uintptr) { failure = do(int(fd)) })
	return errors.Join(err, failure)
}

// accept takes a connection by way of when, which is whenReadable or now.
func accept(when func(func(fd int) error) error) (*socket, error) {
	var accepted int
	err := when(func(fd int) (err error) {
		accepted, _, err = unix.Accept4(fd, socketFlags)
		return err
	})
	if err != nil {
		return nil, err
	}
	return newConnection(accepted)
}

// CloseWrite sends the end of the data.
func (s *socket) CloseWrite() error {
	return s.now(func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
}

// resetOnClose chooses whether Close aborts the connection or ends it cleanly.
func (s *socket) resetOnClose(reset bool) {
	var linger unix.Linger
	if reset {
		linger.Onoff = 1
	}
	_ = s.now(func(fd int) error { return unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &linger) })
}
