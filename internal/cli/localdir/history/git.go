// Package history asks the host's git about the repository around a folder, and
// makes a copy of that repository which is safe to give to a script. copy.go
// chooses its files, config.go writes its settings, and subfolder.go makes a
// subfolder look like the top of the repository.
package history

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const maxCommandTime = 2 * time.Minute

// command is a git command that only reads the repository around dir.
type command struct {
	dir   string
	env   []string
	input string
}

func (c command) run(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, maxCommandTime)
	defer cancel()
	// With these options, no setting of the repository can start a program. So it
	// is safe to read another user's repository, as under sudo.
	harmless := []string{"-c", "core.fsmonitor=false", "-c", "core.hooksPath=" + os.DevNull, "-c", "safe.directory=*"}
	git := exec.CommandContext(ctx, "git", append(harmless, args...)...)
	// When a git hook calls skillctl, these variables may point at another repository.
	inherited := slices.DeleteFunc(os.Environ(), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return slices.Contains([]string{"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE"}, name)
	})
	offline := []string{"GIT_ALLOW_PROTOCOL=none", "GIT_NO_LAZY_FETCH=1", "GIT_OPTIONAL_LOCKS=0"}
	git.Env = slices.Concat(inherited, offline, c.env)
	git.Dir, git.Stdin = c.dir, strings.NewReader(c.input)
	output, err := git.Output()
	if failed := new(exec.ExitError); errors.As(err, &failed) && len(failed.Stderr) > 0 {
		reason, _, _ := bytes.Cut(failed.Stderr, []byte("\n"))
		return "", fmt.Errorf("git %s: %s", args[0], reason)
	}
	return string(output), err
}

// line runs a command that prints one line.
func (c command) line(ctx context.Context, args ...string) (string, error) {
	output, err := c.run(ctx, args...)
	return strings.TrimSuffix(output, "\n"), err
}

func split(output string, separator rune) []string {
	return strings.FieldsFunc(output, func(r rune) bool { return r == separator })
}

// Tracked lists the files under a folder that git tracks. Outside a repository, or with no
// git, there are none.
func Tracked(ctx context.Context, dir string) []string {
	output, _ := command{dir: dir}.run(ctx, "ls-files", "-z", "--recurse-submodules")
	return split(output, 0)
}

// IndexFile returns the path of the file that says what git tracks under a folder, or nothing.
func IndexFile(ctx context.Context, dir string) string {
	folder, err := command{dir: dir}.line(ctx, "rev-parse", "--absolute-git-dir")
	if err != nil {
		return ""
	}
	return folder + "/index"
}

// Identity returns the lines of a git configuration that let a script commit as the user would here.
func Identity(ctx context.Context, dir string) string {
	name, _ := command{dir: dir}.line(ctx, "config", "user.name")
	address, _ := command{dir: dir}.line(ctx, "config", "user.email")
	return setting("user.name", cmp.Or(name, "skilld")) + setting("user.email", cmp.Or(address, "skilld@localhost"))
}
