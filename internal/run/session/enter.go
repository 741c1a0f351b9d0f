package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/internal/store/workspace"
)

// Request names the session that a command is for.
type Request struct {
	Caller auth.Identity
	Name   string
	// Workspace, if set, is the stored name of the workspace that the session must have.
	Workspace string
	// Cancel ends the command, should the session be stopped.
	Cancel context.CancelCauseFunc
}

// Enter waits for a session's turn, and starts the session if there is none of that name.
func (m *Manager) Enter(ctx context.Context, request Request) (*Turn, error) {
	session, err := idOf(request.Caller, request.Name)
	if err != nil {
		return nil, err
	}
	leave := m.addCommand(session, &request)
	unlock, err := m.lock(ctx, session, maxWaiters)
	if err != nil {
		leave()
		return nil, err
	}
	end := func() {
		leave()
		unlock()
	}
	found, started, err := m.findOrStart(ctx, session, request.Workspace)
	if err != nil {
		end()
		return nil, err
	}
	t := m.turnOf(found)
	t.unlock, t.report.Started = end, started
	t.noteUse(time.Now())
	return t, nil
}

// addCommand lists a request among its session's commands, until leave is called.
func (m *Manager) addCommand(session id, request *Request) (leave func()) {
	m.locked(func() { m.commands[session] = append(m.commands[session], request) })
	return func() {
		m.locked(func() {
			others := slices.DeleteFunc(m.commands[session], func(other *Request) bool { return other == request })
			if m.commands[session] = others; len(others) == 0 {
				delete(m.commands, session)
			}
		})
	}
}

func (m *Manager) findOrStart(ctx context.Context, session id, wanted string) (_ record, started bool, err error) {
	found, exists, err := m.readUnexpired(ctx, session)
	switch {
	case err != nil:
		return found, false, err
	case exists && wanted != "" && wanted != found.workspace:
		return found, false, fault.New(fault.InvalidArgument,
			"session %q works in workspace %q: leave the workspace out, or use another session",
			workspace.ShortName(session.name), workspace.ShortName(found.workspace))
	case exists:
		return found, false, nil
	}
	tenant, err := m.parts.Policy().Tenant(session.tenant)
	if err != nil {
		return found, false, err
	}
	now := time.Now()
	found = record{id: session, workspace: cmp.Or(wanted, session.name), created: now, used: now}
	if err = m.create(ctx, found, tenant.Sessions.Count); errors.Is(err, fault.QuotaExceeded) {
		if err = m.expire(ctx, `WHERE tenant = ?`, session.tenant); err == nil {
			err = m.create(ctx, found, tenant.Sessions.Count)
		}
	}
	return found, true, err
}

// turnOf returns the turn of a session whose lock the caller has.
func (m *Manager) turnOf(found record) *Turn {
	t := &Turn{m: m, record: found, saved: found, live: m.liveOf(found.id)}
	var err error
	if t.rules, err = m.parts.Policy().Tenant(found.tenant); err != nil {
		t.rules = &policy.Tenant{} // it has left the configuration, and may keep nothing more
	}
	if t.Container() == nil {
		t.lose(found.processes, "the session's container was lost, as when memory runs out or the daemon is killed")
		t.live, t.record.processes = nil, nil
	}
	return t
}

// withTurn calls use with a session's turn, if the session is still there once that comes.
func (m *Manager) withTurn(ctx context.Context, session id, use func(*Turn)) {
	// After a lost membership, the session may be another replica's.
	release, err := m.parts.Replicas.Claim(ctx, session.resource(), func() {})
	if err != nil {
		return
	}
	defer release()
	unlock, err := m.lock(ctx, session, maxWaiters)
	if err != nil {
		return
	}
	defer unlock()
	if found, exists, _ := m.read(session); exists {
		t := m.turnOf(found)
		use(t)
		t.save()
	}
}

// lock waits for a session's turn, in order of arrival.
func (m *Manager) lock(ctx context.Context, session id, waiters int) (unlock func(), err error) {
	name := workspace.ShortName(session.name)
	ctx, cancel := context.WithTimeoutCause(ctx, maxWait, fault.New(fault.QueueTimeout,
		"other commands kept session %q busy: try again later, or use another session", name).Retry(time.Second))
	defer cancel()
	unlock, err = m.parts.Folder.Leases.Lock(ctx, session.resource(), waiters)
	if errors.Is(err, database.ErrContended) {
		return nil, fault.New(fault.QueueFull,
			"%d commands already wait for session %q: try again later", waiters, name).Retry(time.Second)
	}
	return unlock, err
}
