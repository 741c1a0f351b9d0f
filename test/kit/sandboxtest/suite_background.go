package sandboxtest

import (
	"context"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/test/kit/expect"
)

// backgroundCases are about the processes that a session's commands leave running.
func backgroundCases() []testCase {
	return []testCase{
		{"a session reports writes through mmap", func(t *testing.T, h Harness) { mappedWrites(h.keep(t)) }},
		{"a large session reports writes through mmap", func(t *testing.T, h Harness) { mappedWrites(h.keepLarge(t)) }},
		{"a fork bomb's time-out spares earlier processes", forkBombSparesOthers},
		{"a session lists a process that keeps replacing itself", listsFleetingProcess},
		{"a session outlasts connections that its server never reads", outlastsUnreadConnections},
	}
}

// mapper keeps a file mapped, as LMDB and numpy.memmap do, and writes to it when told to.
const mapper = `mkfifo /tmp/go /tmp/done; echo 0 > mapped; python3 -c '
import mmap, os
memory = mmap.mmap(os.open("mapped", os.O_RDWR), 0)
for digit in b"123":
    open("/tmp/go").read()
    memory[0] = digit
    open("/tmp/done", "w").close()' & `

func mappedWrites(k *kept) {
	const write, settle = ": > /tmp/go; cat /tmp/done; ", "sleep 0.1"
	k.changes(mapper+write+settle, "mapped")
	k.changes(settle, "")
	k.changes(write+settle, "mapped")
	k.changes(settle, "")
	k.changes(write+"while pgrep python3 > /dev/null; do sleep 0.05; done", "mapped")
}

func forkBombSparesOthers(t *testing.T, h Harness) {
	h.Spec.Pids = 256
	k := h.keep(t)
	k.prints(sleeps("1001"), "")
	job := Python("import os\nwhile True:\n    try: os.fork()\n    except OSError: pass")
	job.Timeout = time.Second
	result, _, err := k.try(t.Context(), sandbox.Command{Job: job})
	if err != nil || result.Outcome != sandbox.TimedOut || result.ChangesLost {
		t.Fatalf("got %+v and %v", result, err)
	}
	runs(t, result.State, "sleep 1001")
}

func listsFleetingProcess(t *testing.T, h Harness) {
	k := h.keep(t)
	k.prints(`python3 -c '
import os
while True:
    try: os.fork() and os._exit(0)
    except OSError: pass'`, "")
	for range 200 {
		if state, err := k.Inspect(t.Context()); err != nil || len(state.Processes) == 0 {
			t.Fatalf("got %+v and %v", state, err)
		}
	}
}

func outlastsUnreadConnections(t *testing.T, h Harness) {
	k := h.keep(t)
	k.prints(`python3 -c '
import os, socket, time
server = socket.create_server(("127.0.0.1", 8000), backlog=200)
os.fork() or time.sleep(1000)'`, "")
	// Together these are more than the streams that a container has.
	for range 9 {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() {
				_ = k.Dial(ctx, 8000, func(conn sandbox.Conn) error { _, err := io.Copy(conn, Zeros{}); return err })
			})
		}
		callers.Wait()
		cancel()
	}
	expect.NoError(t, k.Dial(t.Context(), 8000, func(sandbox.Conn) error { return nil }))
}
