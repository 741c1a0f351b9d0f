package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/skilld/skilld/internal/api/grpcapi"
	"github.com/skilld/skilld/internal/plumbing/version"
	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/store/disk"
)

const (
	engineCheckInterval = 2 * time.Second
	engineCheckTimeout  = 5 * time.Second
	firstStartPoll      = 20 * time.Millisecond
	lowDiskBytes        = 256 << 20
)

var errStarting = errors.New("the first container is still starting: try again, or use `skillctl status --wait`")

// Status asks the engine on each call, so that the answer is current. What keeps
// the caller's own tenant from running is a problem; for another tenant it is a warning.
func (d *Daemon) Status(ctx context.Context, caller string) grpcapi.Status {
	ctx, cancel := context.WithTimeout(ctx, engineCheckTimeout)
	defer cancel()
	status := grpcapi.Status{
		Version:     version.String(),
		Backend:     d.started.Backend,
		DataDir:     d.started.DataDir,
		StoreFormat: d.folder.Format,
	}
	info, err := d.backend.Check(ctx)
	if err == nil {
		status.Engine = info.Version
		err = d.checkContainers(ctx)
		for _, tenant := range d.policy().Tenants() {
			switch why := d.tenantProblem(tenant, info); {
			case why == "":
			case tenant.Name == caller:
				status.Problems = append(status.Problems, why)
			default:
				status.Warnings = append(status.Warnings, why)
			}
		}
	}
	if err != nil {
		status.Problems = append(status.Problems, err.Error())
	}
	if outcast := context.Cause(d.parts.Replicas.Term()); outcast != nil {
		status.Problems = append(status.Problems, outcast.Error())
	}
	if failure := d.reloadFailure.Load(); failure != nil {
		status.Warnings = append(status.Warnings, *failure)
	}
	status.Warnings = append(status.Warnings, d.rules.Warnings()...)
	status.Warnings = append(status.Warnings, d.parts.Issuers.Check()...)
	if status.DiskFree, err = d.diskFree(); err == nil && status.DiskFree < lowDiskBytes {
		const nearlyFull = "the data folder's disk is nearly full: free some room, or run `skillctl admin gc`"
		status.Warnings = append(status.Warnings, nearlyFull)
	}
	return status
}

func (d *Daemon) diskFree() (int64, error) { return disk.Free(d.started.DataDir) }

// tenantProblem says why a tenant's run with default limits would be refused on a working engine, if it would.
func (d *Daemon) tenantProblem(tenant *policy.Tenant, engine sandbox.Info) string {
	if tenant.Runtime != "" && !engine.RuntimesUnknown && !slices.Contains(engine.Runtimes, tenant.Runtime) {
		return fmt.Sprintf("tenant %s cannot run scripts: the engine has no runtime %s", tenant.Name, tenant.Runtime)
	}
	effective, err := d.policy().Resolve(policy.Request{Tenant: tenant.Name})
	if err == nil && effective.Limits.Memory > d.current.Load().Capacity.Memory {
		return fmt.Sprintf("tenant %s cannot run scripts with its default memory, "+
			"which is over capacity.memory: lower the one or raise the other", tenant.Name)
	}
	return ""
}

// checkContainers returns an error if containers cannot be started. It asks the
// engine only for the image. For the rest it asks the pool, which keeps trying to
// start the default container. It waits for the first to start, since only that
// shows that the image, the init and the kernel work together.
func (d *Daemon) checkContainers(ctx context.Context) error {
	if _, err := d.backend.Revision(ctx, d.parts.Image); err != nil {
		return err
	}
	for {
		pool := d.parts.Pool.Stats()
		hasTried := pool.Err != nil || pool.Started > 0
		if hasTried || d.started.Pool.Min == 0 {
			return pool.Err
		}
		if wait.Within(firstStartPoll, ctx.Done()) {
			return errStarting
		}
	}
}
