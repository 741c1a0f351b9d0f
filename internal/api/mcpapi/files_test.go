package mcpapi_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

// transfer checks a request's status, and returns the response's headers and body.
func transfer(t *testing.T, as http.RoundTripper, want int, method, url string, body io.Reader) (http.Header, []byte) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, body)
	check(t, err)
	response, err := as.RoundTrip(request)
	check(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if response.StatusCode != want || err != nil {
		t.Errorf("%s %s: got %s (%.200s, %v), want %d", method, url, response.Status, content, err, want)
	}
	return response.Header, content
}

func linksIn(result *mcp.CallToolResult) map[string]*mcp.ResourceLink {
	links := map[string]*mcp.ResourceLink{}
	for _, content := range result.Content {
		if link, ok := content.(*mcp.ResourceLink); ok {
			links[link.Name] = link
		}
	}
	return links
}

func (h *host) read(uri string) []byte {
	h.t.Helper()
	result, err := h.ReadResource(h.t.Context(), &mcp.ReadResourceParams{URI: uri})
	check(h.t, err)
	return append(result.Contents[0].Blob, result.Contents[0].Text...)
}

func TestAResultLinksToItsFiles(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{Config: overHTTP})
	daemontest.Upload(t, d.Client, "tool", evalSkill())
	const odd = "out/50% ?offset=1#é+.pdf"
	test := func(t *testing.T, h *host) {
		links := linksIn(h.call("run_skill_script", eval(
			`mkdir out; printf '\0\377' >'`+odd+`'; { head -c 10M /dev/zero; echo end; } >large`)))
		small, large := links[odd], links["large"]
		if len(links) != 2 || small.MIMEType != "application/pdf" || *small.Size != 2 {
			t.Fatalf("the links are %+v", links)
		}
		if got := h.read(small.URI); string(got) != "\x00\xff" {
			t.Errorf("read %q", got)
		}
		_, err := h.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: large.URI})
		contains(t, fmt.Sprint(err), "?offset=")
		first, rest := h.read(large.URI+"?offset=0"), h.read(large.URI+"?offset=10485760")
		if len(first) != 10<<20 || string(rest) != "end\n" {
			t.Errorf("the parts are %d bytes and %.20q", len(first), rest)
		}
		for _, wrong := range []string{"x", "/../../../etc/passwd", "?offset=-1"} {
			_, err := h.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: large.URI + wrong})
			invalidParams(t, wrong, err)
		}

		outside := linksIn(h.call("run_skill_script", eval("echo shot >/tmp/a.txt")))["/tmp/a.txt"]
		if outside == nil || string(h.read(outside.URI)) != "shot\n" {
			t.Fatalf("the link to a session's file is %+v", outside)
		}

		parsed, err := url.Parse(small.URI)
		check(t, err)
		var direct []byte
		switch parsed.Scheme {
		case "http":
			transfer(t, bearer(h.token), http.StatusOK, http.MethodGet, outside.URI, nil)
			_, direct = transfer(t, bearer(h.token), http.StatusOK, http.MethodGet, small.URI, nil)
		case "file":
			direct, err = os.ReadFile(parsed.Path)
		default:
			return
		}
		if string(direct) != "\x00\xff" {
			t.Errorf("%s holds %q: %v", small.URI, direct, err)
		}
	}
	onEveryTransport(t, d, test)
	t.Run("a local folder", func(t *testing.T) { test(t, connect(t, stdio(d, "--dir", t.TempDir()), hostOptions{})) })
}

func TestTransfers(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP})
	token := d.Token("default")
	owner := bearer(token)
	h := overNetwork(t, endpoint(d), token, olderProtocol)
	files := endpoint(d) + "/files/" + h.ID() + "/"
	contains(t, h.InitializeResult().Instructions, files)

	t.Run("keep every byte", func(t *testing.T) {
		for _, size := range []int{0, 3 << 20} {
			sent := make([]byte, size)
			rand.Read(sent)
			put, _ := transfer(t, owner, http.StatusCreated, "PUT", files+"in/a%20b.bin", bytes.NewReader(sent))
			_, got := transfer(t, owner, http.StatusOK, "GET", put.Get("Location"), nil)
			if !bytes.Equal(got, sent) {
				t.Errorf("sent %d bytes, and got %d others", size, len(got))
			}
		}
		h.call("list_workspace_files", object{"path": "in"}, "a b.bin")
	})

	t.Run("serve no page", func(t *testing.T) {
		h.call("write_workspace_file", object{"path": `a".html`, "content": "<script>alert(1)</script>"})
		headers, _ := transfer(t, owner, http.StatusOK, http.MethodGet, files+"a%22.html", nil)
		for name, want := range map[string]string{
			"Content-Type": "application/octet-stream", "Content-Disposition": `attachment; filename="a\".html"`,
			"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox; default-src 'none'",
		} {
			if got := headers.Get(name); got != want {
				t.Errorf("%s is %q, want %q", name, got, want)
			}
		}
	})

	t.Run("refuse bad requests", func(t *testing.T) {
		transfer(t, http.DefaultTransport, http.StatusUnauthorized, http.MethodGet, files+"a", nil)
		transfer(t, bearer(d.Token("default")), http.StatusNotFound, http.MethodGet, files+"a%22.html", nil)
		transfer(t, owner, http.StatusNotFound, http.MethodGet, files+"missing", nil)
		transfer(t, owner, http.StatusBadRequest, http.MethodGet, files+"in", nil)
		transfer(t, owner, http.StatusBadRequest, http.MethodPut, files+"%2E%2E%2Fout", strings.NewReader("x"))
		transfer(t, owner, http.StatusLengthRequired, http.MethodPut, files+"a", io.MultiReader(strings.NewReader("x")))
		transfer(t, owner, http.StatusMethodNotAllowed, http.MethodPost, files+"a", nil)

		reader := overNetwork(t, endpoint(d), d.Token("default", "read"), olderProtocol)
		theirs := endpoint(d) + "/files/" + reader.ID() + "/a"
		transfer(t, bearer(reader.token), http.StatusForbidden, http.MethodPut, theirs, strings.NewReader("x"))
	})

	// putHalf sends half of the bytes that it announces, once the daemon has begun to read them.
	putHalf := func(t *testing.T, name string) *net.TCPConn {
		connection, err := net.Dial("tcp", d.MCPAddress().Address)
		check(t, err)
		t.Cleanup(func() { connection.Close() })
		fmt.Fprintf(connection, "PUT /mcp/files/%s/%s HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer %s\r\n"+
			"Expect: 100-continue\r\nContent-Length: 8\r\n\r\n", h.ID(), name, token)
		_, err = io.ReadFull(connection, make([]byte, len("HTTP/1.1 100 Continue\r\n\r\n")))
		check(t, err)
		fmt.Fprint(connection, "half")
		return connection.(*net.TCPConn)
	}
	t.Run("that are cut short change nothing", func(t *testing.T) {
		h.call("write_workspace_file", object{"path": "kept", "content": "as before"})
		connection := putHalf(t, "kept")
		check(t, connection.CloseWrite())
		answer, err := io.ReadAll(connection)
		if err != nil || !bytes.HasPrefix(answer, []byte("HTTP/1.1 400")) {
			t.Errorf("got %q: %v", answer, err)
		}
		h.call("read_workspace_file", object{"path": "kept"}, "as before")
	})
	t.Run("end with their conversation", func(t *testing.T) {
		putHalf(t, "late")
		h.end()
		expect.Eventually(t, "the workspace is removed", func() bool { return workspaces(t, d) == 0 })
	})
}
