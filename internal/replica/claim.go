package replica

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/wait"
)

const (
	// maxRouteWait bounds a call's wait for a replica that is handing its resource over, and
	// maxUnreachable that for one which does not answer. A dead one's membership ends sooner.
	maxRouteWait   = 15 * time.Minute
	maxUnreachable = 30 * time.Second
	// The pause between tries doubles from the one to the other.
	minRoutePause, maxRoutePause = 10 * time.Millisecond, 250 * time.Millisecond
	// maxOffers is how many peers a draining replica offers a call to, before it serves that itself.
	maxOffers = 3
)

// These errors mean that a peer has not begun a call, so it is safe to send again.
var (
	// ErrElsewhere means that a replica does not have a resource, and cannot or will not take it.
	ErrElsewhere = errors.New("another replica has it")
	// ErrUnreachable means that a peer did not answer.
	ErrUnreachable = errors.New("no answer")
)

func isUntaken(err error) bool { return errors.Is(err, ErrElsewhere) || errors.Is(err, ErrUnreachable) }

// Target is what a call is for.
type Target struct {
	// Resource names something that lives in one replica's memory at a time.
	Resource string `json:"resource"`
	// Prolongs marks a call that would keep the resource busy, such as a command in a session. A draining
	// replica refuses it, so that it goes to the resource's next holder.
	Prolongs bool `json:"prolongs,omitempty"`
}

// claim is this replica's hold on a resource. All who use the resource here share one claim.
type claim struct {
	users int
	// changing is set while the claim is being taken or released in the database, and is closed after.
	changing chan struct{}
	release  func()
	term     context.Context
}

// Claim keeps a resource at this replica until release is called, or returns ErrElsewhere. If the
// membership ends first, lost is called. Only the first of a resource's users asks the database.
func (g *Group) Claim(ctx context.Context, resource string, lost func()) (release func(), err error) {
	if g == nil {
		return func() {}, nil
	}
	c, _, err := g.take(ctx, resource)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(c.term, lost)
	return sync.OnceFunc(func() {
		stop()
		g.leave(resource, c)
	}), nil
}

// Has reports whether this replica has a resource now.
func (g *Group) Has(resource string) bool {
	if g == nil {
		return true
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	c := g.claims[resource]
	return c != nil && c.users > 0 && c.term.Err() == nil
}

// take adds a user to a resource's claim. With ErrElsewhere it returns the holder.
func (g *Group) take(ctx context.Context, resource string) (_ *claim, holder string, err error) {
	g.mu.Lock()
	for c := g.claims[resource]; c != nil && c.term.Err() == nil; c = g.claims[resource] {
		changing := c.changing
		if changing == nil {
			c.users++
			g.mu.Unlock()
			return c, "", nil
		}
		g.mu.Unlock()
		select {
		case <-changing:
		case <-ctx.Done():
			return nil, "", context.Cause(ctx)
		}
		g.mu.Lock()
	}
	c := &claim{changing: make(chan struct{}), term: g.Term()}
	g.claims[resource] = c
	g.mu.Unlock()

	holder, c.release, err = g.options.Leases.Claim(ctx, "home/"+resource)
	if err == nil && c.release == nil {
		err = ErrElsewhere
	}
	if err != nil {
		g.settle(resource, c, 0)
		return nil, holder, err
	}
	g.settle(resource, c, 1)
	return c, "", nil
}

// leave takes a user from a claim, and releases it after the last.
func (g *Group) leave(resource string, c *claim) {
	g.mu.Lock()
	c.users--
	last := c.users == 0
	if last {
		c.changing = make(chan struct{})
	}
	g.mu.Unlock()
	if last {
		c.release()
		g.settle(resource, c, 0)
	}
}

// settle finishes taking or releasing a claim: it sets the number of users, and wakes those who wait.
func (g *Group) settle(resource string, c *claim, users int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	close(c.changing)
	c.changing, c.users = nil, users
	if users == 0 && g.claims[resource] == c {
		delete(g.claims, resource)
	}
}

// Accept claims a resource for a call that this replica must either serve or refuse, such as one that a
// peer forwarded. It refuses with ErrElsewhere. A draining replica claims nothing new.
func (g *Group) Accept(ctx context.Context, target Target) (release func(), err error) {
	if g.Draining() && (target.Prolongs || !g.Has(target.Resource)) {
		return nil, ErrElsewhere
	}
	return g.Claim(ctx, target.Resource, func() {})
}

// Route finds the replica that is to serve a call. If that is this one, it returns a release to call
// afterwards. Otherwise release is nil, and the error is that of send.
//
// send makes the call on a peer. It returns ErrElsewhere or ErrUnreachable only if the peer cannot
// have begun it, and is then called again: when a dead holder's membership ends, its resources are free.
func (g *Group) Route(ctx context.Context, target Target, send func(*Peer) error) (release func(), err error) {
	// A call that a peer sent is never sent on again, so it cannot loop between replicas.
	if g == nil || ctx.Value(fromPeerKey{}) == target.Resource {
		return g.Claim(ctx, target.Resource, func() {})
	}
	err = persist(ctx, func() (err error) {
		release, err = g.routeOnce(ctx, target, send)
		return err
	})
	return release, err
}

func (g *Group) routeOnce(ctx context.Context, target Target, send func(*Peer) error) (release func(), err error) {
	switch {
	case !g.Draining():
	case g.Has(target.Resource):
		return g.Accept(ctx, target)
	default:
		peers := g.knownPeers()
		for _, i := range rand.Perm(len(peers))[:min(len(peers), maxOffers)] { //nolint:gosec // It only spreads load.
			if err := send(peers[i]); !isUntaken(err) {
				return nil, err
			}
		}
	}
	c, holder, err := g.take(ctx, target.Resource)
	if err == nil {
		return sync.OnceFunc(func() { g.leave(target.Resource, c) }), nil
	} else if !errors.Is(err, ErrElsewhere) {
		return nil, err
	}
	peer := g.findPeer(func(peer *Peer) bool { return peer.ID == holder })
	if peer == nil {
		return nil, fmt.Errorf("replica %s: %w", holder, ErrUnreachable)
	}
	return nil, send(peer)
}

// persist repeats try, with growing pauses, for as long as it returns ErrElsewhere or ErrUnreachable. It
// gives up after maxRouteWait, or after maxUnreachable with no answer.
func persist(ctx context.Context, try func() error) error {
	began := time.Now()
	answered := began
	for pause := minRoutePause; ; pause = min(2*pause, maxRoutePause) {
		err := try()
		if !isUntaken(err) {
			return err
		}
		if errors.Is(err, ErrElsewhere) {
			answered = time.Now()
		}
		if time.Since(answered) > maxUnreachable || time.Since(began) > maxRouteWait {
			return fault.New(fault.DaemonUnreachable, "another replica is needed for this call, and has not taken it: "+
				"try again, and have the operator look at `skillctl status`").Retry(time.Second).Because(err)
		}
		if wait.Within(pause, ctx.Done()) {
			return context.Cause(ctx)
		}
	}
}

// Drain has the replica leave new resources to its peers, from now on.
func (g *Group) Drain() { g.draining.Store(true) }

// Draining reports whether Drain has been called.
func (g *Group) Draining() bool { return g != nil && g.draining.Load() }

// Claims returns how many resources this replica has.
func (g *Group) Claims() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.claims)
}
