package mcpapi_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/test/kit/daemontest"
)

// liveBytes returns the memory that is in use, by the daemon and the test together.
func liveBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}

func TestALargeFileIsStreamed(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP})
	h := overNetwork(t, endpoint(d), d.Token("default"), olderProtocol)
	const size = 200_000_000
	before := liveBytes()
	// digest reads all of the file, and looks at the memory as it goes.
	digest := func(content io.Reader, to io.Writer) []byte {
		hash, passed := sha256.New(), 0
		_, err := io.Copy(iofunc.Writer(func(p []byte) (int, error) {
			if passed += len(p); passed > size/8 {
				if passed = 0; liveBytes()-before > size/8 {
					t.Errorf("the transfer holds %d bytes", liveBytes()-before)
				}
			}
			return to.Write(p)
		}), io.TeeReader(content, hash))
		if err != nil {
			t.Error(err)
		}
		return hash.Sum(nil)
	}
	do := func(method string, length int64, body io.Reader) *http.Response {
		request, err := http.NewRequestWithContext(t.Context(), method, h.url+"/files/"+h.ID()+"/large", body)
		check(t, err)
		request.ContentLength = length
		response, err := bearer(h.token).RoundTrip(request)
		check(t, err)
		return response
	}

	body, sender := io.Pipe()
	sent := make(chan []byte, 1)
	go func() {
		defer sender.Close()
		sent <- digest(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sender)
	}()
	put := do(http.MethodPut, size, body)
	defer put.Body.Close()
	got := do(http.MethodGet, 0, nil)
	defer got.Body.Close()
	if !bytes.Equal(digest(got.Body, io.Discard), <-sent) {
		t.Errorf("other bytes came back, after %s and %s", put.Status, got.Status)
	}
}

// There are more than one connection of gRPC would carry by default, since each MCP session has a call open.
func TestManyMCPSessionsAreSmall(t *testing.T) {
	const tenants, each, mostBytes = 20, 55, 100 << 10
	var names []string
	for i := range tenants {
		names = append(names, fmt.Sprintf("t%d: {rate: {per_second: 10000, burst: 10000}}", i))
	}
	config := overHTTP + "tenants: {" + strings.Join(names, ", ") + "}"
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: config})
	before := liveBytes()
	for i := range tenants {
		token := "Bearer " + d.Token(fmt.Sprint("t", i))
		for range each {
			send(t, http.StatusOK, http.MethodPost, endpoint(d), initialize, "Authorization", token)
		}
	}
	d.Logs.TakeAll()
	bytesEach := (liveBytes() - before) / (tenants * each)
	if t.Log(bytesEach, "bytes each"); bytesEach > mostBytes {
		t.Errorf("that is over %d", mostBytes)
	}
}
