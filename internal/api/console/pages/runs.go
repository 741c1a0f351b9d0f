package pages

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

// choice is an option of a filter.
type choice struct{ Value, Name string }

var (
	kindChoices = []choice{
		{"", "Runs"}, {"install", "Installs"}, {"refusal", "Refusals"}, {"admin", "Admin acts"},
		{"credential", "Credential uses"}, {"all", "All records"},
	}
	outcomeChoices = []choice{
		{"", "Any"}, {"live", "In progress"}, {"failure", "Any failure"}, {"exited", "Exited"},
		{"timed_out", "Timed out"}, {"out_of_memory", "Out of memory"}, {"signaled", "Signaled"},
		{"cancelled", "Cancelled"}, {"interrupted", "Interrupted"}, {"failed", "Failed in skilld"},
	}
)

type runsData struct {
	*v1.ListRecordsResponse
	Kinds, Outcomes []choice
	Periods         []period
	Filtered        bool
}

func (v *visit) runs(ctx context.Context) (view, error) {
	kind := v1.RecordKind_value["RECORD_KIND_"+strings.ToUpper(cmp.Or(v.Param("kind"), "run"))]
	request := &v1.ListRecordsRequest{
		Kind: v1.RecordKind(kind), Skill: strings.TrimSpace(v.Param("skill")),
		PageSize: pageSize, PageToken: v.Param("page"),
	}
	switch wanted := v.Param("outcome"); wanted {
	case "live":
		request.Live = true
	case "failure":
		request.Failed = true
	default:
		request.Outcome = wanted
	}
	if user := strings.TrimSpace(v.Param("user")); user != "" {
		request.User = &user
	}
	if period, ok := v.period(); ok {
		request.Since = timestamppb.New(time.Now().Add(-period.length))
	}
	listed, err := v.chosen().Records.ListRecords(ctx, request)
	filtered := cmp.Or(v.Param("kind"), v.Param("skill"), v.Param("outcome"), v.Param("user"), v.Param("period")) != ""
	data := runsData{listed, kindChoices, outcomeChoices, periods, filtered}
	return view{template: "runs", title: "Runs", data: data}, err
}

func isRun(record *v1.Record) bool { return record.GetKind() == v1.RecordKind_RECORD_KIND_RUN }

// ownCode reports whether a run was of the caller's own code, and not of a skill's script.
func ownCode(record *v1.Record) bool {
	return isRun(record) && strings.HasPrefix(record.GetDetail(), "the caller's own code")
}

type runData struct {
	*v1.GetRunResponse
	Live   bool
	Phases []phase
	Policy []choice
	// Grants names those that gave the run its network.
	Grants string
	Uses   []*v1.Record
	// MoreUses means that Uses may not have them all.
	MoreUses bool
}

// phase is a bar of the timeline. Start and Width are percentages of the whole.
type phase struct{ Name, Note, Took, Start, Width string }

func (v *visit) run(ctx context.Context) (view, error) {
	run, err := v.chosen().Records.GetRun(ctx, &v1.GetRunRequest{RunId: v.id()})
	if err != nil {
		return view{}, err
	}
	record := run.GetRecord()
	data := runData{GetRunResponse: run, Live: outcome(record).Tone == "busy", Phases: phasesOf(run)}
	if isRun(record) {
		var settings string
		settings, data.Grants, _ = strings.Cut(record.GetPolicy(), "; ")
		for setting := range strings.FieldsSeq(settings) {
			name, value, _ := strings.Cut(setting, "=")
			name = cmp.Or(map[string]string{"cpus": "CPUs", "pids": "processes"}[name], name)
			data.Policy = append(data.Policy, choice{strings.ReplaceAll(value, ",", ", "), name})
		}
	}
	if slices.ContainsFunc(data.Policy, func(setting choice) bool { return setting.Name == "credentials" }) {
		err = v.findUses(ctx, &data)
	}
	title := cmp.Or(record.GetScript(), record.GetAction())
	return view{template: "run", title: title, data: data}, err
}

// findUses looks among the records of credentials from the run's time for those that name it.
func (v *visit) findUses(ctx context.Context, data *runData) error {
	// A use is recorded a moment after it was made.
	const most, delay = 500, 10 * time.Second
	run := data.GetRecord()
	request := &v1.ListRecordsRequest{
		Kind: v1.RecordKind_RECORD_KIND_CREDENTIAL, Skill: run.GetSkill(), Since: run.GetTime(), PageSize: most,
	}
	if !data.Live {
		request.Until = timestamppb.New(run.GetTime().AsTime().Add(run.GetDuration().AsDuration() + delay))
	}
	listed, err := v.chosen().Records.ListRecords(ctx, request)
	for _, use := range slices.Backward(listed.GetRecords()) {
		// The requests come from a script, so only what precedes them says whose they are.
		subject, requests, _ := strings.Cut(use.GetDetail(), ": ")
		if secret, ok := strings.CutSuffix(subject, " in run "+run.GetId()); ok {
			use.Detail = secret + ": " + requests
			data.Uses = append(data.Uses, use)
		}
	}
	data.MoreUses = listed.GetNextPageToken() != ""
	return err
}

func phasesOf(run *v1.GetRunResponse) (phases []phase) {
	t := run.GetTimings()
	if t == nil {
		return nil
	}
	container := "Starting a new one"
	if run.GetWarm() {
		container = "Taking a warm one"
	}
	steps := []struct {
		name, note string
		took       *durationpb.Duration
	}{
		{"Resolve", "Version, policy, packages", t.GetResolve()},
		{"Queue", "Waiting for room", t.GetQueue()},
		{"Container", container, t.GetContainer()},
		{"Setup", "Sending files in", t.GetSetup()},
		{"Script", "Running", t.GetScript()},
		{"Collect", "Taking changes out", t.GetCollect()},
	}
	var whole, start time.Duration
	for _, step := range steps {
		whole += step.took.AsDuration()
	}
	// Even the shortest phase gets a bar that can be seen.
	const least = 0.5
	percent := func(d time.Duration) float64 { return (100 - least) * float64(d) / float64(max(whole, 1)) }
	for _, step := range steps {
		length := step.took.AsDuration()
		phases = append(phases, phase{
			step.name, step.note, duration(length),
			fmt.Sprintf("%.2f%%", percent(start)), fmt.Sprintf("%.2f%%", percent(length)+least),
		})
		start += length
	}
	return phases
}

func (v *visit) cancelRun(ctx context.Context) (view, error) {
	_, err := v.chosen().Records.CancelRun(ctx, &v1.CancelRunRequest{RunId: v.id()})
	// A run of that id was found, so the id is fit for a path.
	return view{redirect: v.Link("runs/"+v.id(), "done", "cancelled")}, err
}

func (v *visit) sessions(ctx context.Context) (view, error) {
	listed, err := &v1.ListSessionsResponse{}, error(nil)
	if !v.Shared() {
		request := &v1.ListSessionsRequest{AllTenants: true, PageSize: pageSize, PageToken: v.Param("page")}
		listed, err = v.chosen().Sessions.ListSessions(ctx, request)
	}
	return view{template: "sessions", title: "Sessions", data: listed}, err
}

// session shows a session's runs, oldest first. Their records outlast it.
func (v *visit) session(ctx context.Context) (view, error) {
	name, user := v.Param("name"), v.Param("user")
	if name == "" {
		return view{redirect: v.Link("sessions")}, nil
	}
	request := &v1.ListRecordsRequest{
		Kind: v1.RecordKind_RECORD_KIND_RUN, Session: name, PageSize: pageSize, PageToken: v.Param("page"),
	}
	if user != "" {
		request.User = &user
	}
	listed, err := v.owner().Records.ListRecords(ctx, request)
	if err != nil {
		return view{}, err
	}
	// With no user named, the list also has the sessions that users have given this name.
	user = cmp.Or(user, v.Caller.GetUser())
	listed.Records = slices.DeleteFunc(listed.Records, func(run *v1.Record) bool { return run.GetUser() != user })
	slices.Reverse(listed.Records)
	return view{template: "session", title: name, data: listed}, nil
}
