package mcpapi

import (
	"net/http"
	"slices"
)

const (
	// answerPartBytes must move within stallTimeout. A shorter answer is never refused.
	answerPartBytes = 64 << 10
	// answerCopies is how often an answer is in memory at once: as a result, as JSON, and as an event.
	answerCopies = 3
)

// heldAnswer bounds what a client that does not read can keep in memory. A large answer counts
// against the tenant's budget until it is sent, and is dropped if there is no room or it stalls.
type heldAnswer struct {
	http.ResponseWriter
	request *http.Request
	hold    func(bytes int64) (release func(), err error)
}

func (a *heldAnswer) Write(p []byte) (written int, err error) {
	if len(p) > answerPartBytes {
		release, err := a.hold(answerCopies * int64(len(p)))
		if err != nil {
			return 0, err
		}
		defer release()
	}
	for part := range slices.Chunk(p, answerPartBytes) {
		lift := a.limitStall()
		n, err := a.ResponseWriter.Write(part)
		lift()
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// FlushError is what http.ResponseController calls.
func (a *heldAnswer) FlushError() error {
	defer a.limitStall()()
	return http.NewResponseController(a.ResponseWriter).Flush()
}

func (a *heldAnswer) limitStall() (lift func()) {
	return limitStall(a.request.Context(), http.NewResponseController(a.ResponseWriter).SetWriteDeadline)
}
