package packages

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/skilld/skilld/internal/sandbox"
)

// The view's names inside a container. Each index has its own, because npm
// keeps only the path of a locked URL when it turns to another registry.
const (
	PythonHost = "python.skilld.internal"
	NPMHost    = "npm.skilld.internal"
)

const (
	httpPort       = 80
	maxHeaderBytes = 64 << 10
	// idleTimeout closes idle connections, since a container's stream carries only a few at once.
	idleTimeout = 30 * time.Second
	maxProblems = 5
	// maxOutages leaves room for an installer's own retries.
	maxOutages = 8
)

// Variables point the installers in a container at the view.
func Variables() []string {
	const python, npm = "http://" + PythonHost + "/simple/", "http://" + NPMHost + "/"
	// A file is verified before its first byte is served, hence the long timeouts.
	return []string{
		"PIP_INDEX_URL=" + python, "PIP_TRUSTED_HOST=" + PythonHost, "PIP_TIMEOUT=600", "PIP_RETRIES=1",
		"PIP_DISABLE_PIP_VERSION_CHECK=1", "PIP_NO_CACHE_DIR=1",
		"UV_DEFAULT_INDEX=" + python, "UV_HTTP_TIMEOUT=600", "UV_HTTP_RETRIES=1", "UV_CONCURRENT_DOWNLOADS=16",
		"UV_PYTHON_DOWNLOADS=never", "UV_LINK_MODE=copy",
		"NPM_CONFIG_REGISTRY=" + npm, "YARN_REGISTRY=" + npm, "NPM_CONFIG_REPLACE_REGISTRY_HOST=always",
		"NPM_CONFIG_OMIT_LOCKFILE_REGISTRY_RESOLVED=true", "NPM_CONFIG_FETCH_RETRIES=1",
		"NPM_CONFIG_FETCH_RETRY_MINTIMEOUT=500", "NPM_CONFIG_AUDIT=false", "NPM_CONFIG_FUND=false",
		"NPM_CONFIG_UPDATE_NOTIFIER=false",
	}
}

// IsNamedIn reports whether a text holds a URL of the view.
func IsNamedIn(text []byte) bool {
	return bytes.Contains(text, []byte("//"+PythonHost)) || bytes.Contains(text, []byte("//"+NPMHost))
}

// Access is one container's way to the view. It implements sandbox.Network,
// and leaves every other host to the network beneath it.
type Access struct {
	view   *View
	tenant string
	denial string
	// GiveUp, if set before any use, is called once the index appears to be down.
	GiveUp  func()
	beneath sandbox.Network

	// These are set at the first connection, since most runs make none.
	start    sync.Once
	settings Settings
	upstream *upstream
	server   *http.Server
	incoming chan net.Conn
	closed   chan struct{}
	// workers counts the server and its connections.
	workers sync.WaitGroup

	mu      sync.Mutex
	report  Report
	outages int
}

// Report says how a container fared with the view.
type Report struct {
	// Problems says why requests were refused or failed, except for unknown names.
	Problems []string
	// Outage is the first problem that may be temporary, such as an index that is down.
	Outage string
}

// Open returns an access, which must be closed. With a denial, every request is
// refused with that text, so that an installer fails at once and says why.
func (v *View) Open(tenant, denial string, beneath sandbox.Network) *Access {
	return &Access{view: v, tenant: tenant, denial: denial, beneath: beneath, closed: make(chan struct{})}
}

// Allow implements sandbox.Network.
func (a *Access) Allow(host string) (ports []uint16, ok bool) {
	if host == PythonHost || host == NPMHost {
		return []uint16{httpPort}, true
	}
	return a.beneath.Allow(host)
}

// Dial implements sandbox.Network.
func (a *Access) Dial(ctx context.Context, host string, port uint16) (net.Conn, error) {
	if host != PythonHost && host != NPMHost || port != httpPort {
		return a.beneath.Dial(ctx, host, port)
	}
	a.start.Do(a.serve)
	near, far := net.Pipe()
	select {
	case a.incoming <- far:
		return pipe{near}, nil
	case <-a.closed:
		return nil, net.ErrClosed
	}
}

// pipe ends a request in progress when the container hangs up.
type pipe struct{ net.Conn }

func (p pipe) CloseWrite() error { return p.Close() }

func (a *Access) serve() {
	a.settings = a.view.settings()
	a.upstream = newUpstream(a.settings, a.view.options.Host)
	routes := http.NewServeMux()
	for pattern, handle := range map[string]func(http.ResponseWriter, *http.Request) error{
		PythonHost + "/simple/{name}/{$}":   a.servePythonPage,
		PythonHost + "/files/{name}/{file}": a.servePythonFile,
		NPMHost + "/{path...}":              a.serveNPM,
	} {
		// A GET pattern also serves HEAD, and other methods get 405.
		routes.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) {
			if a.denial != "" {
				a.finish(w, r, refuse(http.StatusForbidden, "%s", a.denial))
			} else {
				a.finish(w, r, handle(w, r))
			}
		})
	}
	a.incoming = make(chan net.Conn)
	a.server = &http.Server{
		Handler: routes, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: idleTimeout, IdleTimeout: idleTimeout,
		ErrorLog: log.New(io.Discard, "", 0), // a container must not be able to fill the log
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				a.workers.Add(1)
			case http.StateClosed:
				a.workers.Done()
			default:
			}
		},
	}
	a.workers.Go(func() { _ = a.server.Serve(listener{a}) }) // it ends only by Close
}

// finish records a request, and answers it if it failed.
func (a *Access) finish(w http.ResponseWriter, r *http.Request, err error) {
	refused, ok := errors.AsType[*refusal](err)
	if err != nil && !ok {
		// The error itself may name the daemon's folders.
		refused = &refusal{http.StatusInternalServerError, "the daemon could not use its cache of packages: check its disk"}
	}
	a.mu.Lock()
	if err != nil && refused.status != http.StatusNotFound && r.Context().Err() == nil {
		if len(a.report.Problems) < maxProblems && !slices.Contains(a.report.Problems, refused.text) {
			a.report.Problems = append(a.report.Problems, refused.text)
		}
		if refused.status != http.StatusForbidden {
			a.report.Outage = cmp.Or(a.report.Outage, refused.text)
			if a.outages++; a.outages == maxOutages && a.GiveUp != nil {
				a.GiveUp()
			}
		}
	}
	a.mu.Unlock()
	if err != nil {
		http.Error(w, refused.text, refused.status)
	}
}

// Report says how the container has fared so far.
func (a *Access) Report() Report {
	a.mu.Lock()
	defer a.mu.Unlock()
	return Report{Problems: slices.Clone(a.report.Problems), Outage: a.report.Outage}
}

// Close ends every request, and reports on them. It leaves the network beneath open.
func (a *Access) Close() Report {
	a.start.Do(func() {})
	close(a.closed)
	if a.server != nil {
		_ = a.server.Close() // only a listener's Close could fail
		a.workers.Wait()
		a.upstream.close()
	}
	return a.report
}

// listener hands an access's connections to its server.
type listener struct{ access *Access }

func (l listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.access.incoming:
		return conn, nil
	case <-l.access.closed:
		return nil, net.ErrClosed
	}
}

func (listener) Close() error   { return nil }
func (listener) Addr() net.Addr { return &net.TCPAddr{Port: httpPort} }
