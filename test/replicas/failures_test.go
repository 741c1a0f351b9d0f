package replicas

import (
	"net/http"
	"testing"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

// beginConversations returns one of each kind on a replica, each with a file, and a skill that it has
// loaded and that has changed since.
func beginConversations(t *testing.T, on *daemontest.Process) (hosts []*agent) {
	t.Helper()
	daemontest.Upload(t, on.Client, "pinned", map[string]string{"scripts/say.sh": "echo as-it-was-loaded"})
	for _, protocol := range protocols {
		host := connect(t, on, protocol, "")
		host.bash(t, "echo $((6*7)) > answer.txt")
		host.call(t, "load_skill", map[string]any{"skill": "pinned"})
		hosts = append(hosts, host)
	}
	daemontest.Upload(t, on.Client, "pinned", map[string]string{"scripts/say.sh": "echo changed"})
	return hosts
}

func goOn(t *testing.T, on *daemontest.Process, hosts []*agent) {
	t.Helper()
	for _, host := range hosts {
		host.at(on).bash(t, "cat answer.txt", "42")
		said := host.call(t, "run_skill_script", map[string]any{"skill": "pinned", "script": "scripts/say.sh"})
		expect.Contains(t, said, "as-it-was-loaded")
	}
}

func TestAnotherReplicaGoesOnAfterAKill(t *testing.T) {
	t.Parallel()
	a, b := startPair(t, "")
	hosts := beginConversations(t, a)
	daemontest.Prints(t, a.Client, command("work", sleeper+"echo kept | tee file > /tmp/file"), "")
	cut := hold(t, b.Client, "work", "echo undone > file; ")
	for _, host := range hosts {
		host.at(b)
	}
	a.Kill()

	// The script had started, so the replica that passed it on must not send it anywhere again.
	expect.Refused(t, cut.wait(), fault.RunLost)
	lostSleeper(t, daemontest.Prints(t, b.Client, command("work", "cat file /tmp/file"), "kept\nkept\n"), "killed")
	goOn(t, b, hosts)
	expect.Eventually(t, "the run to be marked", func() bool {
		return len(records(t, b.Client, &v1.ListRecordsRequest{Outcome: "interrupted"})) == 1
	})
	if left := daemontest.Status(t, b.Client).Host.Replicas; len(left) != 1 {
		t.Errorf("the replicas are %v", left)
	}
	// This removes the containers that the kill left.
	a.Start()
}

func TestAStartLeavesOtherReplicasAlone(t *testing.T) {
	t.Parallel()
	shared := newStore(t)
	a := shared.start(t, quickStop)
	daemontest.Prints(t, a.Client, command("work", sleeper+"echo live > /dev/shm/mark"), "")
	running := hold(t, a.Client, "", "")

	b := shared.start(t, quickStop)
	b.Kill()
	b.Start()
	b.AwaitWarm()
	_, err := b.Client.Admin.CollectGarbage(t.Context(), &v1.CollectGarbageRequest{})
	expect.NoError(t, err)
	b.Stop()

	if live := records(t, a.Client, &v1.ListRecordsRequest{Live: true}); len(live) != 1 {
		t.Errorf("the live runs are %v", live)
	}
	running.finish(t)
	ran := daemontest.Prints(t, a.Client, command("work", "cat /dev/shm/mark"), "live\n")
	if len(ran.Session.Processes) != 1 {
		t.Errorf("the session has %v", ran.Session)
	}
}

func TestAConversationThatNoReplicaHasExpires(t *testing.T) {
	t.Parallel()
	shared := newStore(t)
	a, b := shared.start(t, quickStop), shared.start(t, quickStop)
	left, kept := connect(t, a, protocols["a handle"], ""), connect(t, b, protocols["a handle"], "")
	for _, host := range []*agent{left, kept} {
		host.call(t, "write_workspace_file", map[string]any{"path": "file", "content": "text"})
	}
	a.Stop()
	postgrestest.Exec(t, shared.database, "UPDATE conversations SET used = 0")
	_, err := b.Client.Admin.CollectGarbage(t.Context(), &v1.CollectGarbageRequest{})
	expect.NoError(t, err)
	for host, want := range map[*agent]int{left: http.StatusNotFound, kept: http.StatusOK} {
		if code, answer := host.at(b).transfer(t, http.MethodGet, host.handle, "file", ""); code != want {
			t.Errorf("got %d, %s, want %d", code, answer, want)
		}
	}
	if listed, err := b.Client.Workspaces.ListWorkspaces(t.Context(), &v1.ListWorkspacesRequest{}); len(listed.GetWorkspaces()) != 1 {
		t.Errorf("the workspaces are %v, %v", listed, err)
	}
}

func TestACutOffReplicaEndsItsSessionsAndRejoins(t *testing.T) {
	t.Parallel()
	shared := newStore(t)
	network, behind := postgrestest.NewProxy(t, shared.database), shared
	behind.database = network.URL
	a, b := behind.start(t, quickStop), shared.start(t, quickStop)
	hosts := beginConversations(t, a)
	daemontest.Prints(t, a.Client, command("work", sleeper+"echo kept > file"), "")
	running := hold(t, a.Client, "", "")
	awaitProbe(t, a, http.StatusOK)

	network.Cut()
	awaitProbe(t, a, http.StatusServiceUnavailable)
	if code := probe(t, a, "/healthz"); code != http.StatusOK {
		t.Errorf("/healthz gives %d, which would have it restarted", code)
	}
	expect.Refused(t, running.wait(), fault.RunLost)
	lostSleeper(t, daemontest.Prints(t, b.Client, command("work", "cat file; echo new > /dev/shm/mark"), "kept\n"), "lost")
	goOn(t, b, hosts)

	network.Mend()
	awaitProbe(t, a, http.StatusOK)
	ran := daemontest.Prints(t, a.Client, command("work", "cat /dev/shm/mark"), "new\n")
	if len(ran.Session.LostProcesses) > 0 {
		t.Errorf("the loss is told again: %v", ran.Session)
	}
	if self := daemontest.Status(t, a.Client).Host.Replicas[0]; self.Sessions != 0 {
		t.Errorf("it still has containers of sessions: %v", self)
	}
	goOn(t, a, hosts)
}
