package client

import (
	"context"
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/codec"
)

// conn adds the caller's identity to each call, and turns its error into a fault.
type conn struct {
	inner    grpc.ClientConnInterface
	address  func() string // for messages; nil when the caller made the connection
	identity []string      // metadata pairs
}

func (c *conn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	var daemon peer.Peer
	options = append([]grpc.CallOption{grpc.MaxCallRecvMsgSize(maxResponseBytes), grpc.Peer(&daemon)}, options...)
	err := c.inner.Invoke(c.identify(ctx), method, request, response, options...)
	return c.toFault(err, method, daemon.Addr != nil)
}

func (c *conn) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	defaults := []grpc.CallOption{grpc.MaxCallRecvMsgSize(maxResponseBytes), grpc.ForceCodecV2(codec.Proto())}
	options = append(defaults, options...)
	opened, err := c.inner.NewStream(c.identify(ctx), desc, method, options...)
	if err != nil {
		return nil, c.toFault(err, method, false)
	}
	return &stream{ClientStream: opened, conn: c, method: method}, nil
}

// identify adds the client's identity, except where the context has its own.
func (c *conn) identify(ctx context.Context) context.Context {
	if len(c.identity) == 0 {
		return ctx
	}
	given, _ := metadata.FromOutgoingContext(ctx)
	for i := 0; i < len(c.identity); i += 2 {
		if len(given.Get(c.identity[i])) == 0 {
			ctx = metadata.AppendToOutgoingContext(ctx, c.identity[i], c.identity[i+1])
		}
	}
	return ctx
}

// stream turns the errors of a streaming call into faults.
type stream struct {
	grpc.ClientStream
	conn   *conn
	method string
}

func (s *stream) SendMsg(message any) error {
	return s.conn.toFault(s.ClientStream.SendMsg(message), s.method, true)
}

func (s *stream) RecvMsg(message any) error {
	return s.conn.toFault(s.ClientStream.RecvMsg(message), s.method, true)
}

// toFault turns gRPC's error into a fault. It keeps that as the cause, so that
// status.Code still works. sent says whether the call may have reached the daemon.
func (c *conn) toFault(err error, method string, sent bool) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	answer := status.Convert(err)
	if stated := codec.FaultOf(answer); stated != nil {
		return stated.Because(err)
	}
	switch answer.Code() {
	case codes.Canceled:
		return fault.New(fault.Cancelled, "the call was cancelled").Because(errors.Join(err, context.Canceled))
	case codes.DeadlineExceeded:
		return fault.New(fault.DeadlineExceeded, "the call's deadline passed: allow it more time").
			Because(errors.Join(err, context.DeadlineExceeded))
	case codes.Unavailable:
		return c.unavailable(answer.Message(), method, sent).Because(err)
	case codes.ResourceExhausted:
		return fault.New(fault.TooLarge, "%s: send large files and input as a stream", answer.Message()).Because(err)
	case codes.Unauthenticated:
		return fault.New(fault.Unauthenticated, "%s: check the token", answer.Message()).Because(err)
	case codes.Unimplemented:
		return fault.New(fault.Internal, "the server does not know the call %s: check the address, or upgrade skilld",
			method).Because(err)
	}
	if strings.Contains(answer.Message(), "invalid UTF-8") && strings.Contains(answer.Message(), "while marshaling") {
		return fault.New(fault.InvalidArgument,
			"a name, argument or variable is not UTF-8 text: pass such bytes as standard input or a file").Because(err)
	}
	return fault.New(fault.Internal, "the call failed: %s", answer.Message()).Because(err)
}

// unavailable explains a failure of the connection, of which gRPC gives only text.
func (c *conn) unavailable(cause, method string, sent bool) *fault.Error {
	where := ""
	if c.address != nil {
		where = " at " + c.address()
	}
	isRun := method == skilldv1.SkillService_RunScript_FullMethodName ||
		method == skilldv1.SkillService_StreamScript_FullMethodName
	switch {
	case sent && isRun:
		return fault.New(fault.RunLost,
			"the connection to the daemon%s broke, and the script may have run: "+
				"see the daemon's log and `skillctl runs`",
			where)
	case sent:
		return fault.New(fault.DaemonUnreachable, "the connection to the daemon%s broke: see its log, and try again",
			where)
	case strings.Contains(cause, "no such file"), strings.Contains(cause, "connection refused"):
		return fault.New(fault.DaemonUnreachable,
			"no daemon listens%s: start one with `skilld`, or name another with --addr or SKILLD_ADDR", where)
	case strings.Contains(cause, "permission denied"):
		return fault.New(fault.DaemonUnreachable,
			"this user may not open the daemon's socket%s: "+
				"use sudo or the daemon's user, or start a daemon of your own with `skilld`", where)
	case strings.Contains(cause, "tls:"):
		detail := strings.TrimRight(cause[strings.Index(cause, "tls:"):], `"`)
		return fault.New(fault.DaemonUnreachable,
			"TLS with the daemon%s failed (%s): check its name, the CA and the client certificate", where, detail)
	default:
		return fault.New(fault.DaemonUnreachable,
			"cannot reach a daemon%s (%s): check the address, and that `skilld` runs there", where, cause)
	}
}
