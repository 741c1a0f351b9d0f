package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/api/grpcapi"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/plumbing/version"
	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/replica"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/store/database"
)

// loadTopic asks a replica what it is doing, for `skillctl status`.
const loadTopic replica.Topic[struct{}, grpcapi.ReplicaLoad] = "load"

// openReplicas leaves the group nil for a daemon that has its store to itself.
func (d *Daemon) openReplicas() error {
	if !d.folder.Shared() {
		return nil
	}
	settings, facing := d.started.Replicas, d.folder.LocalIP()
	listener, err := bind(cmp.Or(settings.Listen,
		config.Address{Network: "tcp", Address: net.JoinHostPort(facing.String(), "0")}))
	if err != nil {
		return fmt.Errorf("replicas.listen: %w", err)
	}
	host, port, _ := net.SplitHostPort(listener.Addr().String()) // A TCP listener's address has both.
	if net.ParseIP(host).IsUnspecified() {
		host = facing.String()
	}
	address := net.JoinHostPort(cmp.Or(settings.Advertise.Host, host), cmp.Or(settings.Advertise.Port, port))
	d.parts.Replicas, err = replica.New(replica.Options{
		Leases: d.folder.Leases, Listener: listener, Address: address, Version: version.String(), Log: d.options.Log,
	})
	d.onClose(infallible(d.parts.Replicas.Close))
	d.parts.Queue.ShareConcurrency(func(ctx context.Context, tenant string, slots, maxWaiters int) (func(), error) {
		release, err := d.folder.Leases.Share(ctx, "concurrency/"+tenant, slots, maxWaiters)
		if errors.Is(err, database.ErrContended) {
			err = admission.ErrCrowded
		}
		return release, err
	})
	return err
}

// joinReplicas comes last in a start, since the others may call from then on.
func (d *Daemon) joinReplicas(ctx context.Context) error {
	group := d.parts.Replicas
	if group == nil {
		return nil
	}
	d.parts.Team.ServePeers()
	loadTopic.Serve(group, func(context.Context, struct{}) (grpcapi.ReplicaLoad, error) { return d.load(), nil })
	d.peerServer = d.api.NewServer(grpcapi.TrustReplica, nil)
	// This listener fails only by being closed.
	d.tasks.Go(func() { _ = d.peerServer.Serve(group.Calls()) })
	if err := group.Join(ctx); err != nil {
		return err
	}
	self := group.Self()
	d.options.Log.Info("listening for replicas", zap.String("replica", self.ID), zap.String("address", self.Address))
	d.tasks.Go(d.followChanges)
	d.tasks.Go(d.followMembership)
	return nil
}

// followChanges polls for what other replicas have stored. Each call checks that for itself, so this
// serves what goes on between calls: watches, and sessions' background processes.
func (d *Daemon) followChanges() {
	for !wait.Within(database.PollInterval/2, d.background.Done()) {
		// While the database is away, nothing changes.
		if d.rules.Refresh(d.background) == nil {
			d.parts.Catalog.NoticeChanges()
		}
	}
}

// followMembership makes the daemon unready for as long as it is no member. Its calls, sessions and
// conversations each end themselves with the membership.
func (d *Daemon) followMembership() {
	for {
		term, err := d.folder.Leases.AwaitMembership(d.background)
		if err != nil {
			return
		}
		d.publishHealth()
		select {
		case <-term.Done():
			d.publishHealth()
		case <-d.background.Done():
			return
		}
	}
}

func (d *Daemon) load() grpcapi.ReplicaLoad {
	queue := d.parts.Queue.Stats()
	return grpcapi.ReplicaLoad{
		Ready: d.unready() == nil, Draining: d.parts.Replicas.Draining(),
		Running: queue.Running, Queued: queue.Waiting, Sessions: d.parts.Sessions.Live(),
	}
}

// Replicas asks each replica what it is doing, which also shows whether this one can reach it.
func (d *Daemon) Replicas(ctx context.Context) (all []grpcapi.Replica) {
	if d.parts.Replicas == nil {
		return nil
	}
	for _, response := range loadTopic.Survey(ctx, d.parts.Replicas, struct{}{}) {
		all = append(all, grpcapi.Replica{Member: response.Member, Load: response.Answer, Err: response.Err})
	}
	return slices.Insert(all, 0, grpcapi.Replica{Member: d.parts.Replicas.Self(), Load: d.load()})
}
