package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/images"
)

// machine is what the baselines work on: a host folder with the project and the skills, a kept
// container that mounts it, and for root, a copy of the image's files around it.
type machine struct {
	root, mount, container string
}

func newMachine(b *testing.B) machine {
	m := machine{root: b.TempDir()}
	folder := m.workspace()
	must(b, os.CopyFS(folder, os.DirFS(sampleProject)))
	must(b, os.CopyFS(filepath.Join(folder, ".skills", "Pytest_Skill"), os.DirFS(pytestSkill)))
	must(b, os.CopyFS(filepath.Join(folder, ".skills", "hello"), folderOf(helloScripts)))
	must(b, os.Chmod(folder, 0o777))
	m.mount = folder + ":/workspace"
	m.container = keepContainer(b, "--volume", m.mount, "--workdir", "/workspace", images.Runtime, "cat")
	if m.hasImage() {
		const unpack = `docker export "$0" | tar -x -C "$1" --exclude 'dev/*' --exclude workspace`
		_, err := output(exec.Command("bash", "-o", "pipefail", "-c", unpack, m.container, m.root))
		must(b, err)
		must(b, unix.Mknod(filepath.Join(m.root, "dev/null"), unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
		flush(b, m.root)
	}
	return m
}

// flush writes a folder's files out, or the first samples that sync a file would wait for all of them.
func flush(b *testing.B, dir string) {
	_, err := output(exec.Command("sync", "--file-system", dir))
	must(b, err)
}

func (m machine) workspace() string { return filepath.Join(m.root, "workspace") }

func (machine) hasImage() bool { return os.Geteuid() == 0 }

func bareEnv() []string {
	return []string{"PATH=/usr/bin", "LANG=C.UTF-8", "HOME=/tmp", "SHELL=/bin/bash"}
}

// bare runs one of the image's programs with no sandbox.
func (m machine) bare(argv []string, env ...string) (string, error) {
	return output(&exec.Cmd{
		Path: "/usr/bin/" + argv[0], Args: argv, Env: append(bareEnv(), env...), Dir: "/workspace",
		SysProcAttr: &syscall.SysProcAttr{Chroot: m.root},
	})
}

func (m machine) bubblewrap(argv []string) (string, error) {
	command := exec.Command("bwrap", append([]string{
		"--unshare-all", "--ro-bind", m.root, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
		"--chdir", "/workspace",
	}, argv...)...)
	command.Env = bareEnv()
	return output(command)
}
