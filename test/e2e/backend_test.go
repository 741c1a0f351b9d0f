package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/indextest"
	"github.com/skilld/skilld/test/kit/sandboxtest"
)

// greeter returns the setting under which api.example is a server that says hello.
func greeter(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }))
	t.Cleanup(server.Close)
	return fmt.Sprintf("api.example: %q", server.Listener.Addr())
}

func TestOCIBackendServesRuns(t *testing.T) {
	sandboxtest.Root(t)
	index := indextest.NewIndex(t)
	index.AddWheel("answer", "1.0", map[string]string{"answer.py": "value = 42"})
	top := fmt.Sprintf("hosts: {%s, %s: %q}\ndependencies: {python_index: %q}\n", greeter(t), indextest.Host, index.Addr, indextest.PythonURL)
	d := daemontest.Start(t, daemontest.Options{Backend: "oci", Config: top})
	digest := daemontest.Upload(t, d.Client, "tool", evalScript).Digest
	d.Reconfigure(top + fmt.Sprintf(`tenants: {strict: {runtime: runsc}, default: {grants: [{digest: %q, network: ["api.example:80"]}]}}`, digest))

	prints(t, d.Client, eval(`read -r _ host _ </proc/self/uid_map; ((host > 65535)) && echo mapped >note; curl -sS api.example`, in("w")), "hello\n")
	prints(t, d.Client, eval("cat note", in("w")), "mapped\n")

	daemontest.Upload(t, d.Client, "needy", map[string]string{"requirements.txt": "answer", "scripts/ask.py": "import answer; print(answer.value)"})
	prints(t, d.Client, script("needy", "ask.py"), "42\n")

	// A tenant that is due a stronger runtime never gets a weaker one.
	strict := d.Dial(client.Options{Tenant: "strict"})
	daemontest.Upload(t, strict, "tool", evalScript)
	runFails(t, strict, eval("true"), fault.SandboxUnsupported, "runsc")

	status, err := d.Client.Status.GetStatus(t.Context(), &v1.GetStatusRequest{})
	if err != nil || !status.Ready || status.Backend != "oci" || !strings.Contains(strings.Join(status.Problems, ""), "strict") {
		t.Errorf("status %v, error %v", status, err)
	}
}

func TestTenantRunsUnderGVisor(t *testing.T) {
	host := sandboxtest.GVisorEngine(t, "bash", "cat", "curl", "sleep", "tail", "uname")
	top := fmt.Sprintf("engine: {docker_host: %q}\nhosts: {%s}\n", host, greeter(t))
	d := startWithEval(t, top+"tenants: {default: {}, strict: {runtime: runsc}}")
	strict := d.Dial(client.Options{Tenant: "strict"})
	digest := daemontest.Upload(t, strict, "tool", evalScript).Digest
	d.Reconfigure(top + fmt.Sprintf(`tenants: {default: {}, strict: {runtime: runsc, sessions: true, grants: [{digest: %q, network: ["api.example:80"]}]}}`, digest))

	// gVisor is a kernel of its own, which says that it was built at this time.
	const whichKernel = `[[ $(uname -v) == *"Jan 10 15:06:54 PST 2016" ]] && echo gVisor || echo host`
	prints(t, d.Client, eval(whichKernel), "host\n")
	prints(t, strict, eval(whichKernel), "gVisor\n")

	prints(t, strict, eval(`echo $UID >note; echo >/file || echo read-only; curl -sS api.example`, in("w")), "read-only\nhello\n")
	prints(t, strict, eval("cat note", in("w")), "65532\n")
	if got := run(t, strict, eval("sleep 1000", within(&v1.Limits{Timeout: durationpb.New(time.Second)}))); got.Outcome != v1.Outcome_OUTCOME_TIMED_OUT {
		t.Errorf("a sleeper got %v", got)
	}
	// In a session, a time-out spares an earlier process, which then goes on.
	const ticker = "while sleep 0.1; do echo tick; done > /tmp/ticks & echo kept > /tmp/a"
	run(t, strict, command("s", ticker))
	late := run(t, strict, command("s", "sleep 1000 & sleep 1000", within(&v1.Limits{Timeout: durationpb.New(time.Second)})))
	leaves(t, late, "bash -c "+ticker, "", "")
	prints(t, strict, command("s", "cat /tmp/a; n=$(< /tmp/ticks); while [ \"$(< /tmp/ticks)\" = \"$n\" ]; do sleep 0.1; done"), "kept\n")
	if got := run(t, strict, eval("tail /dev/zero", within(&v1.Limits{MemoryBytes: 64 << 20, Timeout: durationpb.New(5 * time.Minute)}))); got.Outcome != v1.Outcome_OUTCOME_OUT_OF_MEMORY {
		t.Errorf("a memory hog got %v", got)
	}
}
