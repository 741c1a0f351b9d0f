// Package sourcetest serves sources on loopback for tests: repositories through
// the real `git http-backend`, and downloads, over TLS with a certificate
// authority of its own.
package sourcetest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"math/big"
	"net/http"
	"net/http/cgi" //nolint:gosec // Git's server is a CGI program.
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/skilld/skilld/internal/catalog/source"
	"github.com/skilld/skilld/internal/egress/guard"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/machinetest"
)

// The names under which a Server answers. Hosts maps them all to loopback, so
// "owner/repo" needs no further set-up. Every name serves the same content.
const (
	GitHub    = "github.com"
	GitLab    = "gitlab.com"
	Host      = "skills.example"
	OtherHost = "other.example"
	SkillsSH  = "skills.sh"
	// PlainHost speaks HTTP without TLS.
	PlainHost = "plain.example"
)

// Server is a git host and a web site. It stops when its test ends.
type Server struct {
	// CAPEM is the certificate that a client must trust.
	CAPEM []byte

	t          testing.TB
	root       string
	tls, plain *httptest.Server
	sent       atomic.Int64

	mu        sync.Mutex
	handlers  map[string]http.Handler
	intercept func(http.ResponseWriter, *http.Request) bool
}

// NewServer starts a server with nothing on it. It offers HTTP/1.1, or else the protocols that are named.
func NewServer(t testing.TB, protocols ...string) *Server {
	t.Helper()
	s := &Server{t: t, root: t.TempDir(), handlers: map[string]http.Handler{}}
	git, err := exec.LookPath("git")
	expect.NoError(t, err)
	backend := &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Dir: s.root, Stderr: io.Discard, Logger: log.New(io.Discard, "", 0),
		Env: append(isolated(), "GIT_PROJECT_ROOT="+s.root, "GIT_HTTP_EXPORT_ALL=1"),
	}
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serve(counted{w, &s.sent}, r, backend) })
	s.plain, s.tls = httptest.NewServer(handler), httptest.NewUnstartedServer(handler)
	s.tls.TLS = &tls.Config{Certificates: []tls.Certificate{s.certify()}, MinVersion: tls.VersionTLS12, NextProtos: protocols}
	s.tls.Config.ErrorLog = backend.Logger
	s.tls.StartTLS()
	t.Cleanup(s.plain.Close)
	t.Cleanup(s.tls.Close)
	return s
}

func (s *Server) certify() tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	expect.NoError(s.t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		DNSNames: []string{GitHub, "api." + GitHub, GitLab, Host, OtherHost, SkillsSH, "www." + SkillsSH},
		IsCA:     true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	expect.NoError(s.t, err)
	s.CAPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, backend http.Handler) {
	s.mu.Lock()
	handler, intercept := s.handlers[r.URL.Path], s.intercept
	s.mu.Unlock()
	switch {
	case intercept != nil && intercept(w, r):
	case handler != nil:
		handler.ServeHTTP(w, r)
	case strings.Contains(r.URL.Path, ".git/"):
		backend.ServeHTTP(w, r)
	default:
		http.NotFound(w, r)
	}
}

// File serves content at a path that begins with a slash, and returns its URL on Host.
func (s *Server) File(path string, content []byte) string {
	return s.Handle(path, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) }))
}

// Handle gives one path to a handler, and returns its URL on Host.
func (s *Server) Handle(path string, handler http.Handler) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers[path] = handler
	return "https://" + Host + path
}

// Intercept shows every request to a function, which reports whether it answered.
func (s *Server) Intercept(intercept func(http.ResponseWriter, *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

// BytesSent returns the size of all response bodies so far.
func (s *Server) BytesSent() int64 { return s.sent.Load() }

type counted struct {
	http.ResponseWriter
	total *atomic.Int64
}

func (c counted) Write(data []byte) (int, error) {
	c.total.Add(int64(len(data)))
	return c.ResponseWriter.Write(data)
}

// Unwrap lets a handler flush.
func (c counted) Unwrap() http.ResponseWriter { return c.ResponseWriter }

// Hosts returns the `hosts` entries of a configuration that reaches the server.
func (s *Server) Hosts() map[string]string {
	secure := s.tls.Listener.Addr().String()
	return map[string]string{GitHub: secure, GitLab: secure, Host: secure, OtherHost: secure, PlainHost: s.plain.Listener.Addr().String()}
}

// Options returns options for a fetcher that can reach the server and nothing beyond loopback.
func (s *Server) Options() source.Options {
	hosts := guard.Hosts{}
	for name, address := range s.Hosts() {
		expect.NoError(s.t, hosts.Add(name, address))
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(s.CAPEM)
	offline := guard.Guard{Hosts: hosts, Resolver: machinetest.LoopbackOnly{}, Dialer: machinetest.LoopbackOnly{}}
	return source.Options{TempDir: s.t.TempDir(), RootCAs: roots, Guard: offline}
}

// Fetcher returns a fetcher with the server's Options.
func (s *Server) Fetcher() *source.Fetcher {
	fetcher, err := source.NewFetcher(s.Options())
	expect.NoError(s.t, err)
	return fetcher
}

// Access allows every source, and names the server's hosts in full.
func Access() source.Access {
	return source.Access{
		Allow: func(string) error { return nil },
		NamesHost: func(host string) bool {
			return slices.Contains([]string{GitHub, GitLab, Host, OtherHost, PlainHost}, host)
		},
	}
}
