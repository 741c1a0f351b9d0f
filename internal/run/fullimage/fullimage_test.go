package fullimage

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/needs"
)

func TestWhichSkillsNeedTheImage(t *testing.T) {
	for _, test := range []struct{ file, text, want string }{
		{"a.py", "import subprocess\nsubprocess.run(['soffice', '--headless'])", "soffice"},
		{"a.py", "from pdf2image import convert_from_path", "pdf2image"},
		{"a.js", "const p = require('puppeteer')", "puppeteer"},
		{"a.sh", "command -v ffmpeg || exit 1", "ffmpeg"},
		{"SKILL.md", "```python\nfrom playwright.sync_api import sync_playwright\n```", "playwright"},
		{"SKILL.md", "```bash\ngh pr list\n```", ""},
		{"SKILL.md", "---\nname: a\ndescription: b\nmetadata: {openclaw: {requires: {bins: [gh]}}}\n---\n", "gh"},
		{"a.sh", "convert() { jq .; }\nconvert # not pandoc", ""},
		{"a.py", "import subprocess\nrunner.start([\n  'gh', 'api'])", "gh"},
		{"a.py", "import subprocess\nadd_argument('verb', choices=['convert', 'list'])", ""},
		{"a.py", "verbs = ['convert', 'list']", ""},
		{"a.js", "require('child_process')\nrun('gh', ['api'])", "gh"},
		{"a.js", "resolveBin('ffmpeg')", "ffmpeg"},
		{"a.js", "program.command('convert', [])", ""},
		{"a.py", "GH = os.environ.get('GH_BIN', 'gh')", "gh"},
		{"a.sh", "require_cmd pandoc\n", "pandoc"},
		{"a.sh", "\"${FFMPEG:-ffmpeg}\" -i a", "ffmpeg"},
		{"a.sh", "MODE=\"${MODE:-compare}\"", ""},
		{"a.py", "import tkinter", "tkinter"},
		{"a.ps1", "Write-Output hello", "pwsh"},
		{"a.sh", "#!/bin/zsh\necho hello", "zsh"},
		{"a.py", "from pyzbar import pyzbar", "pyzbar"},
		{"a.sh", "java -jar a.jar", "java"},
		{"a.sh", "if command -v docker; then docker ps; fi", ""},
		{"a.sh", "tmux new -d", "tmux"},
		{"a.sh", "if command -v lsof; then lsof -i; fi", ""},
	} {
		list, err := needs.OfSkill(filetree.FromMap(map[string]string{test.file: test.text}))
		if err != nil {
			t.Fatal(err)
		}
		if got := NeededFor(list, test.file); got != test.want {
			t.Errorf("%q needs it for %q, want %q", test.text, got, test.want)
		}
	}
}

func TestABashScriptDoesNotNeedTheImageForItsPowerShellTwin(t *testing.T) {
	list, err := needs.OfSkill(filetree.FromMap(map[string]string{"a.sh": "echo", "a.ps1": "echo"}))
	if err != nil {
		t.Fatal(err)
	}
	for script, want := range map[string]string{"a.sh": "", "a.ps1": "pwsh", "": "pwsh"} {
		if got := NeededFor(list, script); got != want {
			t.Errorf("%q needs it for %q, want %q", script, got, want)
		}
	}
}

// slowBuilder takes a minute to build.
type slowBuilder struct {
	builds         atomic.Int32
	built, offline atomic.Bool
}

func (s *slowBuilder) provider() *Provider {
	return New(Options{
		Name: "full", Log: zap.NewNop(),
		Revision: func(context.Context, string) (string, error) {
			if !s.built.Load() {
				return "", fault.New(fault.ImageMissing, "no image")
			}
			return "id", nil
		},
		Build: func(ctx context.Context, log io.Writer) error {
			s.builds.Add(1)
			_, _ = io.WriteString(log, "first\nlast line\n")
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(time.Minute):
			}
			if s.offline.Load() {
				return errors.New("no mirror")
			}
			s.built.Store(true)
			return nil
		},
	})
}

func TestOneBuildOutlivesItsFirstCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var builder slowBuilder
		p := builder.provider()
		defer p.Close()
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := p.Ensure(impatient, "gh", nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		var lines []string
		if err := p.Ensure(t.Context(), "soffice", func(line string) { lines = append(lines, line) }); err != nil {
			t.Fatal(err)
		}
		if builder.builds.Load() != 1 || !strings.Contains(lines[0], "for soffice") || lines[1] != "full, after 6s: last line" {
			t.Errorf("%d builds, with the progress %q", builder.builds.Load(), lines)
		}
	})
}

func TestAFailedBuildIsTriedAgainOnlyLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var builder slowBuilder
		builder.offline.Store(true)
		p := builder.provider()
		defer p.Close()
		for range 2 {
			if err := p.Ensure(t.Context(), "gh", nil); !errors.Is(err, fault.BuildFailed) || !strings.Contains(err.Error(), "no mirror last line") {
				t.Fatal(err)
			}
			builder.offline.Store(false)
		}
		time.Sleep(retryAfter)
		if err := p.Ensure(t.Context(), "gh", nil); err != nil || builder.builds.Load() != 2 {
			t.Errorf("got %v after %d builds", err, builder.builds.Load())
		}
	})
}

func TestClosingEndsABuild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var builder slowBuilder
		p := builder.provider()
		time.AfterFunc(time.Second, p.Close)
		if err := p.Ensure(t.Context(), "gh", nil); !errors.Is(err, fault.ShuttingDown) || builder.built.Load() {
			t.Errorf("got %v", err)
		}
	})
}
