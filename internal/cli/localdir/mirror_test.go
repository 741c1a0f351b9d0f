package localdir_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/cli/localdir"
	"github.com/skilld/skilld/test/kit/daemontest"
)

type files = map[string]string

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// mirrored is a folder in a session of a real daemon.
type mirrored struct {
	t      *testing.T
	daemon *client.Client
	localdir.Shared
	session string
	// project is nil if each run is a command of its own.
	project *localdir.Project
	// sent is what the last request held, and listings counts the reconciliations.
	sent     *skilldv1.RunScriptRequest
	listings int
	// onStart, if set, is called as a run's request is sent.
	onStart func()
}

type watchedStream struct {
	grpc.ClientStream
	*mirrored
}

func (w watchedStream) SendMsg(message any) error {
	if request, ok := message.(*skilldv1.StreamScriptRequest); ok && request.GetStart() != nil {
		if w.sent = request.GetStart().GetRun(); w.onStart != nil {
			w.onStart()
		}
	}
	return w.ClientStream.SendMsg(message)
}

// eachMirror runs a test with a project that lasts, and with one command for each run.
func eachMirror(t *testing.T, start files, git localdir.Git, test func(*testing.T, *mirrored)) {
	d := daemontest.Start(t, daemontest.Options{})
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("TMPDIR", t.TempDir())
	for _, name := range []string{"project", "commands"} {
		t.Run(name, func(t *testing.T) {
			m := &mirrored{t: t, Shared: localdir.Shared{Dir: t.TempDir(), Git: git}, session: name}
			for name, content := range start {
				check(t, os.MkdirAll(filepath.Dir(filepath.Join(m.Dir, name)), 0o755))
				check(t, os.WriteFile(filepath.Join(m.Dir, name), []byte(content), 0o644))
			}
			m.daemon = d.Dial(client.Options{DialOptions: []grpc.DialOption{
				grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn,
					method string, open grpc.Streamer, options ...grpc.CallOption,
				) (grpc.ClientStream, error) {
					stream, err := open(ctx, desc, conn, method, options...)
					return watchedStream{stream, m}, err
				}),
				grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, response any,
					conn *grpc.ClientConn, call grpc.UnaryInvoker, options ...grpc.CallOption,
				) error {
					if strings.HasSuffix(method, "/ListWorkspaceFiles") {
						m.listings++
					}
					return call(ctx, method, request, response, conn, options...)
				}),
			}})
			if name == "project" {
				m.project = localdir.NewProject(m.daemon, m.Shared)
				defer m.project.Close(t.Context())
			}
			test(t, m)
		})
	}
}

func (m *mirrored) request(script string) *skilldv1.RunScriptRequest {
	return &skilldv1.RunScriptRequest{
		Session: m.session, Program: &skilldv1.RunScriptRequest_Command{Command: "bash"}, Args: []string{"-ec", script},
	}
}

func (m *mirrored) try(request *skilldv1.RunScriptRequest, want string) (report localdir.Report) {
	m.t.Helper()
	var output strings.Builder
	var response *skilldv1.RunScriptResponse
	var err error
	if streams := (client.RunIO{Stdout: &output, Stderr: &output}); m.project != nil {
		response, report, err = m.project.Run(m.t.Context(), request, streams)
	} else {
		response, report, err = localdir.Run(m.t.Context(), m.daemon, m.Shared, request, streams)
	}
	if got := strings.Join(strings.Fields(output.String()), " "); err != nil || response.GetExitCode() != 0 ||
		got != want {
		m.t.Fatalf("%q printed %q, want %q: %v", request.GetArgs(), got, want, err)
	}
	return report
}

// run runs a script in the session, which must print these words.
func (m *mirrored) run(script, want string) localdir.Report {
	m.t.Helper()
	return m.try(m.request(script), want)
}

func (m *mirrored) here(script string) {
	m.t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = m.Dir
	if err := command.Run(); err != nil {
		m.t.Fatalf("%q failed in the folder: %v", script, err)
	}
}

// expire removes the session and its workspace.
func (m *mirrored) expire() {
	m.t.Helper()
	_, err := m.daemon.Sessions.StopSession(m.t.Context(), &skilldv1.StopSessionRequest{Session: m.session})
	check(m.t, err)
	_, err = m.daemon.Workspaces.RemoveWorkspace(m.t.Context(), &skilldv1.RemoveWorkspaceRequest{Workspace: m.session})
	check(m.t, err)
}

func (m *mirrored) wantSent(want ...string) {
	m.t.Helper()
	var got []string
	for _, file := range m.sent.GetFiles() {
		got = append(got, file.GetPath())
	}
	for _, name := range m.sent.GetRemovePaths() {
		got = append(got, "-"+name)
	}
	if !slices.Equal(got, want) || m.listings != 1 {
		m.t.Errorf("sent %q after %d listings, want %q after 1", got, m.listings, want)
	}
}

func TestOnlyChangesTravel(t *testing.T) {
	start := files{"a": "1", "src/b": "2", "old/c": "3", "old/d": "4", ".gitignore": "*.key\n", "my.key": "secret"}
	eachMirror(t, start, localdir.NoGit, func(t *testing.T, m *mirrored) {
		m.run("ls", "a old src")
		m.run("echo 5 >src/b; mkdir out; echo 6 >out/e; ln -s /workspace/a link; rm a; echo 7 >a", "")
		m.wantSent()
		m.here("grep -q 5 src/b; grep -q 7 link; printf 8 >out/e; rm -r old")
		m.run("ls; cat out/e", "a link out src 8")
		m.wantSent("out/e", "-old")
		m.here("rm -r src a; echo 9 >src; mkdir a; echo 0 >a/f; echo out >>.gitignore")
		m.run("ls; cat src a/f", "a link src 9 0")

		discarded := m.request("cat new; rm src")
		discarded.DiscardChanges = true
		m.here("echo x >new")
		m.try(discarded, "x")
		m.run("cat new src", "x 9")
		m.wantSent("new")
	})
}

func TestWhatIsNeverWrittenBackStaysInTheSession(t *testing.T) {
	start := files{"m.py": "", ".gitignore": "node_modules\ndist", "node_modules/mine": "mine", "dist/app": "mine"}
	eachMirror(t, start, localdir.NoGit, func(t *testing.T, m *mirrored) {
		m.run(`python3 -m venv --without-pip .venv; python3 -m py_compile m.py
			mkdir -p node_modules/p dist; echo 1 >node_modules/p/i.js; echo 2 >dist/app`, "")
		m.run("echo 3 >.venv/lib/later", "")
		m.here("echo x >m.py")
		m.run("cat node_modules/p/i.js dist/app .venv/lib/later; ls __pycache__ | wc -l", "1 2 3 1")
		m.wantSent("m.py")
		m.here("test ! -e .venv; test ! -e __pycache__; test ! -e node_modules/p; grep -q mine dist/app")
	})
}

func TestAWithheldChangeIsUndoneAndLosesNothing(t *testing.T) {
	start := files{"notes": "precious", ".gitignore": "kept", "kept": "the user's"}
	eachMirror(t, start, localdir.NoGit, func(t *testing.T, m *mirrored) {
		for range 2 {
			m.run("ls; mv notes AGENTS.md; echo x >.gitignore", "notes")
			m.here("grep -q precious notes; test ! -e AGENTS.md")
		}
		// The second move changes nothing but to remove its source.
		for range 2 {
			if report := m.run("cat .gitignore; mv notes kept", "kept"); len(report.Withheld) != 2 {
				t.Errorf("withheld %v", report.Withheld)
			}
			m.here("grep -q precious notes; grep -q user kept")
		}
	})
}

func TestBothSidesWorkSurvivesAChangeFromElsewhere(t *testing.T) {
	eachMirror(t, files{"theirs": "1", "ours": "1", "both": "1", "dropped": "1", "gone": "1"}, localdir.NoGit,
		func(t *testing.T, m *mirrored) {
			m.run("true", "")
			_, err := m.daemon.Run(t.Context(),
				m.request("echo 2 | tee theirs both new .envrc; rm dropped"), client.RunIO{})
			check(t, err)
			m.here("echo 3 | tee ours both; rm gone")
			report := m.run("ls -A; cat theirs ours both new", "both dropped new ours theirs 2 3 3 2")
			m.here("grep -q 2 theirs; grep -q 2 new; grep -q 3 both; test ! -e gone; test ! -e .envrc")
			if saved, err := os.ReadFile(filepath.Join(report.SavedIn, "both.withheld")); string(saved) != "2\n" {
				t.Errorf("the session's version is saved as %q: %v", saved, err)
			}

			// A workspace that has expired is no order to empty the folder.
			m.expire()
			m.run("ls", "both dropped new ours theirs")

			m.project = nil
			t.Setenv("XDG_CACHE_HOME", t.TempDir()) // Nothing is remembered.
			m.here("echo 4 >ours")
			if report := m.run("cat ours", "4"); len(report.Withheld) != 1 || len(report.Written) > 0 {
				t.Errorf("got %+v", report)
			}
		})
}

func TestASessionCarriesNothingFromOneFolderToAnother(t *testing.T) {
	eachMirror(t, files{"README": "first", "one": ""}, localdir.NoGit, func(t *testing.T, m *mirrored) {
		other := &mirrored{t: t, daemon: m.daemon, Shared: localdir.Shared{Dir: t.TempDir()}, session: m.session}
		wantRefusal := func(m *mirrored) {
			t.Helper()
			_, _, err := localdir.Run(t.Context(), m.daemon, m.Shared, m.request("true"), client.RunIO{})
			if !errors.Is(err, fault.WorkspaceChanged) {
				t.Errorf("a run on the other folder's session gave %v", err)
			}
		}
		other.here("echo second >README; touch two")
		m.run("true", "")
		wantRefusal(other)
		m.here("rm one; touch three")
		m.run("ls; cat README", "README three first")

		// The name is free again, and the first folder must not take the workspace for the one that it knew.
		m.expire()
		other.run("ls", "README two")
		wantRefusal(m)
		m.here("grep -q first README; test ! -e two")
		other.here("grep -q second README; test ! -e one; test ! -e three")
	})
}

func TestWhatAKilledCommandSentDoesNotComeBack(t *testing.T) {
	eachMirror(t, files{"a": "1\n"}, localdir.NoGit, func(t *testing.T, m *mirrored) {
		m.project = nil
		m.run("true", "")
		m.here("echo 2 >a; touch mistake")
		// The next command finds the cache as a kill during this one would leave it.
		cache, left := os.Getenv("XDG_CACHE_HOME"), t.TempDir()
		m.onStart = func() { check(t, os.CopyFS(left, os.DirFS(cache))) }
		m.run("touch made", "")
		m.onStart = nil
		t.Setenv("XDG_CACHE_HOME", left)
		m.here("echo 1 >a; rm mistake made")
		m.run("ls; cat a", "a made 1")
	})
}

func TestASessionsCommitsStayInItsCopyOfTheRepository(t *testing.T) {
	const commit = "git -c user.name=u -c user.email=u@example.com commit -qam "
	eachMirror(t, files{"a": "the first draft\n"}, localdir.GitAsItIs, func(t *testing.T, m *mirrored) {
		const look = "git log --format=%s; git status --short"
		m.here("git init -q; git add a; " + commit + "first")
		m.run(look, "first")
		m.here("echo 2 >b; git add b")
		m.run(look, "first A b")
		report := m.run("echo 2 >a; git commit -qam second", "")
		if len(report.Withheld) > 0 || len(report.Notices) != 1 {
			t.Errorf("got %+v", report)
		}
		m.here(`test "$(git log --format=%s)" = first; grep -q 2 a; touch b; git status; git gc -q`)
		m.run(look+"; git gc -q", "second first")
		m.run(look, "second first")
		m.here(commit + "third")
		m.run(look+"; git reflog | grep -c second", "third first 1")

		if m.project == nil {
			m.run("git commit -q --allow-empty -m stray", "")
			m.Protection = localdir.ProtectNothing
			m.run("git commit -q --allow-empty -m fourth; "+look, "fourth third first")
			m.here("git fsck; git log | grep -q fourth")
		}
	})
}

// Apart from what stays in it, a session must act as plain runs do, whose promises promise_test.go checks.
func TestASessionLeavesTheFolderAsPlainRunsWould(t *testing.T) {
	const list = `find . -mindepth 1 \( -type f -exec md5sum {} + -o -printf '%y %p %l\n' \) | sort`
	paths := []string{"a", "b", "d", "d/a", "d/e", "d/e/f", "d.x", "AGENTS.md", "d/.envrc"}
	steps := []string{
		"mkdir -p $1", "echo $0 >$1", "echo $0 >>$1", "rm -r $1", "mv $1 $2", "cp -pr $1 t && mv t $2", "ln -s $2 $1",
		"cat $1 >>$2 && rm $1", "mv $1 t && mv $2 $1 && mv t $2", "rm -r $1; mkdir $1; echo $0 >$1/a", "chmod +x $1",
	}
	start := files{"a": "first file\n", "b": "second file\n", "d/a": "third file\n"}
	eachMirror(t, start, localdir.NoGit, func(t *testing.T, m *mirrored) {
		plain := &mirrored{t: t, daemon: m.daemon, Shared: localdir.Shared{Dir: t.TempDir()}}
		plain.here("cp -pr " + m.Dir + "/. .")
		seed := rand.Uint64()
		random := rand.New(rand.NewPCG(seed, 0))
		script := func() (text string) {
			pick := func(from []string) string { return from[random.IntN(len(from))] }
			for range 1 + random.IntN(3) {
				fill := strings.NewReplacer("$0", fmt.Sprint("line ", random.Uint64()),
					"$1", pick(paths), "$2", pick(paths))
				text += "(" + fill.Replace(pick(steps)) + ") >/dev/null 2>&1 || true; "
			}
			return text
		}
		for range 15 {
			users, scripts := script(), script()
			var seen [2]string
			for i, each := range []*mirrored{m, plain} {
				each.here(users)
				each.run("("+list+") >/tmp/seen; "+scripts+"cp /tmp/seen seen.txt", "")
				command := exec.Command("sh", "-c", "cat seen.txt; rm seen.txt; echo then; "+list)
				command.Dir = each.Dir
				output, err := command.Output()
				check(t, err)
				seen[i] = string(output)
			}
			if difference := cmp.Diff(seen[1], seen[0]); difference != "" {
				t.Fatalf("seed %d: after the user's %q and the script's %q (-plain +session):\n%s",
					seed, users, scripts, difference)
			}
		}
	})
}
