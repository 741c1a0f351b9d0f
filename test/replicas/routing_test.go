package replicas

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

const echoServer = `python -c '
import socket
server = socket.create_server(("127.0.0.1", 8000))
open("/tmp/listening", "w").write("yes")
while True:
    conn = server.accept()[0]
    while data := conn.recv(65536): conn.sendall(data)
    conn.close()
' & until [ -s /tmp/listening ]; do sleep 0.01; done`

func TestCallsReachTheReplicaThatHasTheirSession(t *testing.T) {
	t.Parallel()
	a, b := startPair(t, "tenants: {acme: {sessions: true, own_code: true}}\n")
	ctx, large := t.Context(), strings.Repeat("0123456789abcdef", 400<<10)

	t.Run("every method of a session", func(t *testing.T) {
		// /dev/shm is never stored, so only the first container has this.
		daemontest.Prints(t, a.Client, command("web", "echo live > /dev/shm/mark; "+echoServer), "")
		daemontest.Prints(t, b.Client, command("web", "cat /dev/shm/mark"), "live\n")
		if state := sessionState(t, b.Client, "web"); state != v1.SessionState_SESSION_STATE_BACKGROUND {
			t.Errorf("the other replica lists it as %v", state)
		}

		var stdout bytes.Buffer
		_, err := b.Client.Run(ctx, command("web", "cat /dev/shm/mark in.txt; wc -c"), client.RunIO{
			Files: daemontest.Files(map[string]string{"in.txt": "sent\n"}), Stdin: strings.NewReader(large), Stdout: &stdout,
		})
		if err != nil || stdout.String() != "live\nsent\n6553600\n" {
			t.Errorf("a stream printed %q, %v", &stdout, err)
		}

		read, err := b.Client.Sessions.ReadSessionFile(ctx, &v1.ReadSessionFileRequest{Session: "web", Path: "/tmp/listening"})
		expect.NoError(t, err)
		if first, err := read.Recv(); first.GetFile().GetSize() != 3 {
			t.Errorf("read %v, %v", first, err)
		}

		conn, err := b.Client.DialPort(ctx, "web", 8000)
		expect.NoError(t, err)
		defer conn.Close()
		go func() {
			_, _ = io.WriteString(conn, large)
			_ = conn.CloseWrite()
		}()
		if echoed, err := io.ReadAll(conn); err != nil || string(echoed) != large {
			t.Errorf("the port echoed %d of %d bytes, %v", len(echoed), len(large), err)
		}

		listed, err := b.Client.Sessions.ListProcesses(ctx, &v1.ListProcessesRequest{Session: "web"})
		if err != nil || len(listed.Processes) != 1 {
			t.Fatalf("listed %v, %v", listed, err)
		}
		_, err = b.Client.Sessions.StopProcess(ctx, &v1.StopProcessRequest{Session: "web", Pid: listed.Processes[0].Pid})
		expect.NoError(t, err)
		_, err = a.Client.DialPort(ctx, "web", 8000)
		expect.Refused(t, err, fault.PortClosed)

		running := hold(t, a.Client, "web", "")
		_, err = b.Client.Sessions.StopSession(ctx, &v1.StopSessionRequest{Session: "web"})
		expect.NoError(t, err)
		expect.Refused(t, running.wait(), fault.Cancelled, "stopped")
	})

	t.Run("the caller stays who it is", func(t *testing.T) {
		token := a.Token("acme")
		ann := client.Options{Token: token, User: "ann"}
		daemontest.Prints(t, a.Dial(ann), command("own", "echo ann > /dev/shm/mark"), "")
		daemontest.Prints(t, b.Dial(ann), command("own", "cat /dev/shm/mark"), "ann\n")
		bob := b.Dial(client.Options{Token: token, User: "bob"})
		daemontest.Prints(t, bob, command("own", "ls /dev/shm"), "")

		// A refusal keeps its reason and details, and has one record.
		tooMuch := command("own", "true")
		tooMuch.Limits = &v1.Limits{MemoryBytes: 1 << 50}
		_, err := b.Dial(ann).Skills.RunScript(ctx, tooMuch)
		refusal := expect.Refused(t, err, fault.OverCeiling)
		if refusal.Details["limit"] != "memory" {
			t.Errorf("its details are %v", refusal.Details)
		}
		refusals := records(t, b.Dial(ann), &v1.ListRecordsRequest{Kind: v1.RecordKind_RECORD_KIND_REFUSAL})
		if len(refusals) != 1 || refusals[0].User != "ann" || refusals[0].Subject == "operator" {
			t.Errorf("the refusals are %v", refusals)
		}
		_, err = a.Dial(ann).Skills.RunScript(ctx, tooMuch)
		if direct := expect.Refused(t, err, fault.OverCeiling); refusal.Message != direct.Message {
			t.Errorf("it says %q, and from the replica that has the session %q", refusal.Message, direct.Message)
		}
	})

	t.Run("a session's records need no other replica", func(t *testing.T) {
		daemontest.Prints(t, a.Client, command("listed", "true"), "")
		if listed := records(t, b.Client, &v1.ListRecordsRequest{Session: "listed"}); len(listed) != 1 {
			t.Errorf("the records are %v", listed)
		}
		if strings.Contains(a.Metrics(), `method="ListRecords"`) {
			t.Error("the listing was passed on")
		}
	})

	t.Run("a conversation of the ToolService", func(t *testing.T) {
		started, err := a.Client.Tools.StartConversation(ctx, &v1.StartConversationRequest{})
		expect.NoError(t, err)
		bash := func(on *daemontest.Process, code string) string {
			result, err := on.Client.Tools.CallTool(ctx, &v1.CallToolRequest{
				State: started.State, Name: "run_code", ArgumentsJson: `{"language": "bash", "code": "` + code + `"}`,
			})
			expect.NoError(t, err)
			return result.Text
		}
		bash(a, "echo $((6*7)) > /dev/shm/mark")
		expect.Contains(t, bash(b, "cat /dev/shm/mark"), "42")
	})

	for name, protocol := range protocols {
		for who, token := range map[string]string{"the local user": "", "a token": a.Token("acme")} {
			t.Run(name+" of "+who, func(t *testing.T) {
				host := connect(t, a, protocol, token)
				host.bash(t, "echo $((6*7)) > /dev/shm/mark")
				host.at(b).bash(t, "cat /dev/shm/mark", "42")
				if code, answer := host.transfer(t, http.MethodPut, host.handle, "big.txt", large); code != http.StatusCreated {
					t.Errorf("an upload got %d, %s", code, answer)
				}
				if code, answer := host.transfer(t, http.MethodGet, host.handle, "big.txt", ""); answer != large {
					t.Errorf("a download got %d, %.80s", code, answer)
				}
				host.bash(t, "echo linked > small.txt")
				link := &mcp.ReadResourceParams{URI: "http://localhost/mcp/files/" + host.handle + "/small.txt"}
				if read, err := host.session.ReadResource(ctx, link); err != nil || read.Contents[0].Text != "linked\n" {
					t.Errorf("a link gave %v, %v", read, err)
				}
				stranger := &agent{token: b.Token("acme")}
				if code, _ := stranger.at(b).transfer(t, http.MethodGet, host.handle, "big.txt", ""); code != http.StatusNotFound {
					t.Errorf("another caller got %d", code)
				}
			})
		}
	}

	t.Run("status", func(t *testing.T) {
		stdout, _ := b.Skillctl(t, 0, "status")
		if strings.Count(stdout, "Replica") != 2 || strings.Count(stdout, "): ready, ") != 2 {
			t.Errorf("status says:\n%s", stdout)
		}
		if status := daemontest.Status(t, b.Dial(client.Options{Token: b.Token("acme")})); status.Host != nil {
			t.Errorf("a tenant sees %v", status.Host)
		}
	})
}
