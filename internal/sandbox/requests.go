package sandbox

import (
	"context"
	"errors"
	"io"
	"math"
	"path"
	"strings"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

const (
	// answerTimeout bounds the init's first answer to a request.
	answerTimeout = 15 * time.Second
	// maxTransfers bounds a session's forwarded connections and reads together. It leaves streams for
	// the requests that end its processes.
	maxTransfers = protocol.MaxStreams - 16
)

type (
	// State describes what runs in a session's container.
	State = protocol.State
	// Process is one that a command left running.
	Process = protocol.Process
	// Read names part of a file, or a folder, by its absolute and clean path.
	Read = protocol.Read
)

// checkedState makes what an init reported safe to store and send. It takes nil too.
func checkedState(reported *State) (state State) {
	if reported == nil {
		return state
	}
	state = *reported
	state.Processes = state.Processes[:min(len(state.Processes), protocol.MaxProcesses)]
	for i := range state.Processes {
		process := &state.Processes[i]
		process.PID = min(process.PID, math.MaxInt32)
		process.Command, process.Output = strings.ToValidUTF8(process.Command, "?"), strings.ToValidUTF8(process.Output, "?")
	}
	return state
}

// ask sends a request on a new stream, and returns the first answer. The stream is closed when ctx
// ends, and the caller must call done. An init that does not answer loses its container. With an
// error, the stream is nil or closed.
func (s *Session) ask(ctx context.Context, request protocol.Message) (
	answer protocol.Message, stream *protocol.Stream, done func(), err error,
) {
	defer time.AfterFunc(answerTimeout, s.conn.close).Stop()
	if stream, err = s.conn.mux.Open(); err != nil {
		return nil, nil, nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = stream.Close() })
	done = func() {
		stop()
		_ = stream.Close()
	}
	if err = protocol.Send(stream, request); err == nil {
		answer, err = protocol.Receive(stream, protocol.MaxFromInit)
	}
	if err != nil {
		done()
		return nil, stream, nil, errors.Join(context.Cause(ctx), err)
	}
	return answer, stream, done, nil
}

func (s *Session) askState(ctx context.Context, request protocol.Message) (State, error) {
	answer, _, done, err := s.ask(ctx, request)
	if err != nil {
		return State{}, err
	}
	defer done()
	state, ok := answer.(*State)
	if !ok {
		return State{}, fault.New(fault.ProcessNotFound, "the session has no such process: list its processes")
	}
	return checkedState(state), nil
}

// Inspect returns what runs now.
func (s *Session) Inspect(ctx context.Context) (State, error) {
	return s.askState(ctx, &protocol.Inspect{})
}

// Kill kills a process and its descendants, or with a pid of zero, every process.
func (s *Session) Kill(ctx context.Context, pid int) (State, error) {
	return s.askState(ctx, &protocol.Kill{PID: pid})
}

// Pause stops or continues every process. A command continues them too.
func (s *Session) Pause(ctx context.Context, paused bool) (State, error) {
	return s.askState(ctx, &protocol.Pause{Paused: paused})
}

// interrupt kills a command's processes. If that fails, so does the command.
func (s *Session) interrupt(ctx context.Context, command int64) {
	if _, _, done, err := s.ask(ctx, &protocol.Interrupt{Command: command}); err == nil {
		done()
	}
}

// transfer is ask for a request whose stream may stay open for long.
func (s *Session) transfer(ctx context.Context, request protocol.Message) (
	protocol.Message, *protocol.Stream, func(), error,
) {
	if s.transfers.Add(1) > maxTransfers {
		s.transfers.Add(-1)
		return nil, nil, nil, fault.New(fault.QueueFull,
			"the session has %d connections and reads open: close some", maxTransfers).Retry(time.Second)
	}
	answer, stream, done, err := s.ask(ctx, request)
	// A stream counts against MaxStreams until the init has closed it too.
	uncount := func() {
		if stream != nil {
			select {
			case <-stream.Abandoned():
			case <-s.Ended():
			}
		}
		s.transfers.Add(-1)
	}
	if err != nil {
		go uncount()
		return nil, nil, nil, err
	}
	return answer, stream, func() { done(); go uncount() }, nil
}

// ErrReset is what a Conn gives if it ends otherwise than by the server's closing it.
var ErrReset = protocol.ErrClosed

// Conn is a connection to a port in a session.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Dial connects to a port on the container's loopback, and passes the connection to use.
func (s *Session) Dial(ctx context.Context, port uint16, use func(Conn) error) error {
	answer, stream, done, err := s.transfer(ctx, &protocol.Dial{Port: port})
	if err != nil {
		return err
	}
	defer done()
	if _, connected := answer.(*protocol.Ready); !connected {
		return PortClosed(port)
	}
	return use(stream)
}

// PortClosed is the refusal of a connection to a session's port.
func PortClosed(port uint16) error {
	return fault.New(fault.PortClosed,
		"nothing in the session listens on port %d: start the server there, in the background", port)
}

// FileMissing is the refusal of a read in a session.
func FileMissing(name string) error {
	return fault.New(fault.FileNotFound, "the session has no %.200q that can be read: list its folder", name)
}

// Read passes an entry to visit with the bytes that were asked for, and then a folder's children
// with none. Their paths lack the first slash.
func (s *Session) Read(ctx context.Context, request Read, visit filetree.Visit) error {
	answer, stream, done, err := s.transfer(ctx, &request)
	if err != nil {
		return err
	}
	defer done()
	entry, found := answer.(*protocol.Entry)
	if !found || "/"+entry.Path != request.Path {
		return FileMissing(request.Path)
	}
	_, length := request.Span(entry.Size)
	if err := visit(entry.Entry, io.LimitReader(stream, length)); err != nil || entry.Kind != filetree.Dir {
		return err
	}
	for range protocol.MaxChildren {
		message, err := protocol.Receive(stream, protocol.MaxFromInit)
		child, isChild := message.(*protocol.Entry)
		if !isChild || path.Dir(child.Path) != entry.Path {
			return err
		}
		if err := visit(child.Entry, nil); err != nil {
			return err
		}
	}
	return nil
}
