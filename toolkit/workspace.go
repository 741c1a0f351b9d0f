package toolkit

import (
	"bytes"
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

// workspace is a working folder that the daemon keeps.
type workspace struct {
	daemon *client.Client
	name   string
	// temporary means that the conversation chose the name, and removes the workspace at its end.
	temporary bool
	// mayExist spares a conversation that wrote nothing the call that removes it.
	mayExist atomic.Bool
}

func (w *workspace) run(
	ctx context.Context, request *skilldv1.RunScriptRequest, streams client.RunIO,
) (*skilldv1.RunScriptResponse, keptChanges, error) {
	w.mayExist.Store(true)
	request.Workspace = w.name
	response, err := w.daemon.Run(ctx, request, streams)
	// The tools set no variables, so if policy refuses a skill's own script, the
	// cause is the workspace. Nothing has run yet, so trying again is safe.
	if errors.Is(err, fault.PolicyDenied) && request.GetCommand() == "" {
		return w.runOnCopy(ctx, request, streams)
	}
	var kept keptChanges
	if err != nil {
		return nil, kept, err
	}
	if !response.GetChangesCommitted() {
		if hasChanges(response) {
			kept.notes = []string{"The working folder could not keep this run's changes."}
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
	request.Workspace = ""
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
	info, content, err := w.daemon.OpenWorkspaceFile(ctx, w.name, name)
	if err != nil {
		return nil, nil, asNotFound(err, name)
	}
	if _, err := io.CopyN(io.Discard, content, min(offset, info.GetSize())); err != nil {
		return nil, nil, errors.Join(err, content.Close())
	}
	return info, content, nil
}

func (w *workspace) write(ctx context.Context, name string, size int64, content io.Reader) error {
	w.mayExist.Store(true)
	_, err := w.daemon.PutWorkspaceFiles(ctx, w.name, []client.File{{
		Info: &skilldv1.File{Path: name, Size: size},
		Open: func() (io.ReadCloser, error) { return io.NopCloser(content), nil },
	}})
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
