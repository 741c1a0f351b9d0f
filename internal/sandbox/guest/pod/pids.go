package pod

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// checkPidsLimited makes zombies until the kernel refuses one. The limit is on the pod's cgroup,
// which no container can see, and reading the kubelet's settings takes rights to the whole node.
func checkPidsLimited() error {
	defer func() {
		for {
			if _, err := unix.Wait4(-1, nil, 0, nil); err != nil && !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}()
	for range protocol.MaxPodPids {
		if errno := makeZombie(); errno == unix.EAGAIN {
			return nil
		} else if errno != 0 {
			return fmt.Errorf("check the pod's limit on processes: %w", errno)
		}
	}
	return fmt.Errorf("the node lets a pod have more than %d processes, so one script could stall it: "+
		"set podPidsLimit to at most that in its kubelet's configuration", protocol.MaxPodPids)
}

// makeZombie returns once a child has ended. The child has a copy of one thread, and so must not
// enter Go's runtime.
//
//go:nosplit
//go:norace
func makeZombie() syscall.Errno {
	pid, _, errno := syscall.RawSyscall(unix.SYS_CLONE, unix.CLONE_VFORK|uintptr(unix.SIGCHLD), 0, 0)
	if errno == 0 && pid == 0 {
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, 0, 0, 0)
	}
	return errno
}
