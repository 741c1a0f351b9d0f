package pod

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/sandbox/guest"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// serve is the init of a pod. Once it has the exec's stdio, nothing more can reach the pod's log.
func serve(limits []string) error {
	exec, err := takeStream()
	if err != nil {
		return fmt.Errorf("take over the stream: %w", err)
	}
	if err := confine(limits); err != nil {
		return err
	}
	// The exec may now use up the pod's pids, to see that they are limited.
	guest.ReserveThreads(protocol.Threads)
	if _, err := unix.Write(exec, []byte{0}); err != nil {
		return err
	}
	if !awaitByte(exec) {
		return nil // the exec has said why
	}
	return guest.Main(checkNoNetwork)
}

// takeStream accepts the connections of hold and attach, and makes the stdio that the latter sends
// this process's own. It returns that connection. Both stay open, so that those two end with the init.
func takeStream() (exec int, err error) {
	listener, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(listener)
	if err := errors.Join(unix.Bind(listener, initAddress()), unix.Listen(listener, 2)); err != nil {
		return 0, err
	}
	var stdio []int
	for range 2 {
		conn, err := accept(listener)
		if err != nil {
			return 0, err
		}
		control := make([]byte, unix.CmsgSpace(3*4))
		_, size, _, _, err := unix.Recvmsg(conn, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		if err != nil {
			return 0, err
		}
		if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
			exec = conn
			stdio, _ = unix.ParseUnixRights(&messages[0])
		}
	}
	if len(stdio) != 3 {
		return 0, errors.New("the exec ended first")
	}
	for own, sent := range stdio {
		err = errors.Join(err, unix.Dup3(sent, own, 0), unix.Close(sent))
	}
	return exec, err
}

// accept gives up on a pod whose daemon died before it attached.
func accept(listener int) (int, error) {
	for deadline := time.Now().Add(meetTimeout); time.Now().Before(deadline); {
		waiting := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if n, _ := unix.Poll(waiting, int(meetTimeout.Milliseconds())); n > 0 {
			conn, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
			return conn, err
		}
	}
	return 0, errors.New("no daemon attached to the pod")
}

// confine applies what a pod's spec cannot say, and checks what it cannot ensure.
func confine(limits []string) error {
	// The kubelet sets these even with enableServiceLinks off.
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "KUBERNETES_") {
			_ = os.Unsetenv(name) // it cannot fail on Linux
		}
	}
	return errors.Join(checkNoNetwork(), checkMounts(), eachSetting(limits, 10, setLimit), filterCalls())
}

func setLimit(name string, value uint32) error {
	resource, known := map[string]int{"RLIMIT_CORE": unix.RLIMIT_CORE, "RLIMIT_NOFILE": unix.RLIMIT_NOFILE}[name]
	if !known {
		return errors.ErrUnsupported
	}
	return syscall.Setrlimit(resource, &syscall.Rlimit{Cur: uint64(value), Max: uint64(value)})
}

// checkMounts fails if a script could write outside its scratch folders. A runtime puts an image's
// VOLUME on the node's disk, with no limit.
func checkMounts() error {
	mounts, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return err
	}
	expected := []string{
		"/proc", "/sys", "/dev", protocol.WorkspaceDir, protocol.TempDir, protocol.SkillsDir, protocol.EnvironmentsDir,
	}
	for line := range strings.Lines(string(mounts)) {
		fields := strings.Fields(line)
		if len(fields) < 4 || !strings.HasPrefix(fields[3], "rw") {
			continue
		}
		at := fields[1]
		if unescaped, err := strconv.Unquote(`"` + at + `"`); err == nil {
			at = unescaped
		}
		covers := func(dir string) bool { return strings.HasPrefix(at+"/", dir+"/") }
		if !slices.ContainsFunc(expected, covers) && holdsWritable(at) {
			return fmt.Errorf("a script could write to the node's disk at %s: use an image without that VOLUME", at)
		}
	}
	return nil
}

func holdsWritable(root string) (found bool) {
	_ = filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err == nil && entry.Type() != fs.ModeSymlink && unix.Lstat(name, &stat) == nil {
			found = stat.Uid == protocol.User || unix.Access(name, unix.W_OK) == nil
		}
		if found {
			return fs.SkipAll
		}
		return nil
	})
	return found
}
