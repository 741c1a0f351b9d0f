package source

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
)

const (
	maxRedirects     = 5
	handshakeTimeout = 30 * time.Second
	maxHeaderBytes   = 256 << 10
)

// networkClient makes the network requests of one fetch, under its tenant's rules. It
// shares no connections, so no tenant can use one that another was allowed to open.
type networkClient struct {
	options  Options
	access   Access
	spec     Spec
	direct   *http.Transport
	proxied  *http.Transport
	received atomic.Int64
}

func newNetworkClient(options Options, access Access, spec Spec) *networkClient {
	if options.Hosts != nil {
		options.Guard.Hosts = options.Hosts()
	}
	c := &networkClient{options: options, access: access, spec: spec}
	c.direct = &http.Transport{
		TLSClientConfig:        &tls.Config{RootCAs: options.RootCAs, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:    handshakeTimeout,
		MaxResponseHeaderBytes: maxHeaderBytes,
		MaxIdleConnsPerHost:    parallelArtifacts,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return c.dial(ctx, &url.URL{Scheme: "https", Host: address})
		},
	}
	// The proxy is the operator's own choice, so its address is not checked.
	c.proxied = c.direct.Clone()
	c.proxied.Proxy = http.ProxyURL(options.Proxy)
	c.proxied.DialContext = (&net.Dialer{Timeout: handshakeTimeout}).DialContext
	return c
}

func (c *networkClient) close() error {
	c.direct.CloseIdleConnections()
	c.proxied.CloseIdleConnections()
	return nil
}

func (c *networkClient) namesHost(host string) bool {
	return c.access.NamesHost != nil && c.access.NamesHost(host)
}

func (c *networkClient) dial(ctx context.Context, target *url.URL) (net.Conn, error) {
	host, port, err := endpoint(target)
	if err != nil {
		return nil, err
	}
	return c.options.Guard.Dial(ctx, host, port, c.namesHost(host))
}

// credential returns what the operator configured for the source's own host.
func (c *networkClient) credential() Credential {
	host, port, _ := endpoint(&c.spec.remote)
	if credential, ok := c.access.Credentials[net.JoinHostPort(host, strconv.Itoa(int(port)))]; ok {
		return credential
	}
	return c.access.Credentials[host]
}

// request is one HTTP request, which is sent again for each redirect.
type request struct {
	method string
	url    *url.URL
	header http.Header
	body   []byte
	// gitSuffix is the part of the path that git added to the repository's URL.
	gitSuffix string
	// redirected is set after a redirect. Credentials are then no longer sent.
	redirected bool
}

// do returns a response with the status 200, whose body counts against the
// byte limit. The request is left describing the last hop.
func (c *networkClient) do(ctx context.Context, r *request) (*http.Response, error) {
	for range maxRedirects + 1 {
		response, err := c.send(ctx, r)
		if err != nil {
			return nil, err
		}
		if response.StatusCode == http.StatusOK {
			response.Body = struct {
				io.Reader
				io.Closer
			}{c.metered(response.Body), response.Body}
			return response, nil
		}
		next, err := response.Location()
		if err != nil || response.StatusCode/100 != 3 {
			err = c.statusError(r, response)
		}
		_ = response.Body.Close()
		if err != nil {
			return nil, err
		}
		r.url, r.redirected = next, true
	}
	return nil, fault.New(fault.SourceUnreachable, "%s redirects more than %d times: give the URL where it ends up",
		c.spec.source, maxRedirects)
}

// send checks and makes one request, and follows no redirect.
func (c *networkClient) send(ctx context.Context, r *request) (*http.Response, error) {
	loc, err := c.checkAllowed(r)
	if err != nil {
		return nil, err
	}
	transport, err := c.route(ctx, r.url)
	if err != nil {
		return nil, unreachable(loc.host, err)
	}
	target := *r.url
	target.Host = loc.host
	outgoing, err := http.NewRequestWithContext(ctx, r.method, target.String(), bytes.NewReader(r.body))
	if err != nil {
		return nil, invalid("%s has a malformed URL: check its query", loc.host)
	}
	outgoing.Header = r.header.Clone()
	if credential := c.credential(); c.mayAuthorize(r) && credential.Token != "" {
		switch {
		case credential.Username != "":
			outgoing.SetBasicAuth(credential.Username, credential.Token)
		case r.gitSuffix != "":
			// Git hosts take a token as the password of any user; GitHub's apps need this one.
			outgoing.SetBasicAuth("x-access-token", credential.Token)
		default:
			outgoing.Header.Set("Authorization", "Bearer "+credential.Token)
		}
	}
	response, err := transport.RoundTrip(outgoing)
	if err != nil {
		return nil, unreachable(loc.host, err)
	}
	return response, nil
}

// mayAuthorize reports whether a request may carry the tenant's credentials. They
// go only to the source's own host, whatever an index lists, and never after a redirect.
func (c *networkClient) mayAuthorize(r *request) bool {
	return !r.redirected && r.url.Scheme == c.spec.remote.Scheme && r.url.Host == c.spec.remote.Host
}

// checkAllowed refuses a request whose URL the tenant may not use as a source.
func (c *networkClient) checkAllowed(r *request) (location, error) {
	loc, err := locationOf(r.url)
	if err != nil {
		return location{}, err
	}
	listedHTTP := loc.scheme == "http" && c.options.Guard.Hosts.Has(r.url.Hostname())
	if loc.scheme != "https" && !listedHTTP {
		return location{}, c.notEncrypted(loc, r.url.Hostname())
	}
	source, err := loc.source()
	if err != nil {
		return location{}, err
	}
	if r.gitSuffix != "" {
		if !r.redirected {
			return loc, nil
		}
		var ok bool
		if source, ok = strings.CutSuffix(source, r.gitSuffix); !ok {
			return location{}, fault.New(fault.SourceAccessDenied,
				"%s redirects to a page that is no repository, as for a sign-in: "+
					"check the URL, or ask the operator for credentials", c.spec.source)
		}
		source = strings.TrimSuffix(source, ".git")
	}
	if loc.host == gitHubHost {
		source = strings.ToLower(source)
	}
	// skills.sh redirects to this name, which the parser and so the tenant's rules know without "www.".
	if loc.host == "www."+skillsShHost {
		source = strings.TrimPrefix(source, "www.")
	}
	if strings.HasPrefix(source+"/", c.spec.source+"/") {
		return loc, nil
	}
	return loc, c.access.Allow(source)
}

// notEncrypted returns the error for a URL that is not https.
func (c *networkClient) notEncrypted(loc location, host string) error {
	// If the host is an IP address that the guard refuses, https would not help, so say that instead.
	if _, err := netip.ParseAddr(host); err == nil {
		if _, err := c.options.Guard.Resolve(context.Background(), host, 0, false); err != nil {
			return err
		}
	}
	return fault.New(fault.SourceNotAllowed,
		"%s://%s is not https: use https, or ask the operator to list the host under `hosts`", loc.scheme, loc.host)
}

// route chooses between a direct connection and the proxy. The proxy dials for
// itself, so the host's addresses are checked here first.
func (c *networkClient) route(ctx context.Context, target *url.URL) (*http.Transport, error) {
	host, port, err := endpoint(target)
	if err != nil || c.options.Proxy == nil || c.options.Guard.Hosts.Has(host) {
		return c.direct, err
	}
	_, err = c.options.Guard.Resolve(ctx, host, port, false)
	return c.proxied, err
}

// metered counts what is read against the fetch's byte limit.
func (c *networkClient) metered(from io.Reader) io.Reader {
	return iofunc.Reader(func(buffer []byte) (int, error) {
		n, err := from.Read(buffer)
		if c.received.Add(int64(n)) > c.options.MaxBytes {
			return 0, fault.New(fault.TooLarge,
				"%s sent more than %d bytes: choose a smaller source, or ask the operator to raise the limit",
				c.spec.source, c.options.MaxBytes).With("limit", "download")
		}
		if err != nil && !errors.Is(err, io.EOF) {
			err = unreachable(c.spec.remote.Host, err)
		}
		return n, err
	})
}
