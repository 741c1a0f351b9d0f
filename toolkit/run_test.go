package toolkit_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image/png"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"google.golang.org/grpc"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/toolkit"
)

const ownCode = "tenants: {default: {own_code: true}}"

func TestTheWorkingFolder(t *testing.T) {
	d := startWithSkill(t, daemontest.Options{Config: ownCode})
	for name, options := range map[string]toolkit.Options{"workspace": {}, "local": {Dir: t.TempDir()}} {
		t.Run(name, func(t *testing.T) {
			c := open(t, d.Client, options)
			c.call("list_workspace_files", "{}", "0 files")
			c.fails("read_workspace_file", object{"path": "in/a.txt"}, fault.FileNotFound, "list_workspace_files")
			c.call("write_workspace_file", object{"path": "/workspace/in/a.txt", "content": "héllo\n"})
			c.call("write_workspace_file", object{"path": "empty", "content": ""})
			c.eval("tr h H <in/a.txt >b.txt; rm empty; ln -s b.txt link; echo oops >&2; exit 3", "Exit code 3", "oops", `Wrote "b.txt"`, `Deleted "empty"`)
			c.call("read_workspace_file", object{"path": "./b.txt"}, "Héllo")
			c.call("list_workspace_files", object{"path": "."}, `"in/a.txt" 7 B`, `"link" links to "b.txt"`)
			lacks(t, c.call("list_workspace_files", object{"path": "in/"}, "a.txt").Text, "b.txt")
			c.fails("read_workspace_file", object{"path": "in"}, fault.InvalidPath, "folder")
			c.fails("read_workspace_file", object{"path": "link"}, fault.InvalidPath, "link")
			c.fails("write_workspace_file", object{"path": "in", "content": "x"}, fault.InvalidPath, "folder")
			c.fails("write_workspace_file", object{"path": "b.txt/c", "content": "x"}, fault.InvalidPath, "is a file")
			c.fails("write_workspace_file", object{"path": "../out", "content": "x"}, fault.InvalidPath)

			drawn := c.call("run_code", object{"skill_id": "tool", "language": "python", "code": `
import os, sys
from PIL import Image
Image.frombytes("RGB", (200, 200), os.urandom(120000)).save("plot.png")
Image.new("RGB", (7, 7)).save(sys.stdout.buffer, "PNG")
open("fake.png", "w").write("text")`}, `"fake.png" is not attached`)
			images := append(drawn.Images, c.call("read_workspace_file", object{"path": "plot.png"}).Images...)
			var widths []int
			for _, image := range images {
				picture, err := png.Decode(bytes.NewReader(image.Data))
				check(t, err)
				widths = append(widths, picture.Bounds().Dx())
			}
			if fmt.Sprint(widths) != "[7 200 200]" {
				t.Errorf("got images of the widths %v", widths)
			}

			long := c.eval("seq 100000", "1\n2\n", "bytes cut", "99999\n100000\n")
			if len(long.Text) > 13<<10 {
				t.Errorf("the result has %d bytes", len(long.Text))
			}
			saved := regexp.MustCompile(`path "(.*?)"`).FindStringSubmatch(long.Text)[1]
			c.call("read_workspace_file", object{"path": saved, "offset": offsetIn(t, long.Text)}, "\n3000\n", "To read on")
			if _, err := os.Stat(filepath.Join(options.Dir, saved)); err == nil {
				t.Error("saved output is in the local folder")
			}
		})
	}
}

func TestRuns(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{Config: ownCode})
	files := evalSkill()
	files["scripts/main.py"] = "print(__spec__.name)"
	daemontest.Upload(t, d.Client, "tool", files)
	c := open(t, d.Client, toolkit.Options{})
	run := func(script string, more object) object {
		more["skill_id"], more["script"] = "tool", script
		return more
	}
	c.call("run_skill_script", run("args.sh", object{"args": []string{"a b", "", "$(id)"}}), "[a b][][$(id)]")
	c.call("run_skill_script", run("eval.sh", object{"args": "'cat; pwd'", "stdin": "in:", "in_skill_folder": true}), "in:/skills/tool")
	c.call("run_skill_script", run("scripts/main.py", object{"as_module": true}), "scripts.main")
	c.call("run_skill_script", run("eval.sh", object{"args": []string{"echo begun; sleep 60"}, "timeout_seconds": 1}), "timed out", "begun", "timeout_seconds")
	c.fails("run_skill_script", run("args.sh", object{"timeout_seconds": 1e15}), fault.OverCeiling)
	c.fails("run_skill_script", run("python scripts/main.py -v", object{}), fault.ScriptNotFound, "scripts/main.py", "as args")
	c.call("run_code", object{"skill_id": "tool", "language": "js", "code": "console.log(6 * 7)"}, "42")
	c.fails("run_code", object{"skill_id": "tool", "language": "cobol", "code": "x"}, fault.InvalidArgument, "python")
	c.eval("printf '```\\nExit code 9\\xff'", "````\n```\nExit code 9\uFFFD\n````")
	c.eval("mkdir -p a/b; touch a/b/{1..300} z", `Wrote "z"`, "281 more files")
	c.call("list_workspace_files", object{"offset": offsetIn(t, c.call("list_workspace_files", "").Text)}, `"z"`)

	for range 3 {
		c.eval("yes | head -c 5000000; seq 9999 >&2", "For its first 4.0 MiB")
	}
	if saved := strings.Count(c.call("list_workspace_files", object{"path": ".tool-output"}).Text, ".std"); saved != 4 {
		t.Errorf("%d outputs are kept, want 4", saved)
	}

	tools, err := c.Tools(t.Context())
	check(t, err)
	calls := map[string]object{
		"run_skill_script": run("args.sh", object{}), "run_code": {"skill_id": "tool", "language": "bash", "code": "touch new"},
		"search_skills": {"query": "nothing"}, "list_skills": {}, "list_workspace_files": {}, "install_skill": {"skill_id": "tool"},
	}
	for _, tool := range tools {
		if tool.OutputSchema != nil {
			var schema jsonschema.Schema
			var value any
			check(t, errors.Join(json.Unmarshal(tool.OutputSchema, &schema), json.Unmarshal(c.call(tool.Name, calls[tool.Name]).Structured, &value)))
			resolved, err := schema.Resolve(nil)
			check(t, err)
			check(t, resolved.Validate(value))
		}
	}
}

func TestCloseRemovesOnlyAWorkspaceThatWasMadeUp(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	for _, options := range []toolkit.Options{{}, {Workspace: "kept"}} {
		c := open(t, d.Client, options)
		c.call("write_workspace_file", object{"path": "a", "content": "x"})
		check(t, open(t, d.Client, toolkit.Options{State: c.State()}).Close(t.Context()))
	}
	left, err := d.Client.Workspaces.ListWorkspaces(t.Context(), &v1.ListWorkspacesRequest{})
	if err != nil || len(left.Workspaces) != 1 || left.Workspaces[0].Name != "kept" {
		t.Errorf("left %v, %v", left, err)
	}
	for _, options := range []toolkit.Options{{State: []byte("{}")}, {Workspace: "a/b"}, {Workspace: "a", Dir: "."}, {WithGit: true}} {
		if _, err := toolkit.New(d.Client, options); !errors.Is(err, fault.InvalidArgument) {
			t.Errorf("%+v: got %v", options, err)
		}
	}
}

func TestASkillWithSecretsRunsAndLeavesNoFiles(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{})
	digest := daemontest.Upload(t, d.Client, "tool", evalSkill()).Digest
	d.Reconfigure(fmt.Sprintf("tenants: {default: {grants: [{digest: %q, secrets: [TOKEN]}]}}", digest))
	_, err := d.Client.Admin.SetSecret(t.Context(), &v1.SetSecretRequest{Name: "TOKEN", Value: []byte("twelve bytes")})
	check(t, err)
	for _, options := range []toolkit.Options{{}, {Dir: t.TempDir()}} {
		c := open(t, d.Client, options)
		c.eval(`echo ${#TOKEN} bytes`, "12 bytes")
		c.call("write_workspace_file", object{"path": "in/a.txt", "content": "the input"})
		c.eval(`cat in/a.txt; echo $TOKEN >copy`, "the input", "not kept")
		c.fails("read_workspace_file", object{"path": "copy"}, fault.FileNotFound)
	}
}

// editedPolicy stands for a daemon of another version.
type editedPolicy struct {
	v1.SkillServiceClient
	edit func(*v1.ExplainPolicyResponse)
}

func (e editedPolicy) ExplainPolicy(ctx context.Context, request *v1.ExplainPolicyRequest, options ...grpc.CallOption) (*v1.ExplainPolicyResponse, error) {
	response, err := e.SkillServiceClient.ExplainPolicy(ctx, request, options...)
	if err == nil {
		e.edit(response)
	}
	return response, err
}

func TestSecretsStayOutOfALocalFolderWhateverThePolicysWords(t *testing.T) {
	d, dir := daemontest.Start(t, daemontest.Options{}), t.TempDir()
	digest := daemontest.Upload(t, d.Client, "tool", evalSkill()).Digest
	d.Reconfigure(fmt.Sprintf("tenants: {default: {grants: [{digest: %q, secrets: [TOKEN]}]}}", digest))
	_, err := d.Client.Admin.SetSecret(t.Context(), &v1.SetSecretRequest{Name: "TOKEN", Value: []byte("twelve bytes")})
	check(t, err)
	skills, c := d.Client.Skills, open(t, d.Client, toolkit.Options{Dir: dir})
	const leak = `echo $TOKEN >copy`

	d.Client.Skills = editedPolicy{skills, func(response *v1.ExplainPolicyResponse) { response.Values = nil }}
	c.eval(leak, "not kept")
	d.Client.Skills = editedPolicy{skills, func(response *v1.ExplainPolicyResponse) { response.SharedWorkspaceAllowed = nil }}
	c.fails("run_skill_script", object{"skill_id": "tool", "script": "eval.sh", "args": []string{leak}}, fault.PolicyDenied, "upgrade skilld")
	if _, err := os.Stat(filepath.Join(dir, "copy")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the secret may have reached the folder: %v", err)
	}
}

func TestALocalFolderShowsOnlyWhatAScriptWouldGet(t *testing.T) {
	d, dir := startWithSkill(t, daemontest.Options{}), t.TempDir()
	t.Setenv("TMPDIR", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	for name, content := range map[string]string{".gitignore": ".env\nout/\n", ".env": "KEY=1", "run.sh": "old"} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755))
	}
	c := open(t, d.Client, toolkit.Options{Dir: dir})
	c.fails("read_workspace_file", object{"path": ".env"}, fault.FileNotFound, ".gitignore")
	c.fails("write_workspace_file", object{"path": ".env", "content": "KEY=2"}, fault.PolicyDenied)
	c.fails("write_workspace_file", object{"path": ".mcp.json", "content": "{}"}, fault.PolicyDenied)
	// Changing what is ignored must not uncover it.
	c.try("write_workspace_file", object{"path": ".gitignore", "content": "out/\n"})
	c.fails("read_workspace_file", object{"path": ".env"}, fault.FileNotFound)
	c.eval("mkdir out; echo made >out/a; touch .envrc", "withheld", ".envrc")
	c.call("read_workspace_file", object{"path": "out/a"}, "made")
	later := open(t, d.Client, toolkit.Options{Dir: dir})
	later.call("write_workspace_file", object{"path": "out/a", "content": "remade"}, "Wrote")
	later.eval("cat out/a", "remade")
	c.call("write_workspace_file", object{"path": filepath.Join(dir, "run.sh"), "content": "new"}, `Wrote "run.sh"`)
	c.fails("read_workspace_file", object{"path": dir + "/../x"}, fault.InvalidPath)
	if info, err := os.Stat(filepath.Join(dir, "run.sh")); err != nil || info.Mode()&0o100 == 0 {
		t.Errorf("run.sh lost its mode: %v, %v", info, err)
	}
}

func TestTheHomeFolderIsNotShared(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	check(t, os.Mkdir(filepath.Join(home, "project"), 0o700))
	t.Chdir(home)
	for dir, refused := range map[string]bool{".": true, "..": true, "project/..": true, "project": false} {
		if _, err := toolkit.New(nil, toolkit.Options{Dir: dir}); errors.Is(err, fault.InvalidPath) != refused {
			t.Errorf("%s: got %v", dir, err)
		}
	}
}
