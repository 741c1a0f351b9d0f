package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
)

const (
	pytestSkill   = "../../examples/skills/Pytest_Skill"
	sampleProject = "../../examples/sample-project"
)

var helloScripts = map[string]string{
	"scripts/hello.sh": "echo \"hello $1\"\n",
	"scripts/hello.py": "import sys\nprint('hello', sys.argv[1])\n",
}

func folderOf(contents map[string]string) fstest.MapFS {
	folder := fstest.MapFS{}
	for path, content := range contents {
		folder[path] = &fstest.MapFile{Mode: 0o644, Data: []byte(content)}
	}
	return folder
}

// workload is a script that every contender runs.
type workload struct {
	name, skill, interpreter, script string
	// onProject says that it works on the sample project, and takes no argument.
	onProject bool
	// every is how many of the rounds there are to each of its samples.
	every int
}

var workloads = []workload{
	{"bash", "hello", "bash", "scripts/hello.sh", false, 1},
	{"Python", "hello", "python3", "scripts/hello.py", false, 3},
	{"pytest", "Pytest_Skill", "bash", "scripts/run_pytest.sh", true, 10},
}

func (w workload) samples(rounds int) int { return max(1, rounds/w.every) }

func (w workload) argv(args []string) []string {
	return append([]string{w.interpreter, "/workspace/.skills/" + w.skill + "/" + w.script}, args...)
}

// contender is one way to run a workload.
type contender struct {
	name string
	run  func(w workload, args []string) (stdout string, err error)
	// daemon is nil for a baseline.
	daemon *daemon
	// serial means that it cannot take two runs at once.
	serial bool
}

var runsSoFar atomic.Int64

// try runs a workload, and checks that the output is this very run's.
func (c contender) try(w workload) error {
	args, want := []string{fmt.Sprint("run-", runsSoFar.Add(1))}, "passed"
	if w.onProject {
		args = nil
	} else {
		want = "hello " + args[0] + "\n"
	}
	stdout, err := c.run(w, args)
	if err == nil && (!strings.Contains(stdout, want) || strings.Contains(stdout, "failed")) {
		err = fmt.Errorf("%s, %s: printed %q, want %q", c.name, w.name, stdout, want)
	}
	return err
}

// The baselines that targets refer to.
const (
	bareName       = "Bare process"
	shellName      = "A waiting shell, over raw attach"
	dockerRunName  = "`docker run --rm`"
	execName       = "Exec into a kept container"
	bubblewrapName = "bubblewrap, with no limits"
)

// baselines run the image's own programs.
func baselines(b *testing.B, host machine) (all []contender) {
	add := func(name string, run func(argv []string) (string, error)) {
		all = append(all, contender{name: name, serial: name == shellName,
			run: func(w workload, args []string) (string, error) { return run(w.argv(args)) }})
	}
	if host.hasImage() {
		add(bareName, func(argv []string) (string, error) { return host.bare(argv) })
	}
	if _, err := exec.LookPath("bwrap"); err == nil && host.hasImage() {
		add(bubblewrapName, host.bubblewrap)
	} else {
		b.Log("leaving out some baselines: run as root, and install the package bubblewrap")
	}
	add(dockerRunName, func(argv []string) (string, error) { return dockerRun(host.mount, argv...) })
	add(execName, func(argv []string) (string, error) { return execIn(host.container, argv) })
	add(shellName, waitingShell(b, host.mount))
	return all
}

// skilld is a daemon that has the workloads' skills.
type skilld struct {
	*daemon
	project []*v1.File
}

func startSkilld(b *testing.B, backend, config string) skilld {
	s := skilld{daemon: startDaemon(b, backend, config)}
	daemontest.Upload(b, s.Client, "hello", helloScripts)
	files, err := client.ReadFS(os.DirFS(pytestSkill))
	must(b, err)
	_, err = s.UploadSkill(b.Context(), &v1.InstallRequest{Source: "Pytest_Skill"}, files)
	must(b, err)
	files, err = client.ReadFS(os.DirFS(sampleProject))
	must(b, err)
	for _, file := range files {
		if file.Info.GetKind() != v1.FileKind_FILE_KIND_FOLDER {
			content, err := os.ReadFile(filepath.Join(sampleProject, file.Info.GetPath()))
			must(b, err)
			s.project = append(s.project, &v1.File{Path: file.Info.GetPath(), Content: content})
		}
	}
	return s
}

func (s skilld) name() string {
	return "skilld on " + map[string]string{"docker": "Docker", "oci": "OCI", "kubernetes": "Kubernetes"}[s.backend]
}

// overGRPC returns a contender. adjust and check may be nil.
func (s skilld) overGRPC(adjust func(*v1.RunScriptRequest), check func(*v1.RunScriptResponse) error) contender {
	return contender{name: s.name(), daemon: s.daemon, run: func(w workload, args []string) (string, error) {
		request := &v1.RunScriptRequest{Skill: w.skill, Program: &v1.RunScriptRequest_Script{Script: w.script}, Args: args}
		if w.onProject {
			request.Files = s.project
		}
		if adjust != nil {
			adjust(request)
		}
		result, err := runScript(s.b.Context(), s.Client, request)
		if err == nil && check != nil {
			err = check(result)
		}
		return string(result.GetStdout()), err
	}}
}

func wasWarm(want bool) func(*v1.RunScriptResponse) error {
	return func(result *v1.RunScriptResponse) error {
		if result.GetWarm() != want {
			return fmt.Errorf("the run says warm=%v, want %v", !want, want)
		}
		return nil
	}
}

func (s skilld) throughSkillctl() contender {
	skillctl, project := filepath.Join(daemontest.Programs(s.b), "skillctl"), s.b.TempDir()
	must(s.b, os.CopyFS(project, os.DirFS(sampleProject)))
	return contender{name: s.name() + ", `skillctl run`", daemon: s.daemon, run: func(w workload, args []string) (string, error) {
		command := exec.Command(skillctl, "run", w.skill, w.script)
		if w.onProject {
			command.Args = append(command.Args, "--dir", project)
		}
		command.Args = slices.Concat(command.Args, []string{"--"}, args)
		command.Env = append(os.Environ(), "SKILLD_ADDR="+s.Address, "SKILLD_TOKEN="+s.token)
		return output(command)
	}}
}
