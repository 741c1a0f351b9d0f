// Package sandboxtest owns what tests need of a sandbox: a built init and a
// checked engine, a proxy that can cut the engine off, and the suite that
// every back end must pass.
package sandboxtest

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/machinetest"
)

// Image is the runtime image, as `make image` names it.
const Image = "skilld-runtime:latest"

const initPackage = "github.com/skilld/skilld/cmd/skill-init"

// Engine returns the path of a built skill-init and the runtime image's name.
// With no engine or no image, it fails the test if CI is set, and otherwise skips it.
func Engine(t testing.TB) (initPath, image string) {
	t.Helper()
	machinetest.Need(t, findImage())
	return Init(t), Image
}

// Root is like Engine, for a test that also needs root, runc and any other programs named.
func Root(t testing.TB, programs ...string) {
	t.Helper()
	Engine(t)
	if os.Geteuid() != 0 {
		machinetest.Need(t, errors.New("this test needs root"))
	}
	for _, program := range append(programs, "runc") {
		_, err := exec.LookPath(program)
		machinetest.Need(t, err)
	}
}

// Init returns the path of a built skill-init. It needs no engine.
func Init(t testing.TB) string {
	t.Helper()
	// The virtual machine of `make test-vm` has no Go.
	if path := os.Getenv("SKILLD_TEST_INIT"); path != "" {
		return path
	}
	path, err := buildInit()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var findImage = sync.OnceValue(func() error {
	if output, err := exec.Command("docker", "image", "inspect", "--format", "{{.Id}}", Image).CombinedOutput(); err != nil {
		return fmt.Errorf("this test needs a Docker engine and the image from `make image`: %w: %s", err, output)
	}
	return nil
})

// userCache is read before any test can move it to a folder that ends with that test.
var userCache, _ = os.UserCacheDir()

// buildInit keeps the program in the user's cache, since no test outlives the
// others to delete it. The same source gives the same bytes, so test runs share
// one derived image, and Go does not link again.
var buildInit = sync.OnceValues(func() (string, error) {
	// The program's own id stays the same when only an indirect import changes.
	ids, err := machinetest.Build("go", "list", "-trimpath", "-buildvcs=false", "-export", "-deps", "-f", "{{.BuildID}}", initPackage).Output()
	if err != nil {
		return "", fmt.Errorf("compile skill-init: %w", err)
	}
	id := sha256.Sum256(ids)
	path := filepath.Join(cmp.Or(userCache, os.TempDir()), "skilld-test", fmt.Sprintf("%x", id[:12]), "skill-init")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	// Other packages' tests may be building it too.
	staged := fmt.Sprint(path, ".", os.Getpid())
	if output, err := machinetest.Build("go", "build", "-trimpath", "-buildvcs=false", "-o", staged, initPackage).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build skill-init: %w: %s", err, output)
	}
	return path, os.Rename(staged, path)
})

// SocketDir is like t.TempDir, whose paths can be too long for a unix socket.
func SocketDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "skilld")
	expect.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
