package mcpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/skilld/skilld/fault"
)

const (
	// shortBodyBytes is room for a cancellation.
	shortBodyBytes = 1 << 10
	// bodyCopies is how often a body is in memory at once: here, in the SDK, as a
	// message, and as a tool's arguments.
	bodyCopies = 4
)

// holdBody reads a request's body into memory, and has each part counted against
// the tenant's budget first. The caller must call release, also after an error.
func (h *Handler) holdBody(r *http.Request, tenant string) (_ []byte, release func(), err error) {
	var releases []func()
	release = func() {
		for _, release := range releases {
			release()
		}
	}
	var body bytes.Buffer
	// The SDK refuses a body that is over the limit, so one byte past it is enough.
	for part := int64(shortBodyBytes); part > 0; part = int64(min(body.Len(), maxMessageBytes+1-body.Len())) {
		held, err := h.options.Hold(tenant, bodyCopies*part)
		if err != nil {
			return nil, release, err
		}
		releases = append(releases, held)
		if _, err := io.CopyN(&body, r.Body, part); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, release, fault.New(fault.InvalidArgument,
				"the request's body did not arrive whole: send it again").Because(err)
		}
	}
	r.Body = io.NopCloser(&body)
	return body.Bytes(), release, nil
}

// endsWork reports whether a request cancels a call or ends its MCP session. It may
// use up the body of any other.
func endsWork(r *http.Request) bool {
	if r.Method != http.MethodPost {
		return r.Method == http.MethodDelete
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, shortBodyBytes))
	r.Body = io.NopCloser(bytes.NewReader(body))
	// A map, because a struct's fields would match keys in any case, and the SDK's do not.
	var message map[string]any
	return err == nil && json.Unmarshal(body, &message) == nil && message["method"] == "notifications/cancelled"
}
