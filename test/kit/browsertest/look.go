package browsertest

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/skilld/skilld/test/kit/machinetest"
)

// Resize sets the window's size in CSS pixels.
func (p *Page) Resize(width, height int) {
	p.t.Helper()
	p.Call("Emulation.setDeviceMetricsOverride",
		object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

// Theme makes the user prefer "light" or "dark".
func (p *Page) Theme(theme string) {
	p.t.Helper()
	p.Call("Emulation.setEmulatedMedia", object{"features": []object{
		{"name": "prefers-color-scheme", "value": theme}, {"name": "prefers-reduced-motion", "value": "reduce"},
	}}, nil)
}

// Screenshot returns a PNG of the window.
func (p *Page) Screenshot() []byte {
	p.t.Helper()
	var shot struct{ Data []byte }
	p.Call("Page.captureScreenshot", nil, &shot)
	return shot.Data
}

var axeSource = sync.OnceValues(func() ([]byte, error) {
	root, err := machinetest.Checkout()
	if err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(root, ".tools/axe/node_modules/axe-core/axe.min.js"))
})

// Axe returns the page's breaches of axe-core's rules for accessibility, one line for each element.
func (p *Page) Axe() (violations []string) {
	p.t.Helper()
	source, err := axeSource()
	need(p.t, err, "run `make tool-axe`")
	var loaded bool
	if p.Eval(`"axe" in window`, &loaded); !loaded {
		p.Eval(string(source), nil)
	}
	// Preloading would fetch the style sheets, which a page's policy may forbid.
	p.Eval(`axe.run({preload: false, resultTypes: ["violations"]}).then(result => result.violations.flatMap(
		rule => rule.nodes.map(node => rule.id + ": " + node.html.slice(0, 200) + ": " + node.failureSummary)))`,
		&violations)
	return violations
}
