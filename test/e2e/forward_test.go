package e2e

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

// portServer greets with its second argument, and then obeys each line: a number asks for that many
// megabytes and their hash, "sum" for the hash of all that follows, and any other is echoed.
const portServer = `
import hashlib, os, socketserver, sys
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(sys.argv[2].encode() + b"\n")
        for line in self.rfile:
            digest = hashlib.sha256()
            if line == b"sum\n":
                digest.update(self.rfile.read())
            elif line.strip().isdigit():
                for _ in range(int(line)):
                    digest.update(data := os.urandom(1000) * 1000)
                    self.wfile.write(data)
            else:
                self.wfile.write(line)
                continue
            self.wfile.write(digest.digest())
class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address, request_queue_size = True, 128
server = Server(("127.0.0.1", int(sys.argv[1])), Handler)
open("/tmp/ready", "w").close()
server.serve_forever()
`

func startWithPortServer(t *testing.T) *daemontest.Daemon {
	t.Helper()
	d := daemontest.Start(t, daemontest.Options{})
	daemontest.Upload(t, d.Client, "tool", map[string]string{"scripts/eval.sh": `eval "$1"`, "server.py": portServer})
	return d
}

func inSite(request *v1.RunScriptRequest) { request.Session = "site" }

// servePort starts portServer in the caller's session "site".
func servePort(t *testing.T, caller *client.Client, port int, greeting string) {
	t.Helper()
	prints(t, caller, eval(fmt.Sprintf(`rm -f /tmp/ready; python $SKILL_DIR/server.py %d '%s' &
		until [ -e /tmp/ready ]; do sleep 0.05; done`, port, greeting), inSite), "")
}

// forwarding is `skillctl session forward` in progress.
type forwarding struct {
	*exec.Cmd
	t                *testing.T
	address, logFile string
}

func forward(t *testing.T, d *daemontest.Daemon, ports string) *forwarding {
	t.Helper()
	f := &forwarding{t: t, logFile: filepath.Join(t.TempDir(), "log")}
	f.Cmd = exec.CommandContext(t.Context(), filepath.Join(daemontest.Programs(t), "skillctl"),
		"--addr", d.Address, "--json", "session", "forward", "site", ports)
	log, err := os.Create(f.logFile)
	check(t, err)
	defer log.Close()
	f.Stderr = log
	stdout, err := f.StdoutPipe()
	check(t, errors.Join(err, f.Start()))
	t.Cleanup(func() { _ = f.Wait() })
	var printed struct{ Address string }
	err = json.NewDecoder(stdout).Decode(&printed)
	if !strings.HasPrefix(printed.Address, "127.0.0.1:") {
		t.Fatalf("it listens on %q: %v\n%s", printed.Address, err, f.log())
	}
	f.address = printed.Address
	return f
}

func (f *forwarding) log() string {
	text, _ := os.ReadFile(f.logFile)
	return string(text)
}

func (f *forwarding) awaitLog(text string) {
	f.t.Helper()
	expect.Eventually(f.t, "skillctl to say "+text, func() bool { return strings.Contains(f.log(), text) })
}

func (f *forwarding) dial() *net.TCPConn {
	f.t.Helper()
	connection, err := net.Dial("tcp", f.address)
	check(f.t, err)
	f.t.Cleanup(func() { connection.Close() })
	check(f.t, connection.SetDeadline(time.Now().Add(expect.Timeout)))
	return connection.(*net.TCPConn)
}

// answers sends a text, and expects one line.
func answers(t *testing.T, connection net.Conn, send, want string) {
	t.Helper()
	_, err := io.WriteString(connection, send)
	check(t, err)
	if got, err := bufio.NewReader(connection).ReadString('\n'); got != want+"\n" {
		t.Fatalf("got %q, want %q: %v", got, want, err)
	}
}

func isReset(t *testing.T, connection net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, connection); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the connection ended with %v, and not a reset", err)
	}
}

func TestForwardCarriesConnectionsWhole(t *testing.T) {
	d := startWithPortServer(t)
	servePort(t, d.Client, 8000, "hello")
	f := forward(t, d, "0:8000")
	lasting := f.dial()
	answers(t, lasting, "", "hello")

	download := f.dial()
	answers(t, download, "", "hello")
	_, err := io.WriteString(download, "200\n")
	check(t, errors.Join(err, download.CloseWrite()))
	// A download that nobody reads holds up neither another connection nor a command.
	answers(t, lasting, "ping\n", "ping")
	prints(t, d.Client, eval("echo meanwhile", inSite), "meanwhile\n")
	digest := sha256.New()
	_, err = io.CopyN(digest, download, 200e6)
	check(t, err)
	if rest, err := io.ReadAll(download); !bytes.Equal(rest, digest.Sum(nil)) || err != nil {
		t.Errorf("the download is not what was sent: %v", err)
	}

	// The server answers only after the end of the data.
	upload := f.dial()
	answers(t, upload, "sum\n", "hello")
	digest.Reset()
	_, err = io.CopyN(io.MultiWriter(upload, digest), rand.Reader, 10e6)
	check(t, errors.Join(err, upload.CloseWrite()))
	if answer, err := io.ReadAll(upload); !bytes.Equal(answer, digest.Sum(nil)) || err != nil {
		t.Errorf("the upload is not what was sent: %v", err)
	}

	answers(t, lasting, "still\n", "still")
	check(t, errors.Join(f.Process.Signal(os.Interrupt), f.Wait()))
	isReset(t, lasting)
	if log := f.log(); log != "" {
		t.Errorf("skillctl said %s", log)
	}
}

func TestForwardOutlastsItsServerAndItsSession(t *testing.T) {
	d := startWithPortServer(t)
	run(t, d.Client, eval("true", inSite))
	f := forward(t, d, "0:8000")
	isRefused := func(reason fault.Reason) {
		t.Helper()
		// The reset may come before Dial returns.
		if connection, err := net.Dial("tcp", f.address); !errors.Is(err, syscall.ECONNRESET) {
			check(t, err)
			defer connection.Close()
			isReset(t, connection)
		}
		f.awaitLog(string(reason))
	}
	isRefused(fault.PortClosed)
	for _, greeting := range []string{"first", "second"} {
		servePort(t, d.Client, 8000, greeting)
		answers(t, f.dial(), "", greeting)
		pids, _ := d.Skillctl(t, 0, "__complete", "session", "kill", "site", "")
		d.Skillctl(t, 0, "session", "kill", "site", strings.Fields(pids)[0])
	}
	servePort(t, d.Client, 8000, "third")
	open := f.dial()
	answers(t, open, "", "third")
	d.Skillctl(t, 0, "session", "stop", "site")
	// The server is killed, so its kernel closes the connection in the usual way.
	_, err := io.ReadAll(open)
	check(t, err)
	isRefused(fault.SessionNotFound)
	servePort(t, d.Client, 8000, "fourth")
	cut := f.dial()
	answers(t, cut, "", "fourth")
	d.Close()
	isReset(t, cut)
	isRefused(fault.DaemonUnreachable)
}

func TestForwardChoosesItsPortAndBoundsItsConnections(t *testing.T) {
	d := startWithPortServer(t)
	taken, err := net.Listen("tcp4", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	port := taken.Addr().(*net.TCPAddr).Port
	servePort(t, d.Client, port, "hello")
	_, said := d.Skillctl(t, 1, "session", "forward", "site", fmt.Sprintf("%d:%[1]d", port))
	expect.Contains(t, said, "in use", "0 for any")
	answers(t, forward(t, d, fmt.Sprint(port)).dial(), "", "hello")
	taken.Close()
	f := forward(t, d, fmt.Sprint(port))
	if f.address != taken.Addr().String() {
		t.Errorf("it listens on %s, though %s is free", f.address, taken.Addr())
	}

	var open []net.Conn
	for range 32 {
		open = append(open, f.dial())
		answers(t, open[len(open)-1], "", "hello")
	}
	waiting := f.dial()
	f.awaitLog("new ones wait")
	open[0].Close()
	answers(t, waiting, "", "hello")
}

func TestPortConnIsANetConn(t *testing.T) {
	d := startWithPortServer(t)
	servePort(t, d.Client, 8000, "hello")
	attempt, cancel := context.WithCancel(t.Context())
	connection, err := d.Client.DialPort(attempt, "site", 8000)
	cancel()
	check(t, err)
	defer connection.Close()
	answers(t, connection, "", "hello")
	_, err = d.Client.DialPort(attempt, "site", 8000)
	refused(t, err, fault.Cancelled)

	check(t, connection.SetReadDeadline(time.Now().Add(time.Millisecond)))
	if _, err := connection.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read past its deadline gave %v", err)
	}
	check(t, connection.SetDeadline(time.Time{}))
	answers(t, connection, "again\n", "again")
}

func TestTwoUsersSessionsOfOneNameNeverMeet(t *testing.T) {
	d := startWithPortServer(t)
	ctx := t.Context()
	asAda, asBob := twoUsers(t, d)
	callers := map[string]*client.Client{ada: asAda, bob: asBob, "": d.Client}
	lists := func(caller *client.Client) (users []string) {
		for session, err := range caller.AllSessions(ctx) {
			check(t, err)
			users = append(users, session.User+":"+session.Name)
		}
		return slices.Sorted(slices.Values(users))
	}
	for user, caller := range callers {
		_, err := caller.DialPort(ctx, "site", 8000)
		refused(t, err, fault.SessionNotFound)
		_, err = caller.Sessions.StopSession(ctx, &v1.StopSessionRequest{Session: "site"})
		refused(t, err, fault.SessionNotFound)
		write := fmt.Sprintf("cat note /tmp/note ~/.note; echo '%s' | tee note /tmp/note >~/.note", user)
		prints(t, caller, eval(write, inSite), "")
		servePort(t, caller, 8000, "for "+user)
	}
	const all = "[:site " + ada + ":site " + bob + ":site]"
	if got := fmt.Sprint(lists(asAda), lists(asBob), lists(d.Client)); got != "["+ada+":site] ["+bob+":site] "+all {
		t.Errorf("ada, bob and the tenant list %s", got)
	}
	for user, caller := range callers {
		prints(t, caller, eval("cat note /tmp/note ~/.note", inSite), strings.Repeat(user+"\n", 3))
		prints(t, caller, eval("cat note", in("site")), user+"\n")
		connection, err := caller.DialPort(ctx, "site", 8000)
		check(t, err)
		answers(t, connection, "", "for "+user)
		connection.Close()
		listed, err := caller.Sessions.ListProcesses(ctx, &v1.ListProcessesRequest{Session: "site"})
		if len(listed.GetProcesses()) != 1 || !strings.Contains(listed.Processes[0].Command, user) {
			t.Errorf("%q has the processes %v: %v", user, listed, err)
		}
		// The others' sessions, which are checked next, must not notice.
		_, err = caller.Sessions.StopSession(ctx, &v1.StopSessionRequest{Session: "site"})
		check(t, err)
	}
}
