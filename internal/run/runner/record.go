package runner

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/egress"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/runs"
)

// describe returns the audit record of what is known before the run.
func (r *run) describe() audit.Record {
	record := audit.Record{
		Tenant: r.tenant.Name, User: r.Caller.User, Subject: r.Caller.Subject, Action: r.Action, RequestID: r.RequestID,
		Skill: r.skill.Name, Digest: r.result.DigestText(), Script: r.Program.Name, Policy: r.policy.Summary(),
		Session: r.Session,
	}
	if r.Program.isOwnCode() {
		record.Detail = "the caller's own code"
	}
	if r.Session != "" {
		record.Detail = strings.TrimSpace(fmt.Sprintf("%s in session %.128q", record.Detail, r.Session))
	}
	return record
}

// replay returns the kept reply of an earlier run with the same request id.
func (r *Runner) replay(earlier *runs.Earlier) (*Result, error) {
	reply, err := r.parts.Runs.Reply(earlier)
	return &Result{Replay: reply}, err
}

// replayOrRefuse returns the refusal, unless the request is a retry of one that ran.
// The skill or policy may have changed since, and a refusal would say that nothing ran.
func (r *Runner) replayOrRefuse(ctx context.Context, request *Request, refusal error) (*Result, error) {
	if request.RequestID == "" {
		return nil, refusal
	}
	record := audit.Record{Tenant: request.Caller.Tenant, User: request.Caller.User, RequestID: request.RequestID}
	earlier, err := r.parts.Runs.Find(ctx, runs.Attempt{Record: record, Fingerprint: request.Fingerprint})
	switch {
	case err != nil:
		return nil, err
	case earlier == nil || !earlier.SameRequest:
		return nil, refusal
	}
	return r.replay(earlier)
}

// finish completes the audit record, and returns what Run does.
func (r *run) finish(ctx context.Context, err error) (*Result, error) {
	var reply []byte
	if err == nil && r.Reply != nil {
		reply, err = r.Reply(&r.result)
	}
	record := r.describe()
	record.ExitCode, record.CPUTime, record.PeakMemory = r.result.ExitCode, r.result.CPUTime, r.result.PeakMemory
	record.ReachedHosts, record.RefusedHosts = addresses(r.result.Network.Reached), addresses(r.result.Network.Refused)
	record.Outcome = r.result.Outcome.String()
	if err != nil {
		err = r.explain(ctx, err)
		record.Reason = string(fault.ReasonOf(err))
		switch {
		case errors.Is(err, fault.Cancelled), errors.Is(err, fault.DeadlineExceeded):
			record.Outcome = "cancelled"
		case r.started:
			record.Outcome = "failed"
		default:
			record.Kind, record.Outcome = audit.KindRefusal, "refused"
		}
	}
	r.parts.Ended(ctx, &record, &r.result)
	r.record.Details = r.details(ctx, err)
	// The script has run by now, so its result goes out whatever becomes of the record.
	if err := r.record.Finish(record, reply); err != nil {
		r.parts.Log.Error("a run's audit record is incomplete", zap.String("run_id", r.result.ID), zap.Error(err))
	}
	if err != nil {
		return nil, err
	}
	return &r.result, nil
}

// explain gives a cancelled run its cause, and keeps an error after the
// script's start from looking safe to retry.
func (r *run) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		err = fault.OfContext(ctx)
	}
	retryable := errors.Is(err, fault.ShuttingDown) || errors.Is(err, fault.EngineUnavailable) ||
		errors.Is(err, fault.StoreUnavailable)
	if r.started && retryable {
		return fault.New(fault.RunLost, "the run was cut short, and its script may have done part of its work: %v", err)
	}
	return err
}

func addresses(uses []egress.Use) []string {
	var addresses []string
	for _, use := range uses {
		if use.Port == 0 {
			addresses = append(addresses, use.Host)
		} else {
			addresses = append(addresses, net.JoinHostPort(use.Host, strconv.Itoa(int(use.Port))))
		}
	}
	return addresses
}
