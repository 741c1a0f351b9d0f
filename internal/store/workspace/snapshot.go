package workspace

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

// Snapshot is a workspace at one moment, which later commits do not change.
type Snapshot struct {
	// Tree's manifest is shared, and must not be changed.
	Tree filetree.Tree
	// Key names the tenant, the workspace and its exact content. Unlike the
	// manifest's digest, it costs nothing to compute.
	Key      string
	Revision string
	// Release lets the files be collected. It may be called more than once.
	Release func()

	exists bool
}

// Snapshot returns a workspace as last committed, without waiting for its
// writer. One that does not exist yet is empty.
func (s *Store) Snapshot(ctx context.Context, tenant, name string) (Snapshot, error) {
	if err := checkStoredName(name); err != nil {
		return Snapshot{}, err
	}
	for ctx.Err() == nil {
		found, manifest, err := s.load(ctx, tenant, name)
		if err != nil {
			return Snapshot{}, err
		}
		release, err := s.blobs.Hold(manifest)
		if err != nil {
			return Snapshot{}, err
		}
		// A commit and a collection may have come before the hold.
		latest, err := find(s.db.Latest(), tenant, name)
		if err == nil && latest.commitID == found.commitID {
			s.noteUse(ctx, &latest)
			return Snapshot{
				Tree: s.blobs.Tree(manifest), Key: fmt.Sprintf("%q/%q/%s", tenant, name, found.commitID),
				Revision: found.String(), Release: release, exists: found.id != 0,
			}, nil
		}
		if release(); err != nil {
			return Snapshot{}, err
		}
	}
	return Snapshot{}, context.Cause(ctx)
}

// Revision returns a workspace's revision, and does not count as a use of it.
func (s *Store) Revision(tenant, name string) (string, error) {
	found, err := find(s.db.Latest(), tenant, name)
	return found.String(), err
}

// Get returns the entry at a path and all beneath it, with their full paths,
// or everything for "" and ".". The workspace and the path must exist.
func (s *Store) Get(ctx context.Context, tenant, name, at string) (Snapshot, error) {
	snapshot, err := s.Snapshot(ctx, tenant, name)
	if err != nil {
		return Snapshot{}, err
	}
	if !snapshot.exists {
		err = notFound(name)
	} else if path.Clean(at) != "." {
		snapshot.Tree.Manifest, err = subtree(snapshot.Tree.Manifest, at)
	}
	if err != nil {
		snapshot.Release()
		return Snapshot{}, err
	}
	return snapshot, nil
}

func subtree(manifest filetree.Manifest, at string) (filetree.Manifest, error) {
	at, err := filetree.CleanPath(at)
	if err != nil {
		return nil, err
	}
	found := manifest.Under(at)
	if entry, ok := manifest.Find(at); ok {
		found = slices.Concat(filetree.Manifest{entry}, found)
	}
	if len(found) == 0 {
		return nil, fault.New(fault.FileNotFound,
			"the workspace has no %.200q: list its files to see what there is", at)
	}
	return found, nil
}
