package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/store/blob"
)

const (
	firstCollection    = time.Minute
	collectionInterval = 10 * time.Minute
	indexInterval      = 2 * time.Second
)

// collectGarbage collects soon after the start, which clears what a crash left,
// and then from time to time and whenever the disk needs it.
func (d *Daemon) collectGarbage() {
	d.folder.Collector.Run(d.background, firstCollection, collectionInterval, func() {
		if _, err := d.Collect(d.background); err != nil && d.background.Err() == nil {
			d.options.Log.Error("garbage was not collected", zap.Error(withCause(err)))
		}
	})
}

// indexRecords indexes new audit records every few seconds. Queries must scan those that are not indexed
// yet.
func (d *Daemon) indexRecords() {
	for failing := false; !wait.Within(indexInterval, d.background.Done()); {
		err := d.parts.Audit.Index(d.background)
		if err != nil && !failing && d.background.Err() == nil {
			d.options.Log.Warn("new audit records are not being indexed", zap.Error(err))
		}
		failing = err != nil
	}
}

// beginMaintenance waits until no other verification, collection or backup is running.
func (d *Daemon) beginMaintenance(ctx context.Context) (end func(), err error) {
	select {
	case d.exclusive <- struct{}{}:
		return func() { <-d.exclusive }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Collect removes what has expired and what nothing uses. A failure in one store
// does not stop the collection of the others.
func (d *Daemon) Collect(ctx context.Context) (freedBytes int64, err error) {
	end, err := d.beginMaintenance(ctx)
	if err != nil {
		return 0, err
	}
	defer end()
	removalsErr := d.parts.Team.FinishRemovals(ctx)
	skills, skillsErr := d.parts.Skills.Collect(ctx)
	sessionsErr := errors.Join(d.expireConversations(ctx), d.parts.Sessions.Expire(ctx))
	files, filesErr := d.parts.Workspaces.Collect(ctx, func(name string) time.Duration {
		// A tenant that left the configuration may be back, so its workspaces stay.
		if tenant, err := d.policy().Tenant(name); err == nil {
			return tenant.Workspace.IdleExpiry
		}
		return 0
	})
	environments, environmentsErr := d.environments.Collect(ctx)
	pruneErr := errors.Join(d.parts.Runs.Prune(ctx), d.parts.Audit.Prune(ctx), d.parts.SignIns.Prune(ctx),
		d.parts.Catalog.CollectVectors(ctx))
	return skills + files.Bytes + environments.Bytes,
		errors.Join(removalsErr, skillsErr, sessionsErr, filesErr, environmentsErr, pruneErr)
}

// Verify reads every record and stored byte, and returns a line for each problem.
func (d *Daemon) Verify(ctx context.Context) (problems []string, err error) {
	end, err := d.beginMaintenance(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	environments := func(ctx context.Context) ([]string, error) {
		report, err := d.environments.Verify(ctx)
		return damagedEnvironments(report), err
	}
	return verifyAll(ctx,
		d.folder.Check, d.parts.Skills.Verify, d.parts.Workspaces.Verify, d.parts.Secrets.Verify, environments)
}

func verifyAll(ctx context.Context, verifiers ...func(context.Context) ([]string, error)) (problems []string, _ error) {
	for _, verify := range verifiers {
		found, err := verify(ctx)
		if problems = append(problems, found...); err != nil {
			return problems, err
		}
	}
	return problems, nil
}

func damagedEnvironments(report blob.Report) []string {
	if len(report.Bad) == 0 {
		return nil
	}
	const damaged = "%d files of cached dependencies are missing or damaged: their next run builds them again"
	return []string{fmt.Sprintf(damaged, len(report.Bad))}
}
