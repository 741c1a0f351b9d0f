package grpcapi

import (
	"context"
	"errors"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/disk"
)

// maxMessageBytes keeps an error within what proxies allow for trailers, in
// which its message travels twice.
const maxMessageBytes = 6 << 10

// storageRetryDelay is the advice to a tenant whose storage is full. Room comes
// only when something expires or is removed, so retries should be rare.
const storageRetryDelay = 10 * time.Minute

func codeOf(reason fault.Reason) codes.Code {
	switch reason {
	case fault.InvalidArgument, fault.InvalidPath, fault.InvalidSkill, fault.InvalidSource, fault.ChoiceNeeded, fault.TooLarge:
		return codes.InvalidArgument
	case fault.SkillNotFound, fault.VersionNotFound, fault.ScriptNotFound, fault.FileNotFound, fault.ContentNotFound,
		fault.SourceNotFound, fault.RefNotFound, fault.WorkspaceNotFound, fault.RunNotFound, fault.TenantNotFound,
		fault.TokenNotFound, fault.SecretNotFound, fault.SessionNotFound, fault.ProcessNotFound,
		fault.GrantNotFound, fault.NeedNotFound:
		return codes.NotFound
	case fault.NameTaken, fault.RequestIDReused:
		return codes.AlreadyExists
	case fault.Unauthenticated:
		return codes.Unauthenticated
	case fault.ScopeMissing, fault.OverCeiling, fault.PolicyDenied,
		fault.SourceNotAllowed, fault.AddressNotAllowed, fault.SourceAccessDenied:
		return codes.PermissionDenied
	case fault.ReviewPending, fault.ReadOnlySkill, fault.DigestMismatch, fault.SecretMissing, fault.ImageMissing,
		fault.SandboxUnsupported, fault.BuildFailed, fault.InvalidConfig, fault.Disabled,
		fault.WorkspaceChanged, fault.PortClosed:
		return codes.FailedPrecondition
	case fault.QueueFull, fault.QueueTimeout, fault.RateLimited, fault.QuotaExceeded, fault.DiskFull:
		return codes.ResourceExhausted
	case fault.DaemonUnreachable, fault.EngineUnavailable, fault.SourceUnreachable, fault.IssuerUnreachable,
		fault.StoreUnavailable, fault.ShuttingDown:
		return codes.Unavailable
	case fault.SourceTimeout, fault.DeadlineExceeded:
		return codes.DeadlineExceeded
	case fault.Cancelled:
		return codes.Canceled
	case fault.RunLost:
		return codes.Aborted
	case fault.StoreCorrupt:
		return codes.DataLoss
	case fault.Internal:
		return codes.Internal
	default:
		return codes.Unknown
	}
}

// toFault returns what the caller may be told of an error. The text of an
// unknown error stays in the log, since it may name another tenant's things.
func toFault(ctx context.Context, err error, callID string) *fault.Error {
	if known, ok := errors.AsType[*fault.Error](disk.Classify(err)); ok {
		return known
	}
	if ctx.Err() != nil {
		return fault.OfContext(ctx)
	}
	// A stream can report the caller's end a moment before the context does.
	switch status.Code(err) {
	case codes.Canceled:
		return fault.New(fault.Cancelled, "the caller gave up")
	case codes.DeadlineExceeded:
		return fault.New(fault.DeadlineExceeded, "the call's deadline passed: allow it more time")
	case codes.InvalidArgument, codes.Internal:
		// Only gRPC itself and its reflection service make these.
		return fault.New(fault.InvalidArgument, "the request is malformed: %s", status.Convert(err).Message())
	}
	return fault.New(fault.Internal, "skilld failed: its log has the cause under request id %s", callID).Because(err)
}

// toStatus gives a fault gRPC's form, with its reason and retry delay as details.
func toStatus(failure *fault.Error) error {
	message := failure.Message
	if len(message) > maxMessageBytes {
		message = message[:maxMessageBytes] + "…"
	}
	plain := status.New(codeOf(failure.Reason), validText(message))
	info := &errdetails.ErrorInfo{Reason: string(failure.Reason), Domain: fault.Domain, Metadata: failure.Details}
	details := []protoadapt.MessageV1{info}
	wait := failure.RetryAfter
	if wait == 0 && failure.Reason == fault.QuotaExceeded && failure.Details["limit"] == "storage" {
		wait = storageRetryDelay
	}
	if wait > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(wait)})
	}
	detailed, err := plain.WithDetails(details...)
	if err != nil {
		return plain.Err()
	}
	return detailed.Err()
}
