package toolkit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

// maxCopyBytes bounds the copy of a workspace for a skill that may not share it.
const maxCopyBytes = 32 << 20

const unkeptNote = "This skill holds secrets, so the files that it writes are not kept. Have it print what you need."

const uncommittedNote = "The working folder could not keep this run's changes."

// workspace is a working folder that the daemon keeps.
type workspace struct {
	daemon *client.Client
	name   string
	// temporary means that the conversation chose the name, and removes the workspace at its end.
	temporary bool
	// mayExist spares a conversation that wrote nothing the call that removes it.
	mayExist atomic.Bool
	// liveSession returns the session that may have newer files than the workspace, or nil.
	liveSession func(context.Context) *session
}

func (w *workspace) run(
	ctx context.Context, request *skilldv1.RunScriptRequest, streams client.RunIO,
) (*skilldv1.RunScriptResponse, keptChanges, error) {
	w.mayExist.Store(true)
	request.Workspace = w.name
	response, err := w.daemon.Run(ctx, request, streams)
	// If policy refuses a skill's own script, the cause may be the workspace. Nothing has
	// run yet, so trying again is safe, and any other cause refuses again.
	if errors.Is(err, fault.PolicyDenied) && request.GetCommand() == "" {
		return w.runOnCopy(ctx, request, streams)
	}
	var kept keptChanges
	if err != nil {
		return nil, kept, err
	}
	if !response.GetChangesCommitted() {
		if hasChanges(response) {
			kept.notes = []string{uncommittedNote}
		}
		return response, kept, nil
	}
	kept.deleted = response.GetDeletedPaths()
	for _, file := range response.GetChangedFiles() {
		if file.GetKind() != skilldv1.FileKind_FILE_KIND_FOLDER {
			kept.written = append(kept.written, file.GetPath())
		}
	}
	return response, kept, nil
}

// runOnCopy serves a skill whose secrets must not reach a workspace that other
// runs read: files go in, and none come back.
func (w *workspace) runOnCopy(
	ctx context.Context, request *skilldv1.RunScriptRequest, streams client.RunIO,
) (*skilldv1.RunScriptResponse, keptChanges, error) {
	var notes []string
	room := int64(maxCopyBytes)
	everything := &skilldv1.GetWorkspaceFilesRequest{Workspace: w.name}
	err := w.daemon.GetWorkspaceFiles(ctx, everything, func(info *skilldv1.File, content io.Reader) error {
		if room -= info.GetSize() + int64(proto.Size(info)); room < 0 {
			return fault.TooLarge
		}
		var data []byte
		var err error
		if info.GetSize() > 0 {
			data, err = io.ReadAll(content)
		}
		streams.Files = append(streams.Files, inMemory(info, data))
		return err
	})
	switch {
	case errors.Is(err, fault.TooLarge):
		streams.Files = nil
		notes = []string{"This skill holds secrets and gets only a copy of the working folder, which is over " +
			size(maxCopyBytes) + ", so it ran in an empty one."}
	case err != nil && !isAny(err, fault.WorkspaceNotFound, fault.ScopeMissing):
		return nil, keptChanges{}, err
	}
	request.Workspace, request.Session = "", ""
	response, err := w.daemon.Run(ctx, request, streams)
	if hasChanges(response) {
		notes = append(notes, unkeptNote)
	}
	return response, keptChanges{notes: notes}, err
}

func inMemory(info *skilldv1.File, content []byte) client.File {
	return client.File{
		Info: info,
		Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil },
	}
}

// asNotFound makes a workspace that does not exist yet look like an empty one.
func asNotFound(err error, name string) error {
	if isAny(err, fault.WorkspaceNotFound, fault.FileNotFound) {
		return notFound(name)
	}
	return err
}

func (w *workspace) list(ctx context.Context, name string) iter.Seq2[*skilldv1.File, error] {
	return func(yield func(*skilldv1.File, error) bool) {
		for entry, err := range w.daemon.AllWorkspaceFiles(ctx, w.name, name) {
			if !yield(entry, asNotFound(err, name)) {
				return
			}
		}
	}
}

func (w *workspace) open(ctx context.Context, name string, offset int64) (*skilldv1.File, io.ReadCloser, error) {
	if w.liveSession != nil {
		if info, content, ok := w.liveSession(ctx).openWorking(ctx, name, offset); ok {
			return info, content, nil
		}
	}
	info, content, err := w.daemon.OpenWorkspaceFile(ctx, w.name, name)
	if err != nil {
		return nil, nil, asNotFound(err, name)
	}
	if _, err := io.CopyN(io.Discard, content, min(offset, info.GetSize())); err != nil {
		return nil, nil, errors.Join(err, content.Close())
	}
	return info, content, nil
}

// first returns the page that has the first entry at or beneath a path, and the workspace's revision.
func (w *workspace) first(ctx context.Context, name string) (*skilldv1.ListWorkspaceFilesResponse, error) {
	return w.daemon.Workspaces.ListWorkspaceFiles(ctx,
		&skilldv1.ListWorkspaceFilesRequest{Workspace: w.name, Path: name, PageSize: 1})
}

func (w *workspace) stat(ctx context.Context, name string) (*skilldv1.File, error) {
	page, err := w.first(ctx, name)
	if err != nil {
		return nil, asNotFound(err, name)
	}
	if files := page.GetFiles(); len(files) > 0 && files[0].GetPath() == name {
		return files[0], nil
	}
	return &skilldv1.File{Path: name, Kind: skilldv1.FileKind_FILE_KIND_FOLDER}, nil
}

func (w *workspace) names(ctx context.Context, dir string) ([]string, error) {
	var paths []string
	for entry, err := range w.list(ctx, dir) {
		if errors.Is(err, fault.ScopeMissing) {
			break // A caller may be allowed to write and not to read.
		} else if err != nil {
			return nil, err
		}
		paths = append(paths, entry.GetPath())
	}
	return childNames(dir, paths), nil
}

func (w *workspace) write(ctx context.Context, file client.File) error {
	w.mayExist.Store(true)
	_, err := w.daemon.PutWorkspaceFiles(ctx, w.name, []client.File{file})
	return err
}

func (w *workspace) edit(ctx context.Context, _ string, change func() (client.File, error)) (err error) {
	// Of concurrent edits, one succeeds in each round. So this is enough rounds for all the calls of one
	// step.
	for range maxCallsPerStep {
		page, listErr := w.first(ctx, "")
		if listErr != nil && !errors.Is(listErr, fault.WorkspaceNotFound) {
			return listErr
		}
		var file client.File
		if file, err = change(); err == nil {
			_, err = w.daemon.PutWorkspaceFilesAt(ctx, w.name, cmp.Or(page.GetRevision(), "0"), []client.File{file})
		}
		if !errors.Is(err, fault.WorkspaceChanged) {
			break
		}
	}
	return err
}

func (w *workspace) remove(ctx context.Context) error {
	if !w.temporary || !w.mayExist.Load() {
		return nil
	}
	_, err := w.daemon.Workspaces.RemoveWorkspace(ctx, &skilldv1.RemoveWorkspaceRequest{Workspace: w.name})
	// A caller who may not remove a workspace could not have made one.
	if isAny(err, fault.WorkspaceNotFound, fault.ScopeMissing) {
		return nil
	}
	return err
}
