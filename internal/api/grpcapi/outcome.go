package grpcapi

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/daemon/telemetry"
	"github.com/skilld/skilld/internal/store/audit"
)

// audit writes the audit records of a call, unless the runner or another replica has.
func (g *gate) audit(c *call, failure *fault.Error) {
	if c.runID != "" || c.forwarded {
		return
	}
	records := c.records
	// A replica that has lost its membership cannot write records, and refuses every call for that one
	// reason.
	if failure != nil && failure.Reason != fault.Cancelled && g.Replicas.Term().Err() == nil {
		records = append(records, c.refusal(c.skill, failure))
	}
	for _, record := range records {
		record.Kind, record.Outcome = cmp.Or(record.Kind, c.rule.audit), cmp.Or(record.Outcome, "ok")
		record.Subject, record.User, record.Action, record.RequestID = c.Subject, c.User, c.action, c.id
		// An operator's typo must not make up a tenant.
		if failure == nil || failure.Reason != fault.TenantNotFound {
			record.Tenant = cmp.Or(record.Tenant, c.Tenant)
		}
		if err := g.Audit.Add(record); err != nil {
			g.Log.Error("an audit record was lost",
				zap.String("request_id", c.id), zap.String("method", c.action), zap.Error(err))
		}
	}
}

func (c *call) refusal(skill string, failure *fault.Error) audit.Record {
	return audit.Record{
		Kind: audit.KindRefusal, Skill: skill, Outcome: "refused",
		Reason: string(failure.Reason), Detail: strings.TrimSpace(failure.Details["limit"] + " " + c.source),
	}
}

func (c *call) summary(method string, failure *fault.Error, took time.Duration) telemetry.Call {
	summary := telemetry.Call{Method: method, RequestID: c.id, Took: took}
	// Only a configured tenant may become a label.
	if c.tenantPolicy != nil {
		summary.Tenant = c.tenantPolicy.Name
	}
	if failure != nil {
		summary.Reason = string(failure.Reason)
	}
	return summary
}

// log writes the call's line. It leaves out a refusal's message, which may quote the caller or a script.
func (g *gate) log(ctx context.Context, c *call, failure *fault.Error, took time.Duration) {
	level := zap.DebugLevel
	switch {
	case failure != nil && isDaemonsFault(failure.Reason):
		level = zap.ErrorLevel
	case failure != nil || c.runID != "" || len(c.records) > 0:
		level = zap.InfoLevel
	}
	entry := g.Log.Check(level, "call")
	if entry == nil {
		return
	}
	fields := []zap.Field{
		zap.String("request_id", c.id), zap.String("method", c.action), zap.String("tenant", c.Tenant),
		zap.Duration("took", took), telemetry.TraceID(ctx),
	}
	if c.runID != "" {
		fields = append(fields, zap.String("run_id", c.runID))
	}
	if failure != nil {
		fields = append(fields, zap.String("reason", string(failure.Reason)), zap.NamedError("cause", failure.Unwrap()))
	}
	entry.Write(fields...)
}

func isDaemonsFault(reason fault.Reason) bool {
	return slices.Contains([]fault.Reason{fault.Internal, fault.StoreCorrupt, fault.DiskFull}, reason)
}
