package runner

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/store/workspace"
)

// From these sizes on, a container is filled with a workspace ahead of its next run.
// A smaller workspace is sent about as fast as an empty one.
const (
	prepareFromEntries = 64
	prepareFromBytes   = 1 << 20
)

func (r *run) keepsChanges() bool { return r.workspace != "" && !r.DiscardChanges }

// openWorkspace waits for the workspace's lock, if the run will change it, and
// stages the inputs as part of that change.
func (r *run) openWorkspace(ctx context.Context) (err error) {
	if r.workspace == "" {
		return nil
	}
	store := r.parts.Workspaces
	if r.keepsChanges() {
		waited := r.explainWait("waiting for the workspace: another run or call is changing it")
		limits := workspace.Limits{Workspace: r.tenant.Workspace.Quota, Tenant: r.tenant.Storage}
		r.writer, err = store.Begin(ctx, r.tenant.Name, r.workspace, limits)
		waited()
		if err != nil {
			return err
		}
		r.onEnd(r.writer.End)
	}
	if r.snapshot, err = store.Snapshot(ctx, r.tenant.Name, r.workspace); err != nil {
		return err
	}
	r.onEnd(r.snapshot.Release)
	if r.Revision != "" && r.Revision != r.snapshot.Revision {
		return fault.New(fault.WorkspaceChanged,
			"the workspace has changed since revision %.40q: list its files, and send what differs", r.Revision)
	}
	if r.writer != nil {
		r.writer.Remove(r.Remove)
		if err := r.walkInputs(r.writer.Add); err != nil {
			return err
		}
	}
	return r.checkFits(r.snapshot.Tree.Manifest)
}

// checkFits refuses a workspace that its quota allows and the run's disk does
// not hold, before a container is spent on finding that out.
func (r *run) checkFits(manifest filetree.Manifest) error {
	bytes, disk := manifest.Bytes(), r.policy.Limits.Disk
	if bytes <= disk {
		return nil
	}
	name := workspace.ShortName(r.workspace)
	return fault.New(fault.TooLarge,
		"workspace %q holds %s, more than the run's disk limit of %s: "+
			"ask for more than %s of memory, half of which is disk, or remove files from the workspace",
		name, size(bytes), size(disk), size(2*bytes)).With("limit", "disk").With("max", fmt.Sprint(disk))
}

// treeWith returns the topmost tree of the working folder that has a path.
func (r *run) treeWith(name string) (filetree.Tree, bool) {
	found := r.snapshot.Tree
	_, ok := found.Manifest.Find(name)
	for _, tree := range r.inputs {
		if _, has := tree.Manifest.Find(name); has {
			found, ok = tree, true
		}
	}
	return found, ok
}

// collect takes one changed entry from the container.
func (r *run) collect(entry filetree.Entry, content io.Reader) error {
	if r.skipsSecretName(entry) {
		return nil
	}
	content, keep, err := r.screenLockFile(entry, content)
	if !keep {
		return err
	}
	r.result.Changed = append(r.result.Changed, entry)
	switch {
	case r.writer != nil:
		// Commit reports the error. Ending the run here would lose its result too.
		_ = r.writer.Add(entry, content)
	case r.Changed != nil:
		return r.Changed(entry, content)
	}
	return nil
}

// commit writes the run's changes to the workspace, and returns that as it then is, or nil if there is none.
func (r *run) commit(ctx context.Context) (*workspace.Snapshot, error) {
	r.result.Returned = r.writer == nil && r.Changed != nil
	if r.workspace == "" {
		return nil, nil
	}
	if r.writer != nil && !r.result.ChangesLost {
		_, err := r.writer.Commit(ctx, r.result.Deleted)
		switch {
		case errors.Is(err, fault.QuotaExceeded), errors.Is(err, fault.TooLarge):
			r.result.LimitsHit = append(r.result.LimitsHit, sandbox.LimitWorkspace)
			r.notice("the run's changes were not kept: %v", err)
		case errors.Is(err, fault.DiskFull):
			return nil, fault.New(fault.DiskFull, "the script ran, but its changes were not kept: %v", err).Because(err)
		case err != nil:
			return nil, fmt.Errorf("commit workspace: %w", err)
		default:
			r.result.Committed = true
		}
	}
	next, err := r.parts.Workspaces.Snapshot(context.WithoutCancel(ctx), r.tenant.Name, r.workspace)
	if err != nil {
		return nil, fmt.Errorf("read workspace: %w", err)
	}
	r.onEnd(func() { next.Release() })
	r.result.Revision = next.Revision
	if r.result.Committed {
		for i, entry := range r.result.Changed {
			kept, _ := next.Tree.Manifest.Find(entry.Path)
			r.result.Changed[i].Hash = kept.Hash
		}
	}
	// Hard links and sparse files take their whole size once they are kept.
	if tooLarge := r.checkFits(next.Tree.Manifest); tooLarge != nil {
		r.notice("the next run like this one will be refused: %v", tooLarge)
	}
	return &next, nil
}

// returnChanged gives the caller the changes that the workspace has kept, if it asked for them.
func (r *run) returnChanged(next *workspace.Snapshot) error {
	if !r.ReturnKept || !r.result.Committed || r.Changed == nil {
		return nil
	}
	r.result.Returned = true
	return filetree.Tree{Manifest: r.result.Changed, Open: next.Tree.Open}.Walk(r.Changed)
}

// prepareNext has a container filled with the workspace, so that its next run need not wait for that.
func (r *run) prepareNext(spec sandbox.Spec, next *workspace.Snapshot) {
	if next == nil || r.Session != "" {
		return
	}
	manifest := next.Tree.Manifest
	small := len(manifest) < prepareFromEntries && manifest.Bytes() < prepareFromBytes
	if !small && r.checkFits(manifest) == nil {
		r.parts.Pool.Prepare(spec, next.Key, next.Tree, next.Release)
		next.Release = func() {} // the pool has it now
	}
}
