package guest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

const (
	// reapInterval is how soon an orphan that ends between commands is collected.
	reapInterval = 100 * time.Millisecond
	// maxDeathPolls bounds the wait for killed processes to end.
	maxDeathPolls = 200
	// clockTick is the unit of the times in /proc.
	clockTick = 10 * time.Millisecond
)

// processes tells a command's processes from those that earlier commands left running.
type processes struct {
	// reaping is held by whoever collects children: the command in progress, if there is one.
	reaping sync.Mutex

	mu sync.Mutex
	// earlier is what ran when the command in progress began.
	earlier table
	// running is the command whose first process has started, or -1. interrupted is the last that was to be killed.
	running, interrupted int64
	paused, watching     bool
	// logs has the log of each detached pipe, by the name that /proc gives the pipe.
	logs map[string]string
}

func newProcesses() *processes {
	return &processes{running: -1, interrupted: -1, logs: map[string]string{}}
}

// process is a line of /proc/PID/stat.
type process struct {
	pid, parent, session int
	started              int64
	cpu                  time.Duration
}

// table holds the living processes but the init, by pid.
type table map[int]process

func readTable() table {
	found := table{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == 1 {
			continue
		}
		line, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The fields from the third on come after the name, which may hold anything.
		fields := strings.Fields(string(line[bytes.LastIndexByte(line, ')')+1:]))
		if len(fields) < 20 {
			continue
		}
		field := func(number int) int64 {
			value, _ := strconv.ParseInt(fields[number-3], 10, 64)
			return value
		}
		// A process whose first thread has ended looks like a zombie, though others run.
		if fields[0] != "Z" || field(20) > 1 {
			found[pid] = process{
				pid: pid, parent: int(field(4)), session: int(field(6)), started: field(22),
				cpu: time.Duration(field(14)+field(15)+field(16)+field(17)) * clockTick,
			}
		}
	}
	return found
}

// descends reports whether a process or one of its ancestors matches.
func (t table) descends(from process, matches func(process) bool) bool {
	// The table is not read at one moment, so it may hold a loop.
	for range len(t) {
		if matches(from) {
			return true
		}
		var ok bool
		if from, ok = t[from.parent]; !ok {
			break
		}
	}
	return false
}

// freeze stops every process in one step, until thaw is called. The table then holds still, and a
// thousand busy processes cannot starve the init while it reads that. It needs p.mu.
func (p *processes) freeze() (thaw func()) {
	_ = unix.Kill(-1, unix.SIGSTOP)
	return func() {
		if !p.paused {
			_ = unix.Kill(-1, unix.SIGCONT)
		}
	}
}

// kill kills the processes that choose picks, and reports whether there were any. It needs p.mu.
func (p *processes) kill(choose func(table, process) bool) bool {
	thaw := p.freeze()
	killed := map[int]bool{}
	// A fork that was under way at the freeze may end after the table is read, so look again.
	for before := -1; len(killed) > before; {
		before = len(killed)
		all := readTable()
		for pid, candidate := range all {
			if !killed[pid] && choose(all, candidate) {
				killed[pid] = true
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
	}
	thaw()
	awaitGone(func(pid int) bool { return killed[pid] })
	return len(killed) > 0
}

// killEvery kills every process, and waits for them to end.
func killEvery() {
	killAll()
	awaitGone(func(int) bool { return true })
}

// awaitGone waits briefly for killed processes to end, so that the next State does not list them.
func awaitGone(killed func(pid int) bool) {
	for range maxDeathPolls {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(readTable())), killed) {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// reapEnded collects the children that have ended, and reports whether any is left.
func reapEnded() bool {
	for {
		pid, err := unix.Wait4(-1, nil, unix.WALL|unix.WNOHANG, nil)
		if pid <= 0 && !errors.Is(err, unix.EINTR) {
			return err == nil
		}
	}
}

// mayExist reports cheaply whether there can be any process but the init.
func (p *processes) mayExist() bool {
	if !p.reaping.TryLock() {
		return true
	}
	defer p.reaping.Unlock()
	return reapEnded()
}

// beginCommand notes what runs already. The function that it returns ends the command.
func (p *processes) beginCommand() (end func()) {
	p.reaping.Lock()
	var earlier table
	if reapEnded() {
		p.pause(false)
		earlier = readTable()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.earlier = earlier
	return func() {
		p.mu.Lock() // waits for an interruption to finish
		defer p.mu.Unlock()
		defer p.reaping.Unlock()
		p.running = -1
		if reapEnded() && !p.watching {
			p.watching = true
			go p.reapOrphans()
		}
	}
}

// reapOrphans collects children between commands. The init takes no signals, so it must look.
func (p *processes) reapOrphans() {
	for watching := true; watching; {
		time.Sleep(reapInterval)
		p.mu.Lock()
		p.watching = p.mayExist()
		watching = p.watching
		p.mu.Unlock()
	}
}

// started notes that a command's first process exists, and carries out an interruption that came sooner.
func (p *processes) started(command int64) {
	p.mu.Lock()
	p.running = command
	again := command != 0 && p.interrupted == command
	p.mu.Unlock()
	if again {
		p.interrupt(command)
	}
}

// interrupt kills a command's processes. Those are all that do not come from an earlier process, by
// descent or by their POSIX session, so one that made itself a daemon is found too.
func (p *processes) interrupt(command int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.interrupted = max(p.interrupted, command); p.running != command {
		return
	}
	if len(p.earlier) == 0 {
		killEvery()
		return
	}
	sessions := map[int]bool{}
	for _, earlier := range p.earlier {
		sessions[earlier.session] = true
	}
	p.kill(func(all table, candidate process) bool {
		return !all.descends(candidate, func(ancestor process) bool {
			earlier, existed := p.earlier[ancestor.pid]
			return sessions[ancestor.session] || existed && earlier.started == ancestor.started
		})
	})
}

// killTree kills a process and its descendants, or all with a pid of zero. It reports whether there is one.
func (p *processes) killTree(pid int) bool {
	if pid == 0 {
		killEvery()
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.kill(func(all table, candidate process) bool {
		return all.descends(candidate, func(ancestor process) bool { return ancestor.pid == pid })
	})
}

// pause stops or continues every process. It does not stop a command.
func (p *processes) pause(paused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case paused && p.running < 0:
		p.paused = true
		_ = unix.Kill(-1, unix.SIGSTOP)
	case !paused && p.paused:
		p.paused = false
		_ = unix.Kill(-1, unix.SIGCONT)
	}
}

// list returns what runs. It is empty only if nothing does, since the daemon then stops watching.
func (p *processes) list() table {
	if !p.mayExist() {
		return nil
	}
	if all := readTable(); len(all) > 0 {
		return all
	}
	// A process that forks and ends while the table is read hides its child.
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.freeze()()
	for range 3 { // one that was ending as it was stopped still ends
		if all := readTable(); len(all) > 0 {
			return all
		}
	}
	return nil
}

// state describes what runs.
func (g *guest) state() *protocol.State {
	all := g.processes.list()
	state := &protocol.State{CPUTime: g.meter.cpuTime(), MemoryKills: g.meter.memoryKills()}
	if state.CPUTime > 0 {
		state.InitCPUTime = usageOf(unix.RUSAGE_SELF).cpu
	} else {
		state.CPUTime = childrenUsage().cpu
		for _, one := range all {
			state.CPUTime += one.cpu
		}
	}
	byAge := func(a, b process) int { return cmp.Or(cmp.Compare(a.started, b.started), a.pid-b.pid) }
	for _, one := range slices.SortedFunc(maps.Values(all), byAge) {
		if _, isChild := all[one.parent]; !isChild && len(state.Processes) < protocol.MaxProcesses {
			state.Processes = append(state.Processes, g.processes.describe(one.pid))
		}
	}
	return state
}

func (p *processes) describe(pid int) protocol.Process {
	described := protocol.Process{PID: pid}
	if file, err := os.Open(fmt.Sprintf("/proc/%d/cmdline", pid)); err == nil {
		line, _ := io.ReadAll(io.LimitReader(file, protocol.MaxNameBytes))
		described.Command = strings.TrimSpace(strings.ReplaceAll(string(line), "\x00", " "))
		_ = file.Close()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, fd := range []int{unix.Stdout, unix.Stderr} {
		name, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, fd))
		name = cmp.Or(p.logs[name], name)
		if strings.HasPrefix(name, "/") && !strings.HasPrefix(name, "/dev/") && len(name) <= protocol.MaxNameBytes {
			described.Output = name
			break
		}
	}
	return described
}
