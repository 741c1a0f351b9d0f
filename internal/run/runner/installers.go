package runner

import (
	"bytes"
	"io"
	"path"
	"regexp"
	"slices"

	"github.com/skilld/skilld/internal/egress/packages"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/environment"
	"github.com/skilld/skilld/internal/sandbox"
)

const maxLockFileBytes = 32 << 20

// openView returns the run's network: the view of the package indexes, in front of its gateway. A
// run that may not install packages gets the view too, which then tells its installers why not.
func (r *run) openView(gateway sandbox.Network) *packages.Access {
	denial := ""
	if r.policy.PackageMode != policy.PackagesLive {
		denial = "this run may not install packages, because " + r.policy.NotLive
	}
	return r.parts.View.Open(r.tenant.Name, denial, gateway)
}

// installerVariables make pip, uv and npm use the view with no flags. A run that may not use it and has
// granted hosts gets none, since those hosts may be an index.
func (r *run) installerVariables() []string {
	if len(r.policy.Network) > 0 && r.policy.PackageMode != policy.PackagesLive {
		return nil
	}
	return append(packages.Variables(),
		"NPM_CONFIG_PREFIX="+environment.UserBase,
		"NODE_PATH="+environment.UserBase+"/lib/node_modules",
		// Bun installs what a script imports, but by default only where it sees no node_modules.
		"BUN_OPTIONS=--install=fallback")
}

// searchPath returns the folders to put first in the script's PATH.
func (r *run) searchPath() []string {
	if r.policy.PackageMode != policy.PackagesLive {
		return r.environment.PathPrefix
	}
	return append([]string{environment.UserBase + "/bin"}, r.environment.PathPrefix...)
}

// uvNeedsVenv matches `uv pip install` outside a virtual environment, with or without --system.
var uvNeedsVenv = regexp.MustCompile(
	`error: No virtual environment found|(?s:error: Failed to install: .*Read-only file system)`)

// adviseInstaller names the installer that works where uv did not.
func (r *run) adviseInstaller(stderrTail []byte) {
	if r.policy.PackageMode == policy.PackagesLive && uvNeedsVenv.Match(stderrTail) {
		r.notice("`uv pip` installs only into a virtual environment here: use `pip install`, or run `uv venv` first")
	}
}

// screenLockFile keeps a lock file that names the view out of the caller's
// folder, where its URLs would lead nowhere. It returns the content of any other.
func (r *run) screenLockFile(entry filetree.Entry, content io.Reader) (_ io.Reader, keep bool, err error) {
	lockFiles := []string{"uv.lock", "pylock.toml", "yarn.lock", "bun.lock", "deno.lock", "pnpm-lock.yaml"}
	if r.writer != nil || entry.Kind != filetree.File || entry.Size > maxLockFileBytes ||
		!slices.Contains(lockFiles, path.Base(entry.Path)) {
		return content, true, nil
	}
	text, err := io.ReadAll(content)
	if err != nil || !packages.IsNamedIn(text) {
		return bytes.NewReader(text), err == nil, err
	}
	r.skipped.Add(entry.Path, "it names the sandbox's own package index: lock the project again on your machine")
	return nil, false, nil
}
