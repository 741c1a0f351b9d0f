package http1

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/test/kit/expect"
)

// describeRequest reads one request, as the next peer would.
func describeRequest(from *bufio.Reader) (string, error) {
	request, err := http.ReadRequest(from)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(request.Body)
	return fmt.Sprintf("%s %s %q %q", request.Method, request.Proto, request.Host, body), err
}

func FuzzRequestIsPassedOnAsOneAndTheSame(f *testing.F) {
	f.Add("GET /a?b HTTP/1.1\r\nHost: a\r\n\r\nGET /next HTTP/1.1\r\n\r\n")
	f.Add("POST http://a/b HTTP/1.0\nContent-Length: 002\nTransfer-Encoding: chunked\n\nabc")
	f.Add("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n1;x\r\na\r\n0\r\nA: b\r\n\r\n")
	f.Add("PUT / HTTP/1.1\r\nHost: a\r\nA: b\r\n c\r\nContent-Length : 1\r\n\r\na")
	f.Add("GET x:http://b/ HTTP/1.1\r\nHost: a\r\n\r\n")
	f.Fuzz(func(t *testing.T, sent string) {
		want, err := describeRequest(bufio.NewReader(strings.NewReader(sent)))
		if err != nil {
			return
		}
		var passed bytes.Buffer
		flow := NewFlow(strings.NewReader(sent), &passed, int64(len(sent)))
		expect.NoError(t, flow.Await())
		request, err := flow.ReadRequest()
		if err != nil {
			return
		}
		expect.NoError(t, flow.WriteRequest(request))
		next := bufio.NewReaderSize(bytes.NewReader(passed.Bytes()), passed.Len())
		if got, err := describeRequest(next); got != want || err != nil || next.Buffered() > 0 {
			t.Errorf("%q was passed on as %q: %v", sent, &passed, err)
		}
	})
}

func TestSmallMessageIsOneWriteAndAStreamIsNotHeld(t *testing.T) {
	const head, body = "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n", "ab"
	for from, want := range map[io.Reader][]string{
		strings.NewReader(head + body):                       {head + body},
		iotest.OneByteReader(strings.NewReader(head + body)): {head, "a", "b"},
	} {
		var writes []string
		flow := NewFlow(from, iofunc.Writer(func(data []byte) (int, error) {
			writes = append(writes, string(data))
			return len(data), nil
		}), 100)
		expect.NoError(t, flow.Await())
		request, err := flow.ReadRequest()
		expect.NoError(t, err)
		expect.NoError(t, flow.WriteRequest(request))
		if fmt.Sprintf("%q", writes) != fmt.Sprintf("%q", want) {
			t.Errorf("the writes are %q, want %q", writes, want)
		}
	}
}

func TestInterimResponsesShareOneLimit(t *testing.T) {
	const interim = "HTTP/1.1 102 Processing\r\n\r\n"
	flow := NewFlow(strings.NewReader(strings.Repeat(interim, 20)), io.Discard, 10*int64(len(interim)))
	expect.NoError(t, flow.Await())
	passed := 0
	for ; ; passed++ {
		response, err := flow.ReadResponse(&http.Request{})
		if err != nil {
			break
		}
		expect.NoError(t, flow.WriteResponse(response))
		response.Body.Close()
	}
	if passed != 10 {
		t.Errorf("%d were passed on", passed)
	}
}
