package grpcapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/codec"
	"github.com/skilld/skilld/internal/daemon/telemetry"
	"github.com/skilld/skilld/internal/replica"
	"github.com/skilld/skilld/internal/run/session"
)

// A call for a session is served by the replica that has the session. Another replica passes it on
// as the same method, with the caller's own credentials, and both gates check it:
//
//  1. The first replica sends only the headers, which name the session.
//  2. The second claims the session and answers with its own headers, or refuses.
//  3. Only then does the request follow.
//
// So whatever fails before step 3 has started nothing and is tried again, and nothing later is.

// forwardedTargetKey carries a replica.Target as JSON.
const forwardedTargetKey = "skilld-forwarded-target-bin"

// errForwarded stops a handler whose call another replica has served. The gate treats it as success.
var errForwarded = errors.New("another replica served the call")

// headersMark is a message that means "the handler has sent its headers". A stream has only one set of
// headers, and a forwarded stream used those in step 2. The mark has one field, whose number no message of
// the API has.
const headersMark = "\xf8\xff\xff\xff\x0f\x01"

// sessionOf returns the session that a call's first message is for, if any, and whether it is a command.
func sessionOf(request any) (name string, isCommand bool) {
	switch request := request.(type) {
	case *v1.RunScriptRequest:
		return request.GetSession(), true
	case *v1.StreamScriptRequest:
		return request.GetStart().GetRun().GetSession(), true
	case *v1.ForwardPortRequest:
		return request.GetTarget().GetSession(), false
	case *v1.ListRecordsRequest:
		return "", false // Its session is only a filter.
	case interface{ GetSession() string }:
		return request.GetSession(), false
	}
	return "", false
}

// route returns nil if this replica is to serve a call, and keeps its session here until it ends.
// Otherwise it has the right replica serve it, and returns errForwarded or the call's error.
func (g *gate) route(ctx context.Context, c *call, request any, relay func(peer grpc.ClientStream) error) error {
	if g.Replicas == nil || g.trust == TrustReplica {
		return nil
	}
	name, isCommand := sessionOf(request)
	target, err := session.TargetOf(c.Identity, name, isCommand)
	if name == "" || err != nil {
		return nil //nolint:nilerr // The handler says what is wrong with a name.
	}
	// A slot is not held through a wait for the database or for another replica.
	c.releaseSlot()
	release, err := g.Replicas.Route(ctx, target, func(peer *replica.Peer) error {
		return g.forward(ctx, c, peer, target, request, relay)
	})
	if release == nil {
		return err
	}
	if c.onEnd(release); c.bound.span != whileDecoding {
		return g.takeSlot(ctx, c)
	}
	return nil
}

// forward makes a call on a peer. relay passes on all that follows the first message.
func (g *gate) forward(
	ctx context.Context, c *call, peer *replica.Peer, target replica.Target,
	request any, relay func(grpc.ClientStream) error,
) error {
	conn, err := peer.Conn()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(target)
	if err != nil {
		return err
	}
	headers := forwardedCaller(incoming(ctx), c.certificate, c.local)
	headers.Set(forwardedTargetKey, string(encoded))
	ctx, cancel := context.WithCancel(telemetry.Forward(metadata.NewOutgoingContext(ctx, headers)))
	defer cancel()
	if !c.deadline.IsZero() {
		// The peer then ends the call on time by itself, even if this replica hangs.
		ctx, cancel = context.WithDeadline(ctx, c.deadline)
		defer cancel()
	}
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, c.method,
		grpc.ForceCodecV2(codec.Proto()), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return peer.Unreachable(err)
	}
	if accepted, _ := stream.Header(); accepted == nil {
		if err = stream.RecvMsg(&codec.Encoded{}); status.Code(err) == codes.FailedPrecondition {
			return replica.ErrElsewhere
		}
		return peer.Unreachable(err)
	}
	c.forwarded = true
	// If this fails, the stream has ended, and relay reads why.
	_ = stream.SendMsg(request)
	if err = relay(stream); err == nil {
		return errForwarded
	}
	return explainForwarded(ctx, err, target.Prolongs)
}

// explainForwarded turns the error of a forwarded call into a fault: the peer's own, if it sent one. A
// command whose connection broke gets RunLost, since its script may have run and a retry is not safe.
func explainForwarded(ctx context.Context, err error, isCommand bool) error {
	if stated := codec.FaultOf(status.Convert(err)); stated != nil && ctx.Err() == nil {
		return stated
	}
	failure, known := errors.AsType[*fault.Error](err)
	if ctx.Err() != nil {
		failure = fault.OfContext(ctx)
	} else if !known {
		failure = fault.New(fault.DaemonUnreachable, "the replica that has the session was lost: try again").Because(err)
	}
	if isCommand && codeOf(failure.Reason) == codes.Unavailable {
		return fault.New(fault.RunLost, "the connection to the replica that has the session broke, "+
			"and the script may have run: see `skillctl runs`").Because(failure)
	}
	return failure
}

// relayUnary returns a relay that puts the peer's one response in response.
func relayUnary(response *codec.Encoded) func(grpc.ClientStream) error {
	return func(peer grpc.ClientStream) error {
		_ = peer.CloseSend() // It never fails.
		// The error is not wrapped or joined, since gRPC would then add its own words to the status's
		// message.
		if err := peer.RecvMsg(response); err != nil {
			return err
		}
		return ignoreEOF(peer.RecvMsg(&codec.Encoded{}))
	}
}

// relay passes a stream's messages both ways, until the peer ends it.
func (s *gatedStream) relay(peer grpc.ClientStream) error {
	// Nothing can interrupt a Recv but the end of the call, which follows this function's.
	s.gate.handlers.Go(func() {
		for {
			var message codec.Encoded
			if err := s.RecvMsg(&message); errors.Is(err, io.EOF) {
				_ = peer.CloseSend()
				return
			} else if err != nil {
				// The peer must not take a broken input for a whole one.
				s.call.cancel(err)
				return
			}
			if peer.SendMsg(&message) != nil {
				return
			}
		}
	})
	return s.relayResponses(peer)
}

// relayResponses passes the peer's messages to the caller. It needs a stall limit of its own: when the
// peer gives up on a caller that does not read, that news waits behind the unread messages.
func (s *gatedStream) relayResponses(peer grpc.ClientStream) error {
	send := withStallLimit(s.ctx, func(message *codec.Encoded) error { return s.SendMsg(message) })
	for {
		var message codec.Encoded
		if err := peer.RecvMsg(&message); err != nil {
			return ignoreEOF(err)
		}
		var err error
		if message.Is(headersMark) {
			err = s.SendHeader(nil)
		} else {
			err = send(&message)
		}
		if err != nil {
			return err
		}
	}
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// SendHeader tells the caller that its script is starting.
func (s *gatedStream) SendHeader(headers metadata.MD) error {
	if s.gate.trust == TrustReplica {
		return s.SendMsg(codec.Raw(headersMark))
	}
	return s.ServerStream.SendHeader(headers)
}

// acceptForwarded is step 2. Its error is a status, and leaves no record: the caller has not been refused.
func (g *gate) acceptForwarded(ctx context.Context) (release func(), err error) {
	var target replica.Target
	named := incoming(ctx)(forwardedTargetKey)
	if len(named) != 1 || json.Unmarshal([]byte(named[0]), &target) != nil {
		return nil, status.Error(codes.InvalidArgument, "the call names no session")
	}
	if release, err = g.Replicas.Accept(ctx, target); errors.Is(err, replica.ErrElsewhere) {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	} else if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	if err := grpc.SendHeader(ctx, metadata.Pairs(forwardedTargetKey, "accepted")); err != nil {
		release()
		return nil, err
	}
	return release, nil
}
