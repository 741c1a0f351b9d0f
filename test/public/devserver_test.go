package public

import (
	"bytes"
	"fmt"
	"image/color"
	"image/png"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

const screenshotPage = `
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    page = playwright.chromium.launch().new_page(viewport={"width": 640, "height": 240})
    page.goto("http://localhost:8000")
    page.screenshot(path="/tmp/page.png")
    print(page.inner_text("h1"))
`

// With -artifacts, the screenshots are kept.
func TestAnAgentEditsAServedPageAndSeesIt(t *testing.T) {
	needFullImage(t)
	d := daemontest.StartProcess(t, daemontest.Options{})
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	for name, args := range map[string][]string{"workspace": nil, "folder": {"--dir", t.TempDir()}} {
		t.Run(name, func(t *testing.T) {
			agent := d.Agent(t, args...)
			look := func(heading string, background color.Color) {
				_, images := agent.Call("run_code", map[string]any{"language": "python", "code": screenshotPage},
					heading, "Running in the background")
				if len(images) != 1 {
					t.Fatalf("got %d images", len(images))
				}
				expect.NoError(t, os.WriteFile(filepath.Join(t.ArtifactDir(), heading+".png"), images[0], 0o600))
				shot, err := png.Decode(bytes.NewReader(images[0]))
				expect.NoError(t, err)
				if got := shot.At(600, 200); fmt.Sprint(got.RGBA()) != fmt.Sprint(background.RGBA()) {
					t.Errorf("the page is %v, want %v", got, background)
				}
			}
			agent.Call("write_workspace_file", map[string]any{
				"path": "index.html", "content": `<body style="background: gold"><h1>Draft</h1>`,
			})
			started, _ := agent.Bash("python3 -m http.server 8000 &\n" +
				"curl --silent --retry 9 --retry-connrefused localhost:8000")
			look("Draft", color.RGBA{255, 215, 0, 255})
			agent.Call("edit_workspace_file", map[string]any{
				"path": "index.html", "old": `gold"><h1>Draft`, "new": `skyblue"><h1>Final`,
			})
			look("Final", color.RGBA{135, 206, 235, 255})

			pid := regexp.MustCompile(`pid (\d+)`).FindStringSubmatch(started)[1]
			agent.Call("processes", map[string]any{"pid": pid}, `"GET / HTTP/1.1" 200`)
			agent.Call("processes", map[string]any{"pid": pid, "stop": true})
			agent.Bash("curl --silent localhost:8000", "Exit code 7")
		})
	}
}
