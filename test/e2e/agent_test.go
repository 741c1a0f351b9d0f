package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestAnAgentFixesAFailingTestAndShowsTheDiff(t *testing.T) {
	d, dir := daemontest.StartProcess(t, daemontest.Options{}), t.TempDir()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	git := func(args ...string) string {
		output, err := exec.Command("git", append([]string{"-C", dir}, args...)...).CombinedOutput()
		if err != nil {
			t.Fatalf("git %q: %v\n%s", args, err, output)
		}
		return string(output)
	}
	for name, content := range map[string]string{
		"stats.py":      "def mean(values):\r\n    return sum(values) // len(values)\r\n",
		"test_stats.py": "from stats import mean\n\ndef test_mean():\n    assert mean([1, 2]) == 1.5\n",
	} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	git("init", "-q")
	git("add", ".")
	git("-c", "user.name=u", "-c", "user.email=u@example.com", "commit", "-qm", "Add mean")

	agent := d.Agent(t, "--dir", dir, "--with-git")
	agent.Bash("pytest -q", "Exit code 1", "assert 1 == 1.5")
	agent.Call("read_workspace_file", map[string]any{"path": "stats.py"}, "sum(values) // len")
	agent.Call("edit_workspace_file", map[string]any{"path": "stats.py", "old": "//", "new": "/"}, "line 2")
	agent.Bash("pytest -q", "Exit code 0", "1 passed")
	agent.Bash("git diff", "-    return sum(values) // len(values)\n+    return sum(values) / len(values)\n")
	agent.Bash("git commit -qam 'Divide exactly'", "stays in the session")
	agent.Bash("git log --format=%s", "Divide exactly\nAdd mean")

	// The user has the one changed line to review, and nothing else.
	if got := git("status", "--short") + git("diff", "--numstat"); got != " M stats.py\n1\t1\tstats.py\n" {
		t.Errorf("the project has:\n%s", got)
	}
}

func TestAServerSeesEditsToALocalFolder(t *testing.T) {
	d, dir := daemontest.StartProcess(t, daemontest.Options{}), t.TempDir()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	page := filepath.Join(dir, "page")
	check(t, os.WriteFile(page, []byte("the first draft"), 0o644))
	const (
		serve = "python3 -m http.server 8000 &"
		get   = "curl --silent --retry 9 --retry-connrefused localhost:8000/page"
	)
	run := func(code string) (stdout, stderr string) {
		return d.Skillctl(t, 0, "run", "--session", "web", "--dir", dir, "--command", "bash", "--", "-c", code)
	}
	if _, notices := run(serve); !strings.Contains(notices, "runs on") {
		t.Errorf("the server is not named in %q", notices)
	}
	check(t, os.WriteFile(page, []byte("the user's draft"), 0o644))
	if served, _ := run(get); served != "the user's draft" {
		t.Errorf("the server has %q", served)
	}
	_, notices := d.Skillctl(t, 0, "run", "--session", "web", "--memory", "2100MiB", "--command", "true")
	if !strings.Contains(notices, "lost process") {
		t.Errorf("the server's end is not told in %q", notices)
	}
	_, notices = d.Skillctl(t, 0, "run", "--command", "touch", "--", "/tmp/out")
	if !strings.Contains(notices, "not kept, being outside the working folder: /tmp/out") {
		t.Errorf("the lost file is not named in %q", notices)
	}

	// A model's edit needs no run to reach a process.
	agent := d.Agent(t, "--dir", dir)
	agent.Bash("touch /tmp/seen; while sleep 0.1; do cat page >>/tmp/seen; done &")
	agent.Call("edit_workspace_file", map[string]any{"path": "page", "old": "user", "new": "model"})
	expect.Eventually(t, "the process sees the edit", func() bool {
		seen, _ := agent.Call("read_workspace_file", map[string]any{"path": "/tmp/seen"})
		return strings.Contains(seen, "the model's draft")
	})
}
