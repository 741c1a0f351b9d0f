// Package protocol is what the daemon and the init say to each other over a container's one stream.
//
// mux.go and stream.go multiplex many streams over it, each with its own flow control. message.go
// and session.go list the messages on them, and codec.go encodes those. budget.go and skipped.go bound what a run
// may report.
//
// The init links this package and must stay static, so it cannot import net, as yamux does. Every
// size that the other side states is checked before it is used.
package protocol

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
)

// A frame is a kind (1 byte), a stream (4) and a count (4), then that many
// bytes if it is data.
const (
	frameData   = iota + 1
	frameCredit // the sender may send count more bytes
	frameOpen
	frameEndWrite // no more data comes
	frameClose    // no more data comes, and none is read

	headerBytes = 9
	maxPayload  = 256 << 10
	// readAhead holds a small run's whole job. Larger payloads are read past it.
	readAhead = 16 << 10
	// window bounds the bytes of one stream that are sent and not yet read, so
	// a stream that nobody reads holds up no other.
	window = 512 << 10
	// bulkWindow is for the streams that carry files, stdin and stdout. It covers the
	// round trip through a busy engine.
	bulkWindow = 2 << 20
)

// The streams that are open from the start.
const (
	streamControl = iota
	streamStdin
	streamStdout
	streamStderr
	fixedStreams
)

// Side is one end of the stream. Its value is the top bits of the ids of the streams that it opens.
type Side uint32

// The sides.
const (
	Init   Side = 0
	Daemon Side = 1 << 30

	// renewed marks the standard streams of a session's later commands.
	renewed  = 2 << 30
	sideMask = 3 << 30
)

// MaxStreams bounds the streams that each side has opened and that are still in use.
const MaxStreams = 64

// opener is one side's streams.
type opener struct {
	permits chan struct{} // one for each that either side still holds
	lastID  uint32
}

var (
	// ErrProtocol means that the other side broke the protocol.
	ErrProtocol = errors.New("protocol violation")
	// ErrClosed means that a stream, or all of them, ended before its data did.
	ErrClosed = errors.New("stream closed")
)

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

// Mux carries many streams over one. Its owner must call Serve.
type Mux struct {
	// Control carries the messages of a run, and the files' bytes.
	Control               *Stream
	Stdin, Stdout, Stderr *Stream

	reader *bufio.Reader
	// payload and frame grow with need, since most runs move little.
	payload []byte
	side    Side
	done    chan struct{}

	writeMu sync.Mutex
	writer  io.Writer
	frame   []byte

	mu      sync.Mutex
	streams map[uint32]*Stream
	openers map[Side]*opener
	// stdio is what the ids of the current standard streams count from.
	stdio uint32
	err   error
}

// NewMux returns a multiplexer that reads from r and writes to w.
func NewMux(r io.Reader, w io.Writer, side Side) *Mux {
	m := &Mux{
		reader:  bufio.NewReaderSize(r, readAhead),
		writer:  w,
		side:    side,
		done:    make(chan struct{}),
		streams: map[uint32]*Stream{},
		openers: map[Side]*opener{
			Init:   {permits: make(chan struct{}, MaxStreams), lastID: fixedStreams - 1},
			Daemon: {permits: make(chan struct{}, MaxStreams), lastID: uint32(Daemon)},
		},
	}
	m.Control = m.add(streamControl)
	m.addStdio()
	return m
}

func (m *Mux) addStdio() {
	m.Stdin, m.Stdout, m.Stderr = m.add(m.stdio+streamStdin), m.add(m.stdio+streamStdout), m.add(m.stdio+streamStderr)
}

// RenewStdio ends the standard streams as Stop would, and makes new ones for a session's next
// command. Both sides call it at each command's end, which costs no frame.
func (m *Mux) RenewStdio() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, stream := range []*Stream{m.Stdin, m.Stdout, m.Stderr} {
		delete(m.streams, stream.id)
		stream.fail(ErrClosed)
	}
	m.stdio = (m.stdio + fixedStreams) | renewed
	m.addStdio()
}

// isStdio reports whether an id is that of a standard stream, of any command.
func isStdio(id uint32) bool {
	return id&sideMask == renewed || id != streamControl && id < fixedStreams
}

// add registers a new stream. Once the multiplexer is shared, it needs m.mu.
func (m *Mux) add(id uint32) *Stream {
	stream := &Stream{mux: m, id: id, err: m.err, abandoned: make(chan struct{})}
	stream.credit = stream.window()
	stream.changed.L = &stream.mu
	m.streams[id] = stream
	return stream
}

// Serve delivers frames until the underlying stream ends, and then stops the
// multiplexer. It calls accept, which must not block, for each stream that the
// other side opens; with a nil accept, opening one is a violation.
func (m *Mux) Serve(accept func(*Stream)) {
	for {
		if err := m.deliver(accept); err != nil {
			m.stop(err)
			return
		}
	}
}

// deliver reads one frame, and passes it to its stream.
func (m *Mux) deliver(accept func(*Stream)) error {
	header, err := m.reader.Peek(headerBytes)
	if err != nil {
		return err
	}
	kind, id, count := header[0], binary.BigEndian.Uint32(header[1:]), binary.BigEndian.Uint32(header[5:])
	_, _ = m.reader.Discard(headerBytes) // Peek has buffered them
	if kind == frameOpen && accept != nil {
		return m.accept(id, accept)
	}
	m.mu.Lock()
	stream, opener := m.streams[id], m.openers[Side(id&sideMask)]
	known, replaced := opener != nil && id <= opener.lastID, isStdio(id) && id < m.stdio
	m.mu.Unlock()
	switch {
	case stream == nil && (known || replaced) && kind != frameData:
		return nil // It was sent before the other side saw the stream close.
	case replaced && count <= maxPayload:
		_, err := m.reader.Discard(int(count))
		return err
	case stream == nil:
		return violation("frame for stream %d, which is not open", id)
	case kind != frameData:
		return stream.signal(kind, count)
	case count > maxPayload:
		return violation("frame of %d bytes", count)
	}
	m.payload = slices.Grow(m.payload[:0], int(count))[:count]
	if _, err := io.ReadFull(m.reader, m.payload); err != nil {
		return err
	}
	return stream.receive(m.payload)
}

func (m *Mux) accept(id uint32, accept func(*Stream)) error {
	opener := m.openers[Side(id&sideMask)]
	if opener == nil || opener == m.openers[m.side] {
		return violation("stream %d is not the other side's to open", id)
	}
	select {
	case opener.permits <- struct{}{}:
	default:
		return violation("more than %d streams", MaxStreams)
	}
	m.mu.Lock()
	if id <= opener.lastID {
		m.mu.Unlock()
		return violation("stream %d opened out of order", id)
	}
	opener.lastID = id
	stream := m.add(id)
	m.mu.Unlock()
	accept(stream)
	return nil
}

// Open starts a stream, and waits while this side has MaxStreams open.
func (m *Mux) Open() (*Stream, error) {
	opener := m.openers[m.side]
	select {
	case opener.permits <- struct{}{}:
	case <-m.done:
		return nil, m.Err()
	}
	// Ids must reach the other side in order.
	m.writeMu.Lock()
	defer m.writeMu.Unlock()
	m.mu.Lock()
	opener.lastID++
	stream := m.add(opener.lastID)
	m.mu.Unlock()
	return stream, m.sendLocked(frameOpen, stream.id, 0, nil)
}

// forget frees a stream that both sides have closed.
func (m *Mux) forget(id uint32) {
	if id == streamControl || isStdio(id) {
		return
	}
	m.mu.Lock()
	delete(m.streams, id)
	m.mu.Unlock()
	<-m.openers[Side(id&sideMask)].permits
}

func (m *Mux) send(kind byte, id uint32, count int, payload []byte) error {
	m.writeMu.Lock()
	defer m.writeMu.Unlock()
	return m.sendLocked(kind, id, count, payload)
}

func (m *Mux) sendLocked(kind byte, id uint32, count int, payload []byte) error {
	if err := m.Err(); err != nil {
		return err
	}
	frame := binary.BigEndian.AppendUint32(append(m.frame[:0], kind), id)
	m.frame = append(binary.BigEndian.AppendUint32(frame, uint32(count)), payload...)
	if _, err := m.writer.Write(m.frame); err != nil {
		// Serve stops the multiplexer, after it has delivered what is on its way.
		return errors.Join(ErrClosed, err)
	}
	return nil
}

// Stop ends the multiplexer. Writes fail at once, and reads fail after they have returned what had
// arrived. It does not close the underlying stream.
func (m *Mux) Stop() { m.stop(io.ErrClosedPipe) }

func (m *Mux) stop(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err != nil {
		return
	}
	if m.err = cause; !errors.Is(cause, ErrProtocol) {
		// The cause is not wrapped, so that nobody takes an EOF for a clean end.
		m.err = fmt.Errorf("%w: %s", ErrClosed, cause.Error())
	}
	close(m.done)
	for _, stream := range m.streams {
		stream.fail(m.err)
	}
}

// Done is closed once the multiplexer has stopped.
func (m *Mux) Done() <-chan struct{} { return m.done }

// Err returns why the multiplexer stopped, or nil while it works.
func (m *Mux) Err() error {
	select {
	case <-m.done:
		return m.err
	default:
		return nil
	}
}
