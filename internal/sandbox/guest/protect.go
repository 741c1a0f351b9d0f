package guest

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// protectInit protects the init from a script, which has the same user. The seccomp
// profile does the rest: it denies ptrace, and prlimit on another process.
func protectInit() error {
	// This closes /proc/1/fd and /proc/1/mem, which lead into the stream.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("become undumpable: %w", err)
	}
	// With a second processor idle, the runtime's monitor would interrupt the
	// script every 100 µs for the first 10 ms of the wait for it. The image's ENV
	// is for scripts, and must not tune the init.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(100)
	ReserveThreads(protocol.Threads)
	return dropSignalHandlers()
}

// dropSignalHandlers removes the Go runtime's handlers, some of which end the
// process. The kernel drops a signal that PID 1 has no handler for, and unlike
// an ignored signal, that is not passed on to the script.
func dropSignalHandlers() error {
	const lastSignal, maskBytes = 64, 8
	var defaultAction [4]uint64 // a struct sigaction of zeros
	for signal := unix.Signal(1); signal <= lastSignal; signal++ {
		// The runtime preempts with SIGURG, and a stray one is harmless.
		if signal == unix.SIGKILL || signal == unix.SIGSTOP || signal == unix.SIGURG {
			continue
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION,
			uintptr(signal), uintptr(unsafe.Pointer(&defaultAction)), 0, maskBytes, 0, 0)
		if errno != 0 {
			return fmt.Errorf("reset signal %d: %w", signal, errno)
		}
	}
	return nil
}

// ReserveThreads makes the runtime start its threads now. It keeps idle ones
// for ever, and dies if it needs one when a script has used up the pids.
func ReserveThreads(count int) {
	var released sync.WaitGroup
	release := make(chan struct{})
	threads := []metrics.Sample{{Name: "/sched/threads/total:threads"}}
	for range count {
		if metrics.Read(threads); threads[0].Value.Uint64() >= uint64(count) {
			break
		}
		locked := make(chan struct{})
		released.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			close(locked)
			<-release
		})
		<-locked
	}
	close(release)
	released.Wait()
}
