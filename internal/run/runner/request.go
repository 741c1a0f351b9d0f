package runner

import (
	"io"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/egress"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/run/session"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/store/runs"
)

const (
	// Linux takes 128 KiB for one argument or variable, and 2 MiB for all.
	maxArgBytes  = 128<<10 - 1
	maxArgsBytes = 1 << 20
	// argOverhead is the pointer and the NUL that the kernel counts for each.
	argOverhead = 9
)

// ProgramKind says how a program's name is meant.
type ProgramKind uint8

// The kinds of program. The last two are the caller's own code.
const (
	Script ProgramKind = iota + 1
	Module
	WorkspaceFile
	Command
)

// Program is what a run executes.
type Program struct {
	Kind ProgramKind
	Name string
}

func (p Program) isOwnCode() bool { return p.Kind == WorkspaceFile || p.Kind == Command }

// Request asks for one run.
type Request struct {
	Caller auth.Identity
	// Action names the call in the audit record.
	Action string

	// Skill may be empty for the caller's own code.
	Skill   string
	Digest  filetree.Hash // zero means the current version
	Program Program
	Args    []string
	Env     map[string]string
	Inputs  Inputs
	Limits  policy.Limits

	Session, Workspace string
	// Revision, if set, is the one that the workspace must have.
	Revision string
	// Remove lists paths to remove from the workspace before Inputs are laid over it.
	Remove         []string
	DiscardChanges bool
	// StartInSkill starts the script in the skill's folder, and not in the working folder.
	StartInSkill bool
	NoNetwork    bool

	// RequestID makes a retry safe, and Fingerprint tells a retry from another request.
	RequestID   string
	Fingerprint filetree.Hash

	IO
}

// IO connects a run to its caller. Resolved, Recorded, Stdout and Stderr are required.
type IO struct {
	// Resolved is called after the skill and policy are found, before the run waits for anything.
	Resolved func()
	// Recorded is called after the run has an audit record, which will also hold
	// any error. An error before that is the caller's to record.
	Recorded       func(id string)
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// OutputCap, if set, lowers the output limit to what the caller can carry.
	OutputCap int64
	// Changed gets the changes that no workspace is to keep, and with ReturnKept, those that one has kept.
	Changed    filetree.Visit
	ReturnKept bool
	Progress   func(message string)
	// Starting is called just before the script starts.
	Starting func()
	// Reply turns the result into what a retry with the same request id gets.
	// Without it, such a retry is refused.
	Reply func(*Result) ([]byte, error)
}

// Result is what became of a script. The API's RunScriptResponse is its protobuf form.
type Result struct {
	// Replay, if set, is an earlier run's Reply, and nothing else is set.
	Replay []byte

	ID     string
	Skill  string
	Digest filetree.Hash

	// The sandbox's result has its secrets masked, and the exit code that a shell would report.
	sandbox.Result
	Stdout, Stderr Output

	// Changed has hashes only when Committed.
	Changed   filetree.Manifest
	Committed bool
	// Returned means that IO.Changed got them.
	Returned bool
	// Revision is the workspace's, after the run.
	Revision string
	// Session is nil unless the run's container was its session's.
	Session *session.Report

	Timings Timings
	Limits  policy.Limits
	Network egress.Report
	// Missing lists the modules and programs that the script did not find.
	Missing []needs.Need
	// Notices are for people. What a program acts on has a field of its own.
	Notices []string
}

// DigestText returns the version that ran, or nothing if the run had no skill.
func (r *Result) DigestText() string {
	if r.Digest.IsZero() {
		return ""
	}
	return r.Digest.String()
}

// Timings holds the time that each phase took.
type Timings = runs.Timings

func (r *Request) validate() error {
	if r.Program.Kind == 0 || r.Program.Name == "" {
		return fault.New(fault.InvalidArgument, "nothing to run: name a script, a module, a workspace file or a command")
	}
	if r.Skill == "" && (!r.Program.isOwnCode() || r.StartInSkill || !r.Digest.IsZero()) {
		return fault.New(fault.InvalidArgument, "no skill is named: only a workspace file or a command runs without one")
	}
	if r.Workspace+r.Session == "" && (r.Revision != "" || len(r.Remove) > 0) {
		return fault.New(fault.InvalidArgument, "a revision and paths to remove need a workspace or a session: name one")
	}
	if len(r.Remove) > MaxInputs {
		return fault.New(fault.TooLarge, "more than %d paths to remove: name their folders", MaxInputs)
	}
	for i, name := range r.Remove {
		var err error
		if r.Remove[i], err = filetree.CleanPath(name); err != nil {
			return err
		}
	}
	// Sorted, a path that repeats costs nothing more.
	slices.Sort(r.Remove)
	r.Remove = slices.Compact(r.Remove)
	words := append([]string{r.Program.Name}, r.Args...)
	for name, value := range r.Env {
		if name == "" || strings.Contains(name, "=") {
			return fault.New(fault.InvalidArgument,
				"%.100q cannot name an environment variable: it must not be empty or hold \"=\"", name)
		}
		words = append(words, name+"="+value)
	}
	total := 0
	for _, word := range words {
		if strings.ContainsRune(word, 0) {
			return fault.New(fault.InvalidArgument,
				"an argument or variable holds a NUL byte: pass such data as standard input or a file")
		}
		total += len(word) + argOverhead
		if len(word) > maxArgBytes || total > maxArgsBytes {
			return fault.New(fault.TooLarge,
				"arguments and variables may have 128 KiB each and 1 MiB in all: pass large data as standard input or a file")
		}
	}
	return nil
}
