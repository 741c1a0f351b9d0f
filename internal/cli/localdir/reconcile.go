package localdir

import (
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/filetree"
)

// reconcile learns what a workspace has, when something else has changed it or nothing is
// remembered of it. What is new or different there is written back like a run's changes, so a
// file that changed on both sides is saved aside. What is missing there is only sent again,
// since a workspace that has expired lacks everything.
func (r *folderRun) reconcile(ctx context.Context, workspace string, discard bool) error {
	there, revision, err := r.listWorkspace(ctx, workspace)
	if err != nil {
		return err
	}
	old := r.mirror
	next := mirror{Follows: true, Revision: revision, RealGit: old.RealGit}
	var foreign filetree.Manifest
	for _, entry := range there {
		isIn := func(manifest filetree.Manifest) bool {
			known, _ := manifest.Find(entry.Path)
			return isUntouched(entry, known)
		}
		_, isOwn := old.Own.Find(entry.Path)
		isKnown := isIn(old.Base) || isIn(old.Own) || isIn(old.Unconfirmed) || isIn(r.sent.Manifest)
		if inGit(entry.Path) {
			isOwn, isKnown = !old.RealGit && (isOwn || !isKnown), true
			next.Head = old.Head
		}
		if isOwn {
			next.Own = append(next.Own, entry)
		} else {
			next.Base = append(next.Base, entry)
		}
		if isKnown {
			continue
		}
		if _, isHere := r.sent.Manifest.Find(entry.Path); !isHere && !old.Follows && !discard {
			// It may be another project's file, or one that the user has deleted.
			return fault.New(fault.WorkspaceChanged,
				"the session's workspace has %.200q, which is not known to come from this folder: use another session, "+
					"or give this one up with `skillctl session stop %[2]s` and `skillctl workspace remove %[2]s`",
				entry.Path, workspace)
		}
		foreign = append(foreign, entry)
	}
	if len(foreign) == 0 || discard {
		r.mirror = next
		return nil
	}

	var received Spool
	defer received.Close()
	changed, err := r.fetch(ctx, workspace, foreign, &received)
	if err != nil {
		return err
	}
	r.mirror = next
	err = r.writeBack(ctx, Changes{Before: r.beforeFor(foreign, old.Base), Changed: changed})
	if ctx.Err() != nil {
		r.mirror = old
		return err
	} else if err != nil {
		r.report.Notices = append(r.report.Notices, Notice{Text: "of the session's earlier changes, " + err.Error()})
	}
	return r.scan(ctx)
}

// beforeFor returns the folder's snapshot, with some paths as they were when it was last in step.
func (r *folderRun) beforeFor(changed, base filetree.Manifest) Snapshot {
	var earlier filetree.Manifest
	var unknown []string
	for _, entry := range changed {
		now, _ := r.sent.Manifest.Find(entry.Path)
		if old, found := base.Find(entry.Path); !found {
			unknown = append(unknown, entry.Path)
		} else if !isUntouched(now, old) {
			earlier = append(earlier, old)
		}
	}
	before := r.before
	before.Manifest = before.Manifest.Apply(earlier, unknown)
	return before
}

// listWorkspace returns a workspace's entries and its revision.
func (r *folderRun) listWorkspace(ctx context.Context, workspace string) (filetree.Manifest, string, error) {
	var entries []filetree.Entry
	revision := ""
	for request := (&skilldv1.ListWorkspaceFilesRequest{Workspace: workspace, PageSize: 1000}); ; {
		page, err := r.daemon.Workspaces.ListWorkspaceFiles(ctx, request)
		switch {
		case errors.Is(err, fault.WorkspaceNotFound):
			return nil, "0", nil
		case err != nil:
			return nil, "", err
		case revision != "" && page.GetRevision() != revision:
			return nil, "", errWorkspaceChanged()
		}
		for _, file := range page.GetFiles() {
			entry, err := filestream.FromProto(file)
			if err == nil {
				err = limits().Check(len(entries)+1, 0)
			}
			if err != nil {
				return nil, "", err
			}
			entries = append(entries, entry)
		}
		if revision, request.PageToken = page.GetRevision(), page.GetNextPageToken(); request.PageToken == "" {
			manifest, err := filetree.NewManifest(entries, limits())
			return manifest, revision, err
		}
	}
}

func errWorkspaceChanged() error {
	return fault.New(fault.WorkspaceChanged,
		"something else keeps changing the session's workspace: wait for it, or use another session").Because(errStale)
}

// fetch gets some of a workspace's entries, with one call for the folder that holds them all.
func (r *folderRun) fetch(
	ctx context.Context, workspace string, wanted filetree.Manifest, into *Spool,
) (filetree.Tree, error) {
	top := wanted[0].Path
	for _, entry := range wanted {
		for top != "." && !strings.HasPrefix(entry.Path+"/", top+"/") {
			top = path.Dir(top)
		}
	}
	request := &skilldv1.GetWorkspaceFilesRequest{Workspace: workspace, Path: top}
	err := r.daemon.GetWorkspaceFiles(ctx, request, func(info *skilldv1.File, content io.Reader) error {
		if _, found := wanted.Find(info.GetPath()); !found {
			return nil
		}
		return into.Add(info, content)
	})
	if err != nil && !errors.Is(err, fault.FileNotFound) && !errors.Is(err, fault.WorkspaceNotFound) {
		return filetree.Tree{}, err
	}
	tree, err := into.Tree()
	if err == nil && !slices.Equal(tree.Manifest, wanted) {
		err = errWorkspaceChanged()
	}
	return tree, err
}
