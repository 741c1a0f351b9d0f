package oci

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

func (c cgroups) isV2() bool { return slices.Contains(c.used, cgroupRoot) }

// hideUnused leaves only the used hierarchies of cgroup v1 in the calling thread's mount namespace.
// A runtime would spend time on each of the others, and crun refuses a mix of v1 and v2.
func (c cgroups) hideUnused() error {
	if c.isV2() {
		return nil
	}
	covered, err := os.Open(cgroupRoot)
	if err != nil {
		return err
	}
	defer covered.Close()
	// runc reads the list of mounts, and crun looks for the folders, so both must go.
	all, err := covered.Readdirnames(0)
	for _, name := range all {
		if dir := filepath.Join(cgroupRoot, name); !slices.Contains(c.used, dir) {
			_ = unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // it may be a link or a plain folder
		}
	}
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := errors.Join(err, unix.Mount("skilld", cgroupRoot, "tmpfs", flags, "mode=755")); err != nil {
		return err
	}
	for _, dir := range c.used {
		name := filepath.Base(dir)
		source := fmt.Sprintf("/proc/thread-self/fd/%d/%s", covered.Fd(), name)
		err = errors.Join(err, os.Mkdir(dir, 0o755), unix.Mount(source, dir, "", unix.MS_BIND, ""))
		for controller := range strings.SplitSeq(name, ",") {
			if controller != name {
				err = errors.Join(err, os.Symlink(name, filepath.Join(cgroupRoot, controller)))
			}
		}
	}
	return err
}

// mounts shows a container its own cgroup, where the init reads the peak memory and the limits that
// were hit. Under cgroup v1 each hierarchy is named, since crun would add the host's unused ones.
func (c cgroups) mounts(name string) []specs.Mount {
	if c.isV2() {
		return []specs.Mount{kernelMount(cgroupRoot, "cgroup", "nodev", "ro")}
	}
	mounts := []specs.Mount{kernelMount(cgroupRoot, "tmpfs", "nodev", "mode=755", "size=4k")}
	for _, dir := range c.used {
		for controller := range strings.SplitSeq(filepath.Base(dir), ",") {
			mount := kernelMount(filepath.Join(cgroupRoot, controller), "bind", "bind", "nodev", "ro")
			mount.Source = filepath.Join(dir, name)
			mounts = append(mounts, mount)
		}
	}
	return mounts
}
