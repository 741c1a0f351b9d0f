package grpcapi

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/internal/team"
)

// followInterval is how often FollowRecords polls the database, which has every replica's records.
const followInterval = 500 * time.Millisecond

func (s *recordService) GetRun(ctx context.Context, request *v1.GetRunRequest) (*v1.GetRunResponse, error) {
	filter, err := s.visibleRecords(callOf(ctx), nil, nil, nil)
	if err != nil {
		return nil, err
	}
	record, details, err := s.Runs.Get(ctx, filter, request.RunId)
	if err != nil {
		return nil, err
	}
	response := &v1.GetRunResponse{
		Record: recordMessage(record), Warm: details.Warm, Signal: details.Signal,
		Session: cmp.Or(record.Session, details.Session), Workspace: details.Workspace,
		ChangedPaths: details.Changed, DeletedPaths: details.Deleted, UnlistedPaths: int32(details.Unlisted),
		Lacked: each(details.Lacks, func(lack runs.Lack) string {
			return string(lack.Kind) + " " + team.LackName(lack)
		}),
	}
	if details.Timings.Total > 0 {
		response.Timings = timingsMessage(details.Timings)
	}
	// Once a tenant turns keep off, what was stored before is hidden too.
	if tenant, err := s.Policy().Tenant(record.Tenant); err == nil && details.Transcript != nil {
		kept := &v1.Transcript{}
		if tenant.Keep.Arguments {
			kept.Args, response.Transcript = details.Transcript.Args, kept
		}
		if tenant.Keep.Output {
			kept.Stdout, kept.Stderr, response.Transcript = details.Transcript.Stdout, details.Transcript.Stderr, kept
		}
	}
	return response, nil
}

func (s *recordService) FollowRecords(
	request *v1.FollowRecordsRequest, stream v1.RecordService_FollowRecordsServer,
) error {
	ctx, asked := stream.Context(), request.GetFilter()
	if asked == nil {
		asked = &v1.ListRecordsRequest{}
	}
	if asked.Live || asked.Until != nil || asked.PageToken != "" {
		return fault.New(fault.InvalidArgument,
			"records that are followed have no live, until or page token: leave it out")
	}
	c := callOf(ctx)
	filter, err := s.filterOf(c, asked)
	if err != nil {
		return err
	}
	follower := s.Audit.Follow(filter)
	look := func() ([]audit.Record, error) {
		live, err := s.Runs.Live(ctx, audit.Filter{Tenant: filter.Tenant, User: filter.User, Skill: filter.Skill})
		if err != nil {
			return nil, err
		}
		return follower.Next(ctx, live)
	}
	// The first look only sets the follower's starting point. The records before that come from List.
	if _, err := look(); err != nil {
		return err
	}
	records, _, err := s.Audit.List(ctx, filter, int(asked.PageSize), "")
	if err != nil {
		return err
	}
	for i := range records {
		follower.Skip(&records[i])
	}
	slices.Reverse(records)
	send := withStallLimit(ctx, stream.Send)
	for first := true; ; {
		c.releaseSlot()
		for ; first || len(records) > 0; first = false {
			left := room(defaultResponseBytes)
			page := fill(&left, records, recordMessage)
			if err := send(&v1.FollowRecordsResponse{Records: page}); err != nil {
				return err
			}
			records = records[len(page):]
		}
		if wait.Within(followInterval, ctx.Done()) {
			return ctx.Err()
		}
		if err := s.takeSlot(ctx, c); err != nil {
			return err
		}
		if records, err = look(); err != nil {
			return err
		}
	}
}
