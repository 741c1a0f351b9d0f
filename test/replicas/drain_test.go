package replicas

import (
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

	a.Signal(syscall.SIGTERM)
	awaitProbe(t, a, http.StatusServiceUnavailable)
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
	expect.Eventually(t, "the listener to close", func() bool {
		conn, err := net.Dial("unix", a.Path("socket"))
		return err != nil || conn.Close() != nil
	})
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
