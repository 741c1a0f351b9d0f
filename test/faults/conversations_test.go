package faults

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/errgroup"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/test/kit/expect"
)

var conversations = flag.Int("conversations", 40, "how many conversations are open at once")

const (
	conversationTenants = 20
	activeConversations = 16
	maxDaemonBytes      = 500 * mebibyte
)

// bearer is a transport that sends a token.
type bearer struct {
	token string
	next  http.RoundTripper
}

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+b.token)
	return b.next.RoundTrip(request)
}

// conversation is an MCP session whose every command adds a line with its mark to three files.
type conversation struct {
	*mcp.ClientSession
	mark string

	mu       sync.Mutex
	commands int
}

// step runs a command, and checks that the files hold this conversation's lines and no other's.
func (c *conversation) step(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	code := "for f in a /tmp/a ~/a; do echo " + c.mark + " >>$f; done; echo \"<$(cat a /tmp/a ~/a | uniq -c | xargs)>\""
	result, err := c.CallTool(ctx, &mcp.CallToolParams{Name: "run_code", Arguments: map[string]any{"language": "bash", "code": code}})
	if err != nil {
		return err
	}
	c.commands++
	want := fmt.Sprintf("<%d %s>", 3*c.commands, c.mark)
	if got := result.Content[0].(*mcp.TextContent).Text; !strings.Contains(got, want) {
		return fmt.Errorf("want %s in %q", want, got)
	}
	return nil
}

func TestManyOpenConversationsNeverCross(t *testing.T) {
	d := newDaemon(t, *backend, "mcp: {listen: 'unix:mcp'}\nlog: {level: warn}\ntenants:\n")
	for i := range conversationTenants {
		d.Config += fmt.Sprintf("  tenant-%d: {sessions: true}\n", i)
	}
	d.Start()
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", d.Path("mcp"))
	}}
	defer transport.CloseIdleConnections()
	var webs []*http.Client
	for i := range conversationTenants {
		token := d.Token(fmt.Sprint("tenant-", i))
		installEval(t, d.Dial(client.Options{Token: token}))
		webs = append(webs, &http.Client{Transport: bearer{token, transport}})
	}

	all := make([]*conversation, *conversations)
	inTurn := func(count int, do func(i int) error) {
		t.Helper()
		var active errgroup.Group
		active.SetLimit(activeConversations)
		for i := range count {
			active.Go(func() error { return do(i) })
		}
		expect.NoError(t, active.Wait())
	}
	inTurn(len(all), func(i int) error {
		// This version has protocol sessions and an open stream for each, so it costs the daemon most.
		session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(),
			&mcp.StreamableClientTransport{Endpoint: "http://localhost/mcp", HTTPClient: webs[i%len(webs)]},
			&mcp.ClientSessionOptions{ProtocolVersion: "2025-11-25"})
		if err != nil {
			return err
		}
		all[i] = &conversation{ClientSession: session, mark: fmt.Sprintf("conversation-%d-%x", i, rand.Uint32())}
		return all[i].step(t.Context())
	})
	// Some go on working back to back, and then each comes back once.
	inTurn(2*len(all), func(i int) error { return all[i%min(activeConversations, len(all))].step(t.Context()) })
	inTurn(len(all), func(i int) error { return all[i].step(t.Context()) })

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.PID()))
	expect.NoError(t, err)
	peak, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]))
	expect.NoError(t, err)
	t.Logf("%s: %d conversations of %d tenants, %d active; the daemon's peak was %d MiB, and it has %d containers",
		d.backend, len(all), conversationTenants, activeConversations, peak>>10, len(d.containers()))
	if peak<<10 > maxDaemonBytes {
		t.Errorf("the daemon's memory passed %d MiB", maxDaemonBytes/mebibyte)
	}
	inTurn(len(all), func(i int) error { return all[i].Close() })
	d.verify()
	d.stopsCleanly()
}
