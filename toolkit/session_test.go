package toolkit_test

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/toolkit"
)

func sessionsOf(t *testing.T, d *daemontest.Daemon) (names []string) {
	t.Helper()
	for session, err := range d.Client.AllSessions(t.Context()) {
		check(t, err)
		names = append(names, session.GetName())
	}
	return names
}

// eventually repeats a call until its result has a text, which a process is about to bring about.
func (c chat) eventually(tool string, arguments any, says string) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if strings.Contains(c.try(tool, arguments).Text, says) {
			return
		}
	}
	c.call(tool, arguments, says)
}

func TestAConversationIsASession(t *testing.T) {
	d := startWithSkill(t, daemontest.Options{})
	eachFolder(t, func(t *testing.T, options toolkit.Options) {
		c := open(t, d.Client, options)
		c.call("processes", "", "Nothing runs")
		c.fails("read_workspace_file", object{"path": "/tmp/a"}, fault.FileNotFound)
		drawn := c.call("run_code", object{"language": "python", "code": `
import os
from PIL import Image
Image.new("RGB", (9, 9)).save("/tmp/shot.png")
open(os.path.expanduser("~/note é"), "w").write("at home")`}, `Attached as images: "/tmp/shot.png"`)
		lacks(t, drawn.Text, "expired")
		link := toolkit.File{Path: "/tmp/shot.png", Size: int64(len(c.content("/tmp/shot.png"))), MediaType: "image/png"}
		if len(drawn.Images) != 1 || !slices.Contains(drawn.Files, link) {
			t.Errorf("got %d images, and links to %v", len(drawn.Images), drawn.Files)
		}
		c.eval("cat ~/note*", "at home")
		c.call("read_workspace_file", object{"path": "~/note e\u0301", "offset": 3}, "```\nhome")
		c.call("list_workspace_files", object{"path": "/tmp/"}, `"/tmp/home/"`, `"/tmp/shot.png" `)
		c.fails("read_workspace_file", object{"path": "/tmp/../etc/passwd"}, fault.InvalidPath)
		c.fails("write_workspace_file", object{"path": "/tmp/a", "content": ""}, fault.InvalidPath, "only a run")

		c.upload("later", "old")
		started := c.eval(`(sleep 1; printf '1%%\r9%%\n'; echo new >later; echo made >fresh; exec sleep 600) &`,
			"Running in the background")
		pid := regexp.MustCompile(`pid (\d+)`).FindStringSubmatch(started.Text)[1]
		c.eventually("read_workspace_file", object{"path": "fresh"}, "made")
		c.call("read_workspace_file", object{"path": "later"}, "new")
		c.eventually("processes", object{"pid": pid}, "```\n9%\n```")
		c.call("edit_workspace_file", object{"path": "later", "old": "new", "new": "newer"})
		c.call("edit_workspace_file", object{"path": "later", "old": "newer", "new": "newest"})
		c.eval("cat later fresh", "newest\nmade")
		c.fails("processes", object{"pid": 99999}, fault.ProcessNotFound, "pid "+pid)
		c.call("processes", object{"pid": pid, "stop": true}, "Stopped")
		c.call("processes", "", "Nothing runs")

		c.eval("sleep 601 &")
		c.call("run_code", object{"language": "bash", "code": "ls /tmp", "memory_mb": 1500},
			"Lost from the background", "sleep 601", "shot.png")
		_, err := d.Client.Sessions.StopSession(t.Context(), &v1.StopSessionRequest{Session: c.Workspace()})
		check(t, err)
		c.bash("cat later; seq 20000", "newest", "had expired")

		check(t, c.Close(t.Context()))
		left, err := d.Client.Workspaces.ListWorkspaces(t.Context(), &v1.ListWorkspacesRequest{})
		if sessions := sessionsOf(t, d); err != nil || len(sessions)+len(left.GetWorkspaces()) > 0 {
			t.Errorf("left %v and %v: %v", sessions, left, err)
		}
	})
}

func TestTheBackgroundIsListedOnlyWhenItChanges(t *testing.T) {
	c := open(t, daemontest.Start(t, daemontest.Options{}).Client, toolkit.Options{})
	c.bash("sleep 600 & until grep -q ^sleep /proc/$!/cmdline; do :; done; echo $! >pid", "Running in the background")
	lacks(t, c.bash("true", "the same as before").Text, "sleep")
	c.bash("p=$(cat pid); kill $p; while kill -0 $p 2>/dev/null; do sleep 0.01; done", "Nothing runs in the background")
	lacks(t, c.bash("true").Text, "background")
}

func TestResumedAndDelegatedConversationsShareTheSession(t *testing.T) {
	d := startWithSkill(t, daemontest.Options{})
	released := toolkit.Options{State: []byte(`{"workspace":"conversation-old","made_up":true}`)}
	open(t, d.Client, released).bash("echo shared >/tmp/note", "began a new session")
	released.Model = func(_ context.Context, chat toolkit.ModelRequest) (toolkit.Message, error) {
		if last := chat.Messages[len(chat.Messages)-1]; last.Role == toolkit.RoleTool {
			return toolkit.Message{Text: last.Text}, nil
		}
		call := toolkit.Call{Name: "run_code", Arguments: `{"language": "bash", "code": "cat /tmp/note"}`}
		return toolkit.Message{Calls: []toolkit.Call{call}}, nil
	}
	answer := open(t, d.Client, released).call("use_skill", object{"skill_id": "tool", "task": "x"}, "shared")
	lacks(t, answer.Text, "new session")
	check(t, open(t, d.Client, released).Close(t.Context()))

	named := toolkit.Options{Workspace: "kept"}
	owner, guest := open(t, d.Client, named), open(t, d.Client, named)
	owner.bash("true")
	guest.bash("true")
	if check(t, guest.Close(t.Context())); !slices.Equal(sessionsOf(t, d), []string{"kept"}) {
		t.Errorf("the sessions are %v", sessionsOf(t, d))
	}
	if check(t, owner.Close(t.Context())); len(sessionsOf(t, d)) > 0 {
		t.Errorf("the sessions are %v", sessionsOf(t, d))
	}
}

func TestWithNoSessionTheModelLearnsWhatIsGone(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{Config: "tenants: {plain: {}}"})
	plain := d.Dial(client.Options{Tenant: "plain"})
	daemontest.Upload(t, plain, "tool", evalSkill())
	c := open(t, plain, toolkit.Options{})
	c.call("load_skill", object{"skill_id": "tool"}, "Only the working folder lasts")
	c.eval("echo x >/tmp/report.pdf", "Gone with this run", `"/tmp/report.pdf"`)
	c.fails("read_workspace_file", object{"path": "/tmp/report.pdf"}, fault.InvalidPath, "keep files there")
	tools, err := c.Tools(t.Context())
	if err != nil || slices.Contains(names(tools), "processes") {
		t.Errorf("it is offered %v: %v", names(tools), err)
	}
}
