package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
)

const statusPollInterval = 100 * time.Millisecond

func (a *app) statusCommand() *cobra.Command {
	wait, timeout := false, durationpb.New(time.Minute)
	command := &cobra.Command{
		Use:   "status",
		Short: "Show the daemon's state, and exit 0 if runs can be served",
		Example: `  skillctl status
  skilld & skillctl status --wait`,
		Args: takes(0, 0),
		RunE: a.call(func(ctx context.Context, _ []string) error {
			ctx, cancel := context.WithTimeout(ctx, timeout.AsDuration())
			defer cancel()
			status, err := a.getStatus(ctx, wait)
			if err != nil {
				return err
			}
			if err := a.show(status, func() { a.printStatus(status) }); err != nil || status.GetReady() {
				return err
			}
			return exitCode(exitFailure)
		}),
	}
	command.Flags().BoolVar(&wait, "wait", false, "wait until the daemon is there and ready")
	command.Flags().Var(flagOf(&timeout, parseDuration), "timeout", "give up after this `TIME` (default 1m)")
	return command
}

// getStatus asks for the daemon's status, and with wait keeps asking until it is
// ready. If ctx ends first it returns the last answer, which says what is wrong.
func (a *app) getStatus(ctx context.Context, wait bool) (*skilldv1.GetStatusResponse, error) {
	defer a.spinner("waiting for the daemon")()
	ask := func() (*skilldv1.GetStatusResponse, error) {
		return a.daemon.Status.GetStatus(ctx, &skilldv1.GetStatusRequest{})
	}
	status, err := ask()
	mayPass := func(err error) bool {
		return err == nil || errors.Is(err, fault.DaemonUnreachable) || errors.Is(err, fault.ShuttingDown)
	}
	for wait && !status.GetReady() && mayPass(err) {
		time.Sleep(statusPollInterval)
		next, nextErr := ask()
		// gRPC may see the deadline a moment before the context does.
		if ctx.Err() != nil || errors.Is(nextErr, fault.DeadlineExceeded) {
			break
		}
		status, err = next, nextErr
	}
	return status, err
}

func (a *app) printStatus(status *skilldv1.GetStatusResponse) {
	state := "ready"
	if !status.GetReady() {
		state = "cannot serve runs"
	}
	a.printField("State", state)
	for _, problem := range status.GetProblems() {
		a.printField("Problem", problem)
	}
	a.printField("Version", status.GetVersion())
	a.printField("Back end", status.GetBackend())
	a.printField("Engine", status.GetEngine())
	a.printField("Image", status.GetImage())
	if caller := status.GetCaller(); caller.GetOperator() {
		a.printField("You", "the operator, acting for tenant "+caller.GetTenant())
	} else if caller != nil {
		a.printField("You", holder(caller.GetTenant(), caller.GetUser())+
			", with the scopes "+strings.Join(caller.GetScopes(), ","))
	}
	host := status.GetHost()
	if host == nil {
		return
	}
	a.printField("Runs", fmt.Sprintf("%d of %d slots in use, %d queued",
		host.GetRunning(), host.GetSlots(), host.GetQueued()))
	a.printField("Memory", fmt.Sprintf("%s of %s promised to runs",
		formatSize(host.GetMemoryPromisedBytes()), formatSize(host.GetMemoryCapacityBytes())))
	pool := host.GetContainers()
	a.printField("Containers", fmt.Sprintf("%d warm, %d prepared, %d starting, %d busy, %d being removed",
		pool.GetWarm(), pool.GetPrepared(), pool.GetStarting(), pool.GetBusy(), pool.GetRemoving()))
	a.printField("Store", fmt.Sprintf("%s, %s in %s (format %d, %s free)",
		describe.Count(host.GetSkills(), "skill"), formatSize(host.GetStoredBytes()), host.GetDataDir(),
		host.GetStoreFormat(), formatSize(host.GetDiskFreeBytes())))
	for i, replica := range host.GetReplicas() {
		a.printField("Replica", describeReplica(replica, i == 0))
	}
	if host.GetSecretsInClear() {
		a.printField("Secrets", "stored in the clear: set store.key_file to encrypt them")
	}
	if waiting := host.GetPendingReviews(); waiting > 0 {
		a.printField("Review", describe.Count(waiting, "version")+" waiting: see `skillctl review list`")
	}
}

func describeReplica(replica *skilldv1.Replica, isThisOne bool) string {
	text := fmt.Sprintf("%s at %s (%s): %s", replica.GetId(), replica.GetAddress(), replica.GetVersion(),
		describe.Enum(replica.GetState(), "REPLICA_STATE_"))
	if replica.GetState() != skilldv1.ReplicaState_REPLICA_STATE_UNREACHABLE {
		text += fmt.Sprintf(", %d running, %d queued, %s",
			replica.GetRunning(), replica.GetQueued(), describe.Count(replica.GetSessions(), "session"))
	}
	if isThisOne {
		text += " (this one)"
	}
	return text
}
