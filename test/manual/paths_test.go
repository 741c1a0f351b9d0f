package manual

import (
	"encoding/json"
	"image"
	"image/color"
	"image/png"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/test/kit/expect"
)

func TestReadme(t *testing.T) {
	r := newReader(t)
	r.follow(readPage(t, "README.md"))
	expectToSeeTheCheckout(t, r.connectAsAdded(), "the README's line")

	shown := readPicture(t, filepath.Join(checkout, "docs/revenue.png"))
	drawn := readPicture(t, filepath.Join(r.dir, "examples/sales/revenue.png"))
	// Another release of the font library may smooth the letters differently.
	const tolerance = 0.02
	if share := differingShare(shown, drawn); share > tolerance {
		t.Errorf("docs/revenue.png differs from what the commands draw in %.0f%% of its pixels", 100*share)
	}
}

func readPicture(t *testing.T, path string) image.Image {
	file, err := os.Open(path)
	expect.NoError(t, err)
	defer file.Close()
	picture, err := png.Decode(file)
	expect.NoError(t, err)
	return picture
}

func differingShare(a, b image.Image) float64 {
	area := a.Bounds().Union(b.Bounds())
	differing := 0
	for y := range area.Dy() {
		for x := range area.Dx() {
			if color.RGBAModel.Convert(a.At(x, y)) != color.RGBAModel.Convert(b.At(x, y)) {
				differing++
			}
		}
	}
	return float64(differing) / float64(area.Dx()*area.Dy())
}

func TestUseItWithMyAgent(t *testing.T) {
	r := newReader(t)
	r.follow(pageUpTo(t, "docs/agents.md", "## Other agents"))

	agents := 0
	for _, b := range blocksOf(readPage(t, "docs/agents.md")) {
		if b.language == "json" {
			agents++
			call := r.connect(serverCommand(t, strings.ReplaceAll(b.text, "${workspaceFolder}", r.dir))...)
			expectToSeeTheCheckout(t, call, b.text)
		}
	}
	if agents == 0 {
		t.Error("the page has no agent's settings")
	}
}

func expectToSeeTheCheckout(t *testing.T, call func(string) string, settings string) {
	t.Helper()
	if text := call(`read_workspace_file {"path": "examples/sales/sales.csv"}`); !strings.Contains(text, "Q1,Asia") {
		t.Errorf("with %s the agent does not see its folder: %s", settings, text)
	}
}

// serverCommand returns the command in Cursor's settings, or in OpenCode's.
func serverCommand(t *testing.T, text string) []string {
	var settings struct {
		Cursor map[string]struct {
			Command string
			Args    []string
		} `json:"mcpServers"`
		OpenCode struct {
			Servers map[string]struct{ Command []string }
		} `json:"mcp"`
	}
	expect.NoError(t, json.Unmarshal([]byte(text), &settings))
	if server, ok := settings.Cursor["skilld"]; ok {
		return append([]string{server.Command}, server.Args...)
	}
	return settings.OpenCode.Servers["skilld"].Command
}

func TestRunItForMyTeam(t *testing.T) {
	r := newReader(t)
	// The page's folder and ports may be in use on this machine.
	free := strings.NewReplacer("/tmp/team", r.scratch+"/team", "7443", freePort(t), "8000", freePort(t))
	r.follow(free.Replace(readPage(t, "docs/team.md")))
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	expect.NoError(t, err)
	return port
}

func TestBuildOnIt(t *testing.T) {
	newReader(t).follow(pageUpTo(t, "docs/api.md", "## Delegation"))
}
