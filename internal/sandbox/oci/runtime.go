package oci

import (
	"context"
	"os/exec"
	"path"
	"regexp"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// runtimeName is the one value that Spec.Runtime may have. It also stands for crun.
	runtimeName = "runc"
	// runtimeTimeout bounds each call of the runtime.
	runtimeTimeout = 30 * time.Second
	// stateDir is the runtime's folder in bundlesDir. All containers share it, since some builds
	// of crun keep the compiled seccomp filter there.
	stateDir = "state"
)

// versionOutput matches what a runtime prints of itself if it was built with seccomp.
var versionOutput = regexp.MustCompile(`(?s)^(runc|crun) version (\S+).*(libseccomp|\+SECCOMP)`)

// ociRuntime is the program that starts containers: runc or crun.
type ociRuntime struct {
	path    string
	version string
}

// loadRuntime checks the program of that name. With no name it takes crun, which is faster, or else runc.
// profiles is the kernel's list of AppArmor profiles.
func loadRuntime(name, profiles string) (*ociRuntime, error) {
	if name == "" {
		if crun, err := loadRuntime("crun", profiles); err == nil {
			return crun, nil
		}
		name = "runc"
	}
	const remedy = "install runc 1.1 or crun 1.8 or later, name it in engine.runc"
	found, err := exec.LookPath(name)
	if err != nil {
		return nil, unsupported("a runtime (%v): "+remedy, err).Because(err)
	}
	r := &ociRuntime{path: found}
	ctx, cancel := context.WithTimeout(context.Background(), runtimeTimeout)
	defer cancel()
	output, err := r.command(ctx, "--version").Output()
	match := versionOutput.FindStringSubmatch(string(output))
	if err != nil || match == nil {
		return nil, unsupported("a runtime (%s is not runc or crun, built with seccomp): "+remedy, found).Because(err)
	}
	// A container would keep crun's profile beside Docker's, which allows no signal to a process
	// with both. The init could then stop no script.
	if match[1] == "crun" && isLoaded(profiles, "crun") {
		return nil, unsupported("a runtime that leaves a container no AppArmor profile of its own (%s has one): "+
			"name runc in engine.runc, disable the profile crun", found)
	}
	r.version = match[1] + " " + match[2]
	return r, nil
}

// run returns the command that starts a bundle's container, and exits once the init runs.
func (r *ociRuntime) run(ctx context.Context, name string) *exec.Cmd {
	bundle := path.Join(bundlesDir, name)
	return r.command(ctx, "--root", path.Join(bundlesDir, stateDir),
		"run", "--detach", "--no-new-keyring", "--bundle", bundle, "--pid-file", path.Join(bundle, "pid"), name)
}

func (r *ociRuntime) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, r.path, args...)
	// The daemon's own variables stay out: with NOTIFY_SOCKET, the runtime would mount that socket inside.
	command.Env = []string{}
	// A Ctrl-C at the daemon's terminal must let the runs finish.
	command.SysProcAttr = &unix.SysProcAttr{Setsid: true}
	return command
}
