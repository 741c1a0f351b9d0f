package daemontest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/machinetest"
)

// Programs returns the folder of skilld, skillctl and skill-init. It runs
// `make build` once, so tests get the programs that users get, from the same
// build cache. SKILLD_TEST_PROGRAMS names another folder to take as it is.
func Programs(t testing.TB) string {
	t.Helper()
	if dir := os.Getenv("SKILLD_TEST_PROGRAMS"); dir != "" {
		return dir
	}
	dir, err := buildPrograms()
	expect.NoError(t, err)
	return dir
}

var buildPrograms = sync.OnceValues(func() (string, error) {
	root, err := machinetest.Checkout()
	if err != nil {
		return "", err
	}

	// Other packages' tests may be building too. Whichever comes second finds nothing to replace.
	lock, err := os.Open(filepath.Join(root, "Makefile"))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	if output, err := machinetest.Build("make", "-C", root, "build").CombinedOutput(); err != nil {
		return "", fmt.Errorf("make build: %w: %s", err, output)
	}
	return filepath.Join(root, "bin"), nil
})

// Skillctl runs the built skillctl on this daemon, and ends the test unless it has the wanted exit code.
func (i *Instance) Skillctl(t testing.TB, wantCode int, args ...string) (stdout, stderr string) {
	t.Helper()
	program := filepath.Join(Programs(t), "skillctl")
	// A run may first have to install packages, which takes longer than other waits.
	ctx, cancel := context.WithTimeout(t.Context(), 4*expect.Timeout)
	defer cancel()
	var out, errOut strings.Builder
	command := exec.CommandContext(ctx, program, append([]string{"--addr", i.Address}, args...)...)
	command.Stdout, command.Stderr = &out, &errOut
	if err := command.Run(); command.ProcessState.ExitCode() != wantCode {
		t.Fatalf("skillctl %q: %v, want exit code %d\n%s%s", args, err, wantCode, &out, &errOut)
	}
	return out.String(), errOut.String()
}
