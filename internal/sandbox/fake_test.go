package sandbox

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// fakeBackend serves the tests of what real containers cannot show: the pool
// over hours, and an init that misbehaves. sandboxtest.Suite has the rest.
type fakeBackend struct {
	// script is what each init does once it is told to start.
	script func(*protocol.Mux)

	mu       sync.Mutex
	err      error
	attempts int
	running  map[*fakeContainer]bool
	// removals, if set, holds up each removal until it is closed.
	removals chan struct{}
}

type fakeContainer struct {
	net.Conn
	backend *fakeBackend
}

func say(mux *protocol.Mux, messages ...protocol.Message) {
	for _, message := range messages {
		_ = protocol.Send(mux.Control, message)
	}
}

// withPool runs a test on a fake clock, and checks that nothing is left.
func withPool(t *testing.T, options PoolOptions, test func(*testing.T, *Pool, *fakeBackend)) {
	synctest.Test(t, func(t *testing.T) {
		backend := &fakeBackend{running: map[*fakeContainer]bool{}, script: func(mux *protocol.Mux) {
			say(mux, &protocol.Exit{}, &protocol.Collected{}, &protocol.Done{})
		}}
		pool := NewPool(backend, options)
		defer func() {
			if pool.Close(); len(backend.running) > 0 {
				t.Errorf("%d containers are left", len(backend.running))
			}
		}()
		test(t, pool, backend)
	})
}

func (b *fakeBackend) locked(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
}

func (b *fakeBackend) Start(context.Context, Spec) (Container, error) {
	time.Sleep(100 * time.Millisecond)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.attempts++; b.err != nil {
		return nil, b.err
	}
	ours, theirs := net.Pipe()
	mux := protocol.NewMux(theirs, theirs, protocol.Init)
	go mux.Serve(nil)
	go b.playInit(mux)
	container := &fakeContainer{ours, b}
	b.running[container] = true
	return container, nil
}

func (b *fakeBackend) playInit(mux *protocol.Mux) {
	say(mux, &protocol.Hello{Banner: protocol.Banner})
	for {
		message, _ := protocol.Receive(mux.Control, protocol.MaxFromDaemon)
		switch message := message.(type) {
		case nil:
			return
		case *protocol.Entry:
			_, _ = io.CopyN(io.Discard, mux.Control, message.Size)
		case *protocol.WarmUp, *protocol.Sync:
			say(mux, &protocol.Ready{})
		case *protocol.Start:
			b.script(mux)
		}
	}
}

func (*fakeBackend) Check(context.Context) (Info, error)              { return Info{}, nil }
func (*fakeBackend) Revision(context.Context, string) (string, error) { return "id", nil }
func (*fakeBackend) Sweep(context.Context) error                      { return nil }
func (*fakeBackend) Close() error                                     { return nil }

// Discard refuses as an engine does. Tests that call it have one environment.
func (b *fakeBackend) Discard(context.Context, Environment) (err error) {
	b.locked(func() {
		if len(b.running) > 0 {
			err = errors.New("the image is in use")
		}
	})
	return err
}

func (*fakeContainer) Revision() string                   { return "id" }
func (*fakeContainer) Wait(context.Context) (Exit, error) { return Exit{Code: 2}, nil }

func (c *fakeContainer) Remove(context.Context) error {
	if c.backend.removals != nil {
		<-c.backend.removals
	}
	c.backend.locked(func() { delete(c.backend.running, c) })
	return nil
}
