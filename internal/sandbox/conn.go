package sandbox

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

const (
	// handshakeTimeout bounds an init's start, and each warm-up.
	handshakeTimeout = 30 * time.Second
	// copyTimeout bounds the copying of a run's files, in each direction.
	copyTimeout = 10 * time.Minute
	// exitTimeout bounds the wait for the back end to say how a lost init ended. A pod's status
	// takes seconds to follow.
	exitTimeout = 15 * time.Second
)

// initConn is the daemon's end of the stream to one container's init.
type initConn struct {
	spec      Spec
	container Container
	mux       *protocol.Mux
	control   *bufio.Writer
	// opened holds the streams that the init has opened, until the relay takes them. It never
	// fills, since the multiplexer allows no more streams than it has room for.
	opened chan *protocol.Stream
	// workspace is what WorkspaceDir holds before a job.
	workspace mirror
	// kept means that the container is a session's.
	kept atomic.Bool
}

func newInitConn(spec Spec, container Container) *initConn {
	mux := protocol.NewMux(container, container, protocol.Daemon)
	return &initConn{
		spec:      spec,
		container: container,
		mux:       mux,
		control:   bufio.NewWriterSize(mux.Control, 64<<10),
		workspace: mirror{dir: WorkspaceDir},
		opened:    make(chan *protocol.Stream, protocol.MaxStreams),
	}
}

// serve reads the stream until it ends.
func (c *initConn) serve() {
	c.mux.Serve(func(stream *protocol.Stream) { c.opened <- stream })
}

func (c *initConn) alive() bool { return c.mux.Err() == nil }

// close unblocks all that uses the stream, and makes the init exit.
func (c *initConn) close() {
	c.mux.Stop()
	_ = c.container.Close() // nothing more can be done for a stream that fails to close
}

// withTimeout calls talk, and closes the stream if that outlasts ctx or the time-out.
func (c *initConn) withTimeout(ctx context.Context, timeout time.Duration, talk func() error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(ctx, c.close)()
	return talk()
}

// handshake waits until the init is ready for a job.
func (c *initConn) handshake(ctx context.Context) error {
	err := c.withTimeout(ctx, handshakeTimeout, func() error {
		hello, err := protocol.Expect[*protocol.Hello](c.mux.Control)
		if err == nil && hello.Banner != protocol.Banner {
			err = protocol.Unexpected(hello)
		}
		return err
	})
	if err == nil {
		return nil
	}
	if exit, waitErr := c.awaitExit(ctx); waitErr == nil && exit.Code != 0 {
		advice := cmp.Or(exit.Advice,
			"check that the image is for the engine's architecture, and that the limits are not too low")
		return fault.New(fault.SandboxUnsupported, "skill-init ended with code %d as it started in image %s (%.200q): %s",
			exit.Code, c.spec.Image, exit.Stderr, advice).Because(err)
	}
	return lostBeforeStart(err)
}

func (c *initConn) awaitExit(ctx context.Context) (Exit, error) {
	ctx, cancel := context.WithTimeout(ctx, exitTimeout)
	defer cancel()
	return c.container.Wait(ctx)
}

func lostBeforeStart(cause error) error {
	return fault.New(fault.EngineUnavailable,
		"the container was lost before the script started: "+
			"check that the container engine is running, and try again").Because(cause)
}

// call sends a message that the init answers with Ready.
func (c *initConn) call(message protocol.Message) error {
	if err := errors.Join(protocol.Send(c.control, message), c.control.Flush()); err != nil {
		return err
	}
	_, err := protocol.Expect[*protocol.Ready](c.mux.Control)
	return err
}

// prepare puts a workspace in place ahead of its run.
func (c *initConn) prepare(ctx context.Context, workspace filetree.Tree) error {
	return c.withTimeout(ctx, copyTimeout, func() error {
		if err := c.update(&c.workspace, workspace); err != nil {
			return err
		}
		return c.call(&protocol.Sync{})
	})
}

// place removes paths from a folder of the container, and then sends entries into it, if walk is
// not nil. Only the init knows exactly what fits, but a tree that is larger than the whole disk
// limit is refused here, unsent.
func (c *initConn) place(dir string, remove []string, walk filetree.Walk) error {
	err := protocol.Send(c.control, &protocol.Place{Dir: dir})
	for i := 0; i < len(remove) && err == nil; i++ {
		err = protocol.Send(c.control, &protocol.Remove{Path: remove[i]})
	}
	if err != nil || walk == nil {
		return err
	}
	room := c.spec.Disk
	return walk(func(entry filetree.Entry, content io.Reader) error {
		entry, err := entry.Clean()
		if err != nil {
			return err
		}
		if room -= entry.Size; room < 0 {
			return c.noSpace(fmt.Sprintf("%s/%.200s", dir, entry.Path))
		}
		return protocol.SendEntry(c.control, entry, content)
	})
}

func (c *initConn) noSpace(where string) error {
	return fault.New(fault.TooLarge,
		"the run's files do not fit its disk limit of %d MiB, a quarter of which the skill may use (%s): "+
			"send less, or raise the memory and disk limits",
		c.spec.Disk>>20, where).With("limit", "disk").With("max", fmt.Sprint(c.spec.Disk))
}
