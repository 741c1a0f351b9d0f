// Package session owns sessions: a workspace, the files outside it such as /tmp and HOME, and the
// processes that commands left running.
//
// All files are committed after each command, so a session with no process needs no container. Its
// container waits in the pool, which removes it when it is idle or in the way, and the next command
// gets a new one. Only a session with processes holds memory in the queue.
//
// manager.go lists, stops and expires sessions, whose rows records.go keeps. enter.go waits for a
// session's turn, turn.go is one command's use of that, and settle.go decides what becomes of the
// container afterwards. Between commands, background.go watches the processes, meter.go charges for
// their CPU, and checkpoint.go commits their files. access.go reads files and forwards ports.
// replicas.go has what several daemons need in order to share sessions.
package session

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/replica"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/internal/store/workspace"
)

const (
	maxWaiters = 128
	maxWait    = 15 * time.Minute
	// closeTimeout bounds the saving of the background processes' last changes when the daemon stops.
	closeTimeout = 20 * time.Second
)

// Parts are what a Manager works with. All but Replicas are required.
type Parts struct {
	// Policy is asked at each use, so that a reload applies.
	Policy     func() *policy.Policy
	Queue      *admission.Queue
	Pool       *sandbox.Pool
	Folder     *database.Folder
	Workspaces *workspace.Store
	Replicas   *replica.Group
	Log        *zap.Logger
}

// Manager holds every tenant's sessions. It is safe for concurrent use.
type Manager struct {
	parts   Parts
	workers sync.WaitGroup

	// mu guards the maps, and the fields of each live session.
	mu   sync.Mutex
	live map[id]*live
	// commands has the requests that have a session's turn or wait for it.
	commands map[id][]*Request
	closed   bool
}

// id names a session. The name is a workspace.StoredName.
type id struct{ tenant, name string }

// live is a session that has a container.
type live struct {
	id
	container *sandbox.Session
	// state is as the last command or checkpoint found it.
	state sandbox.State
	// revision is that of the workspace in the container, or empty if it holds uncommitted changes.
	revision string
	// running means that a command has the container and has been given its files.
	running bool
	// used is when a caller last did anything, and forwards counts its open connections.
	used     time.Time
	forwards int
	// leaving means that HandOver waits for the session's turn.
	leaving bool
	// reading is read-locked by each read of the container's files, which a hand-over must not cut short.
	reading sync.RWMutex

	// These are set while there are processes.
	releaseMemory func()
	stopWatching  func()
	// cpu needs no lock: it is the meter's, or while there is none, that of whoever has the turn.
	cpu cpuUse
	// endReason says why skilld has killed the processes, until that is recorded.
	endReason string
	// notKept says why a checkpoint dropped changes, until a result has said so.
	notKept error
}

// New returns a manager, which must be closed before the pool.
func New(parts Parts) *Manager {
	m := &Manager{parts: parts, live: map[id]*live{}, commands: map[id][]*Request{}}
	m.servePeers()
	return m
}

func idOf(caller auth.Identity, name string) (id, error) {
	stored, err := workspace.StoredName(caller.User, name)
	if err != nil {
		return id{}, fault.New(fault.InvalidArgument,
			`session name %.140q is not allowed: use 1 to 128 letters, digits, ".", "_" and "-"`, name)
	}
	return id{caller.Tenant, stored}, nil
}

// user returns the end user whose session it is, or nothing.
func (i id) user() string {
	user, _, _ := workspace.SplitName(i.name)
	return user
}

// liveOf returns a session's container and its state, or nil.
func (m *Manager) liveOf(session id) *live {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.live[session]
}

// locked calls change with m.mu held.
func (m *Manager) locked(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

// Info describes a session.
type Info struct {
	// Key is what sessions are ordered by.
	Key                   string
	User, Name, Workspace string
	Created, Used         time.Time
	// Running means that a command has its turn or waits for it.
	Running   bool
	Processes []sandbox.Process
}

// List returns the sessions that a caller may see, by their stored names.
func (m *Manager) List(ctx context.Context, caller auth.Identity) (infos []Info, err error) {
	records, err := m.records(ctx, `WHERE tenant = ? ORDER BY name`, caller.Tenant)
	if len(records) == 0 {
		return nil, err
	}
	active := m.activity(ctx, caller.Tenant)
	for _, found := range records {
		user, name, _ := workspace.SplitName(found.name)
		info := Info{
			Key: found.name, User: user, Name: name, Workspace: workspace.ShortName(found.workspace),
			Created: found.created, Used: found.used, Running: active[found.name].Running,
		}
		if now := active[found.name]; !now.Used.IsZero() {
			info.Used, info.Processes = now.Used, now.Processes
		}
		if (caller.User == "" || caller.User == user) && (info.Running || !m.expired(found, info.Processes)) {
			infos = append(infos, info)
		}
	}
	return infos, err
}

// Stop ends a session and its commands, those that wait too, and returns the name of its workspace, which stays.
func (m *Manager) Stop(ctx context.Context, caller auth.Identity, name string) (string, error) {
	found, err := m.find(caller, name)
	if err != nil {
		return "", err
	}
	return workspace.ShortName(found.workspace), m.stop(ctx, found.id)
}

// stopHere stops a session that this replica has.
func (m *Manager) stopHere(ctx context.Context, session id) error {
	m.locked(func() {
		for _, command := range m.commands[session] {
			command.Cancel(fault.New(fault.Cancelled, "the session was stopped"))
		}
	})
	unlock, err := m.lock(ctx, session, database.AnyWaiters)
	if err != nil {
		return err
	}
	defer unlock()
	return m.remove(ctx, session)
}

// remove ends a session whose turn the caller has. What its processes wrote in the workspace is kept.
func (m *Manager) remove(ctx context.Context, session id) error {
	found, exists, err := m.read(session)
	if err != nil || !exists {
		return err
	}
	m.turnOf(found).Retire(ctx, "the session was stopped")
	// The files go first, so that a crash cannot leave them to a later session of that name.
	err = m.parts.Workspaces.Remove(ctx, session.tenant, workspace.SessionFiles(session.name))
	if err != nil && !errors.Is(err, fault.WorkspaceNotFound) {
		return err
	}
	return m.delete(ctx, session)
}

// expired reports whether a session has outlived its tenant's rules. A tenant that left the
// configuration may be back, so its sessions stay.
func (m *Manager) expired(session record, processes []sandbox.Process) bool {
	tenant, err := m.parts.Policy().Tenant(session.tenant)
	if err != nil {
		return false
	}
	idle := len(processes) == 0 && time.Since(session.used) > tenant.Sessions.IdleExpiry
	return idle || time.Since(session.created) > tenant.Sessions.Lifetime
}

// Expire removes the sessions that are past their lifetime or were idle too long.
func (m *Manager) Expire(ctx context.Context) error { return m.expire(ctx, "") }

func (m *Manager) expire(ctx context.Context, where string, args ...any) error {
	records, err := m.records(ctx, where, args...)
	for i := 0; i < len(records) && err == nil; i++ {
		if !m.expired(records[i], nil) {
			continue
		}
		// Only the replica that has a session knows whether its processes still run.
		release, elsewhere := m.parts.Replicas.Accept(ctx, replica.Target{Resource: records[i].resource()})
		if elsewhere != nil {
			continue
		}
		unlock, busy := m.lock(ctx, records[i].id, 0)
		if busy == nil {
			_, _, err = m.readUnexpired(ctx, records[i].id)
			unlock()
		}
		release()
	}
	if err != nil {
		return fmt.Errorf("expire sessions: %w", err)
	}
	return nil
}

// readUnexpired reads the record of a session whose turn the caller has, and removes it if it has expired.
func (m *Manager) readUnexpired(ctx context.Context, session id) (found record, exists bool, err error) {
	if found, exists, err = m.read(session); exists && m.expired(found, m.turnOf(found).processes()) {
		return record{}, false, m.remove(ctx, session)
	}
	return found, exists, err
}

// Close ends every process, and keeps the files that they wrote. No command may be in progress.
func (m *Manager) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	m.locked(func() {
		m.closed = true
		for session := range m.live {
			m.workers.Go(func() {
				m.withTurn(ctx, session, func(t *Turn) { t.Retire(ctx, "the daemon was restarted") })
				if l := m.liveOf(session); l != nil {
					l.container.Close()
				}
			})
		}
	})
	m.workers.Wait()
}
