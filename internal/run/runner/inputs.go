package runner

import (
	"context"
	"io"
	"math"

	"github.com/skilld/skilld/internal/filetree"
)

// MaxInputs bounds the entries that a caller puts into a working folder.
const MaxInputs = 200_000

// Inputs are laid over the working folder, in the order of the fields.
type Inputs struct {
	Inline filetree.Tree
	// Cached names files in the tenant's content cache.
	Cached filetree.Manifest
	// Streamed may be nil.
	Streamed filetree.Walk
}

// openInputs makes the inputs readable. Streamed ones go straight into the
// container, unless they must be read twice: to be kept, or to be run. A session's are
// stored first too, since an upload that broke off would leave its container unusable.
func (r *run) openInputs(ctx context.Context) error {
	r.inputs = []filetree.Tree{r.Inputs.Inline}
	if err := r.addCached(ctx, r.Inputs.Cached); err != nil {
		return err
	}
	if r.Session == "" && !r.keepsChanges() && r.Program.Kind != WorkspaceFile {
		return nil
	}
	return r.storeStreamed(ctx)
}

// storeStreamed moves the streamed inputs to the content cache, from which they can be read again.
func (r *run) storeStreamed(ctx context.Context) error {
	if r.Inputs.Streamed == nil {
		return nil
	}
	upload := r.parts.Workspaces.NewUpload(r.tenant.Name, r.Caller.User, r.tenant.Storage)
	defer upload.End()
	limits := filetree.Limits{Entries: MaxInputs, Bytes: r.policy.Limits.Disk}
	var entries []filetree.Entry
	var total int64
	err := r.Inputs.Streamed(func(entry filetree.Entry, content io.Reader) error {
		total += min(entry.Size, math.MaxInt64-total)
		if err := limits.Check(len(entries)+1, total); err != nil {
			return err
		}
		entry, err := upload.Add(entry, content)
		entries = append(entries, entry)
		return err
	})
	if err != nil {
		return err
	}
	r.Inputs.Streamed = nil
	manifest, err := filetree.NewManifest(entries, limits)
	if err != nil {
		return err
	}
	if err := upload.Commit(ctx); err != nil {
		return err
	}
	return r.addCached(ctx, manifest)
}

func (r *run) addCached(ctx context.Context, manifest filetree.Manifest) error {
	if len(manifest) == 0 {
		return nil
	}
	tree, release, err := r.parts.Workspaces.Tree(ctx, r.tenant.Name, r.Caller.User, manifest)
	if err != nil {
		return err
	}
	r.onEnd(release)
	r.inputs = append(r.inputs, tree)
	return nil
}

func (r *run) walkInputs(visit filetree.Visit) error {
	for _, tree := range r.inputs {
		if err := tree.Walk(visit); err != nil {
			return err
		}
	}
	if r.Inputs.Streamed == nil {
		return nil
	}
	return r.Inputs.Streamed(visit)
}
