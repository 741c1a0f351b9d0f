package protocol

import (
	"time"

	"github.com/skilld/skilld/internal/filetree"
)

// Banner names the protocol and its version. Raise the version with any change
// to frames or messages: the daemon looks for this text in the init's binary.
const Banner = "skilld-init-protocol/8;"

// What the daemon and the init must agree on about the container.
const (
	WorkspaceDir = "/workspace"
	SkillsDir    = "/skills"
	TempDir      = "/tmp"
	HomeDir      = TempDir + "/home"
	SharedMemDir = "/dev/shm"
	// InitPath is the init's program, and DependenciesDir holds the packages that a container starts with.
	InitPath        = "/skilld/init"
	DependenciesDir = "/skilld/env"
	// Hostname has no dot, so resolvers have no search domain to try.
	Hostname = "sandbox"
	// User is the uid and gid of the init and the script.
	User = 65532
	// EnvironmentsDir holds the dependencies that arrive over the stream.
	EnvironmentsDir = "/skilld/environments"
	// SessionDir, in a Place, stands for a session's files outside the workspace, whose paths
	// begin with TempDir or SkillsDir.
	SessionDir = "/"
	// Threads is how many threads the init starts before any script, which
	// could otherwise leave it none.
	Threads = 12
)

// Message is one of the types in this file and in session.go. On the control stream, a container's life is:
//
//	init:   Hello
//	daemon: any of WarmUp, Sync, and Place followed by Removes and Entries; then Start
//	init:   Ready for each WarmUp and Sync
//	init:   Exit; any of Entry, Deleted and Skipped; Collected; Done
//
// In a session, the changes to SessionDir, Collected and a State come before Done, and
// the daemon then begins again. In place of Ready or Exit,
// the init may send Refused, and then runs nothing.
// A stream that the init opens starts with Lookup, answered by Ports, or with
// Dial, after which it carries the connection's bytes.
type Message interface{ code(c *codec) }

// Hello says that the init has protected itself, and listens.
type Hello struct{ Banner string }

// WarmUp runs a harmless command, so that a later script finds its
// interpreter in the page cache.
type WarmUp struct{ Argv []string }

// Place names the folder that the following entries go into.
type Place struct{ Dir string }

// Entry is a file, folder or link, without its hash. A file's bytes follow it.
type Entry struct{ filetree.Entry }

// Remove removes a path and all beneath it, if it exists.
type Remove struct{ Path string }

// Sync asks for a Ready.
type Sync struct{}

// Ready says that all earlier messages have been carried out.
type Ready struct{}

// Refused says that the files could not be put in place.
type Refused struct {
	NoSpace bool
	Why     string
}

// Start runs the script.
type Start struct {
	Argv, Env, PathPrefix []string
	Dir                   string
	Timeout               time.Duration
	// Stdin says that the stdin stream is in use, and Network that the daemon takes look-ups.
	Stdin, Network bool
	// Collect asks for the workspace's changes, up to CollectBytes of files.
	Collect      bool
	CollectBytes int64
	// Links are there while the script runs.
	Links []Link
	// Command, if set, numbers a session's command. What it leaves running lasts, and so do its
	// links. With no Argv, it only collects the changes.
	Command int64
	// Authority, if set, is a certificate in PEM that the script's TLS clients are to trust too.
	Authority string
}

// Link is a symbolic link. Its path is absolute, or relative to where the script starts.
type Link struct{ Path, Target string }

// Exit says how the script ended. Outside a session, no process is left by then.
type Exit struct {
	// Code counts only when Signal is zero.
	Code, Signal                          uint8
	StartError                            string
	TimedOut, HitMemory, HitPids, HitDisk bool
	Elapsed, CPUTime                      time.Duration
	PeakMemory                            int64
	// Unkept names a few of the files that a script with no session made outside the workspace.
	Unkept []string
}

// Deleted names a path that is gone from the workspace.
type Deleted struct{ Path string }

// Skipped names a change that is not sent.
type Skipped struct{ filetree.Skipped }

// Collected says that all changes have been sent.
type Collected struct{}

// Done says that all output has been sent.
type Done struct{}

// Lookup asks whether a host may be reached.
type Lookup struct{ Host string }

// Ports answers a Lookup.
type Ports struct {
	Allowed bool
	Ports   []uint16
}

// Dial asks for a connection. The daemon refuses by closing the stream.
type Dial struct {
	Host string
	Port uint16
}

// emptyMessages returns one message of each type. A type's index is its tag on the wire.
func emptyMessages() []Message {
	return []Message{
		&Hello{}, &WarmUp{}, &Place{}, &Entry{}, &Sync{}, &Ready{}, &Refused{}, &Start{},
		&Exit{}, &Deleted{}, &Skipped{}, &Collected{}, &Done{}, &Lookup{}, &Ports{}, &Dial{},
		&Remove{}, &Inspect{}, &State{}, &Interrupt{}, &Kill{}, &Pause{}, &Read{},
	}
}

func (m *Hello) code(c *codec)   { text(c, &m.Banner) }
func (m *WarmUp) code(c *codec)  { list(c, &m.Argv, text) }
func (m *Place) code(c *codec)   { text(c, &m.Dir) }
func (m *Remove) code(c *codec)  { text(c, &m.Path) }
func (*Sync) code(*codec)        {}
func (*Ready) code(*codec)       {}
func (m *Deleted) code(c *codec) { text(c, &m.Path) }
func (*Collected) code(*codec)   {}
func (*Done) code(*codec)        {}
func (m *Lookup) code(c *codec)  { text(c, &m.Host) }

func (m *Entry) code(c *codec) {
	text(c, &m.Path)
	number(c, &m.Kind)
	number(c, &m.Mode)
	number(c, &m.Size)
	text(c, &m.Target)
	signed(c, &m.Modified)
}

func (m *Refused) code(c *codec) {
	flags(c, &m.NoSpace)
	text(c, &m.Why)
}

func (m *Start) code(c *codec) {
	list(c, &m.Argv, text)
	list(c, &m.Env, text)
	list(c, &m.PathPrefix, text)
	text(c, &m.Dir)
	number(c, &m.Timeout)
	flags(c, &m.Stdin, &m.Network, &m.Collect)
	number(c, &m.CollectBytes)
	list(c, &m.Links, func(c *codec, link *Link) {
		text(c, &link.Path)
		text(c, &link.Target)
	})
	number(c, &m.Command)
	text(c, &m.Authority)
}

func (m *Exit) code(c *codec) {
	number(c, &m.Code)
	number(c, &m.Signal)
	text(c, &m.StartError)
	flags(c, &m.TimedOut, &m.HitMemory, &m.HitPids, &m.HitDisk)
	number(c, &m.Elapsed)
	number(c, &m.CPUTime)
	number(c, &m.PeakMemory)
	list(c, &m.Unkept, text)
}

func (m *Skipped) code(c *codec) {
	text(c, &m.Path)
	text(c, &m.Why)
	flags(c, &m.Special)
}

func (m *Ports) code(c *codec) {
	flags(c, &m.Allowed)
	list(c, &m.Ports, number)
}

func (m *Dial) code(c *codec) {
	text(c, &m.Host)
	number(c, &m.Port)
}
