package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

const (
	// maxLogBytes bounds a log, which then loses its older half.
	maxLogBytes = 256 << 10
	// keptLogs is how many logs stay after their processes have ended.
	keptLogs = 16
)

// pipes are the init's ends of a script's standard streams.
type pipes struct {
	stdin   *os.File
	outputs [2]*os.File
	// sent is closed once the script's output has been passed on, and ended once no process can write more.
	sent, ended chan struct{}
	// log gets what is written after the pipes were detached.
	log atomic.Pointer[log]
}

// drainPipes passes stdout and stderr on in the background.
func drainPipes(ours [3]*os.File, stdout, stderr io.Writer) *pipes {
	p := &pipes{
		stdin: ours[unix.Stdin], outputs: [2]*os.File(ours[unix.Stdout:]),
		sent: make(chan struct{}), ended: make(chan struct{}),
	}
	var sending, open atomic.Int32
	sending.Store(2)
	open.Store(2)
	for i, to := range []io.Writer{stdout, stderr} {
		go func() {
			pipe := p.outputs[i]
			_, err := filetree.Copy(to, pipe) // a write fails only when the daemon has gone
			detached := errors.Is(err, os.ErrDeadlineExceeded)
			if detached {
				_ = pipe.SetReadDeadline(time.Time{})
				_, _ = io.CopyN(to, pipe, unread(pipe)) // the script itself may have written this
			}
			if sending.Add(-1) == 0 {
				close(p.sent)
			}
			if detached {
				_, _ = io.Copy(p.log.Load(), pipe)
			}
			if _ = pipe.Close(); open.Add(-1) == 0 {
				close(p.ended)
			}
		}()
	}
	return p
}

// control calls use with a file's descriptor, unless it has been closed.
func control(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

func unread(pipe *os.File) (count int64) {
	control(pipe, func(fd int) {
		n, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
		count = int64(n)
	})
	return count
}

// detach sends what a command's leftover processes print from now on to a log.
func (p *processes) detach(pipes *pipes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	log := p.newLog()
	pipes.log.Store(log)
	var names []string
	for _, pipe := range pipes.outputs {
		control(pipe, func(fd int) {
			var stat unix.Stat_t
			if unix.Fstat(fd, &stat) == nil {
				names = append(names, fmt.Sprintf("pipe:[%d]", stat.Ino))
				p.logs[names[len(names)-1]] = log.name
			}
		})
		_ = pipe.SetReadDeadline(time.Now())
	}
	go func() {
		<-pipes.ended
		_ = log.file.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, name := range names {
			delete(p.logs, name)
		}
	}()
}

// log is a file that keeps the end of what is written to it. If it cannot be written, the bytes are
// dropped, since a process must not block on its output.
type log struct {
	name string
	mu   sync.Mutex
	file *os.File
}

// newLog makes the log with the next number, and removes old ones. It needs p.mu.
func (p *processes) newLog() *log {
	nameOf := func(number int) string { return fmt.Sprintf("%s/%d.log", protocol.BackgroundDir, number) }
	_ = os.MkdirAll(protocol.BackgroundDir, 0o755)
	entries, _ := os.ReadDir(protocol.BackgroundDir)
	next, unused := 1, map[string]int{}
	for _, entry := range entries {
		if number, err := strconv.Atoi(strings.TrimSuffix(entry.Name(), ".log")); err == nil {
			next, unused[nameOf(number)] = max(next, number+1), number
		}
	}
	for _, name := range p.logs {
		delete(unused, name)
	}
	for name, number := range unused {
		if number <= next-keptLogs {
			_ = os.Remove(name)
		}
	}
	file, _ := os.OpenFile(nameOf(next), os.O_RDWR|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o644)
	return &log{name: nameOf(next), file: file}
}

func (l *log) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = l.file.Write(text)
	if size, _ := l.file.Seek(0, io.SeekEnd); size > maxLogBytes {
		tail := make([]byte, maxLogBytes/2)
		n, _ := l.file.ReadAt(tail, size-int64(len(tail)))
		_ = l.file.Truncate(0)
		_, _ = l.file.Write(tail[:n])
	}
	return len(text), nil
}
