package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// documentStep is a piece of a model's own code, and a part of what it prints.
type documentStep struct{ language, code, prints string }

// documentTask turns a table of sales into a workbook, a chart, a Word report and a PDF, and checks each.
var documentTask = []documentStep{
	{"bash", `{ echo region,amount; seq 2000 | awk '{print "r" $1 % 8 "," $1}'; } >sales.csv; head -2 sales.csv`, "r1,1"},
	{"python", `import collections, csv, json
totals = collections.Counter()
for row in csv.DictReader(open("sales.csv")): totals[row["region"]] += int(row["amount"])
json.dump(totals, open("totals.json", "w")); print(sum(totals.values()))`, "2001000"},
	{"python", `import csv, openpyxl
book = openpyxl.Workbook()
for row in csv.reader(open("sales.csv")): book.active.append(row)
book.save("sales.xlsx"); print("saved")`, "saved"},
	{"python", `import openpyxl
print(openpyxl.load_workbook("sales.xlsx").active.max_row)`, "2001"},
	{"python", `import json
from PIL import Image, ImageDraw
chart = Image.new("RGB", (800, 600), "white")
for i, total in enumerate(json.load(open("totals.json")).values()):
    ImageDraw.Draw(chart).rectangle((100 * i + 10, 600 - total // 500, 100 * i + 90, 600), "navy")
chart.save("chart.png"); print(chart.size)`, "800, 600"},
	{"bash", `jq -r 'to_entries[] | "\(.key) sold \(.value)."' totals.json | tee notes.md`, "r0 sold 251000."},
	{"python", `import docx
report = docx.Document(); report.add_heading("Sales")
for line in open("notes.md"): report.add_paragraph(line.strip())
report.add_picture("chart.png"); report.save("report.docx"); print("saved")`, "saved"},
	{"bash", `unzip -l report.docx`, "image1.png"},
	{"python", `import docx
report = docx.Document("report.docx"); report.paragraphs[0].text = "Sales by region"
report.save("report.docx"); print(len(report.paragraphs))`, "10"},
	{"python", `from reportlab.pdfgen.canvas import Canvas
page = Canvas("report.pdf")
for i, line in enumerate(open("notes.md")): page.drawString(72, 760 - 20 * i, line.strip())
page.drawImage("chart.png", 72, 200, 400, 300); page.save(); print("saved")`, "saved"},
	{"python", `import pypdf
print(pypdf.PdfReader("report.pdf").pages[0].extract_text())`, "r0 sold 251000."},
	{"bash", `rm -f all.zip; zip all.zip sales.xlsx report.docx report.pdf`, "report.pdf"},
}

// benchmarkDocument replays the task through `skillctl mcp --dir`, and on the host. The round that is
// not counted installs the packages.
func benchmarkDocument(b *testing.B, host machine, daemons []skilld) {
	if !host.hasImage() {
		b.Skip("the host's side needs root")
	}
	installBeside(b, host, "openpyxl", "python-docx", "reportlab", "pypdf")
	const onHost = "The same commands on the host"
	ways := map[string]func() error{onHost: func() error {
		for _, step := range documentTask {
			program := map[string]string{"bash": "bash", "python": "python3"}[step.language]
			printed, err := host.bare([]string{program, "-c", step.code}, "PYTHONPATH=/packages")
			if err != nil || !strings.Contains(printed, step.prints) {
				return fmt.Errorf("%s printed %q: %w", step.code, printed, err)
			}
		}
		return nil
	}}
	for _, s := range daemons {
		dir := b.TempDir()
		agent := s.Agent(unlogged{b}, "--dir", dir)
		ways[s.name()] = func() error {
			for _, step := range documentTask {
				agent.Call("run_code", map[string]any{"language": step.language, "code": step.code}, "Exit code 0", step.prints)
			}
			return os.Remove(filepath.Join(dir, "all.zip"))
		}
	}
	all := backToBack(b, sized(5, 1), 1, ways)
	reportLoop("A twelve-step document task", all)
	for _, s := range daemons {
		results.atMost("A document task, "+s.name()+", to the host", 1.2, ratio(all[s.name()].median(), all[onHost].median()), "×")
	}
}

// installBeside puts packages for the image's Python into the machine's /packages, compiled.
func installBeside(b *testing.B, host machine, packages ...string) {
	version, err := host.bare([]string{"python3", "-c", "import platform; print(platform.python_version(), end='')"})
	must(b, err)
	_, err = output(exec.Command(filepath.Join(host.root, "usr/local/bin/uv"), append([]string{
		"pip", "install", "--python", "python3", "--python-version", version, "--no-cache",
		"--target", filepath.Join(host.root, "packages"),
	}, packages...)...))
	must(b, err)
	_, err = host.bare([]string{"python3", "-m", "compileall", "-q", "/packages"})
	must(b, err)
}
