package oci

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// bundlesDir is where the mount thread has a private tmpfs for bundles. It was chosen because every
// host has it, any user may pass through it, and the runtime needs nothing from it.
const bundlesDir = "/dev/shm"

// rootfsDir is the root filesystem's place in a bundle.
const rootfsDir = "rootfs"

// mountThread is a thread with a mount namespace of its own, from which the runtime is started. A
// container's root user cannot enter the data folder, so root filesystems are mounted here instead.
// None of its mounts shows on the host, and the kernel frees them all however the daemon ends.
type mountThread struct {
	// files reaches bundlesDir from any thread.
	files *os.Root

	work   chan func()
	closed chan struct{}
	thread sync.WaitGroup
}

// startMountThread starts the thread with dir as its working folder, and with only the cgroup
// hierarchies that are used. The folder of the program, which is the runtime, is read-only there.
func startMountThread(dir, program string, cgroups cgroups) (*mountThread, error) {
	s := &mountThread{work: make(chan func()), closed: make(chan struct{})}
	opened := make(chan error)
	s.thread.Go(func() {
		onDisposableThread(func() {
			err := s.enter(dir, program, cgroups)
			opened <- err
			for err == nil {
				select {
				case job := <-s.work:
					job()
				case <-s.closed:
					return
				}
			}
		})
	})
	if err := <-opened; err != nil {
		s.thread.Wait()
		return nil, err
	}
	return s, nil
}

// onDisposableThread calls f on a thread that ends with the calling goroutine.
func onDisposableThread(f func()) {
	runtime.LockOSThread()
	if unix.Gettid() != unix.Getpid() {
		f()
		return
	}
	// The main thread never ends, and /proc/self shows its namespaces.
	defer runtime.UnlockOSThread()
	var other sync.WaitGroup
	other.Go(func() { onDisposableThread(f) })
	other.Wait()
}

func (s *mountThread) enter(dir, program string, cgroups cgroups) (err error) {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	// The host's unmounts still arrive, so this namespace keeps no disk busy.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detach from the host's mounts: %w", err)
	}
	if err := cgroups.hideUnused(); err != nil {
		return fmt.Errorf("hide unused cgroups: %w", err)
	}
	if err := os.Chdir(dir); err != nil {
		return err
	}
	// So that no container can overwrite it, crun starts itself a second time, from a read-only mount,
	// unless it is on one already. A failure here thus costs only time.
	if file, err := filepath.EvalSymlinks(program); err == nil {
		_ = makeReadOnly(filepath.Dir(file))
	}
	if err := unix.Mount("skilld", bundlesDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=711"); err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	// Containers inherit this empty keyring, not the daemon's. One each would
	// run into the kernel's quota of 200 keys a user.
	_, err = unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	if err != nil && !errors.Is(err, unix.ENOSYS) {
		return fmt.Errorf("leave the daemon's keyring: %w", err)
	}
	unix.Umask(0o022) // this thread's alone, like its working folder
	s.files, err = os.OpenRoot(bundlesDir)
	return err
}

func makeReadOnly(dir string) error {
	if err := unix.Mount(dir, dir, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return unix.Mount("", dir, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

// do calls job on the thread.
func (s *mountThread) do(job func() error) error {
	done := make(chan error)
	select {
	case s.work <- func() { done <- job() }:
		return <-done
	case <-s.closed:
		return errors.New("the OCI back end is closed")
	}
}

// launch makes a bundle and starts the runtime. Each container gets an overlay of its
// own: on a shared one, it would see the others' locks and, through inotify,
// which files they open.
func (s *mountThread) launch(name string, config []byte, trees rootfs, run *exec.Cmd) error {
	return s.do(func() error {
		at := path.Join(bundlesDir, name, rootfsDir)
		if err := os.MkdirAll(at, 0o711); err != nil {
			return err
		}
		if err := os.WriteFile(path.Join(bundlesDir, name, "config.json"), config, 0o600); err != nil {
			return err
		}
		// The trees are relative to the working folder, whose own name may hold a colon or a comma.
		const flags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV
		if err := unix.Mount("skilld", at, "overlay", flags, "lowerdir="+trees.layer+":"+trees.image); err != nil {
			return fmt.Errorf("mount an overlay: %w", err)
		}
		return run.Start()
	})
}

// clear deletes a bundle and its state. Removing a mount point from another namespace
// unmounts it, so the mount thread need not wait for that.
func (s *mountThread) clear(name string) error {
	if err := s.files.Remove(path.Join(name, rootfsDir)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return errors.Join(s.files.RemoveAll(name), s.files.RemoveAll(path.Join(stateDir, name)))
}

func (s *mountThread) close() error {
	close(s.closed)
	s.thread.Wait()
	return s.files.Close()
}
