package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/clustertest"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestRelease(t *testing.T) {
	clustertest.Need(t)
	r := install(t)
	if !t.Run("runs a skill through its Service", r.runsASkill) {
		return
	}
	t.Run("serves MCP, the console and metrics", r.servesHTTP)
	t.Run("gives the daemon no other rights", givesNoOtherRights)
	t.Run("admits no pod with more than a script's", admitsNoStrongerPod)
	t.Run("has one session on all replicas", r.sharesASession)
	t.Run("fails no call in an upgrade", r.upgrades)
	t.Run("outlives a replica", r.outlivesAReplica)
}

// shell returns a request to run a line, in a session unless that is "".
func shell(session, line string) *v1.RunScriptRequest {
	return &v1.RunScriptRequest{
		Program: &v1.RunScriptRequest_Command{Command: "sh"}, Args: []string{"-c", line}, Session: session,
	}
}

func (r *release) runsASkill(t *testing.T) {
	agent := r.dial(t, r.service, "agent")
	daemontest.Upload(t, agent, "greeter", map[string]string{"scripts/greet.sh": `echo hello "$1"`})
	daemontest.Prints(t, agent, daemontest.Script("greeter", "greet.sh", "cluster"), "hello cluster\n")

	listTenants := func(account string) error {
		_, err := r.dial(t, r.service, account).Team.ListTenants(t.Context(), &v1.ListTenantsRequest{})
		return err
	}
	expect.NoError(t, listTenants("skilld-operator"))
	expect.Refused(t, listTenants("agent"), fault.ScopeMissing)
	expect.Refused(t, listTenants("default"), fault.Unauthenticated)
	// The chart's notes give this command.
	kubectl(t, "exec", "deploy/skilld", "--", "skillctl", "status", "--wait")
}

func (r *release) servesHTTP(t *testing.T) {
	certificate, err := os.ReadFile(r.certificate)
	expect.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: serverName}}
	defer transport.CloseIdleConnections()
	ask := func(method, url, body string, header http.Header) string {
		request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
		expect.NoError(t, err)
		request.Host, request.Header = serverName+":"+request.URL.Port(), header
		response, err := (&http.Client{Transport: transport}).Do(request)
		expect.NoError(t, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		expect.NoError(t, err)
		return string(answer)
	}
	const hello = `{"jsonrpc": "2.0", "id": 1, "method": "initialize",
		"params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}}`
	expect.Contains(t, ask("POST", "https://"+r.service+":7444/mcp", hello, http.Header{
		"Authorization": {"Bearer " + tokenOf(t, "agent")},
		"Content-Type":  {"application/json"}, "Accept": {"application/json, text/event-stream"},
	}), "serverInfo")
	expect.Contains(t, ask("GET", "https://"+r.service+":7445/", "", http.Header{}), "skillctl console")
	expect.Contains(t, ask("GET", "http://"+addressOf(t, replicas(t)[0])+":9464/metrics", "", http.Header{}),
		"skilld_ready 1")
}

func (r *release) sharesASession(t *testing.T) {
	pods := replicas(t)
	first, second := r.dial(t, addressOf(t, pods[0]), "agent"), r.dial(t, addressOf(t, pods[1]), "agent")
	daemontest.Prints(t, first, shell("shared", "sleep 600 & echo $! >/tmp/pid"), "")
	// Only the same pod has the process.
	daemontest.Prints(t, second, shell("shared", `cat "/proc/$(cat /tmp/pid)/comm" && kill "$(cat /tmp/pid)"`), "sleep\n")
}

func (r *release) upgrades(t *testing.T) {
	old := replicas(t)
	var callers sync.WaitGroup
	upgraded := make(chan struct{})
	finish := sync.OnceFunc(func() { close(upgraded); callers.Wait() })
	defer finish()
	// keepCalling makes one call after another, and never retries. Each must print what its number calls for.
	keepCalling := func(caller *client.Client, request *v1.RunScriptRequest, want func(call int) string) {
		callers.Go(func() {
			for call, last := 1, false; !last; call++ {
				select {
				case <-upgraded:
					last = true
					t.Logf("%d calls of %q", call, request.GetArgs()[1])
				default:
				}
				result, err := caller.Skills.RunScript(t.Context(), request)
				if err != nil || string(result.GetStdout()) != want(call) {
					t.Errorf("call %d of %q: %v, %v", call, request.GetArgs()[1], result, err)
					return
				}
			}
		})
	}
	// These last longer than a replica goes on taking calls, so each old one must wait for a run.
	keepCalling(r.dial(t, r.service, "agent"), shell("", "sleep 8; echo slept"), func(int) string { return "slept\n" })
	keepCalling(r.dial(t, r.service, "agent"), shell("", "echo quick"), func(int) string { return "quick\n" })
	const count = `sleep 0.2; for file in tally /tmp/tally ~/tally; do echo >>$file; wc -l <$file; done`
	keepCalling(r.dial(t, r.service, "agent"), shell("tally", count), func(call int) string {
		return strings.Repeat(fmt.Sprintln(call), 3)
	})

	r.helm(t, "upgrade", "--set", "config.log.format=json")
	kubectl(t, append([]string{"wait", "--for=delete", "--timeout=5m"}, old...)...)
	finish()
	// A replica that stops cleanly takes its Job, and so its pods, along.
	expect.Eventually(t, "two Jobs are left", func() bool { return len(owners(t, "jobs")) == 2 })
}

// owners returns the replicas that have Jobs or pods in the scripts' namespace.
func owners(t *testing.T, kind string) []string {
	t.Helper()
	labels := kubectl(t, "-n", sandbox, "get", kind, "-o", `jsonpath={.items[*].metadata.labels.skilld\.replica}`)
	return slices.Compact(slices.Sorted(strings.FieldsSeq(labels)))
}

func (r *release) outlivesAReplica(t *testing.T) {
	pods := replicas(t)
	victim, survivor := r.dial(t, addressOf(t, pods[0]), "agent"), r.dial(t, addressOf(t, pods[1]), "agent")
	daemontest.Prints(t, victim, shell("kept", "echo work >file; echo scratch >/tmp/file; sleep 600 &"), "")
	expect.Eventually(t, "both replicas have pods", func() bool { return len(owners(t, "pods")) == 2 })
	before := owners(t, "pods")

	// Frozen first, it gets no chance to clean up, as on a node that fails.
	kubectl(t, "exec", pods[0], "--", "sh", "-c", `kill -STOP "$(pidof skilld)"`)
	kubectl(t, "delete", pods[0], "--now")

	var result *v1.RunScriptResponse
	expect.Eventually(t, "the survivor has the session", func() bool {
		var err error
		result, err = survivor.Skills.RunScript(t.Context(), shell("kept", "cat file /tmp/file"))
		return err == nil
	})
	expect.Contains(t, string(result.GetStdout()), "work\nscratch\n")
	expect.Eventually(t, "only the dead replica's pods are gone", func() bool {
		now := owners(t, "pods")
		return slices.Contains(now, before[0]) != slices.Contains(now, before[1])
	})
	daemontest.Prints(t, r.dial(t, r.service, "agent"), daemontest.Script("greeter", "greet.sh", "again"), "hello again\n")
	kubectl(t, "exec", pods[1], "--", "skillctl", "admin", "verify")
}
