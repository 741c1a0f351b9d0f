package sandbox

import (
	"context"
	"errors"
	"io"
	"maps"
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

// Session is a container that serves one caller's jobs in turn, and keeps what they leave running.
// Between jobs it is parked in the pool. The methods in requests.go may be called at any time, and
// the others by one goroutine at a time.
type Session struct {
	pool  *Pool
	conn  *initConn
	relay *relay
	warm  bool
	// transfers counts the connections and reads in progress.
	transfers atomic.Int32

	commands int64
	files    mirror
	// skills has each skill's files by its folder, and lastSkill is the one that was placed last.
	skills    map[string]filetree.Manifest
	lastSkill skillVersion
	// streamed has the bytes of each set of dependencies that came over the stream.
	streamed map[filetree.Hash]int64
}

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

// KeepForSession ends the reservation, and returns its container. The caller must Close that.
func (r *Reservation) KeepForSession(ctx context.Context) (*Session, error) {
	if err := r.claim(ctx, nil); err != nil {
		return nil, err
	}
	r.conn.kept.Store(true)
	s := &Session{
		pool: r.pool, conn: r.conn, warm: r.warm, relay: startRelay(context.Background(), r.conn, Job{}),
		files: mirror{dir: protocol.SessionDir}, skills: map[string]filetree.Manifest{}, streamed: map[filetree.Hash]int64{},
	}
	r.pool.workers.Go(func() {
		<-s.Ended()
		s.relay.stop()
	})
	return s, nil
}

// Spec returns what the container was started as.
func (s *Session) Spec() Spec { return s.conn.spec }

// Ended is closed once the container is gone, for whatever cause.
func (s *Session) Ended() <-chan struct{} { return s.conn.mux.Done() }

// Alive reports whether the container is still there.
func (s *Session) Alive() bool { return s.conn.alive() }

// Park gives the container to the pool until Unpark. The pool may remove it, unless it is pinned.
func (s *Session) Park(pinned bool) {
	bytes := bytesInMemory(s.conn.workspace.held) + bytesInMemory(s.files.held) + s.streamedBytes()
	for _, skill := range s.skills {
		bytes += bytesInMemory(skill)
	}
	s.pool.park(s.conn, bytes, pinned)
}

// Unpark takes the container back, and reports whether it can serve a command. If not, it is closed.
func (s *Session) Unpark() bool {
	if s.pool.unpark(s.conn) && s.Alive() {
		return true
	}
	s.Close()
	return false
}

// Close removes the container, parked or not.
func (s *Session) Close() {
	s.conn.close()
	s.pool.unpark(s.conn)
	s.pool.release(s.conn)
}

func (s *Session) streamedBytes() (total int64) {
	for bytes := range maps.Values(s.streamed) {
		total += bytes
	}
	return total
}

// CostToStream returns the bytes that a command with these dependencies would have to be sent, and
// whether the container has room for them.
func (s *Session) CostToStream(ctx context.Context, dependencies *Dependencies) (bytes int64, fits bool, err error) {
	if _, has := s.streamed[dependencies.Digest]; has {
		return 0, true, nil
	}
	tree, release, err := dependencies.Tree(ctx)
	if err != nil {
		return 0, false, err
	}
	defer release()
	bytes = bytesInMemory(tree.Manifest)
	return bytes, s.streamedBytes()+bytes <= s.conn.spec.Disk*9/10, nil
}

// Committed records that the workspace and the session's files, as the last command left them, are
// now stored as these manifests. A nil one was not stored, so the next command undoes its changes.
func (s *Session) Committed(workspace, files *filetree.Manifest) {
	if workspace != nil {
		s.conn.workspace.reset(*workspace)
	}
	if files != nil {
		s.files.reset(*files)
	}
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

// sendFiles puts all but the working folder in place.
func (c *command) sendFiles() error {
	s := c.session
	for _, dependencies := range c.Streamed {
		if _, has := s.streamed[dependencies.Digest]; has {
			continue
		}
		tree, release, err := dependencies.Tree(context.WithoutCancel(c.ctx))
		if err != nil {
			return err
		}
		s.streamed[dependencies.Digest] = bytesInMemory(tree.Manifest)
		err = s.conn.place(dependencies.StreamedDir(), nil, tree.Walk)
		if release(); err != nil {
			return err
		}
	}
	if len(s.files.changed) > 0 {
		s.forgetSkills() // undoing a change may remove a file of theirs
	}
	if err := s.conn.update(&s.files, c.Files); err != nil || c.SkillDir == "" {
		return err
	}
	return c.sendSkill()
}

// skillVersion is a skill's content at one folder. The same content may be installed under two names.
type skillVersion struct {
	dir    string
	digest filetree.Hash
}

// forgetSkills has each skill sent whole at its next use. It keeps their paths, so that a later
// version can still remove them.
func (s *Session) forgetSkills() {
	s.lastSkill = skillVersion{}
	for _, files := range s.skills {
		for i := range files {
			files[i].Modified = -1
		}
	}
}

// sendSkill sends those of a skill's files that the container lacks, and removes its last version's.
// Skills of one repository may share files, which then are those of the skill that ran last.
func (c *command) sendSkill() error {
	s, prefix, version := c.session, c.skillRoot()[1:]+"/", skillVersion{c.SkillDir, c.SkillDigest}
	if version == s.lastSkill {
		return nil
	}
	files := slices.Clone(c.Skill.Manifest)
	for i := range files {
		files[i].Path = prefix + files[i].Path
	}
	isOwn := func(name string) bool { _, found := c.Files.Manifest.Find(name); return found }
	_, remove := filetree.Diff(s.skills[c.SkillDir], files)
	remove = slices.DeleteFunc(remove, func(name string) bool {
		return isOwn(name) || len(c.Files.Manifest.Under(name)) > 0
	})
	send := slices.DeleteFunc(slices.Clone(files), func(entry filetree.Entry) bool {
		placed, differs := false, entry.Kind == filetree.File && entry.Hash.IsZero()
		for _, other := range s.skills {
			if held, found := other.Find(entry.Path); found {
				placed, differs = true, differs || held != entry
			}
		}
		return placed && !differs || isOwn(entry.Path)
	})
	s.skills[c.SkillDir], s.lastSkill = files, version
	return s.conn.place(protocol.SessionDir, remove, filetree.Tree{
		Manifest: send,
		Open: func(entry filetree.Entry) (io.ReadCloser, error) {
			entry.Path = strings.TrimPrefix(entry.Path, prefix)
			return c.Skill.Open(entry)
		},
	}.Walk)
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
