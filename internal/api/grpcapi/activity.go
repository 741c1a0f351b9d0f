package grpcapi

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/store/audit"
)

const maxActiveTenants = 100

func (s *recordService) GetActivity(
	ctx context.Context, request *v1.GetActivityRequest,
) (*v1.GetActivityResponse, error) {
	c := callOf(ctx)
	if c.User != "" {
		return nil, fault.New(fault.ScopeMissing,
			"activity is counted for the whole tenant, and the caller is confined to one user: list or sum its records")
	}
	period := cmp.Or(request.Period.AsDuration(), 24*time.Hour)
	activity, err := s.Audit.Activity(ctx, c.listedTenant(audit.AllTenants), period)
	if err != nil {
		return nil, err
	}
	response := &v1.GetActivityResponse{Start: timestamp(activity.Start), Step: durationpb.New(activity.Step)}
	all := make([]audit.Tally, activity.Steps)
	for tenant, steps := range activity.Tenants {
		response.Tenants = append(response.Tenants, activityMessage(tenant, steps))
		for i := range steps {
			all[i].Add(steps[i])
		}
	}
	slices.SortFunc(response.Tenants, func(a, b *v1.Activity) int {
		return cmp.Or(cmp.Compare(b.Total.Runs, a.Total.Runs), cmp.Compare(a.Tenant, b.Tenant))
	})
	response.Tenants = response.Tenants[:min(len(response.Tenants), maxActiveTenants)]
	response.All = activityMessage("", all)
	return response, nil
}

func activityMessage(tenant string, steps []audit.Tally) *v1.Activity {
	var total audit.Tally
	for _, step := range steps {
		total.Add(step)
	}
	return &v1.Activity{Tenant: tenant, Points: each(steps, pointMessage), Total: pointMessage(total)}
}

func pointMessage(tally audit.Tally) *v1.ActivityPoint {
	point := &v1.ActivityPoint{Runs: tally.Runs, Failures: tally.Failures}
	if tally.Runs > 0 {
		point.Median, point.P95 = durationpb.New(tally.Quantile(0.5)), durationpb.New(tally.Quantile(0.95))
	}
	return point
}
