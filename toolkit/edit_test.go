package toolkit_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/toolkit"
)

func (c chat) upload(name, content string) {
	c.t.Helper()
	_, err := c.Upload(c.t.Context(), name, int64(len(content)), strings.NewReader(content))
	check(c.t, err)
}

func TestAnEditChangesOnlyItsMatch(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	eachFolder(t, func(t *testing.T, options toolkit.Options) {
		c := open(t, d.Client, options)
		for _, test := range []struct{ file, old, new, want, says string }{
			{"a\nb\nc\n", "b\n", "", "a\nc\n", "at line 2"},
			{"", "", "first", "first", "at line 1"},
			{"\ufeffa\r\nb\r\nc", "a\nb", "x\ny\nz", "\ufeffx\r\ny\r\nz\r\nc", "Edited"},
			{"\ufeffa\r\nb", "\ufeffa\r\n", "\ufeffx\r\n", "\ufeffx\r\nb", "Edited"},
			{"a\r\nb", "b", "b\nc", "a\r\nb\r\nc", "Edited"},
			{"a\r\nb\nc\r\n", "b", "x\ny", "a\r\nx\ny\nc\r\n", "Edited"},
			{"a\r\nb\r\n", "\nb", "", "a\r\n", "Edited"},
			{"\xff\xfea\x00\r\x00\n\x00", "a", "é\n", "\xff\xfe\xe9\x00\r\x00\n\x00\r\x00\n\x00", "Edited"},
			{"caf\xe9 a=1", "a=1", "a=2", "caf\xe9 a=2", "Edited"},

			{file: "x\ny\nx\n", old: "x", new: "z", says: "at lines 1, 3"},
			{file: "aaa", old: "aa", new: "b", says: "more than once"},
			{file: "\tif x:\n", old: "    if x:", new: "y", says: "spaces, tabs"},
			{file: "n = 2", old: "n = 1", new: "n = 2", says: "made already"},
			{file: "a", old: "b", new: "c", says: "Read the file again"},
			{file: "a", old: "", new: "c", says: "old is empty"},
			{file: "a\x00b", old: "a", new: "c", says: "not text"},
			{file: "\xff\xfea\x00\x00\xd8", old: "a", new: "c", says: "would lose"},
		} {
			c.upload("f", test.file)
			arguments := object{"path": "f", "old": test.old, "new": test.new}
			if test.want == "" {
				test.want = test.file
				c.fails("edit_workspace_file", arguments, fault.InvalidArgument, test.says)
			} else {
				c.call("edit_workspace_file", arguments, test.says)
			}
			if got := c.content("f"); got != test.want {
				t.Errorf("%q became %q, want %q", test.file, got, test.want)
			}
		}
		c.fails("edit_workspace_file", object{"path": "none", "old": "a", "new": "b"}, fault.FileNotFound)
	})
}

func TestEditsAtOnceAreAllKept(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	eachFolder(t, func(t *testing.T, options toolkit.Options) {
		c := open(t, d.Client, options)
		c.upload("f", "<0><1><2><3><4><5><6><7>")
		var edits sync.WaitGroup
		for i := range 8 {
			editor := c
			if options.Dir == "" { // ToolService resumes a conversation for each call.
				editor = open(t, d.Client, toolkit.Options{State: c.State()})
			}
			edits.Go(func() {
				editor.try("edit_workspace_file", object{"path": "f", "old": fmt.Sprintf("<%d>", i), "new": i})
			})
		}
		if edits.Wait(); c.content("f") != "01234567" {
			t.Errorf("the file has %q", c.content("f"))
		}
	})
}

func TestANameIsFoundAsItLooks(t *testing.T) {
	const onAMac, typed = "Re\u0301sume\u0301s/Shot 9.41\u202fAM.txt", "Résumés/Shot 9.41 AM.txt"
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	daemontest.Upload(t, d.Client, "mac", map[string]string{onAMac: "in the skill"})
	eachFolder(t, func(t *testing.T, options toolkit.Options) {
		c := open(t, d.Client, options)
		c.call("read_skill_resource", object{"skill_id": "mac", "path": typed}, "in the skill")
		c.upload(onAMac, "first")
		c.call("read_workspace_file", object{"path": typed}, "first")
		c.call("write_workspace_file", object{"path": typed, "content": "second"})
		c.call("edit_workspace_file", object{"path": typed, "old": "second", "new": "third"})
		c.call("write_workspace_file", object{"path": "Résumés/new", "content": "x"})
		listed := c.call("list_workspace_files", object{"path": "Résumés"}).Text
		if all := c.call("list_workspace_files", "").Text; all != listed || strings.Count(all, "\n") != 1 {
			t.Errorf("there is a twin:\n%s", all)
		}
		contains(t, c.content(onAMac), "third")
	})

	c := open(t, d.Client, toolkit.Options{})
	twins := daemontest.Files(map[string]string{"a\u202fb": "narrow", "a\u00a0b": "wide"})
	_, err := d.Client.PutWorkspaceFiles(t.Context(), c.Workspace(), twins)
	check(t, err)
	c.fails("write_workspace_file", object{"path": "a b", "content": ""}, fault.ChoiceNeeded, `"a\u00a0b" or "a\u202fb"`)
	c.call("read_workspace_file", object{"path": "a\u202fb"}, "narrow")
}
