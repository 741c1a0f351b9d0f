package mcpapi_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/catalog/prompt"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/toolkit"
)

// startSleeping returns once a script runs that will not end by itself.
func startSleeping(ctx context.Context, h *host, d *daemontest.Daemon) <-chan error {
	h.t.Helper()
	call := h.params("run_skill_script", eval("sleep 600"))
	call.SetProgressToken("sleep")
	ended := make(chan error, 1)
	go func() {
		_, err := h.CallTool(ctx, call)
		ended <- err
	}()
	h.await("progress", h.progress)
	expect.Eventually(h.t, "the script runs", func() bool { return len(runs(h.t, d, "running")) == 1 })
	return ended
}

func TestRuns(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{Config: overHTTP + "defaults: {timeout: 5m}"})
	daemontest.Upload(t, d.Client, "tool", evalSkill())
	cancelled := 0
	awaitCancellation := func(t *testing.T) {
		t.Helper()
		cancelled++
		expect.Eventually(t, "the run is cancelled", func() bool { return len(runs(t, d, "cancelled")) == cancelled })
	}

	onEveryTransport(t, d, func(t *testing.T, h *host) {
		h.call("load_skill", object{"skill_id": "tool"}, "run_skill_script")
		h.call("write_workspace_file", object{"path": "in", "content": "7"})
		result := h.call("run_skill_script", eval(`python3 -c "from PIL import Image; Image.new('RGB', ($(cat in), 3)).save('a.png')"; echo drawn; exit 3`), "Exit code 3")
		if data := result.StructuredContent.(object); fmt.Sprint(data["exit_code"]) != "3" || data["stdout"] != "drawn\n" || len(result.Content) != 3 {
			t.Fatalf("got %v and %d contents", data, len(result.Content))
		}
		image := result.Content[1].(*mcp.ImageContent)
		if picture, err := png.Decode(bytes.NewReader(image.Data)); err != nil || picture.Bounds().Dx() != 7 || image.MIMEType != "image/png" {
			t.Errorf("got an %s: %v", image.MIMEType, err)
		}

		ctx, cancel := context.WithCancel(t.Context())
		ended := startSleeping(ctx, h, d)
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("the cancelled call gave %v", err)
		}
		awaitCancellation(t)

		h.call("read_workspace_file", object{"path": "in"}, "7")
		h.end()
		if left := workspaces(t, d); left != 0 {
			t.Errorf("%d workspaces outlive the session", left)
		}
	})

	t.Run("a signal ends the run and removes the workspace", func(t *testing.T) {
		transport := stdio(d)
		h := connect(t, transport, hostOptions{protocol: olderProtocol})
		h.call("write_workspace_file", object{"path": "in", "content": "x"})
		ended := startSleeping(t.Context(), h, d)
		check(t, transport.Command.Process.Signal(syscall.SIGTERM))
		t.Log("the call ended with:", <-ended)
		awaitCancellation(t)
		expect.Eventually(t, "the workspace is removed", func() bool { return workspaces(t, d) == 0 })
	})

	t.Run("the end of the input ends the run", func(t *testing.T) {
		command := skillctl(d.Address)
		in, err := command.StdinPipe()
		check(t, err)
		out, err := command.StdoutPipe()
		check(t, errors.Join(err, command.Start()))
		h := connect(t, &mcp.IOTransport{Reader: out, Writer: in}, hostOptions{protocol: olderProtocol})
		ended := startSleeping(t.Context(), h, d)
		check(t, in.Close())
		awaitCancellation(t)
		t.Log("the call ended with:", <-ended)
		check(t, command.Wait())
	})

	t.Run("git's history is shared without its credentials", func(t *testing.T) {
		makeRepository := exec.Command("sh", "-ec", `git init -q; echo old >a; git add a; git -c user.name=u -c user.email=u@example.com commit -qm first
			git remote add origin https://u:hunter2@git.example/r; git config http.extraheader hunter2; git fetch -q . HEAD
			echo hunter2 | tee -a .git/FETCH_HEAD .git/logs/HEAD >.git/credentials; echo new >a`)
		makeRepository.Dir = t.TempDir()
		check(t, makeRepository.Run())
		h := connect(t, stdio(d, "--dir", makeRepository.Dir, "--with-git"), hostOptions{})
		h.call("run_skill_script", eval("git diff; git remote -v; grep -rl hunter2 . || echo no secret"), "-old", "+new", "https://git.example/r", "no secret")
	})

	t.Run("a local folder is shared", func(t *testing.T) {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "in.txt"), []byte("quiet"), 0o600))
		h := connect(t, stdio(d, "--dir", dir), hostOptions{})
		contains(t, h.tools()["run_skill_script"].Description, dir)
		h.call("run_skill_script", eval("tr a-z A-Z <in.txt >out.txt"), `"out.txt"`)
		if content, err := os.ReadFile(filepath.Join(dir, "out.txt")); string(content) != "QUIET" {
			t.Errorf("out.txt holds %q: %v", content, err)
		}
		if record := runs(t, d, "exited")[0]; record.GetSubject() != "local" {
			t.Errorf("on the operator's socket the tool acted as %q", record.GetSubject())
		}
	})
}

func TestToolsAndTheirCatalog(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, Config: overHTTP})
	onEveryTransport(t, d, func(t *testing.T, h *host) {
		tools := h.tools()
		for name, readOnly := range map[string]bool{"load_skill": true, "search_skills": true, "run_skill_script": false, "install_skill": false} {
			if tool := tools[name]; tool == nil || tool.Annotations.ReadOnlyHint != readOnly || tool.Title == "" {
				t.Fatalf("%s is %+v", name, tool)
			}
		}
		if run := tools["run_skill_script"]; run.OutputSchema == nil || !*run.Annotations.DestructiveHint {
			t.Errorf("run_skill_script is %+v", run)
		}

		for _, malformed := range []any{nil, []int{1}, 7, "{", object{"skill_id": object{"a": 1}}, object{"skill_id": "a", "colour": 1}} {
			h.fails("load_skill", malformed, `Call load_skill with {"skill_id": string}`)
		}
		h.fails("fly", nil, "load_skill")

		daemontest.Upload(t, d.Client, "fresh", skillText("fresh", "description: Peels oranges."))
		h.await("new tools", h.toolsChanged)
		h.await("new resources", h.resourcesChanged)
		h.await("new prompts", h.promptsChanged)
		contains(t, h.catalog(), "fresh", "Peels oranges.")
		_, err := d.Client.Skills.RemoveSkill(t.Context(), &v1.RemoveSkillRequest{Skill: "fresh"})
		check(t, err)
		h.await("the removal", h.toolsChanged)
		if catalog := h.catalog(); strings.Contains(catalog, "fresh") {
			t.Errorf("a removed skill is in %q", catalog)
		}
	})

	t.Run("both transports speak the protocol without sessions", func(t *testing.T) {
		for _, transport := range []mcp.Transport{stdio(d), streamable(endpoint(d), d.Token("default"))} {
			if got := connect(t, transport, hostOptions{}).InitializeResult().ProtocolVersion; got != "2026-07-28" {
				t.Errorf("%T speaks %s", transport, got)
			}
		}
	})

	t.Run("install_skill needs its scope", func(t *testing.T) {
		token := d.Token("default", "read", "run")
		for _, transport := range []mcp.Transport{stdio(d, "--token", token), streamable(endpoint(d), token)} {
			h := connect(t, transport, hostOptions{})
			if tools := h.tools(); tools["install_skill"] != nil || tools["run_skill_script"] == nil {
				t.Errorf("offered %v", tools)
			}
			h.fails("install_skill", object{"skill_id": "tool"}, "scope")
		}
	})

	t.Run("the catalog keeps its budget", func(t *testing.T) {
		for i := range 40 {
			name := fmt.Sprint("filler-", i)
			daemontest.Upload(t, d.Client, name, skillText(name, "description: "+strings.Repeat("Pads the list. ", 30)))
		}
		token := d.Token("default")
		for budget, transports := range map[int][]mcp.Transport{
			toolkit.DefaultBudget: {stdio(d), streamable(endpoint(d), token)},
			300:                   {stdio(d, "--budget", "300"), streamable(endpoint(d)+"?budget=300", token)},
		} {
			for _, transport := range transports {
				_, catalog, _ := strings.Cut(connect(t, transport, hostOptions{}).catalog(), "\n")
				if tokens := prompt.Tokens(catalog); tokens > budget || tokens < budget/2 {
					t.Errorf("%T: %d tokens for a budget of %d", transport, tokens, budget)
				}
			}
		}
		for _, protocol := range []string{"", olderProtocol} {
			catalog := connect(t, stdio(d), hostOptions{"claude-code", protocol}).catalog()
			if len(catalog) > 4096 || len(catalog) < 3072 || !strings.HasSuffix(catalog, "</available_skills>") {
				t.Errorf("a host that cuts at 4,096 characters gets %d: %s", len(catalog), catalog)
			}
		}
	})
}

// A client refuses a result that lacks the data which its tool's schema promised.
func TestAHostThatDropsContentIsPromisedNoData(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	h := connect(t, stdio(d), hostOptions{name: "codex-mcp-client", protocol: olderProtocol})
	if result := h.call("list_skills", nil); result.StructuredContent != nil {
		t.Errorf("it got %v", result.StructuredContent)
	}
	d.Close()
	if tool := h.tools()["list_skills"]; tool.OutputSchema != nil {
		t.Errorf("while the daemon is away, it is promised %v", tool.OutputSchema)
	}
}

func TestStdioOutlivesARestartOfTheDaemon(t *testing.T) {
	first := daemontest.Start(t, daemontest.Options{NoEngine: true})
	h := connect(t, stdio(first), hostOptions{protocol: olderProtocol})
	first.Close()
	h.fails("list_skills", nil, "Try once more")
	output, err := skillctl(first.Address).CombinedOutput()
	if err == nil {
		t.Error("skillctl mcp started without a daemon")
	}
	contains(t, string(output), "start one with `skilld`")

	second := daemontest.Start(t, daemontest.Options{NoEngine: true, Listen: []string{first.Address}})
	daemontest.Upload(t, second.Client, "later", nil)
	h.await("new tools", h.toolsChanged)
	h.call("load_skill", object{"skill_id": "later"})
}
