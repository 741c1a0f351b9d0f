package grpcapi

import (
	"cmp"
	"context"
	"fmt"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/replica"
)

// Status is the state of the host.
type Status struct {
	// Problems says why runs cannot be served; it is empty when they can.
	Problems []string
	// Warnings says what else is wrong, and is for the operator alone.
	Warnings                 []string
	Version, Backend, Engine string
	DataDir                  string
	StoreFormat              int
	DiskFree                 int64
}

// Replica is one of the daemons that share a store.
type Replica struct {
	replica.Member
	Load ReplicaLoad
	// Err says why it did not answer.
	Err error
}

// ReplicaLoad is what a replica says of itself to another.
type ReplicaLoad struct {
	Ready    bool `json:"ready"`
	Draining bool `json:"draining"`
	Running  int  `json:"running"`
	Queued   int  `json:"queued"`
	Sessions int  `json:"sessions"`
}

func replicaMessage(r Replica) *v1.Replica {
	state := v1.ReplicaState_REPLICA_STATE_NOT_READY
	switch {
	case r.Err != nil:
		state = v1.ReplicaState_REPLICA_STATE_UNREACHABLE
	case r.Load.Draining:
		state = v1.ReplicaState_REPLICA_STATE_DRAINING
	case r.Load.Ready:
		state = v1.ReplicaState_REPLICA_STATE_READY
	}
	return &v1.Replica{
		Id: r.ID, Address: r.Address, Version: r.Version, State: state,
		Running: int32(r.Load.Running), Queued: int32(r.Load.Queued), Sessions: int32(r.Load.Sessions),
	}
}

type statusService struct {
	v1.UnimplementedStatusServiceServer
	*API
}

func (s *statusService) callerMessage(c *call) *v1.Caller {
	// A tenant that may run no code of its own is refused, and so has nothing open.
	own, _ := s.Policy().Resolve(policy.Request{Tenant: c.Tenant, OwnCode: true})
	return &v1.Caller{
		Tenant: c.Tenant, User: c.User, Scopes: c.Scopes.Names(), Operator: c.Operator, Subject: validText(c.Subject),
		OwnCode: c.tenantPolicy.OwnCode, Upload: c.tenantPolicy.Install.Upload, Sessions: c.tenantPolicy.Sessions.Enabled,
		OwnCodeHosts:       each(own.Network, policy.HostRule.String),
		OwnCodeCredentials: each(own.Credentials, policy.Binding.String),
	}
}

func (s *statusService) GetCaller(ctx context.Context, _ *v1.GetCallerRequest) (*v1.GetCallerResponse, error) {
	return &v1.GetCallerResponse{Caller: s.callerMessage(callOf(ctx))}, nil
}

func (s *statusService) GetStatus(ctx context.Context, _ *v1.GetStatusRequest) (*v1.GetStatusResponse, error) {
	c := callOf(ctx)
	status := s.Host.Status(ctx, c.Tenant)
	response := &v1.GetStatusResponse{
		Ready: len(status.Problems) == 0, Problems: validTexts(status.Problems),
		Version: status.Version, Backend: status.Backend, Engine: status.Engine, Image: s.Image,
		Caller: s.callerMessage(c),
	}
	if !c.Operator {
		return response, nil
	}
	reviews, err := s.Catalog.Reviews(ctx, "")
	if err != nil {
		return nil, err
	}
	pool, queue := s.Pool.Stats(), s.Queue.Stats()
	response.Problems = append(response.Problems, validTexts(status.Warnings)...)
	response.Host = &v1.HostStatus{
		Containers: &v1.ContainerCounts{
			Warm: int32(pool.Warm), Starting: int32(pool.Starting), Busy: int32(pool.Busy),
			Prepared: int32(pool.Prepared), Removing: int32(pool.Removing),
		},
		Running: int32(queue.Running), Queued: int32(queue.Waiting), Slots: int32(queue.Capacity.Runs),
		MemoryPromisedBytes: queue.Memory, MemoryCapacityBytes: queue.Capacity.Memory,
		DataDir: validText(status.DataDir), StoreFormat: int32(status.StoreFormat), DiskFreeBytes: status.DiskFree,
		PendingReviews: int32(len(reviews)), SecretsInClear: s.Secrets.InClear(),
	}
	for _, other := range s.Host.Replicas(ctx) {
		response.Host.Replicas = append(response.Host.Replicas, replicaMessage(other))
		if other.Err != nil {
			response.Problems = append(response.Problems, validText(fmt.Sprintf(
				"replica %s cannot be reached (%v): if it runs, check the network and its replicas.advertise",
				other.ID, other.Err)))
		}
	}
	for _, owner := range s.Policy().Owners() {
		sets, setsErr := s.Skills.Sets(owner.Name)
		stored, err := s.Workspaces.Usage(owner.Name)
		if err = cmp.Or(setsErr, err); err != nil {
			return nil, err
		}
		response.Host.Skills += int32(len(sets.Installed.Snapshot().Entries) + len(sets.Served.Snapshot().Entries))
		response.Host.StoredBytes += stored
	}
	return response, nil
}
