package replicas

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/buckettest"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

func TestMain(m *testing.M) { buckettest.Main(m) }

// usualConfig has what tests look at a replica through. Nothing in it is needed to be one.
const usualConfig = daemontest.MetricsConfig + "mcp: {listen: 'unix:mcp'}\npool: {min: 1}\n"

// quickStop spares a test the wait for load balancers.
const quickStop = "replicas: {drain_delay: 1ms}\n"

// store is what replicas share.
type store struct{ database, blobs, keyFile string }

func newStore(t testing.TB) store {
	t.Helper()
	s := store{postgrestest.NewDatabase(t), buckettest.Shared(t).NewURL(), filepath.Join(t.TempDir(), "key")}
	expect.NoError(t, os.WriteFile(s.keyFile, []byte(strings.Repeat("5a", 32)), 0o600))
	return s
}

// start returns a replica that is ready.
func (s store) start(t testing.TB, config string) *daemontest.Process {
	t.Helper()
	config += fmt.Sprintf("store: {database: %q, blobs: %q, key_file: %q}\n", s.database, s.blobs, s.keyFile)
	return daemontest.StartProcess(t, daemontest.Options{Config: usualConfig + config})
}

func startPair(t testing.TB, config string) (a, b *daemontest.Process) {
	t.Helper()
	s := newStore(t)
	return s.start(t, quickStop+config), s.start(t, quickStop+config)
}

// command is bash code of the caller's own. The session may be empty.
func command(session, code string) *v1.RunScriptRequest {
	return &v1.RunScriptRequest{
		Session: session, Program: &v1.RunScriptRequest_Command{Command: "bash"}, Args: []string{"-c", code},
	}
}

// sleeper leaves a process running, once that has its own command line.
const sleeper = "sleep 1001 & until grep -q ^sleep /proc/$!/cmdline; do :; done; "

// lostSleeper checks that a result names the sleeper as lost, and why.
func lostSleeper(t *testing.T, ran *v1.RunScriptResponse, why string) {
	t.Helper()
	got := ran.GetSession()
	if lost := got.GetLostProcesses(); len(lost) != 1 || lost[0].Command != "sleep 1001" || len(got.Processes) > 0 {
		t.Errorf("got %v, want the sleeper lost and nothing running", got)
	}
	expect.Contains(t, got.GetLostReason(), why)
}

// heldRun is a script that goes on until it is told to end.
type heldRun struct {
	stdin   *io.PipeWriter
	started chan struct{}
	done    chan struct{}
	result  *v1.RunScriptResponse
	err     error
}

// send asks for a held run, which does code first, and waits for nothing.
func send(t *testing.T, caller *client.Client, session, code string) *heldRun {
	stdin, input := io.Pipe()
	output, stdout := io.Pipe()
	run := &heldRun{stdin: input, started: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(run.done)
		defer stdout.Close()
		run.result, run.err = caller.Run(t.Context(), command(session, code+"echo started; cat > /dev/null"),
			client.RunIO{Stdin: stdin, Stdout: stdout})
	}()
	go func() {
		if _, err := bufio.NewReader(output).ReadString('\n'); err == nil {
			close(run.started)
		}
	}()
	t.Cleanup(func() {
		input.Close()
		<-run.done
	})
	return run
}

// hold is send, and returns once the script runs.
func hold(t *testing.T, caller *client.Client, session, code string) *heldRun {
	t.Helper()
	run := send(t, caller, session, code)
	run.awaitStart(t)
	return run
}

func (r *heldRun) awaitStart(t *testing.T) {
	t.Helper()
	select {
	case <-r.started:
	case <-r.done:
		t.Fatalf("the script did not start: %v, %v", r.result, r.err)
	}
}

// finish lets the script end, and checks that it succeeds.
func (r *heldRun) finish(t *testing.T) *v1.RunScriptResponse {
	t.Helper()
	r.stdin.Close()
	if err := r.wait(); err != nil || r.result.GetExitCode() != 0 {
		t.Fatalf("the run ended with %v, %v", r.result, err)
	}
	return r.result
}

// wait returns the run's error, once something else has ended it.
func (r *heldRun) wait() error {
	<-r.done
	return r.err
}

func records(t *testing.T, caller *client.Client, request *v1.ListRecordsRequest) []*v1.Record {
	t.Helper()
	listed, err := caller.Records.ListRecords(t.Context(), request)
	expect.NoError(t, err)
	return listed.Records
}

func sessionState(t *testing.T, caller *client.Client, name string) v1.SessionState {
	t.Helper()
	listed, err := caller.Sessions.ListSessions(t.Context(), &v1.ListSessionsRequest{})
	expect.NoError(t, err)
	for _, session := range listed.Sessions {
		if session.Name == name {
			return session.State
		}
	}
	return v1.SessionState_SESSION_STATE_UNSPECIFIED
}

// overSocket reaches one of a replica's HTTP listeners, with a new connection for each request.
func overSocket(p *daemontest.Process, name string) *http.Transport {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", p.Path(name))
	}
	return &http.Transport{DialContext: dial, DisableKeepAlives: true}
}

// probe returns the status code of /readyz or /healthz.
func probe(t *testing.T, p *daemontest.Process, path string) int {
	t.Helper()
	response, err := (&http.Client{Transport: overSocket(p, "metrics")}).Get("http://localhost" + path)
	expect.NoError(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func awaitProbe(t *testing.T, p *daemontest.Process, want int) {
	t.Helper()
	expect.Eventually(t, fmt.Sprint("/readyz to give ", want), func() bool { return probe(t, p, "/readyz") == want })
}
