package guest

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

const diskPollInterval = 50 * time.Millisecond

// meter finds out what a script used and which limits it ran into.
type meter struct {
	// The cgroup's files are nil where the runtime shows none, as under gVisor.
	memoryEvents, memoryPeak, pidsEvents, cpuUse *os.File
	// disks holds the writable file systems, by folder.
	disks    map[string]int
	diskFull atomic.Bool
}

func newMeter() *meter {
	m := &meter{
		memoryEvents: openCgroupFile("memory.events", "memory/memory.oom_control"),
		memoryPeak:   openCgroupFile("memory.peak", "memory/memory.max_usage_in_bytes"),
		pidsEvents:   openCgroupFile("pids.events", "pids/pids.events"),
		cpuUse:       openCgroupFile("cpu.stat", "cpuacct/cpuacct.usage"),
		disks:        map[string]int{},
	}
	for _, dir := range []string{protocol.WorkspaceDir, protocol.TempDir, protocol.SkillsDir, protocol.SharedMemDir} {
		if fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			m.disks[dir] = fd
		}
	}
	return m
}

func openCgroupFile(v2, v1 string) *os.File {
	file, err := os.Open("/sys/fs/cgroup/" + v2)
	if err != nil {
		file, _ = os.Open("/sys/fs/cgroup/" + v1)
	}
	return file
}

// counter returns the number on the line that starts with prefix, or zero.
func counter(file *os.File, prefix string) int64 {
	var buffer [512]byte
	n, _ := file.ReadAt(buffer[:], 0)
	for line := range strings.Lines(string(buffer[:n])) {
		if digits, ok := strings.CutPrefix(line, prefix); ok {
			value, _ := strconv.ParseInt(strings.TrimSpace(digits), 10, 64)
			return value
		}
	}
	return 0
}

type usage struct {
	cpu        time.Duration
	largestRSS int64
}

func childrenUsage() usage { return usageOf(unix.RUSAGE_CHILDREN) }

func usageOf(who int) usage {
	var used unix.Rusage
	_ = unix.Getrusage(who, &used) // it fails only on bad arguments
	return usage{time.Duration(used.Utime.Nano() + used.Stime.Nano()), used.Maxrss << 10}
}

// cpuTime returns what the whole container has used, or zero if the runtime does not say.
func (m *meter) cpuTime() time.Duration {
	if microseconds := counter(m.cpuUse, "usage_usec "); microseconds > 0 {
		return time.Duration(microseconds) * time.Microsecond
	}
	return time.Duration(counter(m.cpuUse, ""))
}

func (m *meter) memoryKills() int64 { return counter(m.memoryEvents, "oom_kill ") }

// start begins to measure a script. The function that it returns ends that, and fills in its exit.
// The peak of memory is the container's, which a session's earlier commands may have set.
func (m *meter) start() (finish func(*protocol.Exit)) {
	cpu, kills, refusedForks := childrenUsage().cpu, m.memoryKills(), counter(m.pidsEvents, "max ")
	m.diskFull.Store(false)
	stopWatching := m.watchDisk()
	return func(exit *protocol.Exit) {
		stopWatching()
		used := childrenUsage()
		exit.CPUTime = used.cpu - cpu
		fileBytes := m.checkDisk()
		if exit.PeakMemory = counter(m.memoryPeak, ""); exit.PeakMemory == 0 {
			exit.PeakMemory = max(used.largestRSS, fileBytes)
		}
		exit.HitMemory = m.memoryKills() > kills
		exit.HitPids = counter(m.pidsEvents, "max ") > refusedForks
		exit.HitDisk = m.diskFull.Load()
	}
}

// inodesOutside returns a number that changes when files are made outside the workspace. Where a
// runtime does not count them, it always changes.
func (m *meter) inodesOutside() (used uint64) {
	for _, dir := range []string{protocol.TempDir, protocol.SkillsDir} {
		var disk unix.Statfs_t
		if unix.Fstatfs(m.disks[dir], &disk) != nil || disk.Files == 0 {
			return uint64(time.Now().UnixNano())
		}
		used += disk.Files - disk.Ffree
	}
	return used
}

// checkDisk notes a full disk, and returns the bytes that all files take.
func (m *meter) checkDisk() (fileBytes int64) {
	for _, fd := range m.disks {
		var disk unix.Statfs_t
		if unix.Fstatfs(fd, &disk) != nil {
			continue
		}
		outOfBlocks := disk.Blocks > 0 && disk.Bavail == 0
		outOfInodes := disk.Files > 0 && disk.Ffree == 0
		if outOfBlocks || outOfInodes {
			m.diskFull.Store(true)
		}
		fileBytes += int64(disk.Blocks-disk.Bfree) * disk.Bsize
	}
	return fileBytes
}

// watchDisk looks for a full disk until stop is called. The kernel keeps no
// count of ENOSPC, and a script may clean up after one.
func (m *meter) watchDisk() (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for !wait.Within(diskPollInterval, stopped) {
			m.checkDisk()
		}
	}()
	return func() { close(stopped) }
}

// Write looks for the message of a full disk in the script's stderr. That catches what watchDisk
// misses: a disk that was full only briefly, or that refused one large allocation.
func (m *meter) Write(stderr []byte) (int, error) {
	if bytes.Contains(stderr, []byte("o space left on device")) {
		m.diskFull.Store(true)
	}
	return len(stderr), nil
}
