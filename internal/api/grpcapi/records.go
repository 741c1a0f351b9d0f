package grpcapi

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/workspace"
)

type recordService struct {
	v1.UnimplementedRecordServiceServer
	*API
}

// recordKinds is indexed by v1.RecordKind.
var recordKinds = append([]audit.Kind{""}, audit.Kinds...)

func recordMessage(r audit.Record) *v1.Record {
	return &v1.Record{
		Id: r.ID, Kind: v1.RecordKind(slices.Index(recordKinds, r.Kind)), Time: timestamp(r.Time),
		Tenant: r.Tenant, User: r.User, Subject: r.Subject, Action: r.Action,
		Skill: r.Skill, Digest: r.Digest, Script: r.Script, Policy: r.Policy,
		Outcome: r.Outcome, Reason: r.Reason, ExitCode: int32(r.ExitCode),
		Duration: durationpb.New(r.Duration), CpuTime: durationpb.New(r.CPUTime), PeakMemoryBytes: r.PeakMemory,
		ReachedHosts: r.ReachedHosts, RefusedHosts: r.RefusedHosts, RequestId: r.RequestID, Detail: r.Detail,
		Session: r.Session,
	}
}

// visibleRecords chooses the records that the caller may see, narrowed to any user and period that it names.
func (s *recordService) visibleRecords(
	c *call, user *string, since, until *timestamppb.Timestamp,
) (audit.Filter, error) {
	viewer, err := c.Identity, error(nil)
	if user != nil {
		viewer, err = viewer.Confine(*user)
	}
	filter := audit.Filter{
		Tenant: c.listedTenant(audit.AllTenants), User: viewer.User,
		Since: optionalTime(since), Until: optionalTime(until),
	}
	// Older records are those of an earlier tenant with the same name.
	if made := s.Team.Since(c.Tenant); !c.Operator && made.After(filter.Since) {
		filter.Since = made
	}
	return filter, err
}

func (s *recordService) filterOf(c *call, request *v1.ListRecordsRequest) (audit.Filter, error) {
	if request.Kind < 0 || int(request.Kind) >= len(recordKinds) {
		return audit.Filter{}, fault.New(fault.InvalidArgument,
			"record kind %d is unknown: leave it out to list every kind", request.Kind)
	}
	filter, err := s.visibleRecords(c, request.User, request.Since, request.Until)
	filter.Kind, filter.Skill, filter.Outcome = recordKinds[request.Kind], request.Skill, request.Outcome
	filter.Session, filter.Failed = request.Session, request.Failed
	return filter, err
}

func (s *recordService) ListRecords(ctx context.Context, request *v1.ListRecordsRequest) (*v1.ListRecordsResponse, error) {
	filter, err := s.filterOf(callOf(ctx), request)
	if err != nil {
		return nil, err
	}
	if request.Live {
		live, err := s.Runs.Live(ctx, filter)
		left := room(defaultResponseBytes)
		return &v1.ListRecordsResponse{Records: fill(&left, live, recordMessage)}, err
	}
	page, next, err := fittingPage(request.PageSize, recordMessage, func(size int) ([]audit.Record, string, error) {
		return s.Runs.List(ctx, filter, size, request.PageToken)
	})
	return &v1.ListRecordsResponse{Records: page, NextPageToken: next}, err
}

func (s *recordService) CancelRun(ctx context.Context, request *v1.CancelRunRequest) (*v1.CancelRunResponse, error) {
	c := callOf(ctx)
	run, err := s.Runs.Cancel(ctx, audit.Filter{Tenant: c.listedTenant(audit.AllTenants), User: c.User}, request.RunId)
	if err != nil {
		return nil, err
	}
	c.addRecord(audit.Record{Tenant: run.Tenant, Skill: run.Skill, Digest: run.Digest, Detail: "run " + run.ID})
	return &v1.CancelRunResponse{}, nil
}

func (s *recordService) GetUsage(ctx context.Context, request *v1.GetUsageRequest) (*v1.GetUsageResponse, error) {
	c := callOf(ctx)
	filter, err := s.visibleRecords(c, request.User, request.Since, request.Until)
	if err != nil {
		return nil, err
	}
	sums, err := s.Runs.Usage(ctx, filter)
	if err != nil {
		return nil, err
	}
	recorded := map[string]bool{}
	for _, sum := range sums {
		recorded[sum.Tenant] = true
	}
	// A tenant with no records may still store something.
	for _, owner := range s.Policy().Owners() {
		if !recorded[owner.Name] && (owner.Name == c.Tenant || c.allTenants) {
			sums = append(sums, audit.Usage{Tenant: owner.Name})
		}
	}
	slices.SortFunc(sums, func(a, b audit.Usage) int { return strings.Compare(a.Tenant, b.Tenant) })
	response := &v1.GetUsageResponse{}
	for _, sum := range sums {
		stored, err := s.storedBytes(ctx, sum.Tenant, filter.User)
		if err != nil {
			return nil, err
		}
		if sum.Tenant != c.Tenant && stored == 0 && !recorded[sum.Tenant] {
			continue
		}
		response.Tenants = append(response.Tenants, &v1.TenantUsage{
			Tenant: sum.Tenant, Runs: sum.Runs, Installs: sum.Installs, Refusals: sum.Refusals,
			RunTime: durationpb.New(sum.RunTime), CpuTime: durationpb.New(sum.CPUTime), PeakMemoryBytes: sum.PeakMemory,
			StoredBytes: stored,
		})
	}
	return response, nil
}

// storedBytes returns what a tenant stores, or one of its users: workspaces and sessions, but no skills.
func (s *recordService) storedBytes(ctx context.Context, tenant, user string) (stored int64, err error) {
	if user == "" {
		return s.Workspaces.Usage(tenant)
	}
	all, err := s.Workspaces.List(ctx, tenant)
	for _, info := range all {
		if owner, _, _ := workspace.SplitName(info.Name); owner == user {
			stored += info.Bytes
		}
	}
	return stored, err
}
