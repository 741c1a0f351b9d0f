package hosts

import (
	"context"
	"flag"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

var installed = flag.String("hosts", "", "where npm has installed the hosts; without it these tests are skipped")

// host is an agent's program, and what points it at the scripted model in $MODEL.
type host struct {
	program string
	// ask is the shell command that has it carry out a task, with skilld's tools allowed.
	ask string
	// picture is what comes before a PNG's base64 in its requests.
	picture string
}

var hosts = []host{{
	program: "claude",
	ask: `ANTHROPIC_BASE_URL=$MODEL ANTHROPIC_API_KEY=none CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 \
		claude -p "$TASK" --allowedTools mcp__skilld`,
	picture: `"data":"`,
}, {
	program: "codex",
	ask: `codex exec --skip-git-repo-check -m scripted -c model_provider=scripted \
		-c "model_providers.scripted={name='scripted', base_url='$MODEL'}" \
		-c mcp_servers.skilld.default_tools_approval_mode=approve "$TASK"`,
	picture: `"image_url":"data:image/png;base64,`,
}, {
	program: "gemini",
	ask: `mkdir -p ~/.gemini; echo '{"security": {"auth": {"selectedType": "gemini-api-key"}}}' >~/.gemini/settings.json
		GOOGLE_GEMINI_BASE_URL=$MODEL GEMINI_API_KEY=none gemini -m gemini-3-flash-preview --yolo -p "$TASK"`,
	picture: `"data":"`,
}, {
	program: "opencode",
	ask: `OPENCODE_CONFIG_CONTENT='{"provider": {"anthropic": {"options": {"baseURL": "{env:MODEL}"}}}}' \
		ANTHROPIC_API_KEY=none opencode run --pure -m anthropic/claude-sonnet-4-5 "$TASK"`,
	picture: `"data":"`,
}}

// inEveryHost runs a test in each host, or with -short in the first.
func inEveryHost(t *testing.T, test func(*testing.T, host)) {
	for i, h := range hosts {
		if i == 0 || !testing.Short() {
			t.Run(h.program, func(t *testing.T) { test(t, h) })
		}
	}
}

// person has a home folder with a project in it, and a daemon on the default socket.
type person struct {
	t             *testing.T
	daemon        *daemontest.Daemon
	home, project string
	variables     []string
}

func newPerson(t *testing.T, config string) *person {
	if *installed == "" {
		t.Skip("`make test-hosts` runs this")
	}
	interfaces, err := net.Interfaces()
	if err != nil || slices.ContainsFunc(interfaces, leadsOut) || os.Geteuid() == 0 {
		t.Fatal("the hosts call their makers, so they need the namespaces of `make test-hosts`")
	}
	node, err := exec.LookPath("node")
	expect.NoError(t, err)
	// The socket's path must be short.
	home, err := os.MkdirTemp("", "home")
	expect.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	p := &person{t: t, home: home, project: filepath.Join(home, "project")}
	sockets := filepath.Join(home, ".local/state/skilld")
	expect.NoError(t, os.MkdirAll(sockets, 0o700))
	expect.NoError(t, os.CopyFS(p.project, os.DirFS("../../examples/sales")))
	listen := []string{"unix://" + sockets + "/skilld.sock"}
	p.daemon = daemontest.Start(t, daemontest.Options{Config: config, Listen: listen})
	path := []string{daemontest.Programs(t), *installed + "/node_modules/.bin", filepath.Dir(node), "/usr/bin", "/bin"}
	// Gemini CLI would first ask whether the project is trusted.
	p.variables = []string{"HOME=" + home, "PATH=" + strings.Join(path, ":"), "GEMINI_CLI_TRUST_WORKSPACE=true"}
	return p
}

func leadsOut(i net.Interface) bool { return i.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp }

// types runs a shell command in the project, with none of the test's own environment.
func (p *person) types(command string, variables ...string) string {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), 10*time.Minute)
	defer cancel()
	shell := exec.CommandContext(ctx, "bash", "-ec", command)
	shell.Dir, shell.Env, shell.WaitDelay = p.project, append(variables, p.variables...), 10*time.Second
	output, err := shell.CombinedOutput()
	if err != nil {
		p.t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return string(output)
}

// asks gives a host a task, for which the model makes these calls.
func (p *person) asks(h host, task string, calls ...call) *model {
	p.t.Helper()
	m := newModel(p.t, calls...)
	expect.Contains(p.t, p.types(h.ask, "MODEL="+m.URL, "TASK="+task), lastWords)
	return m
}

// manualLine returns the manual's command that connects a host, over HTTP or stdio.
func manualLine(t *testing.T, h host, overHTTP bool) string {
	page, err := os.ReadFile("../../docs/agents.md")
	expect.NoError(t, err)
	for line := range strings.Lines(string(page)) {
		if strings.HasPrefix(line, h.program+" mcp add ") && strings.Contains(line, "https://") == overHTTP {
			return line
		}
	}
	t.Fatalf("the manual has no such line for %s", h.program)
	return ""
}
