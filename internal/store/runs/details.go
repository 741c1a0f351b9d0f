package runs

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	// maxTranscripts is for each tenant.
	maxTranscripts     = 1000
	transcriptLifetime = 7 * 24 * time.Hour

	transcriptSerial database.Counter = "transcript_serial"
)

// Details are what a run leaves beside its audit record. The runner bounds them.
type Details struct {
	Timings   Timings `json:"timings"`
	Warm      bool    `json:"warm,omitempty"`
	Session   string  `json:"session,omitempty"`
	Workspace string  `json:"workspace,omitempty"`
	Signal    string  `json:"signal,omitempty"`
	// Changed and Deleted have the first paths, and Unlisted counts the rest.
	Changed  []string `json:"changed,omitempty"`
	Deleted  []string `json:"deleted,omitempty"`
	Unlisted int      `json:"unlisted,omitempty"`
	Lacks    []Lack   `json:"lacks,omitempty"`
	// Transcript is nil unless the tenant keeps one. It is stored apart, and for less long.
	Transcript *Transcript `json:"-"`
}

// Timings holds the time that each phase took. It is stored as JSON, so the fields keep their names.
type Timings struct {
	Resolve, Queue, Container, Setup, Script, Collect, Total time.Duration
}

// Transcript is what went into a run and came out of it.
type Transcript struct {
	Args   []string `json:"args,omitempty"`
	Stdout string   `json:"stdout,omitempty"`
	Stderr string   `json:"stderr,omitempty"`
}

// appendRun appends an ended run's record, with all that comes of its details, which may be nil.
func (s *Store) appendRun(tx *database.Tx, record audit.Record, details *Details) error {
	if details == nil {
		return s.log.Append(tx, record)
	}
	if err := countNeeds(tx, &record, details.Lacks); err != nil {
		return err
	}
	if err := saveTranscript(tx, &record, details.Transcript); err != nil {
		return err
	}
	if len(record.RefusedHosts) > 0 {
		err := s.log.Append(tx, s.log.Stamp(audit.Record{
			Kind: audit.KindRefusal, Outcome: "refused", Reason: string(fault.PolicyDenied), Action: "Connect",
			Tenant: record.Tenant, User: record.User, Subject: record.Subject, Skill: record.Skill,
			Digest: record.Digest, RefusedHosts: record.RefusedHosts, Detail: "in run " + record.ID,
		}))
		if err != nil {
			return err
		}
	}
	brief := *details
	brief.Lacks = nil
	for _, lack := range details.Lacks[:min(len(details.Lacks), maxRunNeeds)] {
		brief.Lacks = append(brief.Lacks, Lack{Kind: lack.Kind, Name: lack.Name, Value: lack.Value})
	}
	encoded, _ := json.Marshal(brief) // Plain values cannot fail.
	record.RunDetails = string(encoded)
	return s.log.Append(tx, record)
}

func saveTranscript(tx *database.Tx, run *audit.Record, transcript *Transcript) error {
	if transcript == nil {
		return nil
	}
	serial, err := transcriptSerial.Add(tx, run.Tenant, +1)
	if err != nil {
		return err
	}
	encoded, _ := json.Marshal(transcript) // Plain values cannot fail.
	_, err = tx.Exec(`INSERT INTO transcripts (tenant, serial, run, saved, body) VALUES (?, ?, ?, ?, ?)`,
		run.Tenant, serial, run.ID, time.Now().UnixNano(), string(encoded))
	if err == nil {
		_, err = tx.Exec(`DELETE FROM transcripts WHERE tenant = ? AND serial <= ?`, run.Tenant, serial-maxTranscripts)
	}
	return err
}

// Get returns the run with an id, if it fits the filter.
func (s *Store) Get(ctx context.Context, filter audit.Filter, id string) (record audit.Record, d Details, err error) {
	var found []audit.Record
	if filter.ID = id; id != "" {
		if found, _, err = s.List(ctx, filter, 1, ""); err != nil {
			return record, d, err
		}
	}
	if len(found) == 0 {
		return record, d, fault.New(fault.RunNotFound, "there is no run %.40q: `skillctl runs` lists the ids", id)
	}
	if record = found[0]; record.RunDetails == "" {
		return record, d, nil
	}
	var body []byte
	kept, err := s.db.Latest().Get([]any{&body},
		`SELECT body FROM transcripts WHERE tenant = ? AND run = ?`, record.Tenant, id)
	if kept {
		err = json.Unmarshal(body, &d.Transcript)
	}
	if err == nil {
		err = json.Unmarshal([]byte(record.RunDetails), &d)
	}
	if err != nil {
		return record, d, fmt.Errorf("read run: %w", err)
	}
	return record, d, nil
}

// pruneDetails removes the transcripts and needs that are past their age, or past that of any audit record.
func (s *Store) pruneDetails(ctx context.Context) error {
	before := func(age time.Duration) int64 { return time.Now().Add(-min(age, s.log.Retention().MaxAge)).UnixNano() }
	_, err := s.db.Exec(ctx, `DELETE FROM transcripts WHERE saved < ?`, before(transcriptLifetime))
	if err == nil {
		_, err = s.db.Exec(ctx, `DELETE FROM needs WHERE seen < ?`, before(needLifetime))
	}
	return err
}

// RemoveTenant removes all that is kept of a tenant's ended runs, but for their audit records.
func (s *Store) RemoveTenant(ctx context.Context, tenant string) error {
	// A negative age takes them all, also those of a replica whose clock is ahead.
	err := s.forgetOlder(ctx, tenant, -time.Hour, forgetOldestRun)
	for _, table := range []string{"transcripts", "needs"} {
		if err == nil {
			_, err = s.db.Exec(ctx, `DELETE FROM `+table+` WHERE tenant = ?`, tenant)
		}
	}
	if err != nil {
		return fmt.Errorf("remove runs: %w", err)
	}
	return nil
}
