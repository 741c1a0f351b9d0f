// Package audit owns the record of what was done and refused. Records are appended, and removed
// when they are old or too many. What one says never changes.
//
// record.go defines a record, log.go appends and removes records, and query.go lists and sums them.
// follow.go finds the new ones. index.go indexes them in the background, and counts the runs among
// them for activity.go, in the histograms of tally.go.
package audit

import (
	"fmt"
	"strings"
	"time"

	"github.com/skilld/skilld/internal/store/database"
)

// Kind says what a record is about.
type Kind string

// The kinds of record.
const (
	KindRun     Kind = "run"
	KindInstall Kind = "install"
	KindRefusal Kind = "refusal"
	KindAdmin   Kind = "admin"
	// KindCredential lists requests that carried a credential.
	KindCredential Kind = "credential"
)

// The outcomes of a run that has not ended. No stored record has them.
const (
	Queued  = "queued"
	Running = "running"
)

// Kinds lists them all, in the order of the API's numbers.
var Kinds = []Kind{KindRun, KindInstall, KindRefusal, KindAdmin, KindCredential}

// anyKind is a condition in SQL that every record meets.
var anyKind = func() string {
	quoted := make([]string, len(Kinds))
	for i, kind := range Kinds {
		quoted[i] = "'" + string(kind) + "'"
	}
	return "kind IN (" + strings.Join(quoted, ", ") + ")"
}()

const (
	maxFieldBytes = 256
	maxTextBytes  = 1024
	maxHostsBytes = 2048
)

// Record is one act. It must never be given arguments, output or secrets.
// Texts and lists that are too long are cut, and say so. A run in progress
// keeps its record as JSON, so the fields keep their names.
type Record struct {
	// ID and Time are set by the log.
	ID   string
	Time time.Time
	Kind Kind
	// Tenant is empty for a caller that was not authenticated.
	Tenant string
	// User is the end user to whom the caller was confined, if any.
	User      string
	Subject   string
	Action    string
	RequestID string

	Session      string
	Skill        string
	Digest       string
	Script       string
	Policy       string
	Outcome      string
	Reason       string
	ExitCode     int
	Duration     time.Duration
	CPUTime      time.Duration
	PeakMemory   int64
	ReachedHosts []string
	RefusedHosts []string
	Detail       string
	// RunDetails is JSON that package runs writes and reads. It is never cut.
	RunDetails string
}

const (
	columns = `time, id, kind, tenant, end_user, subject, action, request_id, skill, digest, script, policy,
		outcome, reason, exit_code, duration, cpu_time, peak_memory, reached_hosts, refused_hosts, detail,
		run_details, session`
	placeholders = `?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?`
)

func (r *Record) values() []any {
	return []any{
		r.Time.UnixNano(), r.ID, string(r.Kind), r.Tenant, r.User, r.Subject, r.Action, r.RequestID,
		r.Skill, r.Digest, r.Script, r.Policy, r.Outcome, r.Reason,
		int64(r.ExitCode), int64(r.Duration), int64(r.CPUTime), r.PeakMemory,
		strings.Join(r.ReachedHosts, "\n"), strings.Join(r.RefusedHosts, "\n"), r.Detail, r.RunDetails, r.Session,
	}
}

// failedRun is true in SQL of a run's record if it failed. The indexes of failures repeat it exactly.
const failedRun = `(outcome != 'exited' OR exit_code != 0)`

// failed is failedRun for any record, that of a run in progress too.
func (r *Record) failed() bool {
	inProgress := r.Outcome == Queued || r.Outcome == Running
	return r.Kind == KindRun && !inProgress && (r.Outcome != "exited" || r.ExitCode != 0)
}

// NewestFirst orders records.
func NewestFirst(a, b Record) int { return b.Time.Compare(a.Time) }

func scanRecord(rows database.Rows) (Record, error) {
	var (
		r                Record
		nanos            int64
		reached, refused string
	)
	err := rows.Scan(
		&nanos, &r.ID, &r.Kind, &r.Tenant, &r.User, &r.Subject, &r.Action, &r.RequestID,
		&r.Skill, &r.Digest, &r.Script, &r.Policy, &r.Outcome, &r.Reason,
		&r.ExitCode, &r.Duration, &r.CPUTime, &r.PeakMemory,
		&reached, &refused, &r.Detail, &r.RunDetails, &r.Session,
	)
	r.Time, r.ReachedHosts, r.RefusedHosts = time.Unix(0, nanos), splitHosts(reached), splitHosts(refused)
	return r, err
}

func splitHosts(joined string) []string {
	if joined == "" {
		return nil
	}
	return strings.Split(joined, "\n")
}

// bound makes each field valid UTF-8 of bounded length.
func (r *Record) bound() {
	short := []*string{
		&r.Tenant, &r.User, &r.Subject, &r.Action, &r.RequestID, &r.Skill, &r.Digest, &r.Outcome, &r.Reason,
		&r.Session,
	}
	for _, field := range short {
		*field = clip(*field, maxFieldBytes)
	}
	for _, field := range []*string{&r.Script, &r.Policy, &r.Detail} {
		*field = clip(*field, maxTextBytes)
	}
	r.ReachedHosts, r.RefusedHosts = clipHosts(r.ReachedHosts), clipHosts(r.RefusedHosts)
}

func clip(text string, limit int) string {
	const mark = "…"
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit-len(mark)], "") + mark
	}
	return strings.ToValidUTF8(text, "?")
}

func clipHosts(hosts []string) []string {
	var kept []string
	room := maxHostsBytes
	for i, host := range hosts {
		host = strings.ReplaceAll(clip(host, maxTextBytes), "\n", " ")
		if room -= len(host) + 1; room < 0 {
			return append(kept, fmt.Sprintf("(%d more)", len(hosts)-i))
		}
		kept = append(kept, host)
	}
	return kept
}
