package oci

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/sandbox/docker"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/sandboxtest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// countedImages is the real engine, with a count of its exports.
type countedImages struct {
	*docker.Backend
	exports atomic.Int32
}

func (c *countedImages) ExportImage(ctx context.Context, id string, read func(io.Reader) error) error {
	c.exports.Add(1)
	return c.Backend.ExportImage(ctx, id, read)
}

func imagesAt(t testing.TB, host string) *countedImages {
	initPath, _ := sandboxtest.Engine(t)
	engine, err := docker.New(docker.Options{Host: host, InitPath: initPath, Instance: rand.Text()})
	must(t, err)
	return &countedImages{Backend: engine}
}

func newOptions(t testing.TB) Options {
	sandboxtest.Root(t)
	// Overlayfs takes colons and commas in a path as separators.
	return Options{Dir: filepath.Join(t.TempDir(), "a:b,c"), InitPath: sandboxtest.Init(t), Instance: rand.Text(), Images: imagesAt(t, "")}
}

// open returns a back end that closes with the test, and must leave nothing behind.
func open(t testing.TB, options Options) *Backend {
	b, err := New(options)
	must(t, err)
	t.Cleanup(func() {
		// Bundles and their states have names in capitals and digits.
		bundles, _ := fs.Glob(b.mountThread.files.FS(), "[A-Z0-9]*")
		states, _ := fs.Glob(b.mountThread.files.FS(), stateDir+"/[A-Z0-9]*")
		bundles = append(bundles, states...)
		if left := b.cgroups.containers(); len(left)+len(bundles)+len(b.cache.held) > 0 {
			t.Errorf("left: containers %v, bundles %v, holds %v", left, bundles, b.cache.held)
		}
		if err, left := b.Close(), cgroupsOf(options); err != nil || len(left) > 0 {
			t.Errorf("Close returned %v, and left %v", err, left)
		}
	})
	return b
}

func cgroupsOf(options Options) []string {
	v1, _ := filepath.Glob(cgroupRoot + "/*/*" + options.Instance + "*")
	v2, _ := filepath.Glob(cgroupRoot + "/*" + options.Instance + "*")
	return append(v1, v2...)
}

// TestBackend's parts share one folder, since unpacking takes seconds.
func TestBackend(t *testing.T) {
	options := newOptions(t)
	for _, part := range []struct {
		name string
		run  func(*testing.T, Options)
	}{
		{"an environment is unpacked once", unpacksOnce},
		{"contract under runc", contractUnder("runc")},
		{"contract under crun", contractUnder("crun")},
		{"the script is nobody on the host", nobodyOnTheHost},
		{"an unpacked image serves without the engine", servesWithoutEngine},
		{"a killed daemon leaves nothing", killedDaemon},
		{"a stop leaves nothing though the janitor is dead", deadJanitor},
		{"a sweep takes only its own leftovers", sweepsOwnLeftovers},
		{"a failed start leaves nothing", failedStart},
	} {
		t.Run(part.name, func(t *testing.T) { part.run(t, options) })
	}
	if exports := options.Images.(*countedImages).exports.Load(); exports != 1 {
		t.Errorf("the image was exported %d times", exports)
	}
}

func contractUnder(program string) func(*testing.T, Options) {
	return func(t *testing.T, options Options) {
		sandboxtest.Root(t, program)
		options.Runc = program
		b := open(t, options)
		if info, err := b.Check(t.Context()); err != nil || !strings.HasPrefix(info.Version, program+" 1.") {
			t.Errorf("the runtime is %q: %v", info.Version, err)
		}
		// The host's cgroups would tell of other tenants' work.
		sandboxtest.NewHarness(t, b).Prints(t, sandboxtest.Bash(
			"find /sys/fs/cgroup -name cgroup.procs -exec grep -Lx 1 {} +; find /sys/fs/cgroup -mindepth 2 -type d"), "")
		sandboxtest.Suite(t, b)
	}
}

func TestRuntimeIsReadOnlyOnlyWhereItIsStarted(t *testing.T) {
	b := open(t, newOptions(t))
	program, err := filepath.EvalSymlinks(b.runtime.path)
	must(t, err)
	writable := func() error { return unix.Access(filepath.Dir(program), unix.W_OK) }
	onHost := writable()
	if err := b.mountThread.do(writable); !errors.Is(err, unix.EROFS) || onHost != nil {
		t.Errorf("on the mount thread: %v; on the host: %v", err, onHost)
	}
}

func unpacksOnce(t *testing.T, options Options) {
	b := open(t, options)
	var opened atomic.Int32
	spec := sandboxtest.Spec()
	spec.Dependencies = &sandbox.Dependencies{Digest: filetree.HashOf(nil), Tree: func(context.Context) (filetree.Tree, func(), error) {
		opened.Add(1)
		return filetree.FromMap(map[string]string{"a": "b"}), func() {}, nil
	}}
	var starts sync.WaitGroup
	var containers [3]sandbox.Container
	var failures [3]error
	for i := range containers {
		starts.Go(func() { containers[i], failures[i] = b.Start(t.Context(), spec) })
	}
	starts.Wait()
	must(t, errors.Join(failures[:]...))
	must(t, b.Discard(t.Context(), spec.Environment))
	layer := b.layerTree(spec.Environment)
	for _, c := range containers {
		if !b.cache.has(layer) {
			t.Error("the layer went while a container had it")
		}
		must(t, c.Remove(t.Context()))
	}
	if opened.Load() != 1 || b.cache.has(layer) {
		t.Errorf("the layer was read %d times, and is still there: %v", opened.Load(), b.cache.has(layer))
	}
}

func nobodyOnTheHost(t *testing.T, options Options) {
	b := open(t, options)
	c, err := b.Start(t.Context(), sandboxtest.Spec())
	must(t, err)
	defer func() { must(t, c.Remove(t.Context())) }()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.cgroups.members(c.(*container).cgroup)[0]))
	must(t, err)
	ids := strings.Repeat(fmt.Sprint("\t", firstHostID+sandbox.User), 4)
	if !strings.Contains(string(status), "Uid:"+ids+"\nGid:"+ids+"\n") {
		t.Errorf("the host sees %s", status)
	}
	sandboxtest.NewHarness(t, b).Prints(t, sandboxtest.Bash("stat -c %u /usr/bin; xargs </proc/self/uid_map; find /usr/bin -perm /6000"),
		fmt.Sprintf("0\n0 %d 65536\n", firstHostID))
}

func servesWithoutEngine(t *testing.T, options Options) {
	must(t, startAndRemove(t, open(t, options)))
	options.Images, options.Instance = imagesAt(t, "unix://"+t.TempDir()+"/none"), rand.Text()
	h := sandboxtest.NewHarness(t, open(t, options))
	h.Prints(t, sandboxtest.Bash("echo ok"), "ok\n")
	h.Spec.Image = "never-unpacked"
	if _, err := h.Try(t.Context(), sandboxtest.Bash(":")); !errors.Is(err, fault.EngineUnavailable) {
		t.Errorf("another image got %v", err)
	}
}

func startAndRemove(t testing.TB, b *Backend) error {
	c, err := b.Start(t.Context(), sandboxtest.Spec())
	if err != nil {
		return err
	}
	return c.Remove(t.Context())
}

// The test program is also the daemon that gets killed, and the one with no privileges.
const dirVariable, instanceVariable = "SKILLD_TEST_DIR", "SKILLD_TEST_INSTANCE"

func TestMain(m *testing.M) {
	if dir := os.Getenv(dirVariable); dir != "" {
		fmt.Println(actAsDaemon(Options{Dir: dir, Instance: os.Getenv(instanceVariable), InitPath: "/proc/self/fd/3"}))
		return
	}
	m.Run()
}

func actAsDaemon(options Options) (err error) {
	if options.Images, err = docker.New(docker.Options{InitPath: options.InitPath, Instance: options.Instance}); err != nil {
		return err
	}
	b, err := New(options)
	if err != nil {
		return err
	}
	job := sandboxtest.Bash("setsid sleep 1000 & echo running; wait")
	job.Stdout = os.Stdout
	_, err = sandboxtest.Harness{Pool: sandbox.NewPool(b, sandbox.PoolOptions{}), Spec: sandboxtest.Spec()}.Try(context.Background(), job)
	return err
}

func daemonCommand(t *testing.T, options Options) *exec.Cmd {
	daemon := exec.CommandContext(t.Context(), "/proc/self/exe")
	// Another user cannot reach the init by its path.
	init, err := os.Open(options.InitPath)
	must(t, err)
	t.Cleanup(func() { _ = init.Close() })
	daemon.ExtraFiles = []*os.File{init}
	daemon.Env = append(os.Environ(), dirVariable+"="+options.Dir, instanceVariable+"="+options.Instance)
	return daemon
}

func killedDaemon(t *testing.T, options Options) {
	daemon := daemonCommand(t, options)
	output, err := daemon.StdoutPipe()
	must(t, errors.Join(err, daemon.Start()))
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "running\n" || len(cgroupsOf(options)) == 0 {
		t.Errorf("the daemon said %q, and has the cgroups %v", line, cgroupsOf(options))
	}
	// By default, systemd sends this to whatever a dead service has left.
	must(t, syscall.Kill(janitorOf(t, options), syscall.SIGTERM))
	_, _ = daemon.Process.Kill(), daemon.Wait()
	// The kernel lets no cgroup go while it has a process.
	expect.Eventually(t, "its cgroups are gone", func() bool { return len(cgroupsOf(options)) == 0 })
	mounts, err := os.ReadFile("/proc/self/mounts")
	scratch, _ := os.ReadDir(filepath.Join(options.Dir, tempDir))
	if err != nil || strings.Contains(string(mounts), "\nskilld ") || len(scratch) > 0 {
		t.Errorf("%v: left the files %v and the mounts %s", err, scratch, mounts)
	}
}

// janitorOf returns the process whose arguments name an instance's cgroups.
func janitorOf(t *testing.T, options Options) (pid int) {
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range commands {
		command, _ := os.ReadFile(file) // it may have ended
		if strings.Contains(string(command), "skilld-janitor") && strings.Contains(string(command), options.Instance) {
			_, err := fmt.Sscanf(file, "/proc/%d/", &pid)
			must(t, err)
			return pid
		}
	}
	t.Fatal("there is no janitor")
	return 0
}

// deadJanitor leaves the check to open.
func deadJanitor(t *testing.T, options Options) {
	b := open(t, options)
	must(t, errors.Join(startAndRemove(t, b), b.janitor.process.Process.Kill()))
}

func sweepsOwnLeftovers(t *testing.T, options Options) {
	foreign := options
	foreign.Instance = rand.Text()
	mine, other := open(t, options), open(t, foreign)
	earlier := open(t, options)
	var containers []*container
	for _, b := range []*Backend{mine, other, earlier} {
		c, err := b.Start(t.Context(), sandboxtest.Spec())
		must(t, err)
		defer func() { must(t, c.Remove(t.Context())) }()
		containers = append(containers, c.(*container))
	}
	must(t, mine.Sweep(t.Context()))
	for i, want := range []bool{true, true, false} {
		if alive := len(mine.cgroups.members(containers[i].cgroup)) > 0; alive != want {
			t.Errorf("container %d is alive: %v", i, alive)
		}
	}
	if exists(earlier.cgroups.parents()[0]) {
		t.Error("the earlier life's cgroup is left")
	}
	// The earlier life closes first, and must then find no cgroup of the instance.
	must(t, errors.Join(containers[0].Remove(t.Context()), earlier.Sweep(t.Context())))
}

func failedStart(t *testing.T, options Options) {
	spec := sandboxtest.Spec()
	spec.Pids = 1 << 40 // more than the kernel takes
	if _, err := open(t, options).Start(t.Context(), spec); err == nil || !strings.Contains(err.Error(), "pids.max") {
		t.Errorf("got %v, want the runtime's own words", err)
	}
}

func TestOperatorsImageWorksAsItIs(t *testing.T) {
	sandboxtest.OperatorsImage(t, open(t, newOptions(t)))
}

func TestImageGoesWithItsName(t *testing.T) {
	options, own := newOptions(t), sandboxtest.NewOwnImage(t)
	b, spec := open(t, options), sandboxtest.Spec()
	spec.Image = own.Name
	own.Tag("first")
	c, err := b.Start(t.Context(), spec)
	must(t, err)
	own.Tag("second")
	if id, err := b.Revision(t.Context(), own.Name); err != nil || id == c.Revision() || !b.cache.has(imageTree(c.Revision())) {
		t.Errorf("%v: the name did not move, or the image went while a container had it", err)
	}
	if must(t, c.Remove(t.Context())); b.cache.has(imageTree(c.Revision())) {
		t.Error("the old image stays")
	}
}

func TestSaysWhatItLacks(t *testing.T) {
	options := newOptions(t)
	for _, program := range []string{"no-such-runc", "true"} {
		broken := options
		broken.Runc = program
		if _, err := New(broken); !errors.Is(err, fault.SandboxUnsupported) || !strings.Contains(err.Error(), "install runc") {
			t.Errorf("with %s for runc: %v", program, err)
		}
	}

	user := daemonCommand(t, options)
	user.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	program, err := os.Executable()
	must(t, err)
	powerless := exec.CommandContext(t.Context(), "setpriv", "--bounding-set", "-sys_admin", program)
	powerless.Env, powerless.ExtraFiles = user.Env, user.ExtraFiles
	for want, daemon := range map[string]*exec.Cmd{"lacks root's privileges": user, "lacks the privileges to mount": powerless} {
		if output, err := daemon.CombinedOutput(); err != nil || !strings.Contains(string(output), want) {
			t.Errorf("got %q and %v, want %q", output, err, want)
		}
	}
}
