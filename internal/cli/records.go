package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
)

const (
	sinceUsage = "from this `TIME`: how long ago (2h, 7d), or a date"
	userUsage  = "only the user `NAME`"
)

func (a *app) runsCommand() *cobra.Command {
	request := &skilldv1.ListRecordsRequest{}
	limit, follow := 50, false
	command := &cobra.Command{
		Use:   "runs",
		Short: "List runs and other audit records, newest first",
		Long: `List audit records, newest first: runs, installs, refusals and administrative
acts. The operator sees every tenant's, unless --tenant names one. --json has
each record whole, with its digest, policy, usage and hosts.`,
		Example: `  skillctl runs --kind run --skill pdf --since 2h
  skillctl runs --kind refusal --tenant acme
  skillctl runs --live
  skillctl runs --follow`,
		Args: cobra.NoArgs,
		RunE: a.call(func(ctx context.Context, _ []string) error {
			if request.PageSize = int32(min(limit, 1000)); follow {
				return a.followRecords(ctx, request)
			}
			// One more than the limit tells whether there are more.
			request.PageSize = int32(min(limit+1, 1000))
			records, err := collect(a.daemon.AllRecords(ctx, request), limit+1)
			if err != nil {
				return err
			}
			if len(records) > limit {
				records = records[:limit]
				defer a.noticef("these are the newest %d: --limit shows more", limit)
			}
			return a.show(&skilldv1.ListRecordsResponse{Records: records}, func() {
				a.printTable(recordTable(records).withoutEmpty("USER"), "no record matches")
			})
		}),
	}
	flags := command.Flags()
	flags.Var(flagOf(&request.Kind, parseRecordKind), "kind",
		"only this `KIND`: run, install, refusal, admin or credential")
	flags.StringVar(&request.Skill, "skill", "", "only the skill `NAME`")
	flags.StringVar(&request.Outcome, "outcome", "",
		"only this `OUTCOME`, such as exited, timed_out, out_of_memory or refused")
	flags.BoolVar(&request.Failed, "failed", false, "only the runs that ended in any way but by exiting with 0")
	flags.StringVar(&request.Session, "session", "", "only the runs in the session `NAME`")
	flags.Var(flagOf(&request.Since, parseMoment), "since", sinceUsage)
	flags.Var(flagOf(&request.Until, parseMoment), "until", "up to this `TIME`")
	userField(command, &request.User, userUsage)
	flags.BoolVar(&request.Live, "live", false, "only the runs that wait or run now")
	flags.Var(flagOf(&limit, parseCount), "limit", "show at most `N` records (default 50)")
	flags.BoolVarP(&follow, "follow", "f", false, "go on with each act as it ends, oldest first; --json has one a line")
	command.MarkFlagsMutuallyExclusive("follow", "live")
	command.MarkFlagsMutuallyExclusive("follow", "until")
	command.AddCommand(a.showRunCommand(), &cobra.Command{
		Use:     "cancel ID",
		Short:   "End a run that waits or runs",
		Example: `  skillctl runs cancel "$(skillctl runs --live --json | jq -r '.records[0].id')"`,
		Args:    takes(1, 1),
		RunE: a.call(func(ctx context.Context, args []string) error {
			response, err := a.daemon.Records.CancelRun(ctx, &skilldv1.CancelRunRequest{RunId: args[0]})
			if err != nil {
				return err
			}
			return a.show(response, func() { a.printf("cancelled %s", args[0]) })
		}),
	})
	return command
}

func parseRecordKind(text string) (skilldv1.RecordKind, error) {
	kind := skilldv1.RecordKind_value["RECORD_KIND_"+strings.ToUpper(text)]
	if kind == 0 {
		return 0, errors.New("write run, install, refusal, admin or credential")
	}
	return skilldv1.RecordKind(kind), nil
}

func outcomeOf(record *skilldv1.Record) string {
	if record.GetOutcome() == "exited" {
		return fmt.Sprintf("exited %d", record.GetExitCode())
	}
	return record.GetOutcome() + " " + record.GetReason()
}

func recordTable(records []*skilldv1.Record) *table {
	rows := newTable("ID", "TIME", "TENANT", "USER", "SKILL", "ACT", "TOOK", "OUTCOME")
	for _, record := range records {
		outcome, took := outcomeOf(record), ""
		if refused := record.GetRefusedHosts(); len(refused) > 0 {
			outcome += " (refused " + listPaths(refused) + ")"
		} else if record.GetKind() == skilldv1.RecordKind_RECORD_KIND_REFUSAL && record.GetDetail() != "" {
			outcome += " (" + record.GetDetail() + ")"
		} else if record.GetKind() == skilldv1.RecordKind_RECORD_KIND_CREDENTIAL {
			outcome = "sent to " + listPaths(record.GetReachedHosts()) + ": " + record.GetDetail()
		}
		if duration := record.GetDuration().AsDuration(); duration > 0 {
			took = describe.Duration(duration)
		}
		act := cmp.Or(record.GetScript(), record.GetAction())
		rows.add(record.GetId(), formatTime(record.GetTime()), record.GetTenant(), record.GetUser(),
			record.GetSkill(), act, took, outcome)
	}
	return rows
}

func (a *app) usageCommand() *cobra.Command {
	request := &skilldv1.GetUsageRequest{}
	command := &cobra.Command{
		Use:     "usage",
		Short:   "Sum the audit records by tenant",
		Example: `  skillctl usage --since 30d`,
		Args:    takes(0, 0),
		RunE: a.call(func(ctx context.Context, _ []string) error {
			response, err := a.daemon.Records.GetUsage(ctx, request)
			if err != nil {
				return err
			}
			return a.show(response, func() {
				rows := newTable("TENANT", "RUNS", "INSTALLS", "REFUSALS",
					"RUN TIME", "CPU TIME", "PEAK MEMORY", "STORED")
				for _, usage := range response.GetTenants() {
					rows.add(usage.GetTenant(), usage.GetRuns(), usage.GetInstalls(), usage.GetRefusals(),
						describe.Duration(usage.GetRunTime().AsDuration()),
						describe.Duration(usage.GetCpuTime().AsDuration()),
						formatSize(usage.GetPeakMemoryBytes()), formatSize(usage.GetStoredBytes()))
				}
				a.printTable(rows, "nothing was used in that time")
			})
		}),
	}
	userField(command, &request.User, userUsage)
	command.Flags().Var(flagOf(&request.Since, parseMoment), "since", sinceUsage)
	command.Flags().Var(flagOf(&request.Until, parseMoment), "until", "up to this `TIME`")
	return command
}

// followRecords prints the newest records and then each new one, until it is interrupted.
func (a *app) followRecords(ctx context.Context, filter *skilldv1.ListRecordsRequest) error {
	stream, err := a.daemon.Records.FollowRecords(ctx, &skilldv1.FollowRecordsRequest{Filter: filter})
	// Later rows are not known, so the columns have fixed widths.
	const format = "%-20s  %-19s  %-10s  %-10s  %-16s  %-20s  %-7s  %s"
	for first := true; err == nil && a.stdout.err == nil; first = false {
		var batch *skilldv1.FollowRecordsResponse
		if batch, err = stream.Recv(); err != nil {
			break
		}
		rows := *recordTable(batch.GetRecords())
		if a.json {
			rows = nil
			for _, record := range batch.GetRecords() {
				err = cmp.Or(err, a.printJSONLine(record))
			}
		} else if !first {
			rows = rows[1:]
		}
		for _, row := range rows {
			a.printf(format, row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7])
		}
	}
	return err
}
