package console

import (
	"bytes"
	"flag"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"maps"
	"os"
	"slices"
	"testing"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

var picture = flag.String("picture", "", "write the README's screenshot to this `file`")

func TestPicture(t *testing.T) {
	if *picture == "" {
		t.Skip("`make console-picture` runs this")
	}
	s := startSite(t, daemontest.Options{}, "{default: {keep: {arguments: true, output: true}}}")
	installExample(t, s.Client, "csv-chart")
	sales, err := os.ReadFile("../../examples/sales/sales.csv")
	expect.NoError(t, err)
	s.git.File("/sales.csv", sales)
	grantCredential(t, s.Client, "csv-chart", "CSV_TOKEN")

	// The picture is of an everyday run: one that found a warm container.
	var run *v1.RunScriptResponse
	expect.Eventually(t, "a warm run", func() bool {
		run = runScript(t, s.Client,
			daemontest.Script("csv-chart", "chart.py", "https://skills.example/sales.csv", "region", "revenue"))
		return run.GetWarm()
	})
	v := s.signIn(t, s.Client)
	v.Theme("light")
	v.visit("runs/"+run.GetRunId(), "exited 0", "Europe: 219,000", "revenue.png")
	var height int
	v.Eval("document.documentElement.scrollHeight", &height)
	v.Resize(1280, height-24)
	expect.NoError(t, os.WriteFile(*picture, withPalette(t, v.Screenshot()), 0o644))
}

// withPalette makes a PNG small, by keeping its commonest colours, and of the rare ones only those
// that are not much like one that it has.
func withPalette(t *testing.T, data []byte) []byte {
	full, err := png.Decode(bytes.NewReader(data))
	expect.NoError(t, err)
	counts, bounds := map[color.Color]int{}, full.Bounds()
	for y := range bounds.Dy() {
		for x := range bounds.Dx() {
			counts[full.At(x, y)]++
		}
	}
	colours := slices.SortedFunc(maps.Keys(counts), func(a, b color.Color) int { return counts[b] - counts[a] })
	var palette color.Palette
	kinds := map[[3]uint32]bool{}
	for _, colour := range colours {
		r, g, b, _ := colour.RGBA()
		if kind := [3]uint32{r >> 12, g >> 12, b >> 12}; counts[colour] > 500 || !kinds[kind] {
			palette, kinds[kind] = append(palette, colour), true
		}
	}
	small := image.NewPaletted(bounds, palette[:min(len(palette), 256)])
	draw.Draw(small, bounds, full, image.Point{}, draw.Src)
	var out bytes.Buffer
	expect.NoError(t, (&png.Encoder{CompressionLevel: png.BestCompression}).Encode(&out, small))
	return out.Bytes()
}
