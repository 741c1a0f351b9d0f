package oci

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/sandbox"
)

// maxStderr bounds what is kept of the runtime's and the init's stderr.
const maxStderr = 2048

// container is an init that the runtime has started and left. Its stdio are pipes to
// the daemon, with no process between.
type container struct {
	backend *Backend
	// cgroup is the container's cgroup. Its last element is the container's name in the runtime.
	cgroup   string
	revision string
	rootfs   rootfs
	// child is the init's pid if it is the daemon's to reap.
	child int

	stdin, stdout, stderr *os.File
	released              sync.Once
}

// Start implements sandbox.Backend.
func (b *Backend) Start(ctx context.Context, spec sandbox.Spec) (sandbox.Container, error) {
	if spec.Runtime != "" && spec.Runtime != runtimeName {
		return nil, unsupported("the runtime %q: give the tenant no runtime", spec.Runtime)
	}
	hardened, err := sandbox.Harden(spec, sandbox.Info{Architecture: runtime.GOARCH, CPUs: runtime.NumCPU()})
	if err != nil {
		return nil, err
	}
	base, err := b.resolve(ctx, spec.Image, nameLifetime)
	if err != nil {
		return nil, err
	}
	trees, err := b.holdRootfs(ctx, base, spec.Environment)
	if err != nil {
		return nil, err
	}
	cgroup := path.Join(b.cgroups.parent, rand.Text())
	c := &container{backend: b, cgroup: cgroup, revision: base.ID, rootfs: trees}
	b.mu.Lock()
	b.owned[c.cgroup] = true
	b.mu.Unlock()

	// The caller cannot cancel the runtime, which takes only milliseconds and cannot clean up if it is killed.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), runtimeTimeout)
	defer cancel()
	if err := c.start(ctx, hardened, base.Env); err != nil {
		_ = c.Remove(ctx) // If this fails, the error's reason makes the pool sweep.
		return nil, fault.New(fault.EngineUnavailable,
			"the OCI back end could not start a container (%.400s): "+
				"check that the kernel allows user namespaces and overlayfs, and that the cgroups are writable",
			err).Because(err)
	}
	return c, nil
}

// start makes a bundle, has the runtime start the init from it, and deletes the bundle.
func (c *container) start(ctx context.Context, hardened *specs.Spec, env []string) (err error) {
	mountThread, name := c.backend.mountThread, path.Base(c.cgroup)
	defer func() { err = errors.Join(err, mountThread.clear(name)) }()
	config, err := json.Marshal(bundleConfig(hardened, placement{
		rootfs:       rootfsDir,
		env:          env,
		cgroup:       "/" + c.cgroup,
		cgroupMounts: c.backend.cgroups.mounts(c.cgroup),
		noSwapLimit:  c.backend.cgroups.noSwapLimit,
		appArmor:     appArmorProfile(loadedProfiles),
	}))
	if err != nil {
		return err
	}
	run := c.backend.runtime.run(ctx, name)
	theirs, err := c.openPipes()
	if err == nil {
		run.Stdin, run.Stdout, run.Stderr = theirs[0], theirs[1], theirs[2]
		err = mountThread.launch(name, config, c.rootfs, run)
	}
	for _, end := range theirs {
		_ = end.Close()
	}
	if err != nil {
		return err
	}
	if err := run.Wait(); err != nil {
		c.backend.cgroups.kill(c.cgroup)
		stderr, _ := c.readStderr(ctx)
		return fmt.Errorf("%s: %w: %s", c.backend.runtime.version, err, stderr)
	}
	if os.Getpid() == 1 { // As process 1, the daemon becomes the init's parent when the runtime exits.
		pid, _ := mountThread.files.ReadFile(path.Join(name, "pid"))
		c.child, _ = strconv.Atoi(string(pid))
	}
	return nil
}

// openPipes makes the init's stdin, stdout and stderr, and returns the init's ends. They are not
// sockets, which would belong to the host's network namespace.
func (c *container) openPipes() (theirs [3]*os.File, err error) {
	var failures [3]error
	theirs[0], c.stdin, failures[0] = os.Pipe()
	c.stdout, theirs[1], failures[1] = os.Pipe()
	c.stderr, theirs[2], failures[2] = os.Pipe()
	return theirs, errors.Join(failures[:]...)
}

// readStderr returns when the init has ended, since no other process has that pipe.
func (c *container) readStderr(ctx context.Context) (string, error) {
	defer context.AfterFunc(ctx, func() { _ = c.stderr.SetReadDeadline(time.Now()) })()
	stderr, err := io.ReadAll(io.LimitReader(c.stderr, maxStderr))
	return string(stderr), err
}

func (c *container) Read(p []byte) (int, error) { return c.stdout.Read(p) }

func (c *container) Write(p []byte) (int, error) { return c.stdin.Write(p) }

func (c *container) Close() error {
	_, _ = c.stdin.Close(), c.stdout.Close() // a pipe fails only to close twice
	return nil
}

func (c *container) Revision() string { return c.revision }

// Wait cannot give the exit code, which only the init's parent learns.
func (c *container) Wait(ctx context.Context) (sandbox.Exit, error) {
	stderr, err := c.readStderr(ctx)
	return sandbox.Exit{Code: -1, OutOfMemory: c.backend.cgroups.hitMemoryLimit(c.cgroup), Stderr: stderr}, err
}

func (c *container) Remove(ctx context.Context) error {
	b := c.backend
	_ = c.Close()
	err := b.cgroups.remove(ctx, c.cgroup)
	c.released.Do(func() {
		if err == nil && c.child > 0 {
			_, _ = unix.Wait4(c.child, nil, 0, nil)
		}
		_ = c.stderr.Close()
		b.mu.Lock()
		delete(b.owned, c.cgroup)
		b.mu.Unlock()
		err = errors.Join(err, b.releaseRootfs(c.rootfs))
	})
	return err
}
