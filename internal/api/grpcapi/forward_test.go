package grpcapi

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/codec"
	"github.com/skilld/skilld/internal/replica"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/expect"
)

func joinReplica(t *testing.T, folder *database.Folder) *replica.Group {
	t.Helper()
	handle, err := folder.NewHandle()
	expect.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	group, err := replica.New(replica.Options{
		Leases: handle.Leases, Listener: listener, Address: listener.Addr().String(), Log: zap.NewNop(),
	})
	expect.NoError(t, err)
	t.Cleanup(func() {
		group.Close()
		expect.NoError(t, handle.Close())
	})
	expect.NoError(t, group.Join(t.Context()))
	return group
}

func TestAForwardedCallKeepsItsDeadline(t *testing.T) {
	folder := databasetest.Open(t, t.TempDir())
	first, holder := joinReplica(t, folder), joinReplica(t, folder)

	deadlines := make(chan time.Time, 1)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		deadline, _ := stream.Context().Deadline()
		deadlines <- deadline
		return errors.Join(
			stream.SendHeader(metadata.Pairs(forwardedTargetKey, "accepted")),
			stream.RecvMsg(&v1.ListProcessesRequest{}),
			stream.SendMsg(&v1.ListProcessesResponse{}))
	}))
	go func() { _ = server.Serve(holder.Calls()) }()
	defer server.Stop()

	// seenByHolder forwards one call, and returns the deadline that it arrives with.
	seenByHolder := func(caller context.Context) time.Time {
		g := &gate{API: &API{lifetime: t.Context()}}
		c := &call{method: v1.SessionService_ListProcesses_FullMethodName}
		err := g.forward(g.callContext(caller, c), c, first.Peers()[0], replica.Target{},
			&v1.ListProcessesRequest{}, relayUnary(&codec.Encoded{}))
		if !errors.Is(err, errForwarded) {
			t.Fatal(err)
		}
		return <-deadlines
	}

	want := time.Now().Add(24 * time.Hour)
	caller, cancel := context.WithDeadline(t.Context(), want)
	defer cancel()
	// gRPC sends the time that is left, so the two are never quite the same.
	if got := seenByHolder(caller); got.Sub(want).Abs() > time.Hour {
		t.Errorf("the deadline is %v, want %v", got, want)
	}
	if got := seenByHolder(t.Context()); !got.IsZero() {
		t.Errorf("a call with no deadline got %v", got)
	}
}
