package sandbox

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// interruptTimeout is how long a cancelled command may take to end before its container is killed.
const interruptTimeout = 10 * time.Second

// Command is a session's job. One with no Argv runs nothing, and only brings the files up to date
// both ways. Job.Inputs must not block or fail, and Job.Changed is required.
type Command struct {
	Job
	// SkillDigest identifies Job.Skill.
	SkillDigest filetree.Hash
	// Streamed lists dependencies that must be at their StreamedDir.
	Streamed []*Dependencies
	// Files are the session's own outside the workspace, with paths that begin with "tmp/" or
	// "skills/". They lie over the skills' files. FilesChanged is their Job.Changed.
	Files        filetree.Tree
	FilesChanged filetree.Visit
}

// CommandResult is what became of a Command.
type CommandResult struct {
	Result
	FilesDeleted []string
	State        State
}

// Run runs a command. If ctx ends or one of the job's functions fails, the command and its children
// are killed, and that cause is returned with a result that is still valid if the session is Alive.
func (s *Session) Run(caller context.Context, given Command) (CommandResult, error) {
	if len(given.Argv) > 0 {
		if err := given.check(); err != nil {
			given.DropNetwork()
			return CommandResult{}, err
		}
		s.pool.recordInterpreter(s.conn.spec, given.Argv[0])
		s.relay.use(given.Job)
	}
	s.commands++
	c := &command{Command: given, session: s, number: s.commands}
	c.ctx, c.cancel = context.WithCancelCause(caller)
	defer c.cancel(errFinished)
	// The end of c.ctx asks the init to kill the command. If that takes too long, lastResort ends,
	// which kills the container.
	lastResort, giveUp := context.WithCancelCause(context.WithoutCancel(caller))
	defer giveUp(errFinished)
	defer context.AfterFunc(c.ctx, func() {
		timer := time.AfterFunc(interruptTimeout, func() { giveUp(context.Cause(c.ctx)) })
		context.AfterFunc(lastResort, func() { timer.Stop() })
		s.interrupt(lastResort, c.number)
	})()

	result, err := s.conn.run(lastResort, c.job(), c, s.conn.close)
	if err != nil || result.ChangesLost || result.OutputLost {
		s.Close()
	}
	workspace := &s.conn.workspace
	workspace.removed = slices.Concat(workspace.removed, given.Remove, result.Deleted)
	c.result.Result = result
	c.result.Warm, s.warm = s.warm, true
	if err == nil {
		err = context.Cause(c.ctx)
	}
	return c.result, err
}

// command is a Command in progress.
type command struct {
	Command
	session *Session
	number  int64
	// ctx ends when the command is to be interrupted.
	ctx    context.Context
	cancel context.CancelCauseFunc
	result CommandResult
}

// job returns the command's job, in a form whose failures interrupt the command and spare the container.
func (c *command) job() Job {
	job, workspace := c.Job, &c.session.conn.workspace
	// After one of the caller's functions fails, none is called again, and the rest is read and dropped.
	var failed atomic.Bool
	attempt := func(do func() error) {
		if failed.Load() {
			return
		}
		if err := do(); err != nil {
			failed.Store(true)
			c.cancel(err)
		}
	}
	spare := func(to io.Writer) io.Writer {
		return iofunc.Writer(func(p []byte) (int, error) {
			if to != nil {
				attempt(func() (err error) { _, err = to.Write(p); return err })
			}
			return len(p), nil
		})
	}
	job.Stdout, job.Stderr = spare(c.Stdout), spare(c.Stderr)
	job.Changed = workspace.watch(func(entry filetree.Entry, content io.Reader) error {
		if c.ctx.Err() == nil {
			attempt(func() error { return c.Changed(entry, content) })
		}
		return nil
	})
	if c.Inputs != nil {
		job.Inputs = func(visit filetree.Visit) error { return c.Inputs(workspace.watch(visit)) }
	}
	if c.Stdin != nil {
		job.Stdin = iofunc.Reader(func(p []byte) (int, error) {
			n, err := c.Stdin.Read(p)
			if err == nil || err == io.EOF {
				return n, err
			}
			// The script must not see an end of its input until it has been killed.
			c.cancel(err)
			c.session.interrupt(context.Background(), c.number)
			return n, io.EOF
		})
	}
	return job
}

// amend makes an order to start into a command's. One that has been cancelled by now runs nothing.
func (c *command) amend(start *protocol.Start) {
	start.Command = c.number
	if c.ctx.Err() != nil {
		start.Argv, start.Stdin = nil, false
	}
}

// receive reads the changes outside the workspace, and the state.
func (c *command) receive() error {
	s := c.session
	var outside Result
	changed := s.files.watch(c.FilesChanged)
	err := receiveChanges(s.conn.mux.Control, s.conn.spec.Disk, func(entry filetree.Entry, content io.Reader) error {
		if top, rest, _ := strings.Cut(entry.Path, "/"); rest == "" || !isSessionDir("/"+top) {
			return errors.Join(protocol.ErrProtocol, errors.New("a session's file lies outside its folders"))
		}
		return changed(entry, content)
	}, &outside)
	if err != nil {
		return err
	}
	c.result.FilesDeleted, s.files.removed = outside.Deleted, append(s.files.removed, outside.Deleted...)
	if slices.ContainsFunc(outside.Deleted, func(name string) bool { return strings.HasPrefix("/"+name, SkillsDir) }) {
		s.forgetSkills()
	}
	state, err := protocol.Expect[*protocol.State](s.conn.mux.Control)
	c.result.State = checkedState(state)
	return err
}

func isSessionDir(dir string) bool { return dir == SkillsDir || dir == protocol.TempDir }
