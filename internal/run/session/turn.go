package session

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/sandbox/protocol"
	"github.com/skilld/skilld/internal/store/workspace"
)

// useGranularity is how far a record's time of last use may lag, so that most commands need not write it.
const useGranularity = time.Minute

// Turn is the sole right to run a command in a session. Its holder calls Acquire, Run and Finish,
// or none of them, and then End.
type Turn struct {
	m      *Manager
	record record
	// saved is the record as the database has it.
	saved  record
	rules  *policy.Tenant
	unlock func()
	// live is nil while the session has no container.
	live   *live
	report Report
}

// Report is what a command leaves of its session.
type Report struct {
	Started         bool
	Processes, Lost []sandbox.Process
	LostReason      string
	// Written names some of the files that the command wrote outside the workspace.
	Written []string
	// NotKept says why those were not stored, if they were not.
	NotKept error
}

// Workspace returns the stored name of the session's workspace.
func (t *Turn) Workspace() string { return t.record.workspace }

// Key names the session, and differs from that of any earlier one with the same name.
func (t *Turn) Key() string {
	return fmt.Sprintf("%q %q %d", t.record.tenant, t.record.name, t.record.created.UnixNano())
}

// Container returns the session's container, or nil. Unless it has processes, it may be gone at any time.
func (t *Turn) Container() *sandbox.Session {
	if t.live == nil || !t.live.container.Alive() {
		return nil
	}
	return t.live.container
}

// processes returns what runs, as far as the last command or checkpoint saw.
func (t *Turn) processes() []sandbox.Process {
	if t.Container() == nil {
		return nil
	}
	return t.record.processes
}

// HasProcesses reports whether a new container would cost any.
func (t *Turn) HasProcesses() bool { return len(t.processes()) > 0 }

// HoldsMemory reports whether the container's memory is counted in the queue already.
func (t *Turn) HoldsMemory() (holds bool) {
	t.m.locked(func() { holds = t.live != nil && t.live.releaseMemory != nil })
	return holds
}

// Files returns the session's files outside the workspace, as last committed.
func (t *Turn) Files(ctx context.Context) (workspace.Snapshot, error) {
	return t.m.parts.Workspaces.Snapshot(ctx, t.record.tenant, workspace.SessionFiles(t.record.name))
}

// Acquire returns the session's container, or if it has none, a new one of a spec.
func (t *Turn) Acquire(ctx context.Context, spec sandbox.Spec, preparedKey string) (*sandbox.Session, error) {
	m := t.m
	if t.live != nil {
		if m.unwatch(t.live); !t.HasProcesses() {
			t.live.cpu = cpuUse{}
		}
		if t.live.container.Unpark() {
			return t.live.container, nil
		}
		t.drop("the session's container was lost")
	}
	reserved, err := m.parts.Pool.Take(ctx, spec, preparedKey)
	if err != nil {
		return nil, err
	}
	container, err := reserved.KeepForSession(ctx)
	if err != nil {
		return nil, err
	}
	// Once the membership is lost, another replica may take the session, so its processes must end here.
	release, err := m.parts.Replicas.Claim(ctx, t.record.resource(), container.Close)
	if err != nil {
		container.Close()
		return nil, fault.New(fault.StoreUnavailable, "this replica has lost the session: try again").Because(err)
	}
	l := &live{id: t.record.id, container: container, used: time.Now()}
	t.live = l
	m.locked(func() { m.live[l.id] = l })
	m.workers.Go(func() {
		<-container.Ended()
		m.forget(l)
		release()
	})
	return container, nil
}

// Run runs a command on a revision of the workspace, and commits what it did outside the workspace.
// That is kept even if the command is cancelled, since other processes depend on it.
func (t *Turn) Run(ctx context.Context, command sandbox.Command, revision string) (sandbox.Result, error) {
	m, l, lasting := t.m, t.live, context.WithoutCancel(ctx)
	name := workspace.SessionFiles(t.record.name)
	files, err := t.Files(lasting)
	if err != nil {
		command.DropNetwork()
		return sandbox.Result{}, err
	}
	defer files.Release()
	// Most commands change none of these files, and the turn keeps other commands from them.
	var writer *workspace.Writer
	begin := sync.OnceValue(func() bool {
		writer, t.report.NotKept = m.parts.Workspaces.Begin(lasting, t.record.tenant, name, t.limits())
		return writer != nil
	})
	defer func() {
		if writer != nil {
			writer.End()
		}
	}()

	changes, beforeStart := 0, command.BeforeStart
	command.Files = files.Tree
	command.FilesChanged = func(entry filetree.Entry, content io.Reader) error {
		changes++
		if t.noteWritten(entry); begin() {
			_ = writer.Add(entry, content) // Commit reports the error
		}
		return nil
	}
	command.BeforeStart = func() {
		m.locked(func() { l.running, l.revision = true, revision })
		if beforeStart != nil {
			beforeStart()
		}
	}
	ended, err := l.container.Run(ctx, command)
	if !l.container.Alive() {
		return ended.Result, err
	}
	if t.observe(ended.State); len(command.Argv) > 0 {
		l.cpu.counted += ended.CPUTime // the command had a slot for that
	}
	if changes+len(ended.FilesDeleted) == 0 || !begin() {
		return ended.Result, err
	}
	if _, t.report.NotKept = writer.Commit(lasting, ended.FilesDeleted); t.report.NotKept == nil {
		if next, err := t.Files(lasting); err == nil {
			l.container.Committed(nil, &next.Tree.Manifest)
			next.Release()
		}
	}
	return ended.Result, err
}

func (t *Turn) limits() workspace.Limits {
	return workspace.Limits{Workspace: t.rules.Workspace.Quota, Tenant: t.rules.Storage}
}

func (t *Turn) noteWritten(entry filetree.Entry) {
	name := "/" + entry.Path
	if entry.Kind != filetree.File || len(t.report.Written) == protocol.MaxOutside || protocol.IsIncidental(name) {
		return
	}
	for parent := range filetree.Parents(entry.Path) {
		if protocol.IsIncidental("/" + parent) {
			return
		}
	}
	t.report.Written = append(t.report.Written, name)
}

// Finish settles the container after Run, while the command still has its slot. The snapshot is the
// workspace's if the command's changes were committed, and otherwise nil.
func (t *Turn) Finish(committed *workspace.Snapshot) {
	t.m.locked(func() { t.live.used = time.Now() })
	t.settle(committed)
}

// Report returns what the command's result should say. No later result names the same losses.
func (t *Turn) Report() *Report {
	report := t.report
	report.Processes, report.Lost, report.LostReason = t.record.processes, t.record.lost, t.record.lostReason
	t.record.lost, t.record.lostReason = nil, ""
	return &report
}

// End gives the turn to the next command.
func (t *Turn) End() {
	t.save()
	t.unlock()
}

// noteUse moves the record's time of last use on, unless it is recent enough.
func (t *Turn) noteUse(at time.Time) {
	if at.Sub(t.record.used) >= min(useGranularity, t.rules.Sessions.IdleExpiry/10) {
		t.record.used = at
	}
}

// save writes the record if it has changed. It holds no file, so a failure costs only a later message.
func (t *Turn) save() {
	now, before := t.record, t.saved
	if now.used.Equal(before.used) && slices.Equal(now.processes, before.processes) && slices.Equal(now.lost, before.lost) {
		return
	}
	if err := t.m.update(context.Background(), now); err != nil {
		t.m.parts.Log.Warn("a session's record is out of date", zap.String("tenant", now.tenant), zap.Error(err))
	}
	t.saved = now
}
