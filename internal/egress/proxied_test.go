package egress

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/skilld/skilld/internal/egress/credential"
	"github.com/skilld/skilld/internal/egress/guard"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/test/kit/expect"
)

const value = "Real-Value-0123456789abcdef"

var stars = strings.Repeat("*", len(value))

// signedIn is a run whose TOKEN is bound to a.example.com and other.test, and that may also reach
// b.example.com. The one server behind them has a certificate for *.example.com.
type signedIn struct {
	*Gateway
	t           *testing.T
	client      *http.Client
	placeholder string
	server      net.Addr
	world       *world

	mu   sync.Mutex
	got  []*http.Request
	uses []credential.Use
}

// overBothVersions runs a test with HTTP/1.1, and then HTTP/2, on both sides of the proxy.
func overBothVersions(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
}

func signIn(t *testing.T, http2 bool, options Options, binding policy.Binding, answer http.HandlerFunc) *signedIn {
	s := &signedIn{t: t}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.got = append(s.got, r)
		s.mu.Unlock()
		answer(w, r)
	}))
	server.EnableHTTP2, server.Config.ErrorLog = http2, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())

	authority, err := credential.NewIssuer().For("a run")
	expect.NoError(t, err)
	binding.Secret, binding.Header = "TOKEN", policy.DefaultHeader
	for _, text := range []string{"a.example.com:443", "other.test:443"} {
		host, err := policy.ParseBindingHost(text)
		expect.NoError(t, err)
		binding.Hosts = append(binding.Hosts, host)
	}
	options.Credentials = credential.NewProxy(credential.Options{
		Authority: authority,
		Credentials: func() []credential.Credential {
			return []credential.Credential{{Binding: binding, Value: value}}
		},
		Roots: func() *x509.CertPool { return roots },
		Used: func(use credential.Use) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.uses = append(s.uses, use)
		},
	})
	s.server = server.Listener.Addr()
	s.Gateway, s.world = newGateway(t, s.server, options, "*.example.com:443", "other.test:443")
	trusted := roots.Clone()
	trusted.AppendCertsFromPEM([]byte(authority.PEM()))
	s.placeholder = authority.Placeholder("TOKEN")
	s.client = &http.Client{Transport: &http.Transport{
		ForceAttemptHTTP2: http2, DisableCompression: true, TLSClientConfig: &tls.Config{RootCAs: trusted},
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			conn, err := s.Dial(ctx, strings.TrimSuffix(address, ":443"), 443)
			if err != nil {
				return nil, err
			}
			return readAhead(t, conn)
		},
	}}
	return s
}

type bufferedConn struct {
	net.Conn
	unread *os.File
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.unread.Read(p) }

// readAhead gives a connection a buffer, as a container's stream has. With none, an HTTP/2 client
// and the proxy can each wait for the other to read.
func readAhead(t *testing.T, conn net.Conn) (net.Conn, error) {
	unread, arriving, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	context.AfterFunc(t.Context(), func() { unread.Close() })
	go func() {
		defer arriving.Close()
		_, _ = io.Copy(arriving, conn)
	}()
	return bufferedConn{conn, unread}, nil
}

func (s *signedIn) request(method, url string, body io.Reader) *http.Request {
	request, err := http.NewRequestWithContext(s.t.Context(), method, url, body)
	expect.NoError(s.t, err)
	request.Header.Set("Authorization", "Bearer "+s.placeholder)
	return request
}

// send returns the status, the headers, the body and the trailers, as one text.
func (s *signedIn) send(request *http.Request) string {
	response, err := s.client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", response.Header, string(body), response.Trailer, err)
}

// last returns the last request that the server got, if there is a new one.
func (s *signedIn) last() (got *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.got) > 0 {
		got, s.got = s.got[len(s.got)-1], nil
	}
	return got
}

func TestPlaceholderIsSwappedOnlyInItsHeaderOnItsHost(t *testing.T) {
	overBothVersions(t, func(t *testing.T, http2 bool) {
		var s *signedIn
		s = signIn(t, http2, Options{}, policy.Binding{}, func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); r.Method == "POST" && string(body) != s.placeholder {
				t.Errorf("the body became %s", body)
			}
			if r.URL.Path == "/away" {
				http.Redirect(w, r, "https://b.example.com/", http.StatusFound)
			}
		})
		request := s.request("POST", "https://a.example.com/x?a;b="+s.placeholder, strings.NewReader(s.placeholder))
		request.Header.Set("X-Other", s.placeholder)
		s.send(request)
		if got := s.last(); got.Header.Get("Authorization") != "Bearer "+value || got.ProtoMajor == 2 != http2 ||
			got.Header.Get("X-Other") != s.placeholder || got.URL.RawQuery != "a;b="+s.placeholder {
			t.Errorf("the server got %s %s %v", got.Proto, got.URL, got.Header)
		}

		request = s.request("GET", "https://a.example.com/", nil)
		request.SetBasicAuth("me", s.placeholder)
		s.send(request)
		if user, password, _ := s.last().BasicAuth(); user != "me" || password != value {
			t.Errorf("the server got %s:%s", user, password)
		}

		s.client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
			next.Header = via[0].Header
			return nil
		}
		response, err := s.client.Do(s.request("GET", "https://a.example.com/away", nil))
		expect.NoError(t, err)
		response.Body.Close()
		if got := s.last(); got.Host != "b.example.com" || got.Header.Get("Authorization") != "Bearer "+s.placeholder {
			t.Errorf("after the redirect, %s got %v", got.Host, got.Header)
		}
		if issuer := response.TLS.PeerCertificates[0].Issuer.String(); strings.Contains(issuer, "skilld") {
			t.Errorf("a host with no credential has a certificate from %s", issuer)
		}

		const want = "[{TOKEN a.example.com:443 POST /x} {TOKEN a.example.com:443 GET /} " +
			"{TOKEN a.example.com:443 GET /away}]"
		if got := fmt.Sprint(s.uses); got != want {
			t.Errorf("the uses are %s", got)
		}
	})
}

func TestValueIsMaskedWhereverTheServerEchoesIt(t *testing.T) {
	overBothVersions(t, func(t *testing.T, http2 bool) {
		s := signIn(t, http2, Options{}, policy.Binding{}, func(w http.ResponseWriter, r *http.Request) {
			echo := "<" + r.Header.Get("Authorization") + ">"
			compress := func(encoding string, writer io.WriteCloser) {
				w.Header().Set("Content-Encoding", encoding)
				_, _ = io.WriteString(writer, echo)
				writer.Close()
			}
			switch r.URL.Path {
			case "/body":
				_, _ = io.WriteString(w, echo)
			case "/header", "/interim":
				w.Header().Set("Echo", echo)
				w.Header().Set("X-"+value, "1")
				if r.URL.Path == "/interim" {
					w.WriteHeader(http.StatusEarlyHints)
					clear(w.Header())
				}
			case "/trailer":
				w.Header().Set("Trailer", "Echo, X-"+value)
				_, _ = io.WriteString(w, "text")
				w.Header().Set("Echo", echo)
				w.Header().Set("X-"+value, "1")
			case "/bytes":
				for i := range len(echo) {
					_, _ = io.WriteString(w, echo[i:i+1])
					w.(http.Flusher).Flush()
				}
			case "/gzip":
				compress("gzip", gzip.NewWriter(w))
			case "/deflate":
				compress("deflate", zlib.NewWriter(w))
			case "/brotli":
				compress("br", gzip.NewWriter(w))
			}
		})
		basic := base64.StdEncoding.EncodeToString([]byte("me:" + value))
		for _, path := range strings.Fields("body header interim trailer bytes gzip deflate") {
			for _, want := range []string{"<Bearer " + stars + ">", "<Basic " + strings.Repeat("*", len(basic)) + ">"} {
				var interim string
				trace := &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
					interim = fmt.Sprint(header)
					return nil
				}}
				request := s.request("GET", "https://a.example.com/"+path, nil)
				if request.Header.Set("Accept-Encoding", "br, gzip"); strings.HasPrefix(want, "<Basic") {
					request.SetBasicAuth("me", s.placeholder)
				}
				got := s.send(request.WithContext(httptrace.WithClientTrace(t.Context(), trace)))
				if got += interim; !strings.Contains(got, want) ||
					strings.Contains(strings.ToLower(got), "real-value") {
					t.Errorf("%s: %s", path, got)
				}
				if asked := s.last().Header.Get("Accept-Encoding"); asked != "gzip" {
					t.Errorf("the server was offered %q", asked)
				}
			}
		}
		expect.Contains(t, s.send(s.request("GET", "https://a.example.com/body", nil)), "Content-Length:[36]")
		expect.Contains(t, s.send(s.request("GET", "https://a.example.com/brotli", nil)), "502", "could not be masked")
	})
}

// A server that compresses a guess beside the value sends fewer bytes the better the guess is.
func TestCompressedLengthIsNeverShown(t *testing.T) {
	overBothVersions(t, func(t *testing.T, http2 bool) {
		s := signIn(t, http2, Options{}, policy.Binding{}, func(w http.ResponseWriter, r *http.Request) {
			var body bytes.Buffer
			compressed := gzip.NewWriter(&body)
			_, _ = io.WriteString(compressed, r.Header.Get("Authorization")+r.URL.RawQuery)
			compressed.Close()
			w.Header().Set("Content-Encoding", "gzip")
			w.Header().Set("Content-Length", fmt.Sprint(body.Len()))
			_, _ = body.WriteTo(w)
		})
		for _, method := range []string{"GET", "HEAD"} {
			request := s.request(method, "https://a.example.com/?Real-Val", nil)
			request.Header.Set("Accept-Encoding", "gzip")
			if got := s.send(request); !strings.HasPrefix(got, "200") || strings.Contains(got, "Content-") {
				t.Errorf("%s: %s", method, got)
			}
		}
	})
}

// A server that ignores such a body takes it for the start of the next request, whose key it then gets.
func TestNoRequestFollowsABodyThatTheServerMayNotRead(t *testing.T) {
	s := signIn(t, false, Options{}, policy.Binding{}, func(http.ResponseWriter, *http.Request) {})
	for method, wantKept := range map[string]bool{"GET": false, "OPTIONS": false, "POST": true} {
		s.send(s.request(method, "https://a.example.com/", strings.NewReader("DELETE /x HTTP/1.1\r\nX: ")))
		first := s.last()
		s.send(s.request("GET", "https://a.example.com/", nil))
		if kept := s.last().RemoteAddr == first.RemoteAddr; kept != wantKept {
			t.Errorf("after %s with a body, the connection is kept: %t", method, kept)
		}
	}
}

func TestLargeRequestHeadersAreRefused(t *testing.T) {
	overBothVersions(t, func(t *testing.T, http2 bool) {
		s := signIn(t, http2, Options{}, policy.Binding{}, func(http.ResponseWriter, *http.Request) {})
		for size, wantSent := range map[int]bool{30 << 10: true, 48 << 10: false} {
			request := s.request("GET", "https://a.example.com/", nil)
			request.Header.Set("X-Large", strings.Repeat("a", size))
			if got := s.send(request); (s.last() != nil) != wantSent {
				t.Errorf("%d bytes: %s", size, got)
			}
		}
	})
}

func TestCredentialGoesThroughTheOperatorsProxy(t *testing.T) {
	overBothVersions(t, func(t *testing.T, http2 bool) {
		var s *signedIn
		asked := make(chan string, 1)
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			asked <- r.Method + " " + r.Host + r.Header.Get("Authorization")
			near, _, _ := http.NewResponseController(w).Hijack()
			defer near.Close()
			far, err := net.Dial("tcp", s.server.String())
			if err != nil {
				t.Error(err)
				return
			}
			defer far.Close()
			fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(near, far) }()
			_, _ = io.Copy(far, near)
		}))
		defer proxy.Close()
		options := Options{Guard: guard.Guard{Proxy: &url.URL{Scheme: "http", Host: "proxy.test:3128"}}}
		s = signIn(t, http2, options, policy.Binding{}, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, r.Header.Get("Authorization"))
		})
		s.world.server = proxy.Listener.Addr().String()
		expect.Contains(t, s.send(s.request("GET", "https://a.example.com/", nil)), "200", "Bearer "+stars)
		if got := <-asked; got != "CONNECT a.example.com:443" {
			t.Errorf("the proxy was asked %s", got)
		}
	})
}

func TestProxiedResponseStreams(t *testing.T) {
	overBothVersions(t, func(t *testing.T, http2 bool) {
		s := signIn(t, http2, Options{}, policy.Binding{}, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, "data: "+value+"\n")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		})
		response, err := s.client.Do(s.request("GET", "https://a.example.com/", nil))
		expect.NoError(t, err)
		defer response.Body.Close()
		if line, err := bufio.NewReader(response.Body).ReadString('\n'); line != "data: "+stars+"\n" {
			t.Errorf("read %q: %v", line, err)
		}
	})
}

func TestCredentialKeepsToItsMethodsAndPaths(t *testing.T) {
	binding := policy.Binding{Methods: []string{"GET"}, Paths: []string{"/repos/acme"}}
	s := signIn(t, false, Options{}, binding, func(http.ResponseWriter, *http.Request) {})
	for _, denied := range []string{"DELETE /repos/acme", "GET /user", "GET /repos/acme/%2e%2e/other"} {
		method, path, _ := strings.Cut(denied, " ")
		expect.Contains(t, s.send(s.request(method, "https://a.example.com"+path, nil)), "403", "does not allow TOKEN")
		if got := s.last(); got != nil || len(s.uses) > 0 {
			t.Errorf("%s reached the server", denied)
		}
	}
	request := s.request("GET", "https://a.example.com/user/../repos//acme/a%2Fb", nil)
	request.Header.Set("X-HTTP-Method-Override", "DELETE")
	request.Header.Set("X_Original_URL", "/user")
	s.send(request)
	if got := s.last(); got.RequestURI != "/repos/acme/a%2Fb" || len(got.Header) != 3 {
		t.Errorf("the server got %s with %v", got.RequestURI, got.Header)
	}
}

func TestCredentialGoesOnlyToTheVerifiedHost(t *testing.T) {
	s := signIn(t, false, Options{}, policy.Binding{}, func(http.ResponseWriter, *http.Request) {})
	expect.Contains(t, s.send(s.request("GET", "https://other.test/", nil)), "502", "certificate is not valid")
	for _, host := range []string{"b.example.com", "a.example.com:444"} {
		fronted := s.request("GET", "https://a.example.com/", nil)
		fronted.Host = host
		expect.Contains(t, s.send(fronted), "421", "Host is not the granted host")
	}
	upgrade := s.request("GET", "https://a.example.com/", nil)
	upgrade.Header.Set("Upgrade", "websocket")
	expect.Contains(t, s.send(upgrade), "no WebSocket")
	misnamed := tls.Client(dial(t, s.Gateway, "a.example.com", 443), &tls.Config{ServerName: "b.example.com"})
	if misnamed.Handshake() == nil {
		t.Error("the proxy answered for another name")
	}
	if got, report := s.last(), s.Report(); got != nil || len(report.Reached) > 0 || len(report.Refused) != 2 {
		t.Errorf("the server got %v, and the report is %v", got, report)
	}
	if len(s.uses) > 0 {
		t.Errorf("requests that were not sent count as uses: %v", s.uses)
	}
}

func TestLimitsHoldForProxiedHosts(t *testing.T) {
	answer := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		if r.URL.Path == "/bomb" {
			w.Header().Set("Content-Encoding", "gzip")
			compressed := gzip.NewWriter(w)
			_, _ = compressed.Write(make([]byte, 4<<20))
			compressed.Close()
		}
	}
	for path, options := range map[string]Options{"/": {Connections: 2}, "/bomb": {Bytes: 1 << 20}} {
		s := signIn(t, false, options, policy.Binding{}, answer)
		for range 3 {
			s.send(s.request("GET", "https://a.example.com"+path, nil))
		}
		if !strings.Contains(fmt.Sprint(s.Report().Refused), "the run has") {
			t.Errorf("%s: the report is %v", path, s.Report())
		}
	}
}

type zeros struct{}

func (zeros) Read(buffer []byte) (int, error) { return len(buffer), nil }

func TestCloseEndsAnUploadThatTheServerDoesNotRead(t *testing.T) {
	overBothVersions(t, func(t *testing.T, http2 bool) {
		arrived, over := make(chan struct{}), make(chan struct{})
		s := signIn(t, http2, Options{}, policy.Binding{}, func(http.ResponseWriter, *http.Request) {
			close(arrived)
			<-over
		})
		defer close(over)
		var sending sync.WaitGroup
		sending.Go(func() { s.send(s.request("PUT", "https://a.example.com/", zeros{})) })
		<-arrived
		s.Close()
		sending.Wait()
		s.Gateway.mu.Lock() // the client may be closing its side too
		defer s.Gateway.mu.Unlock()
		if len(s.open) > 0 {
			t.Errorf("%d connections are still open", len(s.open))
		}
	})
}
