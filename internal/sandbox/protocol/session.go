package protocol

import (
	"path"
	"strings"
	"time"
)

// The daemon opens a stream to a session's init for each request in this file, at any time. With
// a Dial, it reaches that port on the container's loopback: the init answers Ready and then carries
// the connection's bytes. Any request may get Refused.

// These keep a State and an Exit within MaxFromInit.
const (
	MaxProcesses = 20
	MaxOutside   = 10
	MaxNameBytes = 180
)

// MaxChildren bounds the entries in the answer to a Read of a folder.
const MaxChildren = 10_000

// Inspect asks for a State.
type Inspect struct{}

// State describes what runs in a session's container.
type State struct {
	// Processes lists the oldest of those whose parent is the init.
	Processes []Process
	// These count from the container's start. InitCPUTime is the init's own part of CPUTime.
	CPUTime, InitCPUTime time.Duration
	MemoryKills          int64
}

// Process is one that a command left running.
type Process struct {
	PID     int    `json:"pid"`
	Command string `json:"command"`
	// Output is the file that gets its stdout, if any does.
	Output string `json:"output,omitempty"`
}

// Interrupt kills a command and its children, even if it has yet to start. Ready answers it.
type Interrupt struct{ Command int64 }

// Kill kills a process and its descendants, or with a PID of zero, every one. A State answers it.
type Kill struct{ PID int }

// Pause stops or continues every process. A command continues them too. A State answers it.
type Pause struct{ Paused bool }

// Read asks for the Entry at an absolute path. Up to Limit of a file's bytes follow it, or a
// folder's Entries and Done. A negative Offset counts from the end.
type Read struct {
	Path          string
	Offset, Limit int64
}

// Span returns the part of a file of some size that the request means.
func (m *Read) Span(size int64) (start, length int64) {
	start = min(m.Offset, size)
	if start < 0 {
		start = max(size+start, 0)
	}
	return start, min(m.Limit, size-start)
}

// IsIncidental reports whether a path outside the workspace is one that tools make for themselves,
// and so not worth a mention: a hidden file or a cache.
func IsIncidental(name string) bool {
	base := path.Base(name)
	return strings.HasPrefix(base, ".") || name == BackgroundDir ||
		base == "__pycache__" || base == "node_modules" || strings.HasSuffix(base, "-cache")
}

// BackgroundDir holds what a session's processes print after their command has ended.
const BackgroundDir = TempDir + "/background"

func (*Inspect) code(*codec)       {}
func (m *Interrupt) code(c *codec) { number(c, &m.Command) }
func (m *Kill) code(c *codec)      { number(c, &m.PID) }
func (m *Pause) code(c *codec)     { flags(c, &m.Paused) }

func (m *State) code(c *codec) {
	list(c, &m.Processes, func(c *codec, process *Process) {
		number(c, &process.PID)
		text(c, &process.Command)
		text(c, &process.Output)
	})
	number(c, &m.CPUTime)
	number(c, &m.InitCPUTime)
	number(c, &m.MemoryKills)
}

func (m *Read) code(c *codec) {
	text(c, &m.Path)
	signed(c, &m.Offset)
	number(c, &m.Limit)
}
