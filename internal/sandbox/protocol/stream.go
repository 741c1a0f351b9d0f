package protocol

import (
	"io"
	"sync"
)

// Stream is one two-way stream of a Mux. One goroutine may read while another
// writes, and any may close it.
type Stream struct {
	mux *Mux
	id  uint32

	mu         sync.Mutex
	changed    sync.Cond
	unread     queue
	uncredited int // bytes read that the other side has no credit for yet
	credit     int // bytes that may still be sent
	// ended and peerClosed record the other side's CloseWrite and Close.
	ended, peerClosed, closed bool
	err                       error
	abandoned                 chan struct{}
}

func (s *Stream) window() int {
	if s.id == streamControl || isStdio(s.id) && s.id%fixedStreams != streamStderr {
		return bulkWindow
	}
	return window
}

func (s *Stream) receive(payload []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.ended || s.peerClosed:
		return violation("data after the end of stream %d", s.id)
	case s.closed:
		return nil
	case s.unread.size+s.uncredited+len(payload) > s.window():
		return violation("stream %d is past its window", s.id)
	}
	s.unread.add(payload)
	s.changed.Broadcast()
	return nil
}

// signal handles a frame that carries no data.
func (s *Stream) signal(kind byte, count uint32) error {
	s.mu.Lock()
	bothClosed := false
	switch {
	case kind == frameCredit && int64(count) <= int64(s.window()-s.credit):
		s.credit += int(count)
	case kind == frameEndWrite:
		s.ended = true
	case kind == frameClose && !s.peerClosed:
		s.peerClosed, bothClosed = true, s.closed
		close(s.abandoned)
	default:
		s.mu.Unlock()
		return violation("frame of kind %d and count %d on stream %d", kind, count, s.id)
	}
	s.changed.Broadcast()
	s.mu.Unlock()
	if bothClosed {
		s.mux.forget(s.id)
	}
	return nil
}

func (s *Stream) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
	s.changed.Broadcast()
}

// broken returns why no more data can be sent or can arrive. It needs s.mu.
func (s *Stream) broken() error {
	if s.closed || s.peerClosed {
		return ErrClosed
	}
	return s.err
}

// awaitData blocks until there is something to read, or returns why nothing will come. It needs
// s.mu.
func (s *Stream) awaitData() error {
	for s.unread.size == 0 {
		if s.ended && !s.closed {
			return io.EOF
		}
		if err := s.broken(); err != nil {
			return err
		}
		s.changed.Wait()
	}
	return nil
}

// Read returns io.EOF only after the other side's CloseWrite.
func (s *Stream) Read(p []byte) (int, error) {
	s.mu.Lock()
	if err := s.awaitData(); err != nil {
		s.mu.Unlock()
		return 0, err
	}
	n := s.unread.take(p)
	credit := 0
	// Each frame of credit wakes every process between the two ends, so they are few.
	if s.uncredited += n; s.uncredited >= s.window()/2 {
		credit, s.uncredited = s.uncredited, 0
	}
	s.mu.Unlock()
	if credit > 0 {
		_ = s.mux.send(frameCredit, s.id, credit, nil) // a later Read reports a broken stream
	}
	return n, nil
}

// Write blocks while the other side has a full window unread.
func (s *Stream) Write(p []byte) (int, error) {
	written := 0
	for written < len(p) {
		n, err := s.reserve(min(len(p)-written, maxPayload))
		if err == nil {
			err = s.sendData(p[written : written+n])
		}
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// reserve waits for credit, and takes up to want bytes of it.
func (s *Stream) reserve(want int) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.credit == 0 && s.broken() == nil {
		s.changed.Wait()
	}
	n := min(want, s.credit)
	s.credit -= n
	return n, s.broken()
}

// sendData sends one frame. It checks the stream again under the write lock, so that no data
// follows a Close.
func (s *Stream) sendData(payload []byte) error {
	s.mux.writeMu.Lock()
	defer s.mux.writeMu.Unlock()
	s.mu.Lock()
	err := s.broken()
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return s.mux.sendLocked(frameData, s.id, len(payload), payload)
}

// Abandoned is closed once the other side has closed the stream.
func (s *Stream) Abandoned() <-chan struct{} { return s.abandoned }

// CloseWrite ends this side's data cleanly.
func (s *Stream) CloseWrite() error { return s.mux.send(frameEndWrite, s.id, 0, nil) }

// Close gives the stream up. The other side can still read what was written,
// and unless CloseWrite came first, it then gets ErrClosed.
func (s *Stream) Close() error {
	// The write lock keeps an Open that takes this stream's permit from overtaking the close frame.
	s.mux.writeMu.Lock()
	defer s.mux.writeMu.Unlock()
	s.mu.Lock()
	again, bothClosed := s.closed, s.peerClosed
	s.closed, s.unread = true, queue{}
	s.changed.Broadcast()
	s.mu.Unlock()
	if again {
		return nil
	}
	if bothClosed {
		s.mux.forget(s.id)
	}
	return s.mux.sendLocked(frameClose, s.id, 0, nil)
}
