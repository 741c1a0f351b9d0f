package guest

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// lingerTimeout is how long children may go on writing after the script has
// ended. It lets the tee of `exec > >(tee log)` finish.
const lingerTimeout = 100 * time.Millisecond

// stdio is where a script's standard streams come from and go to.
type stdio struct {
	in       io.Reader
	out, err io.Writer
}

// execute runs a script to its end. Outside a session it leaves no process behind. The channel is
// closed once all the script's output has been written.
func (g *guest) execute(start *protocol.Start, streams stdio) (protocol.Exit, <-chan struct{}) {
	defer g.processes.beginCommand()()
	began, finishMeter := time.Now(), g.meter.start()
	pid, pipes, err := g.spawn(start, streams)
	if err != nil {
		exit := protocol.Exit{Code: 126, StartError: shorten(err.Error())}
		if errors.Is(err, fs.ErrNotExist) {
			exit.Code = 127
		}
		finishMeter(&protocol.Exit{})
		done := make(chan struct{})
		close(done)
		return exit, done
	}

	var timedOut atomic.Bool
	g.processes.started(start.Command)
	deadline := time.AfterFunc(start.Timeout, func() {
		timedOut.Store(true)
		g.processes.interrupt(start.Command)
	})
	status := reapUntil(pid)
	deadline.Stop()
	exit := protocol.Exit{Elapsed: time.Since(began)}
	if status.Signaled() {
		exit.Signal = uint8(status.Signal())
		exit.TimedOut = timedOut.Load()
	} else {
		exit.Code = uint8(status.ExitStatus())
	}

	// The meter reads stderr too, so this wait also lets it see the end of that.
	ended := wait.Within(lingerTimeout, pipes.sent)
	if start.Command == 0 {
		killAll()
		reapUntil(0)
	} else if _ = pipes.stdin.Close(); !ended {
		g.processes.detach(pipes)
	}
	finishMeter(&exit)
	return exit, pipes.sent
}

// spawn starts the script, and the goroutines that feed and drain its pipes.
func (g *guest) spawn(start *protocol.Start, streams stdio) (int, *pipes, error) {
	var ours [3]*os.File
	var theirs [3]uintptr
	for i := range ours {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return 0, nil, err
		}
		if i == unix.Stdin {
			ends[0], ends[1] = ends[1], ends[0]
		}
		defer unix.Close(ends[1])
		if err := unix.SetNonblock(ends[0], true); err != nil {
			return 0, nil, err
		}
		ours[i], theirs[i] = os.NewFile(uintptr(ends[0]), "pipe"), uintptr(ends[1])
	}
	pid, err := g.launcher.launch(start, theirs[:])
	if err != nil {
		return 0, nil, errors.Join(err, ours[0].Close(), ours[1].Close(), ours[2].Close())
	}

	if start.Stdin {
		go func() {
			defer ours[unix.Stdin].Close()
			protocol.Pump(ours[unix.Stdin], streams.in)
		}()
	} else {
		_ = ours[unix.Stdin].Close()
	}
	return pid, drainPipes(ours, streams.out, io.MultiWriter(g.meter, streams.err)), nil
}

// reapUntil collects children, orphans included, until pid has ended or none is left.
func reapUntil(pid int) unix.WaitStatus {
	for {
		var status unix.WaitStatus
		reaped, err := unix.Wait4(-1, &status, unix.WALL, nil)
		if reaped == pid || (err != nil && !errors.Is(err, unix.EINTR)) {
			return status
		}
	}
}

// killAll ends every process but the init in one step, which no fork outruns.
func killAll() { _ = unix.Kill(-1, unix.SIGKILL) }
