package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// grace is how long after the deadline the init may take to report, and how
// long after the script's end its output may take to be read.
const grace = 2 * time.Second

var (
	errOverdue  = errors.New("the container did not answer in time")
	errFinished = errors.New("the run has finished")
)

// run is one job on its way through a container.
type run struct {
	*initConn
	job Job
	// abort ends the run from any goroutine. The first cause counts.
	abort context.CancelCauseFunc
	// watchdog aborts the run if the current phase takes too long.
	watchdog *time.Timer
	output   *output
	// command is nil outside a session.
	command *command

	// began is when the copying of files began.
	began time.Time
	// started is when the script may have started; before that it is zero.
	started time.Time
	// exited and collected say that the init has reported the script's exit, and all its changes.
	exited, collected bool
	result            Result
}

func (job Job) check() error {
	hasNUL := func(text string) bool { return strings.ContainsRune(text, 0) }
	hasSkill := job.SkillDir != "" || len(job.Skill.Manifest) > 0
	validSkillDir := path.Dir(job.SkillDir) == SkillsDir && path.Clean(job.SkillDir) == job.SkillDir
	switch {
	case slices.ContainsFunc(job.Argv, hasNUL) || slices.ContainsFunc(job.Env, hasNUL):
		return fault.New(fault.InvalidArgument,
			"an argument or environment variable holds a NUL byte: send such data as stdin or a file")
	case len(job.Argv) == 0 || job.Timeout <= 0:
		return errors.New("a job needs a command and a time-out")
	case hasSkill && !validSkillDir:
		return fmt.Errorf("the skill's folder %q is not directly beneath %s", job.SkillDir, SkillsDir)
	}
	return nil
}

// run carries out a job. If the run is cut short, it calls kill at once from another goroutine,
// since Job.Inputs or Job.Changed may be blocking this one.
func (c *initConn) run(caller context.Context, job Job, command *command, kill func()) (Result, error) {
	ctx, abort := context.WithCancelCause(caller)
	defer abort(errFinished)
	defer context.AfterFunc(ctx, kill)()
	r := &run{initConn: c, job: job, command: command, abort: abort, began: time.Now()}
	r.watchdog = time.AfterFunc(copyTimeout, func() { abort(errOverdue) })
	defer r.watchdog.Stop()

	err := r.send()
	// These start while the job is on its way. The multiplexer keeps what comes sooner.
	r.output = startOutput(c.mux, job, abort)
	defer r.output.abandon()
	var relay *relay
	if command == nil && job.Network != nil {
		relay = startRelay(ctx, c, job)
		defer relay.stop()
	}
	if err == nil {
		err = r.receive(ctx)
	}
	// Whatever has arrived can still be read, and the readers then see the end.
	if err == nil && command != nil {
		c.mux.RenewStdio()
	} else {
		c.mux.Stop()
	}
	if err == nil {
		if relay != nil {
			relay.drain()
		}
	} else if cause := context.Cause(ctx); cause != nil {
		err = cause
	} else {
		r.watchdog.Reset(grace)
	}
	delivered := r.output.wait(ctx)
	if cause := context.Cause(ctx); err == nil && !errors.Is(cause, errOverdue) {
		err = cause
	}
	r.result.OutputLost = !delivered
	if err != nil {
		return r.explain(caller, err)
	}
	return r.result, nil
}

// sendFiles puts the skill and the working folder in place.
func (r *run) sendFiles() (err error) {
	job := r.job
	switch {
	case r.command != nil:
		err = r.command.sendFiles()
	case job.SkillDir != "":
		err = r.place(job.skillRoot(), nil, job.Skill.Walk)
	}
	if err != nil {
		return err
	}
	if err := r.update(&r.workspace, job.Workspace); err != nil || job.Inputs == nil && len(job.Remove) == 0 {
		return err
	}
	return r.place(WorkspaceDir, job.Remove, job.Inputs)
}

// send writes the job's files, and then the order to start the script.
func (r *run) send() error {
	job := r.job
	if err := r.sendFiles(); err != nil {
		return err
	}
	if err := r.mux.Err(); err != nil {
		return err
	}
	if job.BeforeStart != nil {
		job.BeforeStart()
	}
	r.started = time.Now()
	start := &protocol.Start{
		Argv:         job.Argv,
		Env:          job.Env,
		PathPrefix:   job.PathPrefix,
		Dir:          job.Dir,
		Timeout:      job.Timeout,
		Stdin:        job.Stdin != nil,
		Network:      job.Network != nil,
		Collect:      job.Changed != nil,
		CollectBytes: r.spec.Disk,
		Links:        job.links(),
		Authority:    job.Authority,
	}
	if r.command != nil {
		r.command.amend(start)
	}
	err := protocol.Send(r.control, start)
	if errors.Is(err, protocol.ErrTooLarge) {
		return fault.New(fault.TooLarge,
			"the arguments and variables total more than %d MiB: send large data as stdin or a file",
			protocol.MaxFromDaemon>>20)
	}
	if err := errors.Join(err, r.control.Flush()); err != nil {
		return err
	}
	r.watchdog.Reset(job.Timeout + grace)
	if start.Stdin {
		// Nothing can wait for this goroutine, since nothing can interrupt a Read.
		go r.feedStdin(r.mux.Stdin)
	}
	return nil
}

// feedStdin copies Job.Stdin to the script. A failed read ends the run, or the script would take
// part of its input for the whole.
func (r *run) feedStdin(stdin *protocol.Stream) {
	protocol.Pump(stdin, iofunc.Reader(func(p []byte) (int, error) {
		n, err := r.job.Stdin.Read(p)
		if err != nil && err != io.EOF {
			r.abort(fmt.Errorf("read stdin: %w", err))
		}
		return n, err
	}))
}

// receive reads the init's report: the script's exit, the changed files, and the end of the output.
func (r *run) receive(ctx context.Context) error {
	message, err := protocol.Receive(r.mux.Control, protocol.MaxFromInit)
	if err != nil {
		return err
	}
	switch message := message.(type) {
	case *protocol.Exit:
		r.record(message)
	case *protocol.Refused:
		if message.NoSpace {
			return r.noSpace(fmt.Sprintf("%q", message.Why))
		}
		return fmt.Errorf("the container refused the run: %q", message.Why)
	default:
		return protocol.Unexpected(message)
	}

	r.watchdog.Reset(copyTimeout)
	if err := receiveChanges(r.mux.Control, r.spec.Disk, r.changeVisitor(ctx), &r.result); err != nil {
		return err
	}
	if r.command != nil {
		if err := r.command.receive(); err != nil {
			return err
		}
	}
	r.collected = true
	r.watchdog.Reset(r.timeForOutput())
	_, err = protocol.Expect[*protocol.Done](r.mux.Control)
	return err
}

// timeForOutput is how much longer the job's writers may block.
func (r *run) timeForOutput() time.Duration {
	return max(0, time.Until(r.started.Add(r.job.Timeout))) + grace
}

// changeVisitor returns Job.Changed. With Job.OutputFirst, its first call waits for the output.
func (r *run) changeVisitor(ctx context.Context) filetree.Visit {
	if !r.job.OutputFirst || r.job.Changed == nil {
		return r.job.Changed
	}
	awaitOutput := sync.OnceValue(func() error {
		r.watchdog.Reset(r.timeForOutput())
		if !r.output.wait(ctx) || ctx.Err() != nil {
			r.result.ChangesLost = true
			return context.Cause(ctx)
		}
		r.watchdog.Reset(copyTimeout)
		return nil
	})
	return func(entry filetree.Entry, content io.Reader) error {
		if err := awaitOutput(); err != nil {
			return err
		}
		return r.job.Changed(entry, content)
	}
}

// record makes the result from the init's report of the script's exit.
func (r *run) record(exit *protocol.Exit) {
	r.exited = true
	total := time.Since(r.began)
	r.result = Result{
		Outcome:    Exited,
		ExitCode:   int(exit.Code),
		StartError: strings.ToValidUTF8(exit.StartError, "?"),
		CPUTime:    exit.CPUTime,
		PeakMemory: exit.PeakMemory,
		Execute:    min(exit.Elapsed, total),
	}
	for _, name := range exit.Unkept {
		r.result.Unkept = append(r.result.Unkept, strings.ToValidUTF8(name, "?"))
	}
	r.result.CopyIn = total - r.result.Execute
	if exit.Signal != 0 {
		r.result.killedBy(syscall.Signal(exit.Signal), Signaled)
	}
	switch {
	case exit.TimedOut:
		r.result.Outcome = TimedOut
	case exit.HitMemory && r.result.ExitCode != 0:
		r.result.Outcome = OutOfMemory
	}
	limits := map[Limit]bool{LimitDisk: exit.HitDisk, LimitMemory: exit.HitMemory, LimitPids: exit.HitPids}
	for limit, hit := range limits {
		if hit {
			r.result.LimitsHit = append(r.result.LimitsHit, limit)
		}
	}
	slices.Sort(r.result.LimitsHit)
}

func (r *Result) killedBy(signal syscall.Signal, outcome Outcome) {
	r.Outcome, r.ExitCode, r.Signal = outcome, 128+int(signal), signalName(int(signal))
}

// explain handles a run that was cut short. It returns a result if it can tell what became of the
// script, and otherwise an error.
func (r *run) explain(caller context.Context, err error) (Result, error) {
	overdue, broken := errors.Is(err, errOverdue), errors.Is(err, protocol.ErrClosed)
	switch {
	case caller.Err() != nil:
		return Result{}, context.Cause(caller)
	case !overdue && !broken && !errors.Is(err, protocol.ErrProtocol):
		return Result{}, err // from one of the job's own functions, or a refusal
	case r.started.IsZero() && overdue:
		return Result{}, fault.New(fault.DeadlineExceeded,
			"copying the run's files took more than %v: send less at a time", copyTimeout)
	case r.started.IsZero():
		return Result{}, lostBeforeStart(err)
	case overdue && (r.collected || r.result.ChangesLost):
		r.result.OutputLost = true
		return r.result, nil
	case overdue && !r.exited:
		return r.endedWithContainer(TimedOut), nil
	case broken:
		exit, waitErr := r.awaitExit(caller)
		if waitErr == nil && exit.OutOfMemory && exit.Code != 0 {
			r.result.LimitsHit, r.result.PeakMemory = []Limit{LimitMemory}, r.spec.Memory
			return r.endedWithContainer(OutOfMemory), nil
		}
		err = errors.Join(err, waitErr, fmt.Errorf("the init's exit: %+v", exit))
	}
	return Result{}, fault.New(fault.RunLost,
		"the container was lost after the script may have started: "+
			"check the container engine, and run the script again if that is safe").Because(err)
}

// endedWithContainer returns the result of a script that died with its container, and so lost its
// changes.
func (r *run) endedWithContainer(outcome Outcome) Result {
	if !r.exited {
		r.result.CopyIn, r.result.Execute = r.started.Sub(r.began), time.Since(r.started)
	}
	r.result.killedBy(syscall.SIGKILL, outcome)
	r.result.ChangesLost, r.result.Deleted, r.result.Skipped = true, nil, nil
	return r.result
}
