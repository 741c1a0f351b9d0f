package e2e

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/indextest"
)

// command is bash code of the caller's own, with no skill.
func command(session, code string, adjust ...func(*v1.RunScriptRequest)) *v1.RunScriptRequest {
	request := &v1.RunScriptRequest{Session: session, Program: &v1.RunScriptRequest_Command{Command: "bash"}, Args: []string{"-c", code}}
	for _, change := range adjust {
		change(request)
	}
	return request
}

func during(session string, request *v1.RunScriptRequest) *v1.RunScriptRequest {
	request.Session = session
	return request
}

// sleeper leaves a process running, once that has its own command line.
const sleeper = "sleep 1001 & until grep -q ^sleep /proc/$!/cmdline; do :; done; "

func commandsOf(processes []*v1.Process) string {
	var commands []string
	for _, process := range processes {
		commands = append(commands, process.Command)
	}
	return strings.Join(commands, "; ")
}

// leaves checks what a result says of its session's processes.
func leaves(t *testing.T, ran *v1.RunScriptResponse, running, lost, why string) {
	t.Helper()
	got := ran.Session
	if got == nil || commandsOf(got.Processes) != running || commandsOf(got.LostProcesses) != lost || !strings.Contains(got.LostReason, why) {
		t.Errorf("got %v, want %q running and %q lost for %q", got, running, lost, why)
	}
}

func sessionsOf(t *testing.T, caller *client.Client) map[string]*v1.Session {
	t.Helper()
	listed, err := caller.Sessions.ListSessions(t.Context(), &v1.ListSessionsRequest{})
	check(t, err)
	byName := map[string]*v1.Session{}
	for _, session := range listed.Sessions {
		byName[session.Name] = session
	}
	return byName
}

func awaitState(t *testing.T, caller *client.Client, session string, want v1.SessionState) {
	t.Helper()
	expect.Eventually(t, fmt.Sprint(session, " is ", want), func() bool { return sessionsOf(t, caller)[session].GetState() == want })
}

// readSession returns a file's bytes, or a folder's names.
func readSession(t *testing.T, caller *client.Client, request *v1.ReadSessionFileRequest) (text string, err error) {
	stream, err := caller.Sessions.ReadSessionFile(t.Context(), request)
	for err == nil {
		var part *v1.ReadSessionFileResponse
		if part, err = stream.Recv(); part.GetChild() != nil {
			text += part.GetChild().Path + " "
		}
		text += string(part.GetData())
	}
	if errors.Is(err, io.EOF) {
		return text, nil
	}
	return text, err
}

func TestSessionKeepsFilesAndProcesses(t *testing.T) {
	d := startWithEval(t, "")
	first := prints(t, d.Client, during("s", eval(sleeper+`echo 1 > a; echo 2 > /tmp/b; echo 3 > ~/.c; echo 4 > $SKILL_DIR/d`)), "")
	leaves(t, first, "sleep 1001", "", "")
	if want := []string{"/skills/tool/d", "/tmp/b"}; !first.Session.Started || !first.ChangesCommitted || !slices.Equal(first.Session.WrittenPaths, want) {
		t.Errorf("got %v", first)
	}
	const look = "cat a /tmp/b ~/.c /skills/tool/d 2>/dev/null; pgrep -c sleep || :"
	if second := prints(t, d.Client, command("s", look), "1\n2\n3\n4\n1\n"); second.Session.Started || second.Skill+second.Digest != "" {
		t.Errorf("got %v", second)
	}
	prints(t, d.Client, command("other", look), "0\n")
	prints(t, d.Client, command("", look), "0\n")
	if listed := sessionsOf(t, d.Client); listed["s"].State != v1.SessionState_SESSION_STATE_BACKGROUND || listed["other"].State != v1.SessionState_SESSION_STATE_IDLE {
		t.Errorf("got %v", listed)
	}

	run(t, d.Client, command("other", "rm -rf /tmp/*"))
	prints(t, d.Client, command("other", "cd; pwd"), "/tmp/home\n")

	stopped, err := d.Client.Sessions.StopSession(t.Context(), &v1.StopSessionRequest{Session: "s"})
	if err != nil || stopped.Workspace != "s" || daemontest.Status(t, d.Client).Host.MemoryPromisedBytes != 0 {
		t.Errorf("got %v and %v", stopped, err)
	}
	_, err = d.Client.Sessions.StopSession(t.Context(), &v1.StopSessionRequest{Session: "s"})
	refused(t, err, fault.SessionNotFound)
	leaves(t, prints(t, d.Client, command("s", look), "1\n0\n"), "", "", "")
}

func TestPlainRunNamesWhatItDidNotKeep(t *testing.T) {
	d := startWithEval(t, "")
	ran := prints(t, d.Client, eval(`mkdir ~/.cache; touch kept /tmp/shot.png ~/report ~/.cache/x $SKILL_DIR/out`), "")
	if want := []string{"/tmp/home/report", "/tmp/shot.png", "/skills/tool/out"}; !slices.Equal(ran.UnkeptPaths, want) || ran.Session != nil {
		t.Errorf("got %v", ran)
	}
	if ran := prints(t, d.Client, eval("rm $(mktemp)"), ""); len(ran.UnkeptPaths) > 0 {
		t.Errorf("got %v", ran.UnkeptPaths)
	}
}

func TestSessionRefusals(t *testing.T) {
	d := startWithEval(t, "tenants: {acme: {}, few: {sessions: true, session_limits: {count: 1}}}")
	acme, few := d.Dial(client.Options{Tenant: "acme"}), d.Dial(client.Options{Tenant: "few"})
	runFails(t, acme, command("s", ":"), fault.PolicyDenied, "sessions: true")
	if daemontest.Status(t, acme).Caller.Sessions || !daemontest.Status(t, few).Caller.Sessions {
		t.Error("the status does not say who has sessions")
	}
	run(t, few, command("a", ":", in("w")))
	runFails(t, few, command("b", ":"), fault.QuotaExceeded, "session_limits.count")
	runFails(t, few, command("a", ":", in("other")), fault.InvalidArgument, `workspace "w"`)
	runFails(t, d.Client, command("a/b", ":"), fault.InvalidArgument, "session name")
	runFails(t, d.Client, script("", "eval.sh"), fault.InvalidArgument, "no skill")
	_, err := d.Client.Sessions.StopSession(t.Context(), &v1.StopSessionRequest{Session: "a"})
	refused(t, err, fault.SessionNotFound)
}

func TestTimeOutAndCancellationEndOnlyTheCommand(t *testing.T) {
	d := startWithEval(t, "")
	run(t, d.Client, command("s", sleeper+"echo old > a"))
	late := run(t, d.Client, command("s", "echo late > b; (setsid sleep 1002 &); sleep 1003", within(&v1.Limits{Timeout: durationpb.New(time.Second)})))
	if leaves(t, late, "sleep 1001", "", ""); late.Outcome != v1.Outcome_OUTCOME_TIMED_OUT || !late.ChangesCommitted {
		t.Errorf("got %v", late)
	}
	left := converse(t, d.Client, command("s", "echo new > a; rm b; touch c; sleep 1004 & "+waitForStdin))
	left.cancel()
	refused(t, <-left.ended, fault.Cancelled)
	discard := func(r *v1.RunScriptRequest) { r.DiscardChanges = true }
	prints(t, d.Client, command("s", "cat *; rm *", discard), "old\nlate\n")
	leaves(t, prints(t, d.Client, command("s", "ls; cat *"), "a\nb\nold\nlate\n"), "sleep 1001", "", "")

	stopped := converse(t, d.Client, command("s", waitForStdin))
	_, err := d.Client.Sessions.StopSession(t.Context(), &v1.StopSessionRequest{Session: "s"})
	check(t, err)
	refused(t, <-stopped.ended, fault.Cancelled, "stopped")
}

func TestCommandsOfASessionTakeTurns(t *testing.T) {
	d := startWithEval(t, "")
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			if _, err := d.Client.Skills.RunScript(t.Context(), command("s", "n=$(cat /tmp/n); sleep 0.05; echo $((n+1)) > /tmp/n")); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	prints(t, d.Client, command("s", "cat /tmp/n"), "8\n")
}

func TestNextResultNamesLostProcesses(t *testing.T) {
	d := startWithEval(t, "")
	small := within(&v1.Limits{MemoryBytes: 64 << 20, DiskBytes: 60 << 20})
	run(t, d.Client, command("s", sleeper+"echo 1 > a; echo 2 > /tmp/b", small))
	// Files cannot be killed, so every process is, and then the init.
	full := run(t, d.Client, command("s", "for dir in . /tmp /skilld/environments; do head -c 28M /dev/zero > $dir/big; done", small))
	if full.Outcome != v1.Outcome_OUTCOME_OUT_OF_MEMORY && !slices.Contains(full.LimitsHit, "memory") {
		t.Fatalf("got %v", full)
	}
	leaves(t, full, "", "sleep 1001", "")
	leaves(t, prints(t, d.Client, command("s", sleeper+"cat a /tmp/b"), "1\n2\n"), "sleep 1001", "", "")

	larger := within(&v1.Limits{MemoryBytes: 1500 << 20})
	leaves(t, prints(t, d.Client, command("s", sleeper+"cat a /tmp/b", larger), "1\n2\n"), "sleep 1001", "sleep 1001", "other limits")
	// A larger container serves the usual command too.
	if usual := run(t, d.Client, command("s", ":")); usual.Limits.MemoryBytes != 1500<<20 || len(usual.Session.Processes) != 1 {
		t.Errorf("got %v", usual)
	}
}

func TestSessionComesBackAfterARestart(t *testing.T) {
	p := daemontest.StartProcess(t, daemontest.Options{})
	run(t, p.Client, command("idle", "echo 1 > a; echo 2 > /tmp/b; echo 3 > ~/c"))
	run(t, p.Client, command("busy", "mkfifo /tmp/go; (read < /tmp/go; echo late > a; exec sleep 1001) &"))
	run(t, p.Client, command("busy", "(sleep 0.3; echo > /tmp/go) &> /dev/null &"))
	expect.Eventually(t, "the process has written", func() bool {
		text, _ := readSession(t, p.Client, &v1.ReadSessionFileRequest{Session: "busy", Path: "/workspace/a"})
		return text == "late\n"
	})
	p.Stop()
	p.Start()
	if back := prints(t, p.Client, command("idle", "cat a /tmp/b ~/c"), "1\n2\n3\n"); back.Session.Started || len(back.Notices) > 0 {
		t.Errorf("got %v", back)
	}
	if back := prints(t, p.Client, command("busy", sleeper+"cat a; echo 4 > /tmp/d"), "late\n").Session; len(back.LostProcesses) == 0 || back.LostReason != "the daemon was restarted" {
		t.Errorf("got %v", back)
	}
	p.Kill()
	p.Start()
	leaves(t, prints(t, p.Client, command("busy", "cat a /tmp/d"), "late\n4\n"), "", "sleep 1001", "container was lost")
	leaves(t, run(t, p.Client, command("busy", ":")), "", "", "")
}

func TestSessionsFilesCanBeReadAtAnyTime(t *testing.T) {
	d := startWithEval(t, "")
	run(t, d.Client, command("s", "mkdir -p /tmp/d/e; echo -n 0123456789 | tee a > /tmp/d/f; ln -s /etc/passwd /tmp/d/link"))
	readAll := func(when string) {
		for request, want := range map[*v1.ReadSessionFileRequest]string{
			{Path: "/tmp/d/f"}: "0123456789", {Path: "/workspace/a", Offset: 2, Limit: 3}: "234", {Path: "/tmp/d/f", Offset: -4}: "6789",
			{Path: "/tmp/d/f", Offset: 99}: "", {Path: "/tmp/d/"}: "e f link ", {Path: "/workspace"}: "a ", {Path: "/tmp/d/link"}: "",
		} {
			request.Session = "s"
			if got, err := readSession(t, d.Client, request); got != want || err != nil {
				t.Errorf("%s, %v gave %q and %v, want %q", when, request, got, err, want)
			}
		}
		for name, want := range map[string]fault.Reason{
			"/tmp/none": fault.FileNotFound, "/etc/passwd": fault.InvalidPath, "/tmp/../etc": fault.InvalidPath, "tmp/d": fault.InvalidPath,
		} {
			_, err := readSession(t, d.Client, &v1.ReadSessionFileRequest{Session: "s", Path: name})
			refused(t, err, want)
		}
	}
	readAll("idle")
	running := converse(t, d.Client, command("s", waitForStdin))
	readAll("during a command")
	running.stdin.Close()
	check(t, <-running.ended)
}

func TestBackgroundProcessSeesEditsAndItsWorkIsKept(t *testing.T) {
	d := startWithEval(t, "")
	ran := run(t, d.Client, command("s", "(until [ -e page ]; do sleep 0.05; done; echo saw it; cp page copy) &"))
	_, err := d.Client.PutWorkspaceFiles(t.Context(), "s", daemontest.Files(map[string]string{"page": "edited"}))
	check(t, err)
	awaitState(t, d.Client, "s", v1.SessionState_SESSION_STATE_IDLE)
	for name, want := range map[string]string{"/workspace/copy": "edited", ran.Session.Processes[0].OutputPath: "saw it\n"} {
		if got, err := readSession(t, d.Client, &v1.ReadSessionFileRequest{Session: "s", Path: name}); got != want {
			t.Errorf("%s has %q (%v)", name, got, err)
		}
	}
	expect.Eventually(t, "its memory is free", func() bool { return daemontest.Status(t, d.Client).Host.MemoryPromisedBytes == 0 })
	leaves(t, run(t, d.Client, command("s", ":")), "", "", "")
}

func TestMirroredFolderSendsOnlyWhatChanged(t *testing.T) {
	d := startWithEval(t, "")
	first := run(t, d.Client, command("s", "mkdir d; touch d/a b"))
	next := command("s", "ls; echo -n made > e")
	next.WorkspaceRevision, next.RemovePaths, next.ReturnFileContent = first.WorkspaceRevision, []string{"d", "absent"}, true
	next.Files = []*v1.File{{Path: "c"}}
	var printed, returned strings.Builder
	second, err := d.Client.Run(t.Context(), next, client.RunIO{Stdout: &printed, Changed: func(file *v1.File, content io.Reader) error {
		returned.WriteString(file.Path + "=")
		_, err := io.Copy(&returned, content)
		return err
	}})
	if err != nil || printed.String() != "b\nc\n" || returned.String() != "e=made" || second.WorkspaceRevision == first.WorkspaceRevision {
		t.Errorf("got %v and %v, printing %q and returning %q", second, err, &printed, &returned)
	}
	runFails(t, d.Client, next, fault.WorkspaceChanged)
	prints(t, d.Client, eval("ls", in("s")), "b\nc\ne\n")
}

func TestEachSkillOfASessionHasItsOwnPackages(t *testing.T) {
	index := indextest.NewIndex(t)
	for _, version := range []string{"1.0.0", "2.0.0"} {
		index.AddWheel("answer", version, map[string]string{"answer.py": "value = '" + version + "'"})
		index.AddNPM("answer", version, map[string]string{"index.js": "module.exports = '" + version + "'"}, nil)
	}
	index.AddWheel("extra", "1.0", map[string]string{"extra.py": "value = 'extra'"})
	d := daemontest.Start(t, daemontest.Options{Config: fmt.Sprintf("hosts: {%s: %q}\ndependencies: {python_index: %q, npm_registry: %q}",
		indextest.Host, index.Addr, indextest.PythonURL, indextest.NPMURL)})
	for name, version := range map[string]string{"old": "1.0.0", "new": "2.0.0"} {
		daemontest.Upload(t, d.Client, name, map[string]string{
			"requirements.txt": "answer==" + version, "package.json": `{"dependencies": {"answer": "` + version + `"}}`,
			"scripts/eval.sh": `eval "$1"`,
		})
	}
	const ask = `python -c 'import answer; print(answer.value)'; node -p 'require("answer")'; node --input-type=module -e 'import a from "answer"; console.log(a)'`
	in := func(skill, code string) *v1.RunScriptRequest { return during("s", script(skill, "eval.sh", code)) }
	prints(t, d.Client, in("old", "mkfifo /tmp/go /tmp/out; (read < /tmp/go; ("+ask+") > /tmp/out; sleep 1000) & "+ask), strings.Repeat("1.0.0\n", 3))
	prints(t, d.Client, in("new", ask+"; echo > /tmp/go; cat /tmp/out"), strings.Repeat("2.0.0\n", 3)+strings.Repeat("1.0.0\n", 3))
	if back := prints(t, d.Client, in("old", ask), strings.Repeat("1.0.0\n", 3)).Session; len(back.Processes) != 1 || len(back.LostProcesses) > 0 {
		t.Errorf("got %v", back)
	}

	// An installer that is left running keeps its way to the index.
	run(t, d.Client, command("s", "(sleep 0.5; pip install -q extra) &> /tmp/out &"))
	prints(t, d.Client, command("s", "cat /tmp/out; python -c 'import extra; print(extra.value)'"), "extra\n")
}

func TestLockedRunStaysOutsideItsSession(t *testing.T) {
	top := fmt.Sprintf("hosts: {%s}\n", greeter(t))
	d := daemontest.Start(t, daemontest.Options{Config: top})
	online := daemontest.Upload(t, d.Client, "tool", evalScript).Digest
	holder := daemontest.Upload(t, d.Client, "holder", evalScript).Digest
	_, err := d.Client.Admin.SetSecret(t.Context(), &v1.SetSecretRequest{Name: "KEY", Value: []byte("a-secret-value")})
	check(t, err)
	d.Reconfigure(top + fmt.Sprintf(`tenants: {default: {grants: [{digest: %q, network: ["api.example:80"]}, {digest: %q, secrets: [KEY]}]}}`, online, holder))

	run(t, d.Client, command("s", sleeper+"echo shared > a; touch /tmp/b"))
	const look = "cat a; ls /tmp; pgrep -c sleep; "
	locked := prints(t, d.Client, during("s", eval(look+"curl -sS api.example | tee fetched /tmp/c")), "shared\nhome\n0\nhello\n")
	if locked.Session != nil || !locked.ChangesCommitted {
		t.Errorf("got %v", locked)
	}
	expect.Contains(t, strings.Join(locked.Notices, "\n"), "outside the session")
	if secret := prints(t, d.Client, during("s", script("holder", "eval.sh", look+"echo $KEY | tee key > /tmp/key")), "shared\nhome\n0\n"); secret.ChangesCommitted {
		t.Errorf("got %v", secret)
	}
	after := prints(t, d.Client, command("s", "ls; ls /tmp/? /tmp/key 2>/dev/null; curl -s api.example || echo offline"), "a\nfetched\n/tmp/b\noffline\n")
	if leaves(t, after, "sleep 1001", "", ""); len(after.RefusedHosts) != 1 {
		t.Errorf("got %v", after)
	}
}

func TestSessionsAreBounded(t *testing.T) {
	d := startWithEval(t, `tenants:
  one: {sessions: true, session_limits: {background: 1}}
  brief: {sessions: true, session_limits: {background_idle: 100ms}}
  idle: {sessions: true, session_limits: {idle_expiry: 1ms}}
  short: {sessions: true, session_limits: {lifetime: 1ms}}
  tiny: {sessions: true, workspace: {quota: 1MiB}}`)
	as := func(tenant, user string) *client.Client { return d.Dial(client.Options{Tenant: tenant, User: user}) }

	one := as("one", "")
	run(t, one, command("older", sleeper))
	leaves(t, run(t, one, command("newer", sleeper)), "sleep 1001", "", "")
	leaves(t, run(t, one, command("older", ":")), "", "sleep 1001", "session_limits.background")
	// One user's processes never end another's.
	leaves(t, run(t, as("one", "guest"), command("s", sleeper)), "", "sleep 1001", "session_limits.background")
	leaves(t, run(t, one, command("newer", ":")), "sleep 1001", "", "")

	brief := as("brief", "")
	run(t, brief, command("s", sleeper+"echo kept > /tmp/a"))
	awaitState(t, brief, "s", v1.SessionState_SESSION_STATE_IDLE)
	leaves(t, prints(t, brief, command("s", "cat /tmp/a"), "kept\n"), "", "sleep 1001", "unused")

	for _, caller := range []*client.Client{as("idle", ""), as("short", "")} {
		run(t, caller, command("s", "echo gone > /tmp/a"))
		expect.Eventually(t, "the session has expired", func() bool { return len(sessionsOf(t, caller)) == 0 })
		if again := prints(t, caller, command("s", "ls /tmp; echo gone > /tmp/a"), "home\n"); !again.Session.Started {
			t.Errorf("got %v", again)
		}
		expect.Eventually(t, "its files are collected", func() bool {
			_, err := d.Client.Admin.CollectGarbage(t.Context(), &v1.CollectGarbageRequest{})
			usage, usageErr := caller.Records.GetUsage(t.Context(), &v1.GetUsageRequest{})
			check(t, errors.Join(err, usageErr))
			return usage.Tenants[0].StoredBytes == 0
		})
	}

	tiny := as("tiny", "")
	expect.Contains(t, strings.Join(run(t, tiny, command("s", "head -c 2M /dev/zero > /tmp/big")).Notices, ""), "outside the working folder were not kept")
	prints(t, tiny, command("s", "ls /tmp"), "home\n")
}

func TestBusyBackgroundTakesItsTenantsSlot(t *testing.T) {
	d := startWithEval(t, "tenants: {default: {concurrency: 1}}")
	running := func() int32 { return daemontest.Status(t, d.Client).Host.Running }
	burner := run(t, d.Client, command("s", "mkdir /tmp/many; touch /tmp/many/{1..2000}; while :; do echo $((++n)) >> /tmp/count; for ((i = 0; i < 5000; i++)); do :; done; done &")).Session.Processes[0]
	expect.Eventually(t, "the process has a slot", func() bool { return running() == 1 })

	// A run gets the slot in its turn, and the process then waits as another run would.
	other := converse(t, d.Client, eval(waitForStdin))
	count := func() string {
		text, err := readSession(t, d.Client, &v1.ReadSessionFileRequest{Session: "s", Path: "/tmp/count", Offset: -20})
		check(t, err)
		return text
	}
	expect.Eventually(t, "the process waits in the queue, and is paused", func() bool {
		before := count()
		time.Sleep(500 * time.Millisecond)
		return daemontest.Status(t, d.Client).Host.Queued == 1 && count() == before
	})
	paused := count()
	// What the init does for a reader is not taken for the paused process's work.
	for until := time.Now().Add(3 * time.Second); time.Now().Before(until); {
		_, err := readSession(t, d.Client, &v1.ReadSessionFileRequest{Session: "s", Path: "/tmp/many"})
		check(t, err)
	}
	other.stdin.Close()
	check(t, <-other.ended)
	expect.Eventually(t, "the process goes on", func() bool { return count() != paused })

	_, err := d.Client.Sessions.StopProcess(t.Context(), &v1.StopProcessRequest{Session: "s", Pid: burner.Pid})
	check(t, err)
	expect.Eventually(t, "the slot is free", func() bool { return running() == 0 })
	leaves(t, run(t, d.Client, command("s", ":")), "", "", "")
}
