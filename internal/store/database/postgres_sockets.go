package database

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// sockets tracks the connections to the server, so that all can be closed when it stops answering.
// That ends every call that waits for it, and keeps the driver from waiting for an orderly shutdown.
type sockets struct {
	mu     sync.Mutex
	open   map[*socket]struct{}
	closed bool
}

type socket struct {
	net.Conn
	among *sockets
}

func (s *sockets) dial(ctx context.Context, network, address string) (net.Conn, error) {
	keepAlive := net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 5}
	conn, err := (&net.Dialer{Timeout: connectTimeout, KeepAliveConfig: keepAlive}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errors.Join(net.ErrClosed, conn.Close())
	}
	if s.open == nil {
		s.open = map[*socket]struct{}{}
	}
	opened := &socket{conn, s}
	s.open[opened] = struct{}{}
	return opened, nil
}

func (s *socket) Close() error {
	s.among.mu.Lock()
	delete(s.among.open, s)
	s.among.mu.Unlock()
	return s.Conn.Close()
}

func (s *sockets) closeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for open := range s.open {
		_ = open.Conn.Close()
	}
	clear(s.open)
}

func (s *sockets) closeForGood() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.closeAll()
}
