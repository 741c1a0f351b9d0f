package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
)

func (a *app) showRunCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "show ID",
		Short: "Explain one run",
		Long: `Explain one run: its version, policy, timings, hosts and files. Its arguments and the
end of its output are there if its tenant keeps them: see ` + "`skillctl tenant set --keep`.",
		Example: `  skillctl runs show "$(skillctl runs --kind run --json | jq -r '.records[0].id')"`,
		Args:    takes(1, 1),
		RunE: a.call(func(ctx context.Context, args []string) error {
			run, err := a.daemon.Records.GetRun(ctx, &skilldv1.GetRunRequest{RunId: args[0]})
			if err != nil {
				return err
			}
			return a.show(run, func() { a.printRun(run) })
		}),
	}
}

func (a *app) printRun(run *skilldv1.GetRunResponse) {
	record := run.GetRecord()
	a.printField("ID", record.GetId())
	a.printField("Time", formatTime(record.GetTime()))
	a.printField("Caller", record.GetSubject()+", as "+holder(record.GetTenant(), record.GetUser()))
	a.printField("Request", record.GetRequestId())
	a.printField("Skill", record.GetSkill())
	a.printField("Digest", record.GetDigest())
	a.printField("Act", cmp.Or(record.GetScript(), record.GetAction()))
	a.printField("Arguments", describe.Arguments(run.GetTranscript().GetArgs()))
	a.printField("Detail", record.GetDetail())
	a.printField("Session", run.GetSession())
	a.printField("Workspace", run.GetWorkspace())
	a.printField("Outcome", outcomeOf(record)+" "+run.GetSignal())
	a.printField("Policy", record.GetPolicy())
	a.printTimings(run)
	a.printField("Reached", strings.Join(record.GetReachedHosts(), ", "))
	a.printField("Refused", strings.Join(record.GetRefusedHosts(), ", "))
	a.printField("Lacked", strings.Join(run.GetLacked(), ", "))
	a.printField("Changed", listPaths(run.GetChangedPaths()))
	a.printField("Deleted", listPaths(run.GetDeletedPaths()))
	if more := run.GetUnlistedPaths(); more > 0 {
		a.printField("Unlisted", describe.Count(more, "more path"))
	}
	a.printOutput("Stdout", run.GetTranscript().GetStdout())
	a.printOutput("Stderr", run.GetTranscript().GetStderr())
	if run.GetTranscript() == nil && record.GetKind() == skilldv1.RecordKind_RECORD_KIND_RUN {
		a.printField("Output", "not kept")
	}
}

func (a *app) printTimings(run *skilldv1.GetRunResponse) {
	t := run.GetTimings()
	if t == nil {
		return
	}
	took := func(d *durationpb.Duration) string { return describe.Duration(d.AsDuration()) }
	container := "cold"
	if run.GetWarm() {
		container = "warm"
	}
	a.printField("Took", fmt.Sprintf("%s: resolve %s, queue %s, container %s (%s), setup %s, script %s, collect %s",
		took(t.GetTotal()), took(t.GetResolve()), took(t.GetQueue()), took(t.GetContainer()), container,
		took(t.GetSetup()), took(t.GetScript()), took(t.GetCollect())))
	a.printField("Used", fmt.Sprintf("%s of CPU, %s of memory",
		took(run.GetRecord().GetCpuTime()), formatSize(run.GetRecord().GetPeakMemoryBytes())))
}

// printOutput marks each line, so that a script cannot forge a field.
func (a *app) printOutput(label, text string) {
	if text != "" {
		a.printf("%s:", label)
	}
	for line := range strings.Lines(safeText(text)) {
		fmt.Fprintln(a.stdout, "  | "+strings.TrimSuffix(line, "\n"))
	}
}
