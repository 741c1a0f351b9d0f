// Package console serves the web console: it signs browsers in, keeps other sites out, and hands
// each request to the pages with a client of the API that has the user's rights.
//
// A browser sends a host's cookies to all its ports, and `skillctl session forward` puts scripts'
// own servers on such ports. So a sign-in lives under a random path, and its cookie is for that path
// alone. A server that does not know the path is never sent the cookie, and cannot replace it.
//
// console.go has the server and the checks on every request. signin.go signs in by a link, and
// oidc.go at an issuer. viewer.go is what the pages get, and notice.go what everyone else does.
package console

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/internal/api/auth/oidc"
	"github.com/skilld/skilld/internal/store/signin"
)

const (
	maxHeaderBytes = 64 << 10
	maxBodyBytes   = 1 << 20
	readTimeout    = 30 * time.Second
	// requestTimeout leaves time for an install.
	requestTimeout = 5 * time.Minute

	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; " +
		"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

// Options are what a console needs. All but OIDC are required.
type Options struct {
	// Origin is where browsers reach it, such as "https://skilld.example.com".
	Origin string
	// Pages gets the requests of those who are signed in: see ViewerOf.
	Pages   http.Handler
	SignIns *signin.Store
	// ClientFor returns a client that presents credentials, and names a tenant unless that is empty.
	ClientFor func(credentials signin.Credentials, tenant string) *client.Client
	Issuers   *oidc.Verifier
	OIDC      oidc.Client
	Log       *zap.Logger
}

type console struct {
	Options
	origin      *url.URL
	routes      *http.ServeMux
	crossOrigin http.CrossOriginProtection
	// issuerCalls has a place for each request to the issuer, since strangers can cause them.
	issuerCalls chan struct{}
}

// NewServer returns a server that has yet to be given its listener.
func NewServer(options Options) (*http.Server, error) {
	origin, err := url.Parse(options.Origin)
	if err != nil {
		return nil, fmt.Errorf("the console's address: %w", err)
	}
	c := &console{
		Options: options, origin: origin, routes: http.NewServeMux(), issuerCalls: make(chan struct{}, maxIssuerCalls),
	}
	c.routes.HandleFunc("/", c.serveSignedOut)
	c.routes.Handle("GET /assets/{name}", http.FileServerFS(assets))
	c.routes.HandleFunc("GET "+LinkPath+"{code}", c.openLink)
	c.routes.HandleFunc(signedInPath+"{path}/", c.serveSignedIn)
	if options.OIDC.Issuer != "" {
		c.routes.HandleFunc("POST /oidc/begin", c.beginFlow)
		c.routes.HandleFunc("GET "+callbackPath, c.resumeFlow)
		c.routes.HandleFunc("POST /oidc/finish", c.finishFlow)
	}
	// The server logs mostly strangers' failed handshakes. The call fails only for an unknown level.
	debugLog, _ := zap.NewStdLogAt(options.Log, zap.DebugLevel)
	return &http.Server{
		Handler: c, ErrorLog: debugLog, MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout: readTimeout, WriteTimeout: requestTimeout + readTimeout, IdleTimeout: 2 * time.Minute,
	}, nil
}

func (c *console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.setHeaders(w.Header())
	switch {
	// Another name could be one that an attacker has pointed at this address.
	case !c.isOwnHost(r.Host):
		http.Error(w, "The console does not answer to this name. The operator can set it in console.url.",
			http.StatusForbidden)
	case c.crossOrigin.Check(r) != nil:
		http.Error(w, "The console takes changes only from its own pages.", http.StatusForbidden)
	case r.ContentLength > maxBodyBytes:
		http.Error(w, "The request is too large.", http.StatusRequestEntityTooLarge)
	default:
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		r = r.WithContext(ctx)
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		c.routes.ServeHTTP(w, r)
	}
}

func (c *console) setHeaders(header http.Header) {
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("X-Frame-Options", "DENY")
	// The path is secret. With "no-referrer", browsers would also hide the Origin of the console's own forms.
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	// On loopback this would also turn every other port's server to HTTPS.
	if c.isSecure() && !isLoopbackName(c.origin.Hostname()) {
		header.Set("Strict-Transport-Security", "max-age=31536000")
	}
}

func (c *console) isSecure() bool { return c.origin.Scheme == "https" }

func isLoopbackName(name string) bool {
	return slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, name)
}

// isOwnHost takes the usual names of loopback for one another.
func (c *console) isOwnHost(host string) bool {
	asked := &url.URL{Host: strings.ToLower(host)}
	port := func(of *url.URL) string {
		if written := of.Port(); c.isSecure() && written != "443" || !c.isSecure() && written != "80" {
			return written
		}
		return ""
	}
	name, own := asked.Hostname(), strings.ToLower(c.origin.Hostname())
	return port(asked) == port(c.origin) && (name == own || isLoopbackName(name) && isLoopbackName(own))
}

// isFromElsewhere reports whether a page of another origin, even on this host, caused a request.
func isFromElsewhere(r *http.Request) bool {
	return !slices.Contains([]string{"", "none", "same-origin"}, r.Header.Get("Sec-Fetch-Site"))
}
