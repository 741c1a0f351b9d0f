package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

// daemon is the skilld process that is measured. Its client has a token, so each
// call is authenticated, and passes policy and audit as a tenant's would.
type daemon struct {
	*client.Client
	*daemontest.Process
	b              *testing.B
	backend, token string
}

// startDaemon returns a daemon whose pool is at rest.
func startDaemon(b *testing.B, backend, config string) *daemon {
	process := daemontest.StartProcess(b, daemontest.Options{Backend: backend, Config: config})
	d := &daemon{Process: process, b: b, backend: backend}
	d.Client, d.token = d.tenant("default")
	d.settle()
	return d
}

// restart returns with the client connected, so that no sample pays for that.
func (d *daemon) restart() {
	d.Stop()
	d.Start()
	d.Client = d.Dial(client.Options{Token: d.token})
	daemontest.Status(d.b, d.Client)
}

func (d *daemon) tenant(name string) (_ *client.Client, token string) {
	token = d.Token(name)
	return d.Dial(client.Options{Token: token}), token
}

// containers asks as the operator, since a tenant is not told.
func (d *daemon) containers() *v1.ContainerCounts {
	return daemontest.Status(d.b, d.Process.Client).GetHost().GetContainers()
}

// settle waits until the pool has nothing left to do, as it has while an agent thinks.
func (d *daemon) settle() {
	expect.Eventually(d.b, "the pool to be at rest", func() bool {
		time.Sleep(pause)
		count := d.containers()
		return count.GetWarm() > 0 && count.GetStarting()+count.GetBusy()+count.GetRemoving() == 0
	})
}

func (d *daemon) proc() procfs.Proc {
	proc, err := procfs.NewProc(d.PID())
	must(d.b, err)
	return proc
}

// memory returns the resident bytes now, and their peak since the last call.
func (d *daemon) memory() (now, peak int64) {
	status, err := d.proc().NewStatus()
	must(d.b, err)
	const resetPeak = "5"
	must(d.b, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", status.PID), []byte(resetPeak), 0))
	return int64(status.VmRSS), int64(status.VmHWM)
}

// besideResident returns what the daemon holds that is not among its resident
// bytes: files in memory, such as its copy of runc, and the pages of its helper.
func (d *daemon) besideResident() (bytes int64) {
	pid := d.PID()
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	must(d.b, err)
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, "/memfd:") {
			info, err := os.Stat(descriptor)
			must(d.b, err)
			bytes += info.Size()
		}
	}
	all, err := procfs.AllProcs()
	must(d.b, err)
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil && stat.PPID == pid && stat.Comm == "sh" {
			bytes += int64(stat.ResidentMemory())
		}
	}
	return bytes
}

func (d *daemon) peakMiB() float64 {
	_, peak := d.memory()
	return mebibytes(peak)
}

func (d *daemon) cpuSeconds() float64 {
	stat, err := d.proc().Stat()
	must(d.b, err)
	return stat.CPUTime()
}

// runScript makes an error of a script that did not succeed.
func runScript(ctx context.Context, on *client.Client, request *v1.RunScriptRequest) (*v1.RunScriptResponse, error) {
	result, err := on.Skills.RunScript(ctx, request)
	if err == nil && (result.GetOutcome() != v1.Outcome_OUTCOME_EXITED || result.GetExitCode() != 0) {
		err = fmt.Errorf("%s failed: %v", request.GetScript(), result)
	}
	return result, err
}

func backends() []string {
	if *onlyDocker {
		return []string{"docker"}
	}
	return []string{"docker", "oci"}
}

// awaitPutAway waits until no idle session has a container, and the pool is at rest.
func (d *daemon) awaitPutAway() {
	expect.Eventually(d.b, "idle sessions to be put away", func() bool { return d.containers().GetPrepared() == 0 })
	d.settle()
}
