package grpcapi

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
)

const (
	// stallLimit is how long a caller may leave one message of a transfer unsent or unread.
	stallLimit = 2 * time.Minute
	// unwindWait is how long a handler gets to return by itself once its call has ended.
	unwindWait = time.Second
)

// stream runs a handler beside gRPC's goroutine. Only that goroutine's return
// unblocks a Send or Recv, so it must stay free to end the call when a token is
// revoked, a caller stalls or the daemon stops.
func (g *gate) stream(method string, desc grpc.StreamDesc) grpc.StreamHandler {
	return func(service any, raw grpc.ServerStream) error {
		admitted, done := make(chan context.Context, 1), make(chan error, 1)
		g.handlers.Go(func() {
			done <- g.serve(raw.Context(), method, func(ctx context.Context, c *call) error {
				ctx, end := context.WithCancelCause(ctx)
				c.onEnd(func() { end(nil) })
				admitted <- ctx
				gated := &gatedStream{ServerStream: raw, gate: g, call: c, oneRequest: !desc.ClientStreams}
				gated.ctx = context.WithValue(ctx, endKey{}, end)
				if err := desc.Handler(service, gated); !errors.Is(err, errForwarded) {
					return err
				}
				return nil
			})
		})
		var ctx context.Context
		select {
		case err := <-done:
			return err
		case ctx = <-admitted:
		}
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
		}
		select {
		case err := <-done:
			return err
		case <-time.After(unwindWait):
			return toStatus(fault.OfContext(ctx))
		}
	}
}

// gatedStream is a stream as a handler sees it. It counts each message that
// arrives, and takes and gives back the call's slot as its bound says.
type gatedStream struct {
	grpc.ServerStream
	ctx  context.Context
	gate *gate
	call *call
	// oneRequest means that only the responses are a stream.
	oneRequest bool
	begun      bool
	// releaseLast stops counting the latest message. The first counts until the call ends.
	releaseLast func()
	// sending keeps a run's output and its files from being sent at once. Of two sends that
	// wait for gRPC's flow control at once, one may never be woken.
	sending sync.Mutex
}

func (s *gatedStream) SendMsg(message any) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	if s.call.bound.span != betweenSends {
		return s.ServerStream.SendMsg(message)
	}
	s.call.releaseSlot()
	if err := s.ServerStream.SendMsg(message); err != nil {
		return err
	}
	return s.gate.takeSlot(s.ctx, s.call)
}

func (s *gatedStream) Context() context.Context { return s.ctx }

// RecvMsg counts each message before it is decoded.
func (s *gatedStream) RecvMsg(message any) error {
	if !s.begun {
		s.begun = true
		return s.receiveFirst(message)
	}
	takesSlot := s.call.bound.span == afterReceives
	if takesSlot {
		s.call.releaseSlot()
	}
	if s.releaseLast != nil {
		s.releaseLast()
	}
	received, err := s.gate.receive(s.ctx, s.call)
	if err != nil {
		return err
	}
	defer received.Free()
	if err := received.Decode(message, s.holdUntilNext); err != nil || !takesSlot {
		return err
	}
	return s.gate.takeSlot(s.ctx, s.call)
}

func (s *gatedStream) receiveFirst(request any) error {
	stop := stallGuard(s.ctx)
	received, err := s.gate.receive(s.ctx, s.call)
	stop()
	switch {
	case err == nil:
		if err := s.gate.decodeRequest(s.ctx, s.call, received, request); err != nil {
			return err
		}
		return s.gate.route(s.ctx, s.call, request, s.relay)
	case s.oneRequest:
		return requireRequest(err)
	}
	return err
}

// holdUntilNext counts a message until the next is asked for, or the call ends.
// A run's stdin is read by a goroutine that may outlive the handler.
func (s *gatedStream) holdUntilNext(bytes int64) error {
	release, err := s.gate.Queue.Hold(s.call.Tenant, bytes)
	if err != nil {
		return err
	}
	stop := context.AfterFunc(s.ctx, release)
	s.releaseLast = func() {
		stop()
		release()
	}
	return nil
}

type endKey struct{}

// stallGuard ends a streaming call unless the returned function is called in time.
func stallGuard(ctx context.Context) (stop func() bool) {
	end := ctx.Value(endKey{}).(context.CancelCauseFunc)
	return time.AfterFunc(stallLimit, func() {
		end(fault.New(fault.DeadlineExceeded,
			"the caller sent and read nothing for %s in the middle of a transfer: start it again", stallLimit))
	}).Stop
}

// withStallLimit makes a stream's Send give up on a caller that has stalled.
func withStallLimit[M any](ctx context.Context, send func(*M) error) func(*M) error {
	return func(message *M) error {
		defer stallGuard(ctx)()
		return send(message)
	}
}

// chunksFrom makes a stream's Recv a source of file chunks, which gives up on a
// caller that has stalled.
func chunksFrom[M interface{ GetFile() *v1.FileChunk }](ctx context.Context, recv func() (M, error)) func() (*v1.FileChunk, error) {
	return func() (*v1.FileChunk, error) {
		defer stallGuard(ctx)()
		message, err := recv()
		return message.GetFile(), err
	}
}

// firstMessage returns a stream's first message. A caller that sends none gets the
// same refusal as one that sends an empty one.
func firstMessage[M any](recv func() (*M, error)) (*M, error) {
	message, err := recv()
	if errors.Is(err, io.EOF) {
		return new(M), nil
	}
	return message, err
}

// sendWriter sends what is written to it as messages of at most one chunk each.
func sendWriter[M any](send func(*M) error, wrap func([]byte) *M) io.Writer {
	return iofunc.Writer(func(data []byte) (int, error) {
		for chunk := range slices.Chunk(data, filestream.ChunkBytes) {
			if err := send(wrap(chunk)); err != nil {
				return 0, err
			}
		}
		return len(data), nil
	})
}
