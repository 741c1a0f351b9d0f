package session

import (
	"context"
	"time"

	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/replica"
	"github.com/skilld/skilld/internal/sandbox"
)

// Among replicas, one at a time has a session: the one where it has a container or a call. Whoever
// calls the Manager for a session must have claimed its target. Stop and List need no claim.

// handOverInterval is how soon a draining replica sees that a session has got a container.
const handOverInterval = 50 * time.Millisecond

// TargetOf returns what routes a call to the replica that has a session.
func TargetOf(caller auth.Identity, name string, isCommand bool) (replica.Target, error) {
	session, err := idOf(caller, name)
	return replica.Target{Resource: session.resource(), Prolongs: isCommand}, err
}

func (i id) resource() string { return "session/" + i.tenant + "/" + i.name }

// activity is what only the replica that has a session knows of it.
type activity struct {
	Running bool `json:"running"`
	// Used is zero if the session has no container.
	Used      time.Time         `json:"used"`
	Processes []sandbox.Process `json:"processes"`
}

type stopRequest struct {
	Tenant string `json:"tenant"`
	Name   string `json:"name"`
}

const (
	// activityTopic asks for a tenant's active sessions, by their stored names.
	activityTopic replica.Topic[string, map[string]activity] = "session-activity"
	stopTopic     replica.Topic[stopRequest, struct{}]       = "stop-session"
)

func (m *Manager) servePeers() {
	activityTopic.Serve(m.parts.Replicas, func(_ context.Context, tenant string) (map[string]activity, error) {
		return m.ownActivity(tenant), nil
	})
	stopTopic.Serve(m.parts.Replicas, func(ctx context.Context, request stopRequest) (struct{}, error) {
		return struct{}{}, m.stopHere(ctx, id{request.Tenant, request.Name})
	})
}

func (m *Manager) ownActivity(tenant string) map[string]activity {
	m.mu.Lock()
	defer m.mu.Unlock()
	active := map[string]activity{}
	for session := range m.commands {
		if session.tenant == tenant {
			active[session.name] = activity{Running: true}
		}
	}
	for session, l := range m.live {
		if session.tenant == tenant && l.container.Alive() {
			active[session.name] = activity{active[session.name].Running, l.used, l.state.Processes}
		}
	}
	return active
}

// activity returns that of all replicas. The sessions of one that does not answer look idle.
func (m *Manager) activity(ctx context.Context, tenant string) map[string]activity {
	active := m.ownActivity(tenant)
	for _, response := range activityTopic.Survey(ctx, m.parts.Replicas, tenant) {
		for name, theirs := range response.Answer {
			active[name] = theirs
		}
	}
	return active
}

// stop has the replica that has a session stop it.
func (m *Manager) stop(ctx context.Context, session id) error {
	target := replica.Target{Resource: session.resource()}
	release, err := m.parts.Replicas.Route(ctx, target, func(peer *replica.Peer) error {
		_, err := stopTopic.Ask(ctx, peer, target, stopRequest{session.tenant, session.name})
		return err
	})
	if release == nil {
		return err
	}
	defer release()
	return m.stopHere(ctx, session)
}

// Live returns how many sessions have a container here.
func (m *Manager) Live() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.live)
}

// HandOver stores each session's files and removes its container, after the commands that it has now.
// Another replica can then take it. It goes on with later containers until ctx ends.
func (m *Manager) HandOver(ctx context.Context) {
	for done := false; !done; done = wait.Within(handOverInterval, ctx.Done()) {
		m.locked(func() {
			for session, l := range m.live {
				if l.leaving {
					continue
				}
				l.leaving = true
				m.workers.Go(func() {
					m.withTurn(ctx, session, func(t *Turn) {
						l.reading.Lock()
						defer l.reading.Unlock()
						t.Retire(ctx, "the replica that had the session was stopped")
					})
					m.locked(func() { l.leaving = false })
				})
			}
		})
	}
}
