package public

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/images"
	"github.com/skilld/skilld/internal/run/fullimage"
	"github.com/skilld/skilld/internal/run/script"
	"github.com/skilld/skilld/test/kit/daemontest"
)

var realIndexes = flag.Bool("real", false, "install from the real package indexes; without it these tests are skipped")

// task is one script of a skill in testdata, with what it prints and the files that it leaves.
type task struct{ skill, script, prints, files string }

func TestSkillsGetTheirPackages(t *testing.T) {
	perform(t,
		task{"undeclared", "title.py", "Chapter XIV\n", ""},
		task{"undeclared", "echo.js", "over a socket\n", ""},
		task{"undeclared", "older.cjs", "function function function\n", ""},
		task{"installs", "install.sh", "mice\n1.3.0\n", ""},
	)
}

func TestSkillsGetLargePackagesAndPrograms(t *testing.T) {
	needFullImage(t)
	perform(t,
		task{"chart", "chart.py", "8\n", "chart.png"},
		task{"office", "letter.py", "Quarterly report\n季度报告\n", "letter.docx letter.pdf letter.png"},
		task{"office", "recalculate.py", "400020000\n", "book.xlsx"},
		task{"browser", "tabs.py", "已点击\n", "playwright.png"},
		task{"browser", "print.mjs", "已点击\n", "puppeteer.pdf"},
		task{"media", "convert.sh", "160x90\n<p><em>text</em></p>\n7\n", "clip.gif clip.mp4 frame.pdf"},
		task{"desktop", "sum.ps1", "10\n", ""},
		task{"desktop", "tcl.py", "42\n", ""},
		task{"operations", "check.sh", "replicas: 2\nsecret\n", "chart"},
		task{"operations", "hello.sh", "42\n", ""},
		task{"desktop", "folders.ps1", "/tmp/home/notes/today.txt\n", ""},
		task{"containers", "services.sh", "web\n", ""},
		task{"drawing", "surface.py", "4\n", ""},
		task{"compiled", "loopback.py", "True\n", ""},
	)
}

func TestOnlyTheFullImageHasItsPrograms(t *testing.T) {
	needFullImage(t)
	all := strings.Join(fullimage.Programs(), "\n") + "\n"
	for image, want := range map[string]string{images.Runtime: "", images.Full: all} {
		const list = `for name in $0; do if command -v "$name" > /dev/null; then echo "$name"; fi; done`
		has, err := exec.CommandContext(t.Context(), "docker", "run", "--rm", "--network", "none", image, "sh", "-c", list, all).Output()
		if err != nil || string(has) != want {
			t.Errorf("%s has %q, want %q: %v", image, has, want, err)
		}
	}
}

func TestOnlyTheFullImageHasItsSystemLibraries(t *testing.T) {
	needFullImage(t)
	const list = `import ctypes, sys
for name in sys.argv[1:]:
    try: ctypes.CDLL(name); print(name)
    except OSError: pass`
	// A manylinux wheel may count on these.
	usual := []string{"libICE.so.6", "libSM.so.6", "libX11.so.6", "libXext.so.6", "libXrender.so.1", "libglib-2.0.so.0"}
	all := slices.Concat(usual, fullimage.SystemLibraries())
	for image, want := range map[string][]string{images.Runtime: usual, images.Full: all} {
		args := append([]string{"run", "--rm", "--network", "none", image, "python", "-c", list}, all...)
		has, err := exec.CommandContext(t.Context(), "docker", args...).Output()
		if got := strings.Fields(string(has)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s has %q, want %q: %v", image, got, want, err)
		}
	}
}

func TestDockersClientIsSaidToHaveNoEngine(t *testing.T) {
	needFullImage(t)
	d := daemontest.StartProcess(t, daemontest.Options{})
	d.Skillctl(t, 0, "install", "./testdata/containers")
	_, failed := d.Skillctl(t, 1, "run", "--dir", t.TempDir(), "containers", "list.sh")
	stdout, stderr := d.Skillctl(t, 0, "doctor", "containers")
	for _, said := range []string{failed, stdout + stderr} {
		if !strings.Contains(said, script.EngineAdvice) {
			t.Errorf("nothing says that there is no engine:\n%s", said)
		}
	}
}

func needRealIndexes(t *testing.T) {
	if !*realIndexes {
		t.Skip("`make test-real` runs this")
	}
}

func needFullImage(t *testing.T) {
	if testing.Short() {
		t.Skip("the full image takes minutes to build")
	}
	needRealIndexes(t)
	skilld := filepath.Join(daemontest.Programs(t), "skilld")
	if log, err := exec.CommandContext(t.Context(), skilld, "image", "build", "--full").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
}

// perform runs each task within the default limits. With -artifacts, its files are kept.
func perform(t *testing.T, tasks ...task) {
	needRealIndexes(t)
	d := daemontest.StartProcess(t, daemontest.Options{})
	for _, task := range tasks {
		t.Run(task.skill+"/"+task.script, func(t *testing.T) {
			dir := t.ArtifactDir()
			d.Skillctl(t, 0, "install", "./testdata/"+task.skill)
			stdout, stderr := d.Skillctl(t, 0, "run", "--dir", dir, task.skill, task.script)
			entries, err := os.ReadDir(dir)
			var files []string
			for _, entry := range entries {
				files = append(files, entry.Name())
			}
			if err != nil || stdout != task.prints || strings.Join(files, " ") != task.files {
				t.Errorf("printed %q and left %q, want %q and %q: %v\n%s", stdout, files, task.prints, task.files, err, stderr)
			}
			// A program that calls home would earn every run a false notice.
			if strings.Contains(stderr, "refused the host") || strings.Contains(stderr, "allows more") {
				t.Errorf("the run met a limit, or was refused a host:\n%s", stderr)
			}
		})
	}
}
