package egress

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/test/kit/expect"
)

// wire is a script that writes its own HTTP/1.
type wire struct {
	*tls.Conn
	s    *signedIn
	from *bufio.Reader
}

func (s *signedIn) wire() wire {
	conn, err := readAhead(s.t, dial(s.t, s.Gateway, "a.example.com", 443))
	expect.NoError(s.t, err)
	return s.wireOver(conn)
}

func (s *signedIn) wireOver(conn net.Conn) wire {
	transport := s.client.Transport.(*http.Transport)
	stuck := time.AfterFunc(time.Minute, func() { conn.Close() })
	s.t.Cleanup(func() { stuck.Stop() })
	secure := tls.Client(conn, &tls.Config{ServerName: "a.example.com", RootCAs: transport.TLSClientConfig.RootCAs})
	return wire{secure, s, bufio.NewReader(secure)}
}

// say writes a text, in which "+" on a line of its own stands for the host and the placeholder.
func (w wire) say(text string) {
	text = strings.ReplaceAll(text, "\n+\n", "\nHost: a.example.com\nAuthorization: Bearer "+w.s.placeholder+"\n")
	_, err := io.WriteString(w, strings.ReplaceAll(text, "\n", "\r\n"))
	expect.NoError(w.s.t, err)
}

// hear returns the status and the body of the next response, and whether it says that it is the last.
func (w wire) hear(method string) string {
	response, err := http.ReadResponse(w.from, &http.Request{Method: method})
	expect.NoError(w.s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	expect.NoError(w.s.t, err)
	return strings.TrimSpace(fmt.Sprint(response.StatusCode, " ", string(body), map[bool]string{true: " last"}[response.Close]))
}

func (w wire) expect(patterns ...string) {
	w.s.t.Helper()
	for _, pattern := range patterns {
		if got := w.hear("GET"); !regexp.MustCompile("(?s)^" + pattern + "$").MatchString(got) {
			w.s.t.Fatalf("got %q, want %q", got, pattern)
		}
	}
}

func (w wire) expectEnd() {
	w.s.t.Helper()
	if rest, err := io.ReadAll(w.from); len(rest) > 0 || err != nil {
		w.s.t.Errorf("the connection went on with %q: %v", rest, err)
	}
}

// verbatim answers each request of a connection with the bytes that answer returns, until it says to hang up.
func verbatim(answer func(*http.Request) (text string, hangUp bool)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		for err == nil {
			text, hangUp := answer(r)
			if _, _ = io.WriteString(conn, text); hangUp {
				return
			}
			r, err = http.ReadRequest(buffered.Reader)
		}
	}
}

func echoRequest(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s%s", r.URL.Path, body)
}

func TestHeadersOfOneHopStayThere(t *testing.T) {
	overBothVersions(t, func(t *testing.T, http2 bool) {
		s := signIn(t, http2, Options{}, policy.Binding{}, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.Header().Set("Proxy-Authenticate", "Basic")
		})
		request := s.request("POST", "https://a.example.com/", io.MultiReader(strings.NewReader("body")))
		for _, name := range strings.Fields("Forwarded X-Forwarded-For X-Forwarded-Host X-Forwarded-Proto Proxy-Authorization") {
			request.Header.Set(name, "b.example.com")
		}
		request.Header.Set("Te", "trailers")
		request.Header.Set("User-Agent", "")
		request.Trailer = http.Header{"X-Http-Method-Override": {"DELETE"}}
		if got := s.send(request); !strings.HasPrefix(got, "200") || strings.Contains(got, "Proxy-") {
			t.Errorf("the script got %s", got)
		}
		got := s.last()
		if want := "map[Accept-Encoding:[identity] Authorization:[Bearer " + value + "] Te:[trailers]]"; fmt.Sprint(got.Header) != want ||
			got.Trailer.Get("X-Http-Method-Override") != "" {
			t.Errorf("the server got %v, and then %v", got.Header, got.Trailer)
		}
	})
}

func TestBodyKeepsItsFramingWhateverItsHeadersSay(t *testing.T) {
	for _, framed := range []string{
		"Connection: Content-Length\nContent-Length: 5\n\nGET /",
		"Connection: Transfer-Encoding\nTransfer-Encoding: chunked\n\n5\nGET /\n0\n\n",
		"Content-Length: 1\nTransfer-Encoding: chunked\n\n5;a=b\nGET /\n0\n\n",
		"Content-Length: 5\n\nGET /\n",
		"Transfer-Encoding : chunked\nContent-Length: 5\n\nGET /",
	} {
		w := signIn(t, false, Options{}, policy.Binding{}, echoRequest).wire()
		w.say("POST /first HTTP/1.1\n+\n" + framed + "GET /second HTTP/1.1\n+\n\n")
		w.expect("200 /firstGET /", "200 /second")
	}
}

func TestRefusalWaitsItsTurnAndEndsTheConnection(t *testing.T) {
	for request, want := range map[string]string{
		"GET /denied HTTP/1.1\n+\n\n":                                         "403",
		"GET /a HTTP/1.0\n\n":                                                 "421",
		"GET /a HTTP/1.1\nHost: a.example.com:443 x\n\n":                      "421",
		"GET /a HTTP/1.9\n+\n\n":                                              "400",
		"PRI * HTTP/2.0\n\nSM\n\n":                                            "400",
		"GET /a HTTP/1.1\n+\nHost: b.example.com\n\n":                         "400",
		"POST /a HTTP/1.1\n+\nTransfer-Encoding: gzip\n\n":                    "400",
		"POST /a HTTP/1.1\n+\nContent-Length: 1\nContent-Length: 2\n\n":       "400",
		"GET /a HTTP/1.1\n+\nX-Large: " + strings.Repeat("a", 1<<20) + "\n\n": "431",
	} {
		s := signIn(t, false, Options{}, policy.Binding{Paths: []string{"/a"}}, echoRequest)
		w := s.wire()
		w.say("GET /a/1 HTTP/1.1\n+\n\n" + request + "GET /a/3 HTTP/1.1\n+\n\n")
		w.expect("200 /a/1", want+" skilld: .* last")
		w.expectEnd()
		if got := s.last(); got.URL.Path != "/a/1" || len(s.Report().Refused) != 1 {
			t.Errorf("%.40q: the server got %s, and the report is %v", request, got.URL, s.Report())
		}
	}
}

func deflated(text string) string {
	var compressed strings.Builder
	deflater := zlib.NewWriter(&compressed)
	_, _ = io.WriteString(deflater, text)
	deflater.Close()
	return compressed.String()
}

func TestEveryResponseEndsWhereTheScriptExpects(t *testing.T) {
	for _, c := range []struct{ method, response, want string }{
		{"HEAD", "200 OK\r\nContent-Length: 5\r\n\r\n", "200"},
		{"HEAD", "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", "200"},
		{"GET", "204 No Content\r\nContent-Encoding: gzip\r\n\r\n", "204"},
		{"GET", "304 Not Modified\r\nContent-Encoding: gzip\r\nContent-Length: 5\r\n\r\n", "304"},
		{"GET", "200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 0\r\n\r\n", "200"},
		{"GET", "200 OK\r\nConnection: Content-Length\r\nContent-Length: 4\r\n\r\ntext", "200 text"},
		{"GET", fmt.Sprintf("200 OK\r\nContent-Encoding: deflate\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n",
			len(deflated("text")), deflated("text")), "200 text"},
	} {
		w := signIn(t, false, Options{}, policy.Binding{}, verbatim(func(*http.Request) (string, bool) {
			return "HTTP/1.1 " + c.response, false
		})).wire()
		for range 2 {
			if w.say(c.method + " / HTTP/1.1\n+\n\n"); w.hear(c.method) != c.want {
				t.Errorf("%s was not answered with %q for %q", c.method, c.want, c.response)
			}
		}
	}
}

func TestScriptSeesTheServerHangUp(t *testing.T) {
	const whole = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ntext"
	for _, c := range []struct {
		response string
		hangUp   bool
		want     string
	}{
		{whole, true, "200 text"},
		{"HTTP/1.0 200 OK\r\n\r\ntext", true, "200 text last"},
		// More follows the compressed text, and would be taken for the next response.
		{fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Encoding: deflate\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\nffff\r\n%s",
			len(deflated("text")), deflated("text"), strings.Repeat(whole, 200)), false, "200 text"},
		// The second response must not be kept for the next request.
		{whole + whole, false, "200 text"},
		{"", true, "502 .*no valid HTTPS response.* last"},
		{"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n" + value, false, "502 .*could not be masked.* last"},
	} {
		w := signIn(t, false, Options{}, policy.Binding{}, verbatim(func(*http.Request) (string, bool) {
			return c.response, c.hangUp
		})).wire()
		w.say("GET / HTTP/1.1\n+\n\n")
		w.expect(c.want)
		w.expectEnd()
	}
}

func TestBodyThatIsCutShortIsAnError(t *testing.T) {
	overBothVersions(t, func(t *testing.T, http2 bool) {
		s := signIn(t, http2, Options{}, policy.Binding{}, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/sized" {
				w.Header().Set("Content-Length", "100")
			}
			_, _ = io.WriteString(w, "start "+value[:12])
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		})
		for _, path := range []string{"/sized", "/streamed"} {
			if got := s.send(s.request("GET", "https://a.example.com"+path, nil)); strings.HasSuffix(got, "<nil>") ||
				strings.Contains(got, "Real") {
				t.Errorf("%s: %s", path, got)
			}
		}
	})
}

func TestServerDecidesWhetherABodyIsSent(t *testing.T) {
	s := signIn(t, false, Options{}, policy.Binding{}, echoRequest)
	w := s.wire()
	w.say("PUT /a HTTP/1.1\n+\nExpect: 100-continue\nContent-Length: 4\n\n")
	w.expect("100")
	w.say("body")
	w.expect("200 /abody")

	// This server does not say that it closes, and would take the rest of the body for a request.
	w = signIn(t, false, Options{}, policy.Binding{}, verbatim(func(*http.Request) (string, bool) {
		return "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nno", false
	})).wire()
	w.say("PUT /a HTTP/1.1\n+\nContent-Length: 8000000\n\n")
	w.expect("200 no last")
	w.say(strings.Repeat("a", 8000000)) // as a client does that reads only once it has sent all
	w.expectEnd()
}

func TestBrokenBodyDoesNotLeaveTheServerWaiting(t *testing.T) {
	w := signIn(t, false, Options{}, policy.Binding{}, echoRequest).wire()
	w.say("POST /a HTTP/1.1\n+\nTransfer-Encoding: chunked\n\n4\nbody\nno size\n")
	w.expect("200 /abody last")
}

func TestOldClientGetsNoChunks(t *testing.T) {
	w := signIn(t, false, Options{}, policy.Binding{}, verbatim(func(*http.Request) (string, bool) {
		return "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\ntext\r\n0\r\n\r\n", false
	})).wire()
	w.say("GET / HTTP/1.0\n+\nConnection: keep-alive\n\n")
	if got, _ := io.ReadAll(w.from); string(got) != "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\ntext" {
		t.Errorf("got %q", got)
	}
}

// Node's fetch would otherwise send a request as the server hangs up.
func TestScriptIsToldHowLongAConnectionIsKept(t *testing.T) {
	s := signIn(t, false, Options{}, policy.Binding{}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Keep-Alive", "timeout=2")
	})
	expect.Contains(t, s.send(s.request("GET", "https://a.example.com/", nil)), "Keep-Alive:[timeout=2]")
}

func TestUnchangedResourceHidesItsLength(t *testing.T) {
	s := signIn(t, false, Options{}, policy.Binding{}, verbatim(func(*http.Request) (string, bool) {
		return "HTTP/1.1 304 Not Modified\r\nContent-Length: 57\r\n\r\n", true
	}))
	if got := s.send(s.request("GET", "https://a.example.com/", nil)); !strings.HasPrefix(got, "304 map[]") {
		t.Errorf("got %s", got)
	}
}

// A client sends its request again, as it would with no proxy, where a 502 would be final.
func TestKeptConnectionEndsWithoutAnAnswerOfTheProxys(t *testing.T) {
	s := signIn(t, false, Options{}, policy.Binding{}, verbatim(func(r *http.Request) (string, bool) {
		if r.URL.Path == "/late" {
			return "", true
		}
		return "HTTP/1.1 204 No Content\r\n\r\n", false
	}))
	w := s.wire()
	w.say("GET / HTTP/1.1\n+\n\nGET /late HTTP/1.1\n+\n\n")
	w.expect("204")
	w.expectEnd()
}

// TLS tries for five seconds to say that a connection has ended.
func TestScriptThatIsSlowToReadIsNotLeftWaiting(t *testing.T) {
	t.Parallel()
	s := signIn(t, false, Options{}, policy.Binding{}, verbatim(func(*http.Request) (string, bool) {
		return "HTTP/1.1 204 No Content\r\n\r\n", true
	}))
	w := s.wireOver(dial(t, s.Gateway, "a.example.com", 443))
	w.say("GET / HTTP/1.1\n+\n\n")
	w.expect("204")
	expect.Eventually(t, "the connection ends", func() bool {
		_, err := io.WriteString(w, "GET / HTTP/1.1\r\n\r\n")
		return err != nil
	})
}

func TestHangingUpIsNoRefusal(t *testing.T) {
	arrived := make(chan struct{})
	s := signIn(t, false, Options{}, policy.Binding{}, func(_ http.ResponseWriter, r *http.Request) {
		close(arrived)
		<-r.Context().Done()
	})
	unfinished := s.wire()
	unfinished.say("GET / HT")
	unfinished.Close()
	w := s.wire()
	w.say("GET / HTTP/1.1\n+\n\n")
	<-arrived
	w.Close()
	if s.Close(); len(s.Report().Refused) > 0 {
		t.Errorf("the report is %v", s.Report())
	}
}

// Wherever in its answer a server puts the value, the script does not get it.
func FuzzEchoInAnyResponseIsMasked(f *testing.F) {
	f.Add("HTTP/1.1 401 ", "\r\nContent-Length: 0\r\n\r\n")
	f.Add("HTTP/", " 200 OK\r\n\r\n")
	f.Add("HTTP/1.1 103 ", "\r\n\r\nHTTP/1.1 200 OK\r\n\r\n")
	f.Add("HTTP/1.1 200 OK\r\nContent-Encoding: ", "\r\n\r\nbody")
	f.Add("HTTP/1.1 200 OK\r\nA: b\r\n ", "\r\n\r\n")
	f.Add("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;", "\r\na\r\n0\r\n\r\n")
	f.Add("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n", ": a\r\n\r\n")
	f.Add("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nA: ", "\r\n\r\n")
	f.Add("HTTP/1.1 204 No Content\r\n\r\n", "")
	f.Fuzz(func(t *testing.T, before, after string) {
		w := signIn(t, false, Options{}, policy.Binding{}, verbatim(func(*http.Request) (string, bool) {
			return before + value + after, true
		})).wire()
		w.say("GET / HTTP/1.1\n+\n\n")
		got, _ := io.ReadAll(w.from)
		if !bytes.HasPrefix(got, []byte("HTTP/1.1 ")) || bytes.Contains(got, []byte(value)) {
			t.Errorf("the script got %q", got)
		}
	})
}
