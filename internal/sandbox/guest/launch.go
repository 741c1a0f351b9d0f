package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// launcher starts the script with its variables, and makes it the kernel's first choice to kill
// when memory runs out.
type launcher struct {
	// oomScore is the init's oom_score_adj, or nil where there is none. It must
	// be opened before the init becomes undumpable.
	oomScore *os.File
	ownScore []byte
	// baseEnv holds the variables that a script has unless its job overrides them.
	baseEnv []string
}

func newLauncher() *launcher {
	defaults := []string{
		"PATH=/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin", "LANG=C.UTF-8", "PYTHONUNBUFFERED=1",
		"USER=skill", "LOGNAME=skill", "CLAUDE_PROJECT_DIR=" + protocol.WorkspaceDir,
	}
	// Without SHELL, every bash reads the user database as it starts.
	if unix.Access("/bin/bash", unix.X_OK) == nil {
		defaults = append(defaults, "SHELL=/bin/bash")
	}
	// The image's own HOME and TMPDIR would name places that are read-only here.
	folders := []string{"HOME=" + protocol.HomeDir, "TMPDIR=" + protocol.TempDir}
	l := &launcher{baseEnv: slices.Concat(defaults, os.Environ(), folders)}
	const name = "/proc/self/oom_score_adj"
	if score, err := os.ReadFile(name); err == nil {
		l.ownScore = score
		l.oomScore, _ = os.OpenFile(name, os.O_WRONLY, 0)
	}
	return l
}

// launch starts the script with the given stdin, stdout and stderr.
func (l *launcher) launch(start *protocol.Start, files []uintptr) (int, error) {
	if len(start.Argv) == 0 {
		return 0, fs.ErrNotExist
	}
	env := l.variables(start)
	dir := cmp.Or(start.Dir, protocol.WorkspaceDir)
	if err := unix.Chdir(dir); err != nil {
		return 0, fmt.Errorf("working folder %s: %s", dir, err.Error())
	}
	if start.Authority != "" {
		if err := trust(env, start.Authority); err != nil {
			return 0, err
		}
	}
	program, err := findProgram(start.Argv[0], env["PATH"])
	if err != nil {
		return 0, err
	}
	pairs := make([]string, 0, len(env))
	for key, value := range env {
		pairs = append(pairs, key+"="+value)
	}
	slices.Sort(pairs)

	// The child inherits the score, which makes it the kernel's first choice
	// when memory runs out. If that fails, the daemon still learns of a lost init.
	_, _ = l.oomScore.WriteString("1000")
	attributes := &syscall.ProcAttr{Env: pairs, Files: files, Sys: &syscall.SysProcAttr{Setsid: true}}
	pid, err := syscall.ForkExec(program, start.Argv, attributes)
	_, _ = l.oomScore.Write(l.ownScore)
	if errors.Is(err, fs.ErrNotExist) && unix.Access(program, unix.F_OK) == nil {
		return 0, fmt.Errorf("%s: its interpreter: %w", program, err)
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", program, err)
	}
	return pid, nil
}

// variables lays the job's variables over the base.
func (l *launcher) variables(start *protocol.Start) map[string]string {
	env := map[string]string{}
	for _, pair := range slices.Concat(l.baseEnv, start.Env) {
		if key, value, ok := strings.Cut(pair, "="); ok {
			env[key] = value
		}
	}
	env["PATH"] = strings.Join(append(slices.Clone(start.PathPrefix), env["PATH"]), ":")
	return env
}

// findProgram is exec.LookPath for the script's PATH instead of the init's.
func findProgram(name, searchPath string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for dir := range strings.SplitSeq(searchPath, ":") {
		program := path.Join(dir, name)
		if info, err := os.Stat(program); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return program, nil
		}
	}
	return "", notFoundError(name)
}

// notFoundError has the wording of a shell, which models know.
type notFoundError string

func (e notFoundError) Error() string { return string(e) + ": command not found" }
func (notFoundError) Unwrap() error   { return fs.ErrNotExist }
