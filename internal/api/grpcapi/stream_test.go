package grpcapi

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/test/kit/expect"
)

// overlapCounter counts the sends that began while another was under way.
type overlapCounter struct {
	grpc.ServerStream
	sending, overlaps atomic.Int32
}

func (c *overlapCounter) SendMsg(any) error {
	if c.sending.Add(1) > 1 {
		c.overlaps.Add(1)
	}
	runtime.Gosched()
	c.sending.Add(-1)
	return nil
}

func TestSendsOnOneStreamNeverOverlap(t *testing.T) {
	counter := &overlapCounter{}
	stream := &gatedStream{ServerStream: counter, call: &call{}}
	var senders sync.WaitGroup
	for range 4 {
		senders.Go(func() {
			for range 1000 {
				_ = stream.SendMsg(nil)
			}
		})
	}
	senders.Wait()
	if overlaps := counter.overlaps.Load(); overlaps > 0 {
		t.Errorf("%d sends overlapped", overlaps)
	}
}

// stalledCaller reads nothing until its call ends.
type stalledCaller struct {
	grpc.ServerStream
	ended func() error
}

func (c stalledCaller) SendMsg(any) error { return c.ended() }

// endlessPeer always has another response.
type endlessPeer struct{ grpc.ClientStream }

func (endlessPeer) RecvMsg(any) error { return nil }

func TestAForwardedCallGivesUpOnACallerThatHasStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, end := context.WithCancelCause(t.Context())
		caller := stalledCaller{ended: func() error {
			<-ctx.Done()
			return context.Cause(ctx)
		}}
		stream := &gatedStream{ServerStream: caller, call: &call{}, ctx: context.WithValue(ctx, endKey{}, end)}
		expect.Refused(t, stream.relayResponses(endlessPeer{}), fault.DeadlineExceeded, "read nothing")
	})
}
