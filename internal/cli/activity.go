package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
)

func (a *app) activityCommand() *cobra.Command {
	request := &skilldv1.GetActivityRequest{}
	command := &cobra.Command{
		Use:     "activity",
		Short:   "Show runs, failures and latency over time, by tenant",
		Example: `  skillctl activity --last 7d --tenant acme`,
		Args:    takes(0, 0),
		RunE: a.call(func(ctx context.Context, _ []string) error {
			response, err := a.daemon.Records.GetActivity(ctx, request)
			if err != nil {
				return err
			}
			return a.show(response, func() { a.printTable(activityTable(response), "nothing ran in that time") })
		}),
	}
	command.Flags().Var(flagOf(&request.Period, parseDuration), "last", "go back this `TIME`, up to 90d (default 24h)")
	return command
}

// activityTable leaves out the steps in which nothing ran.
func activityTable(activity *skilldv1.GetActivityResponse) *table {
	rows := newTable("TENANT", "FROM", "RUNS", "FAILURES", "MEDIAN", "P95")
	for _, tenant := range activity.GetTenants() {
		for i, point := range tenant.GetPoints() {
			if point.GetRuns() == 0 {
				continue
			}
			from := activity.GetStart().AsTime().Add(time.Duration(i) * activity.GetStep().AsDuration())
			rows.add(tenant.GetTenant(), formatTime(timestamppb.New(from)), point.GetRuns(), point.GetFailures(),
				describe.Duration(point.GetMedian().AsDuration()), describe.Duration(point.GetP95().AsDuration()))
		}
	}
	return rows
}
