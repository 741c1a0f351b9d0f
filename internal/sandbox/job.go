package sandbox

import (
	"context"
	"io"
	"net"
	"path"
	"slices"
	"time"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// Link is a symbolic link.
type Link = protocol.Link

// Job is one script's run.
type Job struct {
	// Argv[0] is a path, or a name to look for in the script's PATH. No shell sees Argv.
	Argv []string
	// Env holds KEY=value pairs, of which the last of a key wins. They override the image's ENV and
	// the defaults for HOME, PATH, LANG, SHELL, TMPDIR and PYTHONUNBUFFERED. They travel on the
	// stream only, so the engine never sees them.
	Env []string
	// PathPrefix lists folders to put before those of the PATH that results from Env.
	PathPrefix []string
	// Dir is where the script starts; empty means WorkspaceDir.
	Dir string

	// SkillDir is the folder directly beneath SkillsDir that gets Skill.
	SkillDir string
	Skill    filetree.Tree
	// Aliases are paths, absolute or relative to Dir, that are links to SkillDir while the script
	// runs. An alias is left out if its path exists or is read-only.
	Aliases []string
	// Links are made in the same way, each with a target of its own.
	Links []Link
	// SkillIsLinked means that Skill holds files from outside the skill's own folder too. It is
	// then copied to SkillsDir itself, and SkillDir is one of its links.
	SkillIsLinked bool
	// Workspace is what WorkspaceDir holds at first. A container that was prepared
	// under the key given to Take has it already, and does not read it.
	Workspace filetree.Tree
	// Remove lists paths that are removed from Workspace, with all beneath them.
	Remove []string
	// Inputs, if set, is copied over Workspace as it arrives. Its entries need no Hash. An error
	// that it returns is Run's error. Like Changed, it is called on Run's goroutine, so Run cannot
	// return while it blocks, even after the container is gone.
	Inputs filetree.Walk

	// Stdin may be nil. Run does not wait for a Read that blocks: the caller
	// unblocks it afterwards, and what it then yields is dropped.
	Stdin io.Reader
	// Stdout and Stderr may be nil. They are written in the order of the
	// script's output, never both at once. An error from either ends the run and
	// is Run's error. When the deadline or the context ends a run, Run does not
	// wait for a Write that blocks, and starts no other.
	Stdout, Stderr io.Writer

	// BeforeStart, if set, is called after all files have been sent and before
	// the script can start. If Run fails without calling it, nothing has run.
	BeforeStart func()
	// Timeout bounds the script alone, not the copying of files. It must be positive.
	Timeout time.Duration
	// Network decides and dials the script's connections; nil means none.
	Network Network
	// NetworkDone, if set, is called once Network is no longer used. In a session, that may be long
	// after Run has returned: what a command leaves running keeps its connections.
	NetworkDone func()
	// Authority, if set, is a certificate in PEM that the script's TLS clients are to trust too.
	Authority string

	// Changed, if set, gets each entry of WorkspaceDir that the script made or
	// changed, parents first. Inputs that it left alone do not come back. Paths
	// are clean, appear once and never lie beneath a file or link of the same
	// run. Hash is unset. An error that it returns is Run's error, and if Run
	// fails, what Changed got is incomplete.
	Changed filetree.Visit
	// OutputFirst holds Changed back until all output has been written. A writer
	// that is still blocked at the deadline then loses the changes too.
	OutputFirst bool
}

// DropNetwork is for a job that will not be run.
func (j *Job) DropNetwork() {
	if j.NetworkDone != nil {
		j.NetworkDone()
	}
}

// skillRoot is the folder that Skill is copied to.
func (j *Job) skillRoot() string {
	if j.SkillIsLinked {
		return SkillsDir
	}
	return j.SkillDir
}

// links returns Links, and a link for each alias. An alias that has the name of another folder in a
// linked skill leads to that folder.
func (j *Job) links() []Link {
	links := slices.Clip(j.Links)
	for _, alias := range j.Aliases {
		link, name := Link{Path: alias, Target: j.SkillDir}, path.Base(alias)
		_, hasEntry := j.Skill.Manifest.Find(name)
		isSibling := hasEntry || len(j.Skill.Manifest.Under(name)) > 0
		if j.SkillIsLinked && isSibling {
			link.Target = path.Join(SkillsDir, name)
		}
		links = append(links, link)
	}
	return links
}

// Network is the daemon's side of a script's connections. It must be safe for
// concurrent use.
type Network interface {
	// Allow is asked once for each name that the script looks up, in lower case
	// and with no last dot. It returns the ports that may be dialled.
	Allow(host string) (ports []uint16, ok bool)
	// Dial decides on one connection and makes it. The host and port are
	// untrusted: it is also called for a port that Allow did not list, so that
	// it can record the refusal. Half-close works if the connection has a
	// CloseWrite method. The context ends with the run.
	Dial(ctx context.Context, host string, port uint16) (net.Conn, error)
}

// Outcome says how a script ended.
type Outcome uint8

// The outcomes.
const (
	// Exited means that the script ended by itself, with any exit code.
	Exited Outcome = iota + 1
	// Signaled means that a signal ended the script, and skilld did not send it.
	Signaled
	// TimedOut means that the script was killed at its deadline.
	TimedOut
	// OutOfMemory means that the script failed after the kernel killed a process at the memory limit.
	OutOfMemory
)

func (o Outcome) String() string {
	switch o {
	case Exited:
		return "exited"
	case Signaled:
		return "signaled"
	case TimedOut:
		return "timed_out"
	case OutOfMemory:
		return "out_of_memory"
	default:
		return "unknown"
	}
}

// Limit names a limit that a script ran into.
type Limit string

// The limits. Their values are those of the API.
const (
	LimitDisk Limit = "disk"
	LimitPids Limit = "pids"
	// LimitMemory means that the kernel killed some process, perhaps only a child.
	LimitMemory Limit = "memory"

	// Reservation.Run reports only those above. Its caller adds these.
	LimitTimeout   Limit = "timeout"
	LimitOutput    Limit = "output"
	LimitWorkspace Limit = "workspace"
)

// Result is what became of a script that skilld saw to its end.
type Result struct {
	Outcome Outcome
	// ExitCode is the script's own, or 128 plus the number of the signal that ended it.
	ExitCode int
	// Signal names that signal, as in "SIGKILL".
	Signal string
	// StartError says why the program could not start. ExitCode is then 127 if
	// it was not found, and otherwise 126.
	StartError string
	LimitsHit  []Limit

	// Deleted lists each path of Workspace and Inputs that is gone. That includes a deleted
	// folder's contents, and folders that had no entry of their own. Like Skipped, it is set only
	// if Job.Changed is.
	Deleted []string
	// Skipped lists changes that could not come back, such as pipes.
	Skipped []filetree.Skipped
	// Unkept names a few of the files that a script with no session made outside WorkspaceDir.
	Unkept []string
	// ChangesLost means that the container ended with the script, so the files'
	// changes are unknown and what Job.Changed got must be dropped.
	ChangesLost bool
	// OutputLost means that Stdout or Stderr was still blocked at the deadline,
	// so it did not get the end of the output.
	OutputLost bool

	// CPUTime and PeakMemory (bytes) are reported from inside the container.
	CPUTime    time.Duration
	PeakMemory int64
	// CopyIn and Execute are the run's phases, by the daemon's clock.
	CopyIn, Execute time.Duration
	// Warm means that the container was waiting before Take was called.
	Warm bool
}
