// Package replica owns what daemons on one database do together beyond sharing it: finding and
// trusting each other, and bringing a call to the one that has its session or conversation in memory.
//
// The database says who is a member and who has what. group.go follows the members, claim.go takes
// resources and routes calls to them, link.go has the connections and their keys, and ask.go and
// relay.go carry questions and callers' HTTP requests over those.
//
// A nil *Group is a daemon that has its store to itself: it has every resource, and no peers.
package replica

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/store/database"
)

// refreshPause is the least time between two readings of the members. A connection with an unknown key
// causes one, so strangers could otherwise flood the database.
const refreshPause = 20 * time.Millisecond

// Options are a group's parts. All are required.
type Options struct {
	Leases *database.Leases
	// Listener is where the other replicas connect, and Address is how they reach it. The group closes it.
	Listener net.Listener
	Address  string
	Version  string
	Log      *zap.Logger
}

// advert is what a replica publishes in its member's row. Releases read each other's, so it may only grow.
type advert struct {
	Address string            `json:"address"`
	Key     ed25519.PublicKey `json:"key"`
	Version string            `json:"version"`
}

// Group is one replica's view of all. It is safe for concurrent use.
type Group struct {
	options     Options
	advert      advert
	certificate tls.Certificate
	// routes serves the peers' HTTP requests, and calls has their gRPC connections.
	routes   *http.ServeMux
	server   *http.Server
	requests *handoff
	calls    *handoff

	lifetime context.Context
	end      context.CancelFunc
	workers  sync.WaitGroup
	draining atomic.Bool

	refreshes singleflight.Group
	// refreshed is guarded by refreshes, which lets one reading go on at a time.
	refreshed time.Time

	mu     sync.Mutex
	peers  map[string]*Peer
	claims map[string]*claim
}

// New returns a group that the others do not know of until Join. It must be closed.
func New(options Options) (*Group, error) {
	g := &Group{
		options: options, advert: advert{Address: options.Address, Version: options.Version},
		routes: http.NewServeMux(), peers: map[string]*Peer{}, claims: map[string]*claim{},
		requests: newHandoff(options.Listener.Addr()), calls: newHandoff(options.Listener.Addr()),
	}
	g.lifetime, g.end = context.WithCancel(context.Background())
	g.server = g.newHTTPServer()
	var err error
	g.certificate, g.advert.Key, err = newCertificate()
	return g, err
}

// Join begins to serve the other replicas, and tells them where. Register every handler first.
func (g *Group) Join(ctx context.Context) error {
	g.workers.Go(g.acceptLinks)
	g.workers.Go(func() { _ = g.server.Serve(g.requests) }) // It fails only by being closed.
	about, err := json.Marshal(g.advert)
	if err == nil {
		err = g.options.Leases.Advertise(ctx, string(about))
	}
	if err == nil {
		err = g.refresh()
	}
	if err != nil {
		return fmt.Errorf("join the other replicas: %w", err)
	}
	g.workers.Go(func() {
		for !wait.Within(database.PollInterval, g.lifetime.Done()) {
			_ = g.refresh() // While the database is away, the members stay as they were.
		}
	})
	return nil
}

// Close ends every connection with the other replicas.
func (g *Group) Close() {
	g.end()
	g.options.Listener.Close()
	g.server.Close()
	g.calls.Close()
	g.workers.Wait()
}

// Term returns a context that ends when this replica loses its membership, and with that its claims and
// locks. Until the replica rejoins, the context that it returns has already ended.
func (g *Group) Term() context.Context {
	if g == nil {
		return context.Background()
	}
	return g.options.Leases.Membership()
}

// Self describes this replica.
func (g *Group) Self() Member {
	return Member{ID: g.options.Leases.Owner, Address: g.advert.Address, Version: g.advert.Version}
}

// Peers returns the other replicas that are members now, in the order of their addresses. If the
// database is away, it returns those that were last seen.
func (g *Group) Peers() []*Peer {
	if g == nil {
		return nil
	}
	_ = g.refresh()
	peers := g.knownPeers()
	slices.SortFunc(peers, func(a, b *Peer) int { return strings.Compare(a.Address, b.Address) })
	return peers
}

func (g *Group) knownPeers() []*Peer {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.peers))
}

// findPeer returns a peer that matches, or nil. One that has only just joined may not be known yet.
func (g *Group) findPeer(matches func(*Peer) bool) *Peer {
	// The first refresh may join one that began before the peer did, so it takes two to be sure.
	for tries := 0; ; tries++ {
		peers := g.knownPeers()
		if i := slices.IndexFunc(peers, matches); i >= 0 {
			return peers[i]
		}
		if tries == 2 || g.refresh() != nil {
			return nil
		}
	}
}

// refresh reads the members again.
func (g *Group) refresh() error {
	_, err, _ := g.refreshes.Do("", func() (any, error) {
		wait.Within(refreshPause-time.Since(g.refreshed), g.lifetime.Done())
		defer func() { g.refreshed = time.Now() }()
		members, err := g.options.Leases.Replicas()
		if err == nil {
			g.setMembers(members)
		}
		return nil, err
	})
	return err
}

func (g *Group) setMembers(members []database.Replica) {
	g.mu.Lock()
	defer g.mu.Unlock()
	gone := g.peers
	g.peers = make(map[string]*Peer, len(members))
	for _, member := range members {
		if known := gone[member.ID]; known != nil {
			g.peers[member.ID] = known
			delete(gone, member.ID)
			continue
		}
		// A member with no advert is still starting, or is a tool that only uses the store.
		var about advert
		if json.Unmarshal([]byte(member.Address), &about) != nil || member.ID == g.options.Leases.Owner {
			continue
		}
		g.peers[member.ID] = g.newPeer(member.ID, about)
		g.options.Log.Info("a replica has joined", zap.String("replica", member.ID), zap.String("address", about.Address))
	}
	for id, peer := range gone {
		peer.leave()
		g.options.Log.Info("a replica has left", zap.String("replica", id), zap.String("address", peer.Address))
	}
}
