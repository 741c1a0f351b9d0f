package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/skilld/skilld/internal/egress/guard"
	"github.com/skilld/skilld/internal/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a resolver and a dialer that lead to one loopback server, whatever they are asked.
type world struct {
	server string
	answer string

	mu          sync.Mutex
	resolved    []string
	connections []string
}

func (w *world) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.resolved = append(w.resolved, host)
	return []netip.Addr{netip.MustParseAddr(w.answer)}, nil
}

func (w *world) DialContext(_ context.Context, _, address string) (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.connections = append(w.connections, address)
	return net.Dial("tcp", w.server)
}

func newGateway(t *testing.T, server net.Addr, options Options, rules ...string) (*Gateway, *world) {
	t.Helper()
	w := &world{server: server.String(), answer: "93.184.216.34"}
	options.Guard.Resolver, options.Guard.Dialer = w, w
	for _, text := range rules {
		rule, err := policy.ParseHostRule(text)
		if err != nil {
			t.Fatal(err)
		}
		options.Rules = append(options.Rules, rule)
	}
	gateway := New(options)
	t.Cleanup(gateway.Close)
	return gateway, w
}

func dial(t *testing.T, gateway *Gateway, host string, port uint16) net.Conn {
	t.Helper()
	c, err := gateway.Dial(t.Context(), host, port)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// greeter speaks first, and then echoes until the client's side ends.
func greeter(t *testing.T) net.Addr {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer c.Close()
				_, _ = io.Copy(c, io.MultiReader(strings.NewReader("hello\n"), c))
			}()
		}
	}()
	return listener.Addr()
}

// web lists the requests that arrive.
type web struct {
	mu   sync.Mutex
	seen []string
}

func (w *web) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	w.mu.Lock()
	w.seen = append(w.seen, strings.TrimSpace(fmt.Sprintf("%s %s %s%s", request.Host, request.RequestURI, body, request.Header.Get("Upgrade"))))
	w.mu.Unlock()
	if request.URL.Path == "/socket" {
		c, buffered, _ := http.NewResponseController(response).Hijack()
		defer c.Close()
		_, _ = io.Copy(c, io.MultiReader(strings.NewReader("HTTP/1.1 101 Switching Protocols\r\n\r\n"), buffered))
	}
}

func wantRefusal(t *testing.T, gateway *Gateway, word string) {
	t.Helper()
	if refused := gateway.Report().Refused; len(refused) != 1 || !strings.Contains(refused[0].Reason, word) {
		t.Errorf("refused = %v, want one that says %q", refused, word)
	}
}

func TestDeniedNameCausesNoQuery(t *testing.T) {
	gateway, w := newGateway(t, greeter(t), Options{}, "*.api.example:443", "api.example:8443")
	for _, host := range []string{"evil.example", "xapi.example", "api.example.evil.example", "\x1b[2J.api.example"} {
		if _, ok := gateway.Allow(host); ok {
			t.Errorf("%q is allowed", host)
		}
		if _, err := gateway.Dial(t.Context(), host, 443); err == nil {
			t.Errorf("%q was dialled", host)
		}
	}
	if _, err := gateway.Dial(t.Context(), "api.example", 443); err == nil {
		t.Error("a wildcard covered its own domain")
	}
	if ports, _ := gateway.Allow("A.B.api.example."); !slices.Equal(ports, []uint16{443}) {
		t.Errorf("ports = %v", ports)
	}
	if len(w.resolved)+len(w.connections) > 0 {
		t.Errorf("resolved %v and dialled %v", w.resolved, w.connections)
	}
	if report := fmt.Sprint(gateway.Report()); !strings.Contains(report, "evil.example") || strings.Contains(report, "\x1b") {
		t.Errorf("report = %q", report)
	}
}

func TestPrivateAddressNeedsHostsAndTheFullName(t *testing.T) {
	hosts := guard.Hosts{"db.corp.example": netip.MustParseAddrPort("10.0.0.7:0")}
	for _, c := range []struct {
		rule, host  string
		connections []string
	}{
		{"tcp://db.corp.example:5432", "db.corp.example", []string{"10.0.0.7:5432"}},
		{"tcp://*.corp.example:5432", "db.corp.example", nil},
		{"tcp://other.corp.example:5432", "other.corp.example", nil},
	} {
		gateway, w := newGateway(t, greeter(t), Options{Guard: guard.Guard{Hosts: hosts}}, c.rule)
		w.answer = "10.0.0.8"
		_, err := gateway.Dial(t.Context(), c.host, 5432)
		if !slices.Equal(w.connections, c.connections) || (err == nil) != (c.connections != nil) {
			t.Errorf("%s: dialled %v, error %v", c.rule, w.connections, err)
		}
		if c.connections == nil {
			wantRefusal(t, gateway, "not public")
		}
	}
}

func TestTCPLetsTheServerSpeakFirst(t *testing.T) {
	gateway, w := newGateway(t, greeter(t), Options{}, "tcp://mail.example:25")
	c := dial(t, gateway, "mail.example", 25)
	reader := bufio.NewReader(c)
	if line, _ := reader.ReadString('\n'); line != "hello\n" {
		t.Fatalf("greeting = %q", line)
	}
	fmt.Fprint(c, "\x00any bytes")
	if err := c.(*conn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if rest, _ := io.ReadAll(reader); string(rest) != "\x00any bytes" {
		t.Errorf("echo = %q", rest)
	}
	if !slices.Equal(w.connections, []string{"93.184.216.34:25"}) || !slices.Equal(gateway.Report().Reached, []Use{{Host: "mail.example", Port: 25}}) {
		t.Errorf("dialled %v, report %v", w.connections, gateway.Report())
	}
}

// dribble splits every write, as a slow network does.
type dribble struct{ net.Conn }

func (d dribble) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, 7) {
		if _, err := d.Conn.Write(part); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func TestTLSServerNameMustBeTheGrantedHost(t *testing.T) {
	server := httptest.NewUnstartedServer(&web{})
	hellos := make(chan string, 8)
	server.TLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		hellos <- hello.ServerName
		return nil, nil
	}}
	server.StartTLS()
	defer server.Close()
	for name, refusal := range map[string]string{"API.example": "", "evil.example": "evil.example", "": "names no server"} {
		gateway, _ := newGateway(t, server.Listener.Addr(), Options{}, "api.example:443")
		c := tls.Client(dribble{dial(t, gateway, "api.example", 443)}, &tls.Config{ServerName: name, InsecureSkipVerify: true})
		if err := c.Handshake(); (err == nil) != (refusal == "") {
			t.Errorf("%q: handshake: %v", name, err)
		}
		gateway.Close()
		if refusal != "" {
			wantRefusal(t, gateway, refusal)
		}
	}
	if len(hellos) != 1 {
		t.Errorf("the server saw %d hellos, want the granted one alone", len(hellos))
	}
}

func TestEveryHTTPRequestIsChecked(t *testing.T) {
	const good, evil = "GET /a|b%2f HTTP/1.1\r\nHost: api.example:80\r\n\r\n", "GET / HTTP/1.1\r\nHost: evil.example\r\n\r\n"
	for name, c := range map[string]struct {
		rule, sent string
		seen       []string
		refusal    string
	}{
		"keep-alive": {sent: good + "POST /p HTTP/1.1\r\nHost: api.example\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
			seen: []string{"api.example:80 /a|b%2f", "api.example /p hi"}},
		"another host":        {sent: evil, refusal: "evil.example"},
		"pipelined":           {sent: good + evil, refusal: "evil.example"},
		"absolute target":     {sent: "GET http://evil.example/ HTTP/1.1\r\nHost: api.example\r\n\r\n", refusal: "evil.example"},
		"wrapped target":      {sent: "GET x:http://evil.example/ HTTP/1.1\r\nHost: api.example\r\n\r\n", refusal: "not an HTTP"},
		"two hosts":           {sent: "GET / HTTP/1.1\r\nHost: api.example\r\nHost: evil.example\r\n\r\n", refusal: "not an HTTP"},
		"connect":             {sent: "CONNECT api.example:80 HTTP/1.1\r\nHost: api.example\r\n\r\n", refusal: "CONNECT"},
		"no host":             {sent: "GET / HTTP/1.0\r\n\r\n", refusal: "no Host"},
		"endless head":        {sent: "GET /" + strings.Repeat("a", 2*maxHeadBytes), refusal: "not an HTTP"},
		"declined web socket": {sent: "GET / HTTP/1.1\r\nHost: api.example\r\nUpgrade: websocket\r\n\r\n" + evil, refusal: "evil.example"},
		"web socket":          {sent: "GET /socket HTTP/1.1\r\nHost: api.example\r\nUpgrade: websocket\r\n\r\n\x81frame", seen: []string{"api.example /socket websocket"}},
		"other upgrade":       {sent: "GET / HTTP/1.1\r\nHost: api.example\r\nUpgrade: h2c\r\n\r\n", seen: []string{"api.example /"}},
		"plain on a TLS rule": {rule: "tls://api.example:80", sent: good, refusal: "only TLS"},
		"TLS on a plain rule": {sent: "\x16\x03\x01", refusal: "only plain"},
	} {
		t.Run(name, func(t *testing.T) {
			handler := &web{}
			server := httptest.NewServer(handler)
			gateway, _ := newGateway(t, server.Listener.Addr(), Options{}, cmp.Or(c.rule, "api.example:80"))
			client := dial(t, gateway, "api.example", 80).(*conn)
			go func() {
				_, _ = io.WriteString(client, c.sent)
				_ = client.CloseWrite()
			}()
			answer, _ := io.ReadAll(client)
			gateway.Close()
			server.Close()
			if c.refusal != "" {
				wantRefusal(t, gateway, c.refusal)
				if strings.Contains(strings.Join(handler.seen, " "), "evil") {
					t.Errorf("the server saw %q", handler.seen)
				}
				return
			}
			if !slices.Equal(handler.seen, c.seen) || len(gateway.Report().Refused) > 0 {
				t.Errorf("the server saw %q, want %q; report %v", handler.seen, c.seen, gateway.Report())
			}
			if name == "web socket" && !strings.HasSuffix(string(answer), "\x81frame") {
				t.Errorf("answer = %q", answer)
			}
		})
	}
}

func TestConnectionsAndBytesAreLimited(t *testing.T) {
	var causes []Cause
	gateway, _ := newGateway(t, greeter(t), Options{Connections: 2, Refused: func(cause Cause) { causes = append(causes, cause) }}, "tcp://a.example:7")
	dial(t, gateway, "a.example", 7).Close()
	dial(t, gateway, "a.example", 7).Close()
	if _, err := gateway.Dial(t.Context(), "a.example", 7); err == nil || !slices.Equal(causes, []Cause{OverLimit}) {
		t.Errorf("third connection: %v, causes %v", err, causes)
	}

	gateway, _ = newGateway(t, greeter(t), Options{}, "tcp://a.example:7")
	for range maxOpen {
		dial(t, gateway, "a.example", 7)
	}
	if _, err := gateway.Dial(t.Context(), "a.example", 7); err == nil {
		t.Error("one more open connection than the limit")
	}

	gateway, _ = newGateway(t, greeter(t), Options{Bytes: 100}, "tcp://a.example:7")
	c := dial(t, gateway, "a.example", 7)
	if _, err := c.Write(make([]byte, 60)); err != nil {
		t.Fatal(err)
	}
	if echoed, err := io.ReadAll(c); err == nil || len(echoed) > 40 {
		t.Errorf("read %d bytes, error %v", len(echoed), err)
	}
	wantRefusal(t, gateway, "100 bytes")
}

func TestConnectionsEndWithTheRun(t *testing.T) {
	gateway, _ := newGateway(t, greeter(t), Options{}, "tcp://a.example:7", "a.example:443")
	open := []net.Conn{dial(t, gateway, "a.example", 7), dial(t, gateway, "a.example", 443)}
	gateway.Close()
	for _, c := range open {
		if _, err := io.ReadAll(c); !errors.Is(err, net.ErrClosed) {
			t.Errorf("read after the run: %v", err)
		}
	}
	if _, err := gateway.Dial(t.Context(), "a.example", 7); err == nil {
		t.Error("dialled after the run")
	}
}

func TestReportIsBounded(t *testing.T) {
	gateway := New(Options{})
	for i := range 1000 {
		gateway.Allow(fmt.Sprintf("h%d.example", i/2))
	}
	if refused := gateway.Report().Refused; len(refused) != maxReported+1 || refused[1].Host != "h1.example" {
		t.Errorf("%d refusals, beginning %v", len(refused), refused[:2])
	}
}
