package codec

import (
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"

	"github.com/skilld/skilld/fault"
)

// FaultOf returns the fault that the daemon put in a status, if it did.
func FaultOf(answer *status.Status) *fault.Error {
	stated := &fault.Error{Message: answer.Message()}
	for _, detail := range answer.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			if detail.GetDomain() == fault.Domain {
				stated.Reason, stated.Details = fault.Reason(detail.GetReason()), detail.GetMetadata()
			}
		case *errdetails.RetryInfo:
			stated.RetryAfter = detail.GetRetryDelay().AsDuration()
		}
	}
	if stated.Reason == "" {
		return nil
	}
	return stated
}
