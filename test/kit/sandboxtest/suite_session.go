package sandboxtest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/test/kit/expect"
)

// storedTree stands for a workspace in the store.
type storedTree struct {
	manifest filetree.Manifest
	contents map[filetree.Hash][]byte
	staged   filetree.Manifest
}

func (s *storedTree) stage(entry filetree.Entry, content io.Reader) error {
	data, err := io.ReadAll(content)
	if entry.Kind == filetree.File {
		entry.Hash = filetree.HashOf(data)
		s.contents[entry.Hash] = data
	}
	s.staged = append(s.staged, entry)
	return err
}

func (s *storedTree) commit(deleted []string) *filetree.Manifest {
	s.manifest = s.manifest.Apply(s.staged, deleted)
	return &s.manifest
}

// begin drops what is staged, and returns the tree.
func (s *storedTree) begin() filetree.Tree {
	s.staged = nil
	return filetree.Tree{Manifest: s.manifest, Open: func(entry filetree.Entry) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(s.contents[entry.Hash])), nil
	}}
}

// kept is a session's container and its stored files.
type kept struct {
	*sandbox.Session
	t                *testing.T
	workspace, files *storedTree
}

func (h Harness) keep(t *testing.T) *kept {
	t.Helper()
	reserved, err := h.Pool.Take(t.Context(), h.Spec, "")
	expect.NoError(t, err)
	session, err := reserved.KeepForSession(t.Context())
	expect.NoError(t, err)
	t.Cleanup(session.Close)
	empty := func() *storedTree { return &storedTree{contents: map[filetree.Hash][]byte{}} }
	return &kept{session, t, empty(), empty()}
}

// try runs a command, and commits it unless it was cancelled.
func (k *kept) try(ctx context.Context, command sandbox.Command) (sandbox.CommandResult, string, error) {
	var output bytes.Buffer
	command.Timeout, command.Stderr = cmp.Or(command.Timeout, jobTimeout), &output
	if command.Stdout == nil {
		command.Stdout = &output
	}
	command.Workspace, command.Changed = k.workspace.begin(), k.workspace.stage
	command.Files, command.FilesChanged = k.files.begin(), k.files.stage
	result, err := k.Run(ctx, command)
	if err == nil {
		k.Committed(k.workspace.commit(result.Deleted), k.files.commit(result.FilesDeleted))
	}
	return result, output.String(), err
}

func (k *kept) prints(script, want string) sandbox.CommandResult {
	k.t.Helper()
	return k.commandPrints(sandbox.Command{Job: Bash(script)}, want)
}

func (k *kept) commandPrints(command sandbox.Command, want string) sandbox.CommandResult {
	k.t.Helper()
	result, output, err := k.try(k.t.Context(), command)
	if err != nil || output != want || result.ExitCode != 0 {
		k.t.Fatalf("%q: got %q, %+v and %v, want %q", command.Argv, output, result, err, want)
	}
	return result
}

// changes runs a script, and checks which paths of the workspace it changed.
func (k *kept) changes(script, want string) {
	k.t.Helper()
	paths := k.prints(script, "").Deleted
	for _, entry := range k.workspace.staged {
		paths = append(paths, entry.Path)
	}
	slices.Sort(paths)
	sameList(k.t, script, paths, want)
}

func (k *kept) read(name string) (string, error) {
	var text strings.Builder
	err := k.Read(k.t.Context(), sandbox.Read{Path: name, Limit: 1 << 30}, func(_ filetree.Entry, content io.Reader) error {
		_, err := io.Copy(&text, content)
		return err
	})
	return text.String(), err
}

// runs checks the command lines of the session's processes.
func runs(t *testing.T, state sandbox.State, want ...string) {
	t.Helper()
	var commands []string
	for _, process := range state.Processes {
		commands = append(commands, process.Command)
	}
	if !slices.Equal(commands, want) {
		t.Errorf("%q run, want %q", commands, want)
	}
}

// sleeps starts a process, and waits until it has its own command line.
func sleeps(seconds string) string {
	return "sleep " + seconds + " & until grep -q ^sleep /proc/$!/cmdline; do :; done; "
}

const echoServer = `python3 -c '
import os, socket
server = socket.create_server(("127.0.0.1", 8000))
if os.fork(): os._exit(0)
while True:
    conn = server.accept()[0]
    conn.sendall(conn.makefile("rb").read().upper())
    conn.close()'`

func sessionCases() []testCase {
	return []testCase{
		{"a session reports each change once", func(t *testing.T, h Harness) { eachChangeOnce(h.keep(t)) }},
		{"a large session reports each change once", func(t *testing.T, h Harness) { eachChangeOnce(h.keepLarge(t)) }},
		{"a large session's store follows random changes", followsRandomChanges},
		{"a session's files come back in a new container", filesComeBack},
		{"a session's time-out ends only its command", timeOutSparesOthers},
		{"a session's cancelled command is undone", cancelledIsUndone},
		{"a session's skills lie side by side", skillsSideBySide},
		{"sessions share nothing", sessionsShareNothing},
		{"a session's stdin is each command's own", func(t *testing.T, h Harness) {
			k := h.keep(t)
			job := Bash("head -c 3 | wc -c")
			job.Stdin = Zeros{}
			k.commandPrints(sandbox.Command{Job: job}, "3\n")
			job = Bash("cat")
			job.Stdin = strings.NewReader("second")
			k.commandPrints(sandbox.Command{Job: job}, "second")
			k.prints("cat", "")
		}},
		{"what a session's process prints goes to a bounded log", func(t *testing.T, h Harness) {
			k := h.keep(t)
			ended := k.prints("mkfifo /tmp/go; (read < /tmp/go; seq 500000; echo last >&2; sleep 1000) & echo first", "first\n")
			k.prints("echo > /tmp/go; echo second", "second\n")
			expect.Eventually(t, "the log has the last line", func() bool {
				log, _ := k.read(ended.State.Processes[0].Output)
				return strings.Contains(log, "\n500000\n") && strings.Contains(log, "last\n") && len(log) <= 256<<10
			})
			state, err := k.Kill(t.Context(), ended.State.Processes[0].PID)
			expect.NoError(t, err)
			runs(t, state)
			_, err = k.Kill(t.Context(), 1)
			expect.Refused(t, err, fault.ProcessNotFound)
		}},
		{"a session's files may change while they are sent", func(t *testing.T, h Harness) {
			k := h.keep(t)
			k.prints("while :; do head -c 3M /dev/zero > big; mkdir -p d/e; mv big d/e; : > d/e/big; rm -r d; done 2>/dev/null &", "")
			for range 40 {
				k.prints(":", "")
			}
			_, err := k.Kill(t.Context(), 0)
			expect.NoError(t, err)
			k.prints("rm -rf big d; echo last > only", "")
			if manifest := k.workspace.manifest; len(manifest) != 1 || manifest[0].Hash != filetree.HashOf([]byte("last\n")) {
				t.Errorf("the store has %+v", manifest)
			}
		}},
	}
}

// keepLarge returns a session with so many files that its init watches them, where it can.
func (h Harness) keepLarge(t *testing.T) *kept {
	k := h.keep(t)
	k.prints("mkdir many; touch many/{1..600}", "")
	k.prints(":", "")
	return k
}

// randomChanges makes a few changes, most of which fail, and prints what the folder then holds.
const randomChanges = `import os, random, shutil, sys
random.seed(sys.argv[1])
def pick(): return "/".join(random.choices("abc", k=random.randint(1, 3)))
def append(name):
    with open(name, "a") as file: file.write(str(random.random()))
for _ in range(random.choice([3, 10, 40])):
    try:
        random.choice([append, append, append, os.makedirs, os.remove, shutil.rmtree, lambda name: os.chmod(name, 0o750),
            lambda name: os.rename(name, pick()), lambda name: os.link(name, pick())])(pick())
    except OSError: pass
for top, dirs, files in os.walk("."):
    for name in dirs + files:
        name = os.path.join(top, name)[2:]
        if not name.startswith("many"): print(name, oct(os.stat(name).st_mode)[-3:], os.path.isfile(name) and open(name).read() or "")`

func followsRandomChanges(t *testing.T, h Harness) {
	k := h.keepLarge(t)
	for seed := range 60 {
		job := Python(randomChanges)
		job.Argv = append(job.Argv, fmt.Sprint(seed))
		_, output, err := k.try(t.Context(), sandbox.Command{Job: job})
		expect.NoError(t, err)
		var stored []string
		for _, entry := range k.workspace.manifest {
			if !strings.HasPrefix(entry.Path, "many") {
				stored = append(stored, fmt.Sprintf("%s %o %s\n", entry.Path, entry.Mode, k.workspace.contents[entry.Hash]))
			}
		}
		if actual := slices.Sorted(strings.Lines(output)); !slices.Equal(actual, stored) {
			t.Fatalf("after seed %d the folder has %q, and the store %q", seed, actual, stored)
		}
	}
}

func eachChangeOnce(k *kept) {
	k.changes("mkdir d; echo 1 > d/a; echo 2 > b; ln -s b link", "b d d/a link")
	k.changes("cat b d/a > /dev/null", "")
	// The kernel's clock is coarse, so these may leave the size and every time as they were.
	for i := range 20 {
		k.changes("echo "+string(rune('a'+i))+" > b", "b")
	}
	k.changes("sleep 0.1; cat b > /dev/null; sleep 0.1", "")
	k.changes(`python3 -c 'import mmap, os; m = mmap.mmap(os.open("b", os.O_RDWR), 0); m[0]; m[0] = 120'`, "b")
	k.changes("ln b other; echo more >> other; rm other", "b")
	k.changes("chmod 0 d", "d")
	k.changes("test $(stat -c %a d) = 0", "")
	k.changes("chmod 755 d; rm -r d link", "d d/a link")
	k.changes(":", "")
}

func filesComeBack(t *testing.T, h Harness) {
	first := h.keep(t)
	first.prints("echo 1 > a; echo 2 > /tmp/b; mkdir -p ~/.x/y; echo 3 > ~/.x/y/c; chmod 555 ~/.x/y; touch -d @5 /tmp/b", "")
	second := h.keep(t)
	second.workspace, second.files = first.workspace, first.files
	second.prints("cat a /tmp/b ~/.x/y/c; stat -c %Y /tmp/b", "1\n2\n3\n5\n")
}

func timeOutSparesOthers(t *testing.T, h Harness) {
	k := h.keep(t)
	runs(t, k.prints(sleeps("1001"), "").State, "sleep 1001")
	job := Bash("(setsid sleep 1002 &); sleep 1003 & trap '' TERM; echo early; while :; do sleep 1004 & sleep 0.1; done")
	job.Timeout = 2 * time.Second
	result, output, err := k.try(t.Context(), sandbox.Command{Job: job})
	if err != nil || result.Outcome != sandbox.TimedOut || output != "early\n" {
		t.Fatalf("got %+v, %q and %v", result, output, err)
	}
	runs(t, result.State, "sleep 1001")
	k.prints("pgrep -c sleep", "1\n")
}

func cancelledIsUndone(t *testing.T, h Harness) {
	k := h.keep(t)
	k.prints("mkdir d; echo old > d/a; echo old > b; "+sleeps("1001"), "")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	job := Bash("rm -r d; touch d; echo new > b; mkdir -p e/f; touch e/f/g; chmod 500 e/f; echo started; sleep 1000")
	job.Inputs = filetree.FromMap(map[string]string{"sent/x": ""}).Walk
	job.Stdout = iofunc.Writer(func(p []byte) (int, error) { cancel(); return len(p), nil })
	if _, _, err := k.try(ctx, sandbox.Command{Job: job}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	runs(t, k.prints("find * | xargs; cat d/a b", "b d d/a\nold\nold\n").State, "sleep 1001")

	gone := errors.New("the caller has gone")
	job = Bash("yes")
	job.Stdout = iofunc.Writer(func([]byte) (int, error) { return 0, gone })
	if _, _, err := k.try(t.Context(), sandbox.Command{Job: job}); !errors.Is(err, gone) {
		t.Fatalf("got %v", err)
	}
	runs(t, k.prints("echo next", "next\n").State, "sleep 1001")
}

func skillsSideBySide(t *testing.T, h Harness) {
	k := h.keep(t)
	with := func(name, script string, files map[string]string) sandbox.Command {
		tree := filetree.FromMap(files)
		command := sandbox.Command{Job: Bash(script), SkillDigest: tree.Manifest.Digest()}
		command.SkillDir, command.Skill = "/skills/"+name, tree
		return command
	}
	one := map[string]string{"v": "1", "old": ""}
	k.commandPrints(with("a", "cd /skills/a; cat v; echo -n mine > out; rm v", one), "1")
	k.commandPrints(with("a", "cat /skills/a/{v,out}", one), "1mine")
	k.commandPrints(with("b", "cat /skills/[ab]/v", map[string]string{"v": "b"}), "1b")
	k.commandPrints(with("twin", "cat /skills/twin/v", map[string]string{"v": "b"}), "b")
	k.commandPrints(with("a", "cd /skills/a; ls | xargs; cat v", map[string]string{"v": "2"}), "out v\n2")

	tree := filetree.FromMap(map[string]string{"lib/x": "streamed"})
	dependencies := &sandbox.Dependencies{Digest: tree.Manifest.Digest(), Tree: func(context.Context) (filetree.Tree, func(), error) {
		return tree, func() {}, nil
	}}
	for range 2 {
		job := Bash("cat " + dependencies.StreamedDir() + "/lib/x")
		k.commandPrints(sandbox.Command{Job: job, Streamed: []*sandbox.Dependencies{dependencies}}, "streamed")
	}
	stored := map[string]bool{}
	for _, entry := range k.files.manifest.Under("skills") {
		stored[entry.Path] = true
	}
	sameList(t, "stored", slices.Sorted(maps.Keys(stored)), "skills/a/out")
}

func sessionsShareNothing(t *testing.T, h Harness) {
	mine, other := h.keep(t), h.keep(t)
	mine.prints("echo private | tee a /tmp/a ~/a /dev/shm/a > /skills/a; "+echoServer, "")
	ask := func(conn sandbox.Conn) error {
		_, err := io.WriteString(conn, "hello")
		expect.NoError(t, errors.Join(err, conn.CloseWrite()))
		answer, err := io.ReadAll(conn)
		if string(answer) != "HELLO" {
			t.Errorf("the server answered %q", answer)
		}
		return err
	}
	expect.NoError(t, mine.Dial(t.Context(), 8000, ask))
	expect.Refused(t, other.Dial(t.Context(), 8000, ask), fault.PortClosed)
	_, err := other.read("/tmp/a")
	expect.Refused(t, err, fault.FileNotFound)
	const look = "cat a /tmp/a ~/a /dev/shm/a /skills/a 2>/dev/null; pgrep -c python; (: < /dev/tcp/127.0.0.1/8000) 2>/dev/null || echo closed"
	other.prints(look, "0\nclosed\n")
	h.Prints(t, Bash(look), "0\nclosed\n")
	mine.prints(look, strings.Repeat("private\n", 5)+"1\n")
}
