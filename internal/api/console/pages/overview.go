package pages

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

// glimpse is how many rows the overview shows of a list.
const glimpse = 5

type period struct {
	Key, Name string
	length    time.Duration
}

var periods = []period{
	{"1h", "1 hour", time.Hour},
	{"24h", "24 hours", 24 * time.Hour},
	{"7d", "7 days", 7 * 24 * time.Hour},
	{"30d", "30 days", 30 * 24 * time.Hour},
}

// period returns the one that the query names, if it does.
func (v *visit) period() (period, bool) {
	at := slices.IndexFunc(periods, func(p period) bool { return p.Key == v.Param("period") })
	if at < 0 {
		return periods[1], false
	}
	return periods[at], true
}

type overviewData struct {
	Periods []period
	Period  period
	Status  *v1.GetStatusResponse
	// Activity, Sessions, Reviews and Needs are nil for a viewer who may not see them, or if their call failed.
	Activity        *activity
	Sessions        *v1.ListSessionsResponse
	Reviews         *v1.ListReviewsResponse
	Needs           *v1.ListNeedsResponse
	Running, Queued int
	// Failure says why a part is missing. The rest matters most just then, so it is still shown.
	Failure *fault.Error
}

func (v *visit) overview(ctx context.Context) (view, error) {
	data, api := overviewData{Periods: periods}, v.chosen()
	data.Period, _ = v.period()
	var err error
	// This comes first, so that a viewer who is refused leaves one record of it.
	if data.Status, err = api.Status.GetStatus(ctx, &v1.GetStatusRequest{}); err != nil {
		return view{}, err
	}
	var calls errgroup.Group
	callIf := func(allowed bool, call func() error) {
		if allowed {
			calls.Go(call)
		}
	}
	callIf(v.Caller.GetUser() == "", func() error {
		counted, err := api.Records.GetActivity(ctx, &v1.GetActivityRequest{Period: durationpb.New(data.Period.length)})
		if err == nil {
			data.Activity = plotActivity(counted)
		}
		return err
	})
	callIf(!v.Shared(), func() (err error) {
		request := &v1.ListSessionsRequest{PageSize: glimpse, AllTenants: true}
		data.Sessions, err = api.Sessions.ListSessions(ctx, request)
		return err
	})
	callIf(v.May("admin"), func() (err error) {
		data.Reviews, err = api.Admin.ListReviews(ctx, &v1.ListReviewsRequest{PageSize: glimpse})
		return err
	})
	callIf(v.May("admin"), func() (err error) {
		data.Needs, err = api.Team.ListNeeds(ctx, &v1.ListNeedsRequest{PageSize: glimpse})
		return err
	})
	// Only the operator gets the host's queue. Others see their own part of it.
	callIf(data.Status.GetHost() == nil, func() error {
		live, err := api.Records.ListRecords(ctx, &v1.ListRecordsRequest{Live: true})
		for _, run := range live.GetRecords() {
			if run.GetOutcome() == "queued" {
				data.Queued++
			} else {
				data.Running++
			}
		}
		return err
	})
	if err := calls.Wait(); err != nil {
		data.Failure = faultOf(err)
	}
	return view{template: "overview", title: "Overview", data: data}, nil
}
