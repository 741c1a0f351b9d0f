package replicas

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestADrainingReplicaStillServesAndHandsOver(t *testing.T) {
	t.Parallel()
	shared := newStore(t)
	// This one stays in the first part of its drain, until a second signal.
	a := shared.start(t, "replicas: {drain_delay: 1h}\nshutdown_grace: 2h\n")
	b := shared.start(t, quickStop)
	hosts := beginConversations(t, a)
	// The process writes a file that no command has committed.
	const writer = `python -c 'import time; time.sleep(0.5); print("late", file=open("late", "w")); time.sleep(1001)' &`
	daemontest.Prints(t, a.Client, command("work", writer), "")
	expect.Eventually(t, "the process to write", func() bool {
		late := &v1.ReadSessionFileRequest{Session: "work", Path: "/workspace/late"}
		read, err := a.Client.Sessions.ReadSessionFile(t.Context(), late)
		expect.NoError(t, err)
		first, _ := read.Recv()
		return first.GetFile().GetSize() > 0
	})
	busy := hold(t, a.Client, "busy", "echo first > file; ")
	if closesConnections(t, a) {
		t.Error("it keeps no HTTP connection open")
	}

	a.Signal(syscall.SIGTERM)
	awaitProbe(t, a, http.StatusServiceUnavailable)
	expect.Eventually(t, "HTTP's clients to be told to connect again", func() bool { return closesConnections(t, a) })
	if state := daemontest.Status(t, b.Client).Host.Replicas[1].State; state != v1.ReplicaState_REPLICA_STATE_DRAINING {
		t.Errorf("the other sees it as %v", state)
	}
	daemontest.Prints(t, a.Client, command("", "echo served"), "served\n")
	ran := daemontest.Prints(t, a.Client, command("work", "cat late; echo moved > /dev/shm/mark"), "late\n")
	if len(ran.Session.LostProcesses) != 1 {
		t.Errorf("got %v, want one process lost", ran.Session)
	}
	expect.Contains(t, ran.Session.LostReason, "replica", "stopped")
	next := send(t, b.Client, "busy", "grep -q first file || exit; ")
	busy.finish(t)
	next.awaitStart(t)
	goOn(t, a, hosts)

	// What was sent to it meanwhile went to the other, so its end costs none of that.
	for _, host := range hosts {
		host.at(b)
	}
	a.Stop()
	next.finish(t)
	daemontest.Prints(t, b.Client, command("work", "cat /dev/shm/mark"), "moved\n")
	goOn(t, b, hosts)
}

// closesConnections reports whether MCP's listener ends a connection that its client would keep.
func closesConnections(t *testing.T, p *daemontest.Process) bool {
	t.Helper()
	transport := overSocket(p, "mcp")
	transport.DisableKeepAlives = false
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport}).Get("http://localhost/mcp")
	expect.NoError(t, err)
	defer response.Body.Close()
	return response.Close
}

// A client whose stream of notices is refused gives up its MCP session, and the calls in progress with it.
func TestADrainRefusesNoStreamOfABusyConversation(t *testing.T) {
	t.Parallel()
	a, b := startPair(t, "shutdown_grace: 1h\n")
	host := connect(t, a, protocols["an MCP session"], "")
	content, upload := io.Pipe()
	defer upload.Close()
	put, err := http.NewRequestWithContext(t.Context(), http.MethodPut,
		"http://localhost/mcp/files/"+host.handle+"/file", content)
	expect.NoError(t, err)
	put.ContentLength = 4<<20 + 1
	uploaded := make(chan int, 1)
	go func() {
		defer close(uploaded)
		if response, err := host.RoundTrip(put); err == nil {
			response.Body.Close()
			uploaded <- response.StatusCode
		}
	}()
	// This is more than a socket holds, so the replica has begun to read.
	_, err = upload.Write(make([]byte, put.ContentLength-1))
	expect.NoError(t, err)

	a.Signal(syscall.SIGTERM)
	awaitClosed(t, a, "mcp")
	get, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://localhost/mcp", nil)
	expect.NoError(t, err)
	get.Header = http.Header{"Accept": {"text/event-stream"}, "Mcp-Session-Id": {host.handle}}
	var stream *http.Response
	expect.Eventually(t, "the host's own stream to have ended", func() bool {
		response, err := overSocket(b, "mcp").RoundTrip(get)
		expect.NoError(t, err)
		if response.StatusCode == http.StatusConflict {
			response.Body.Close()
			return false
		}
		stream = response
		return true
	})
	defer stream.Body.Close()

	_, err = upload.Write([]byte{0})
	expect.NoError(t, err)
	upload.Close()
	if code := <-uploaded; code != http.StatusCreated {
		t.Errorf("the upload got %d", code)
	}
	// The stream ends as the conversation moves.
	said, err := io.ReadAll(stream.Body)
	if stream.StatusCode != http.StatusOK || err != nil || bytes.Contains(said, []byte("retry:")) {
		t.Errorf("the stream got %d, %q, %v", stream.StatusCode, said, err)
	}
	if code := a.Wait(); code != 0 {
		t.Errorf("it ended with %d", code)
	}
	host.at(b).bash(t, "wc -c file", "4194305")
}

func TestAHandOverWaitsForAFileThatIsBeingRead(t *testing.T) {
	t.Parallel()
	a, b := startPair(t, "shutdown_grace: 1h\n")
	// With a process, the container answers. The file is more than the streams between hold.
	daemontest.Prints(t, a.Client, command("work", sleeper+"head -c 32M /dev/zero > /tmp/large"), "")
	large := &v1.ReadSessionFileRequest{Session: "work", Path: "/tmp/large"}
	read, err := a.Client.Sessions.ReadSessionFile(t.Context(), large)
	expect.NoError(t, err)
	chunk, err := read.Recv()
	expect.NoError(t, err)

	a.Signal(syscall.SIGTERM)
	awaitClosed(t, a, "socket")
	// A run goes all the way meanwhile, so the hand-over has had the time to begin.
	daemontest.Prints(t, b.Client, command("other", "sleep 1"), "")
	size := 0
	for ; err == nil; chunk, err = read.Recv() {
		size += len(chunk.GetData())
	}
	if size != 32<<20 || !errors.Is(err, io.EOF) {
		t.Errorf("read %d bytes, %v", size, err)
	}
	lostSleeper(t, daemontest.Prints(t, b.Client, command("work", "wc -c < /tmp/large"), "33554432\n"), "stopped")
}

func awaitClosed(t *testing.T, p *daemontest.Process, socket string) {
	t.Helper()
	expect.Eventually(t, "the listener to close", func() bool {
		conn, err := net.Dial("unix", p.Path(socket))
		return err != nil || conn.Close() != nil
	})
}

func TestADrainLetsEveryCallFinish(t *testing.T) {
	t.Parallel()
	a, b := startPair(t, "shutdown_grace: 1h\ncapacity: {runs: 2}\n")
	daemontest.Prints(t, a.Client, command("ours", "true"), "")
	daemontest.Prints(t, b.Client, command("theirs", "true"), "")
	watch, err := a.Client.Skills.WatchSkills(t.Context(), &v1.WatchSkillsRequest{})
	expect.NoError(t, err)
	_, err = watch.Recv()
	expect.NoError(t, err)
	running := []*heldRun{hold(t, a.Client, "", ""), hold(t, b.Client, "ours", "echo kept > file; "), hold(t, a.Client, "theirs", "")}
	queued := send(t, a.Client, "", "")
	a.AwaitStatus("a run to wait", func(status *v1.GetStatusResponse) bool { return status.Host.Queued == 1 })

	a.Signal(syscall.SIGTERM)
	_, err = watch.Recv()
	expect.Refused(t, err, fault.ShuttingDown)
	awaitClosed(t, a, "socket")
	for _, run := range running {
		run.finish(t)
	}
	queued.awaitStart(t)
	queued.finish(t)
	// It does not wait out its grace.
	if code := a.Wait(); code != 0 {
		t.Errorf("it ended with %d", code)
	}
	daemontest.Prints(t, b.Client, command("ours", "cat file"), "kept\n")
}
