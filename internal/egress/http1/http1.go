// Package http1 passes HTTP/1 messages from one peer to another.
//
// net/http parses each message, and it is written anew from what was parsed. So a peer cannot hide
// a second message in what looks like a body.
package http1

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httputil"
	"strconv"

	"github.com/skilld/skilld/internal/plumbing/iofunc"
)

const (
	// copyBytes is the most that a TLS record holds.
	copyBytes = 16 << 10
	// framingBytes leaves room for a head, or a chunk's size, in the same write.
	framingBytes = 4 << 10
)

var (
	// ErrHeadTooLarge means that a request's first line and headers are over the flow's limit.
	ErrHeadTooLarge = errors.New("the headers are too large")
	// ErrCutShort means that the connection ended within them.
	ErrCutShort = errors.New("the headers are incomplete")
)

// Flow is one direction of a connection. Its writes wait in a buffer only while there is more to
// read, so a small message goes out in one piece, and a stream is never held up.
type Flow struct {
	from         *bufio.Reader
	to           *bufio.Writer
	limit        io.LimitedReader
	maxHeadBytes int64
	buffer       []byte
	// ended is the error of the last read.
	ended error
}

// NewFlow returns a flow that reads from one peer and writes to the other.
func NewFlow(from io.Reader, to io.Writer, maxHeadBytes int64) *Flow {
	f := &Flow{
		to: bufio.NewWriterSize(to, copyBytes+framingBytes), maxHeadBytes: maxHeadBytes, buffer: make([]byte, copyBytes),
	}
	f.limit.R = iofunc.Reader(func(buffer []byte) (n int, err error) {
		if f.ended = f.to.Flush(); f.ended == nil {
			n, f.ended = from.Read(buffer)
		}
		return n, f.ended
	})
	f.from = bufio.NewReader(&f.limit)
	return f
}

// Await blocks until a message begins. It must come before each request, and before the first
// response to each: interim responses share one limit with the final one.
func (f *Flow) Await() error {
	f.limit.N = f.maxHeadBytes - int64(f.from.Buffered())
	for {
		// Some peers end a body with a line break that they do not count.
		if next, err := f.from.Peek(1); err != nil || next[0] != '\r' && next[0] != '\n' {
			return err
		}
		_, _ = f.from.Discard(1)
	}
}

// ReadRequest reads a request's head.
func (f *Flow) ReadRequest() (*http.Request, error) {
	request, err := http.ReadRequest(f.from)
	switch {
	case err != nil && f.limit.N <= 0:
		return nil, ErrHeadTooLarge
	case err != nil && f.ended != nil:
		return nil, errors.Join(ErrCutShort, f.ended)
	case err == nil && request.URL.Opaque != "":
		// Without its scheme, x:http://other/ would name another host than the one that was parsed.
		return nil, errors.New("the target is neither a path nor a URL with a host")
	}
	return request, err
}

// ReadResponse reads the head of the next response to a request.
func (f *Flow) ReadResponse(request *http.Request) (*http.Response, error) {
	return http.ReadResponse(f.from, request)
}

// WriteRequest keeps the target and the version as they were written, which Request.Write would not.
func (f *Flow) WriteRequest(request *http.Request) error {
	target := request.RequestURI
	if request.URL.IsAbs() {
		target = request.URL.RequestURI()
	}
	fmt.Fprintf(f.to, "%s %s %s\r\nHost: %s\r\n", request.Method, target, request.Proto, request.Host)
	if request.ContentLength == 0 {
		return f.writeFields(request.Header)
	}
	return f.writeWithBody(request.Header, request.Body, request.ContentLength, &request.Trailer)
}

// WriteResponse leaves out the server's own words for the status. Its trailers are read once its
// body has ended.
func (f *Flow) WriteResponse(response *http.Response) error {
	status, request := response.StatusCode, response.Request
	fmt.Fprintf(f.to, "HTTP/1.1 %03d %s\r\n", status, http.StatusText(status))
	switch {
	case status/100 == 1 || status == http.StatusNoContent || status == http.StatusNotModified:
		response.Header.Del("Content-Length")
		return f.writeFields(response.Header)
	case request.Method == http.MethodHead:
		return f.writeFields(response.Header)
	case response.ContentLength < 0 && !request.ProtoAtLeast(1, 1):
		// HTTP/1.0 has no chunks: the caller ends the body by closing the connection.
		if err := f.writeFields(response.Header); err != nil {
			return err
		}
		return f.copy(f.to, response.Body)
	}
	return f.writeWithBody(response.Header, response.Body, response.ContentLength, &response.Trailer)
}

// PassRest passes on all that follows, as it is.
func (f *Flow) PassRest() error { return f.copy(f.to, f.from) }

// writeWithBody frames a body by the length that was parsed, whatever has become of its headers.
func (f *Flow) writeWithBody(header http.Header, body io.Reader, length int64, trailer *http.Header) error {
	if length >= 0 {
		header.Set("Content-Length", strconv.FormatInt(length, 10))
	} else {
		header.Set("Transfer-Encoding", "chunked")
	}
	_ = header.Write(f.to) // a buffer keeps its error
	_, _ = f.to.WriteString("\r\n")
	if length >= 0 {
		return f.copy(f.to, body)
	}
	chunks := httputil.NewChunkedWriter(f.to)
	if err := f.copy(chunks, body); err != nil {
		return err
	}
	_ = chunks.Close()
	return f.writeFields(*trailer)
}

func (f *Flow) writeFields(fields http.Header) error {
	_ = fields.Write(f.to)
	_, _ = f.to.WriteString("\r\n")
	return f.to.Flush()
}

// copy passes on what arrived even when the rest does not.
func (f *Flow) copy(to io.Writer, from io.Reader) error {
	f.limit.N = math.MaxInt64
	// The wrappers hide ReadFrom and WriteTo, which would read into the buffer that a read flushes.
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, f.buffer)
	return errors.Join(err, f.to.Flush())
}
