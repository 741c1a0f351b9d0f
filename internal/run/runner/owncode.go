package runner

import (
	"context"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/environment"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/run/script"
	"github.com/skilld/skilld/internal/sandbox"
)

// maxOwnCodeBytes is how much of a file of the working folder is read for what it names.
const maxOwnCodeBytes = 1 << 20

// describeCallersCode adds to a request what the caller's own code and project need.
func (r *run) describeCallersCode(ctx context.Context, request *environment.Request, list *needs.List) (err error) {
	if r.policy.Locked {
		return nil
	}
	// Most runs read nothing, and their inputs need not be stored first.
	var folder *filetree.Tree
	openFolder := func() bool {
		if folder == nil && err == nil {
			folder, err = r.readWorkingFolder(ctx)
		}
		return err == nil
	}
	if command := r.callersCommand(); len(command) > 0 {
		request.Own = needs.OfCommand(command, func(name string) (string, bool) {
			name = strings.TrimPrefix(path.Clean(name), sandbox.WorkspaceDir+"/")
			if path.IsAbs(name) || !openFolder() {
				return "", false
			}
			text, err := needs.ReadText(*folder, name, maxOwnCodeBytes)
			return text, err == nil
		})
	}
	scriptRunsTests := request.Script != "" && list.FileRunsTests(request.Script)
	request.RunsTests = scriptRunsTests || request.Own != nil && request.Own.RunsTests()
	if request.RunsTests && r.policy.PackageMode == policy.PackagesLive && openFolder() {
		request.Project = *folder
	}
	return err
}

// callersCommand returns the part of the command line that is the caller's own code.
func (r *run) callersCommand() []string {
	if r.Program.isOwnCode() {
		return append([]string{r.Program.Name}, r.Args...)
	}
	// A script may wrap a command, as in `with_server.py -- python test.py`.
	interpreters := []string{"python", script.Python, script.Node, "bash", "sh"}
	if i := slices.IndexFunc(r.Args, func(arg string) bool { return slices.Contains(interpreters, arg) }); i >= 0 {
		return r.Args[i:]
	}
	return nil
}

// readWorkingFolder returns the files that the run would start with now,
// without waiting for the workspace's lock.
func (r *run) readWorkingFolder(ctx context.Context) (*filetree.Tree, error) {
	if err := r.storeStreamed(ctx); err != nil {
		return nil, err
	}
	trees := r.inputs
	if r.workspace != "" {
		snapshot, err := r.parts.Workspaces.Snapshot(ctx, r.tenant.Name, r.workspace)
		if err != nil {
			return nil, err
		}
		r.onEnd(snapshot.Release)
		trees = append([]filetree.Tree{snapshot.Tree}, trees...)
	}
	entries, owners := map[string]filetree.Entry{}, map[string]*filetree.Tree{}
	for i := range trees {
		for _, entry := range trees[i].Manifest {
			mayDeclare := entry.Kind == filetree.File && environment.MayDeclare(entry.Path)
			if mayDeclare || script.Interpreter(entry.Path, nil) != "" {
				entries[entry.Path], owners[entry.Path] = entry, &trees[i]
			}
		}
	}
	byPath := func(a, b filetree.Entry) int { return strings.Compare(a.Path, b.Path) }
	return &filetree.Tree{
		Manifest: slices.SortedFunc(maps.Values(entries), byPath),
		Open:     func(entry filetree.Entry) (io.ReadCloser, error) { return owners[entry.Path].Open(entry) },
	}, nil
}
