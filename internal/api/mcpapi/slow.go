package mcpapi

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/skilld/skilld/toolkit"
)

const (
	// agentWait is how long an agent's call may go unanswered. Some hosts give up after four or
	// five minutes whatever progress they are sent, and a first build can take longer.
	agentWait = 200 * time.Second
	// maxSlowCalls bounds the calls of one conversation that go on with no request open.
	maxSlowCalls = 4
)

// slowCalls lets a call outlast its request. The model is told that it is not done,
// and takes it up again by repeating it, which needs no tool or parameter of its own.
type slowCalls struct {
	// hold, if set, counts the memory of a parked call against its tenant.
	hold func(bytes int64) (release func(), err error)

	mu     sync.Mutex
	parked map[callKey]*slowCall
	closed bool
}

type callKey = [sha256.Size]byte

// slowCall is a call in progress, or its result until the model comes for it.
type slowCall struct {
	began  time.Time
	cancel context.CancelFunc
	// progress drops the lines that no request reads.
	progress chan string
	// done is closed once there is a result.
	done   chan struct{}
	result toolkit.Result
	// release is set once the call has been parked.
	release func()
}

// keyOf is the same for calls that differ only in spacing or the order of their arguments.
func keyOf(call toolkit.Call) callKey {
	var arguments any = call.Arguments
	// Arguments that are not JSON stay as text.
	_ = json.Unmarshal([]byte(call.Arguments), &arguments)
	return sha256.Sum256(fmt.Appendf(nil, "%q %#v", call.Name, arguments))
}

// call starts a call or takes it up again, and reports whether it was done within limit.
// The end of ctx ends the call.
func (c *conversation) call(ctx context.Context, call toolkit.Call, limit time.Duration) (toolkit.Result, bool) {
	current := c.slow.resume(call)
	resumed := current != nil
	if !resumed {
		current = c.begin(ctx, call)
	}
	defer context.AfterFunc(ctx, current.cancel)()
	timeout := time.NewTimer(limit)
	defer timeout.Stop()
	for {
		select {
		case line := <-current.progress:
			call.Progress(line)
		case <-timeout.C:
			if c.slow.park(call, current) {
				text := fmt.Sprintf("Not done after %s, and still working. To go on waiting, "+
					"call %s again with the same arguments: that does not start it again.", current.age(), call.Name)
				return toolkit.Result{Text: text}, false
			}
		case <-current.done:
			if resumed {
				current.release()
				current.result.Text += fmt.Sprintf("\nThis is the result of the call that began %s ago.", current.age())
			}
			return current.result, true
		}
	}
}

func (s *slowCall) age() time.Duration { return time.Since(s.began).Round(time.Second) }

// begin carries out a call in the background, for as long as the conversation lasts.
func (c *conversation) begin(ctx context.Context, call toolkit.Call) *slowCall {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	begun := &slowCall{began: time.Now(), cancel: cancel, progress: make(chan string, 16), done: make(chan struct{})}
	call.Progress = func(line string) {
		select {
		case begun.progress <- line:
		default:
		}
	}
	ctx, done, ok := c.track(ctx)
	go func() {
		defer close(begun.done)
		defer cancel()
		if !ok {
			begun.result = toolkit.Result{Text: errNoConversation.Error(), Err: errNoConversation}
			return
		}
		defer done()
		begun.result = c.Call(ctx, call)
		c.changed()
	}()
	return begun
}

// resume takes the parked call that a call repeats. It returns nil if there is none.
func (s *slowCalls) resume(call toolkit.Call) *slowCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.parked) == 0 {
		return nil
	}
	key := keyOf(call)
	parked := s.parked[key]
	delete(s.parked, key)
	return parked
}

// park keeps a call for the model's return. Without room it reports false, and the request goes on waiting.
func (s *slowCalls) park(call toolkit.Call, current *slowCall) bool {
	key := keyOf(call)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.parked[key] != nil || len(s.parked) >= maxSlowCalls {
		return false
	}
	if current.release == nil {
		release, err := func() {}, error(nil)
		if s.hold != nil {
			// A result, with its pictures, is about as large as a message at most.
			release, err = s.hold(int64(len(call.Arguments)) + maxMessageBytes)
		}
		if err != nil {
			return false
		}
		current.release = release
	}
	if s.parked == nil {
		s.parked = map[callKey]*slowCall{}
	}
	s.parked[key] = current
	return true
}

// close drops the results that nobody came for.
func (s *slowCalls) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, parked := range s.parked {
		parked.release()
	}
	s.parked, s.closed = nil, true
}

func (s *slowCalls) hasParked() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.parked) > 0
}
