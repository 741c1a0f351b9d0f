package release

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/indextest"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

var (
	tree   = flag.String("release", "", "the release's files, built; without it these tests are skipped")
	python = flag.String("python", "python3", "a Python with grpcio, protobuf, pydantic and pytest")
)

// inRelease returns a path in the release's files.
func inRelease(t *testing.T, name string) string {
	t.Helper()
	if *tree == "" {
		t.Skip("`make test-release` runs this")
	}
	return filepath.Join(*tree, name)
}

// withTodaysDaemon returns a copy of the release in which every test starts today's daemon.
func withTodaysDaemon(t *testing.T) string {
	t.Helper()
	released, dir := inRelease(t, "."), t.TempDir()
	expect.NoError(t, os.CopyFS(dir, os.DirFS(released)))
	for _, program := range []string{"skilld", "skill-init"} {
		expect.NoError(t, os.Remove(filepath.Join(dir, "bin", program)))
		expect.NoError(t, os.Symlink(filepath.Join(daemontest.Programs(t), program), filepath.Join(dir, "bin", program)))
	}

	daemon := filepath.Join(dir, "internal/daemon")
	sources, err := filepath.Glob(filepath.Join(daemon, "*.go"))
	expect.NoError(t, err)
	for _, source := range sources {
		expect.NoError(t, os.Remove(source))
	}
	expect.NoError(t, os.CopyFS(daemon, os.DirFS("testdata/daemon")))
	return dir
}

func runIn(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir, command.Stdout, command.Stderr = dir, t.Output(), t.Output()
	// With CI set, a test that finds no engine fails instead of skipping. Without cgo, Go reuses what `make build` compiled.
	command.Env = append(command.Environ(), "CI=true", "CGO_ENABLED=0", "TODAYS_SKILLD="+filepath.Join(dir, "bin/skilld"))
	expect.NoError(t, command.Run())
}

func TestItsGoTestsPass(t *testing.T) {
	runIn(t, withTodaysDaemon(t), "go", "test", "-count=1", "-p=1", "-vet=off", "-trimpath", "-tags=grpcnotrace",
		// It counts the parts of a result, which now has a link to each file as well.
		"-skip=^TestRuns$/^HTTP$",
		"./internal/cli", "./internal/mcpfront", "./client", "./toolkit")
}

func TestItsPythonTestsPass(t *testing.T) {
	runIn(t, filepath.Join(withTodaysDaemon(t), "clients/python"), *python, "-m", "pytest", "-o", "pythonpath=src",
		// It demands that the daemon has no new tool or parameter. upgrade.txtar checks that the old ones stay.
		"--deselect", "tests/test_functions.py::test_declared_types_match_the_functions")
}

func TestItsConfigurationAndStoreAreTakenOver(t *testing.T) {
	released := inRelease(t, "bin")
	github, index := sourcetest.NewServer(t), indextest.NewIndex(t)
	github.File("/report", []byte("all is well\n"))
	github.Repo("acme/skills", sourcetest.Files{
		"report/SKILL.md":         sourcetest.Skill("report"),
		"report/scripts/fetch.sh": `echo "$DAY ${#API_KEY} $API_KEY"; curl --silent --insecure https://skills.example/report`,
		"sums/SKILL.md":           sourcetest.Skill("sums"),
		"sums/requirements.txt":   "declared\n",
		"sums/scripts/add.py":     "import declared, granted\nprint(declared.n + granted.n)\n",
	})
	index.AddWheel("declared", "1.0", map[string]string{"declared.py": "n = 40"})
	index.AddWheel("granted", "1.0", map[string]string{"granted.py": "n = 2"})

	testscript.Run(t, testscript.Params{
		Files: []string{"testdata/upgrade.txtar"},
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars,
				"PATH="+released+":"+os.Getenv("PATH"),
				"TODAYS_SKILLD="+filepath.Join(daemontest.Programs(t), "skilld"),
				"PYTHON="+*python,
				"PYTHONPATH="+inRelease(t, "clients/python/src"),
				"SKILLD_ADDR=unix://"+filepath.Join(env.WorkDir, "socket"),
				"GITHUB_ADDR="+github.Hosts()[sourcetest.GitHub],
				"INDEX_ADDR="+index.Addr,
			)
			return os.WriteFile(filepath.Join(env.WorkDir, "github.pem"), github.CAPEM, 0o600)
		},
	})
}
