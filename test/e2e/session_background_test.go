package e2e

import (
	"strings"
	"testing"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

// inBackground runs code in session "s" once its command is over, in a process that then stays.
func inBackground(t *testing.T, caller *client.Client, code string) {
	t.Helper()
	run(t, caller, command("s", "rm -f /tmp/done; (sleep 1; "+code+"; touch /tmp/done; sleep 1001; :) &> /dev/null &"))
	expect.Eventually(t, "the process has written", func() bool {
		_, err := readSession(t, caller, &v1.ReadSessionFileRequest{Session: "s", Path: "/tmp/done"})
		return err == nil
	})
}

func TestBackgroundWorkOutlastsALaterCommandThatIsUndone(t *testing.T) {
	d := startWithEval(t, "tenants: {default: {workspace: {quota: 1MiB}}}")
	inBackground(t, d.Client, "echo 1 > a")
	left := converse(t, d.Client, command("s", "touch undone; "+waitForStdin))
	left.cancel()
	refused(t, <-left.ended, fault.Cancelled)
	prints(t, d.Client, command("s", "ls"), "a\n")

	inBackground(t, d.Client, "echo 2 > b")
	run(t, d.Client, command("s", "touch undone", func(r *v1.RunScriptRequest) { r.DiscardChanges = true }))
	prints(t, d.Client, command("s", "ls"), "a\nb\n")

	inBackground(t, d.Client, "head -c 2M /dev/zero > big")
	next := prints(t, d.Client, command("s", "touch c; ls"), "a\nb\nc\n")
	expect.Contains(t, strings.Join(next.Notices, ""), "background processes wrote was not kept")
}

func TestStopEndsTheCommandsThatWait(t *testing.T) {
	d := startWithEval(t, "")
	first, second := converse(t, d.Client, command("s", waitForStdin)), make(chan error, 1)
	waiting := make(chan struct{}, 1)
	progress := func(message string) {
		if strings.Contains(message, "waiting for the session") {
			waiting <- struct{}{}
		}
	}
	go func() {
		_, err := d.Client.Run(t.Context(), command("s", ":"), client.RunIO{Progress: progress})
		second <- err
	}()
	<-waiting
	_, err := d.Client.Sessions.StopSession(t.Context(), &v1.StopSessionRequest{Session: "s"})
	check(t, err)
	refused(t, <-first.ended, fault.Cancelled, "stopped")
	refused(t, <-second, fault.Cancelled, "stopped")
}

func TestFrequentCommandsDoNotHideABusyBackground(t *testing.T) {
	d := startWithEval(t, "tenants: {default: {concurrency: 2}}")
	run(t, d.Client, command("s", "while :; do :; done &"))
	expect.Eventually(t, "the process has a slot between two commands", func() bool {
		run(t, d.Client, command("s", ":"))
		return daemontest.Status(t, d.Client).Host.Running == 1
	})
}

func TestNoProcessIsEndedForRoomThatWouldNotDo(t *testing.T) {
	d := startWithEval(t, "capacity: {memory: 2GiB}")
	mine, theirs := d.Dial(client.Options{User: "one"}), d.Dial(client.Options{User: "two"})
	small := within(&v1.Limits{MemoryBytes: 128 << 20})
	run(t, theirs, command("s", sleeper, small))
	run(t, mine, command("small", sleeper, small))
	large := run(t, mine, command("large", sleeper, within(&v1.Limits{MemoryBytes: 1 << 30})))
	leaves(t, large, "", "sleep 1001", "capacity.memory")
	leaves(t, run(t, mine, command("small", ":", small)), "sleep 1001", "", "")
}

func TestLongCommandIsNotIdleTime(t *testing.T) {
	d := startWithEval(t, "tenants: {default: {session_limits: {idle_expiry: 4s}}}")
	run(t, d.Client, command("s", "echo kept > /tmp/a; sleep 5"))
	prints(t, d.Client, command("s", "cat /tmp/a"), "kept\n")
}
