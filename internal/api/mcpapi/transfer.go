package mcpapi

import (
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
)

const (
	// FilesPath, followed by a handle and a path, is where the handler takes and serves a conversation's files.
	FilesPath = "/mcp/files/"
	// stallTimeout ends a transfer that has moved no byte for so long.
	stallTimeout = time.Minute
)

// filesURLOf returns FilesPath as the sender of a request reaches it. Only that sender
// is shown the result, so the headers need not be trusted.
func filesURLOf(r *http.Request) string { return originOf(r) + FilesPath }

func originOf(r *http.Request) string {
	scheme := "http://"
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		scheme = "https://"
	}
	return scheme + r.Host
}

func isTransfer(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, FilesPath) }

// transfer streams a file into or out of a conversation, for the caller that owns it.
func (h *Handler) transfer(w http.ResponseWriter, r *http.Request) error {
	from := h.identify(r)
	handle, name, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, FilesPath), "/")
	release := h.route(w, r, handle)
	if release == nil {
		return nil
	}
	defer release()
	current, err := h.enterAs(r.Context(), from, handle, maxConversationRequests)
	if errors.Is(err, errNoMCPSession) {
		return errNoConversation
	} else if err != nil {
		return err
	}
	defer h.leave(current)
	// The clean-up waits for this, or else a late upload would bring the workspace back.
	ctx, done, ok := current.track(r.Context())
	if !ok {
		return errNoConversation
	}
	defer done()
	r = r.WithContext(ctx)
	switch r.Method {
	case http.MethodPut:
		return current.upload(w, r, name)
	case http.MethodGet, http.MethodHead:
		return current.download(w, r, name)
	}
	w.Header().Set("Allow", "GET, HEAD, PUT")
	http.Error(w, "upload a file with PUT, or download it with GET", http.StatusMethodNotAllowed)
	return nil
}

func (c *conversation) upload(w http.ResponseWriter, r *http.Request, name string) error {
	if r.ContentLength < 0 {
		http.Error(w, "the file's size is missing: send a Content-Length", http.StatusLengthRequired)
		return nil
	}
	body := iofunc.Reader(func(p []byte) (int, error) {
		defer limitStall(r.Context(), http.NewResponseController(w).SetReadDeadline)()
		n, err := r.Body.Read(p)
		if err != nil && !errors.Is(err, io.EOF) {
			return n, fault.New(fault.InvalidArgument, "the file did not arrive whole: send it again")
		}
		return n, err
	})
	file, err := c.Upload(r.Context(), name, r.ContentLength, body)
	if err != nil {
		return err
	}
	w.Header().Set("Location", c.link(file).URI)
	w.WriteHeader(http.StatusCreated)
	return nil
}

func (c *conversation) download(w http.ResponseWriter, r *http.Request, name string) error {
	file, content, err := c.Open(r.Context(), name)
	if err != nil {
		return err
	}
	defer content.Close()
	// A script made the file, so no browser may show it, run it, or let another site embed it.
	for header, value := range map[string]string{
		"Content-Type": "application/octet-stream",
		"Content-Disposition": mime.FormatMediaType("attachment",
			map[string]string{"filename": path.Base(file.Path)}),
		"X-Content-Type-Options":       "nosniff",
		"Content-Security-Policy":      "sandbox; default-src 'none'",
		"Cross-Origin-Resource-Policy": "same-origin",
		"Cache-Control":                "no-store",
		"Content-Length":               strconv.FormatInt(file.Size, 10),
	} {
		w.Header().Set(header, value)
	}
	if r.Method == http.MethodHead {
		return nil
	}
	// After a failure the body is shorter than its length, which is how the client learns of it.
	_, _ = io.Copy(iofunc.Writer(func(p []byte) (int, error) {
		defer limitStall(r.Context(), http.NewResponseController(w).SetWriteDeadline)()
		return w.Write(p)
	}), content)
	return nil
}

// limitStall makes a read or a write fail after stallTimeout or at the end of ctx, until lift is called.
func limitStall(ctx context.Context, setDeadline func(time.Time) error) (lift func()) {
	// Setting a deadline fails only on a connection that has closed.
	_ = setDeadline(time.Now().Add(stallTimeout))
	stop := context.AfterFunc(ctx, func() { _ = setDeadline(time.Now()) })
	return func() {
		if stop() {
			_ = setDeadline(time.Time{})
		}
	}
}
