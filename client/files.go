package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"google.golang.org/grpc"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/filetree"
)

// File is a file, folder or link to send as a stream.
type File struct {
	// Info describes it. A file needs its exact size, and has no Content.
	Info *skilldv1.File
	// Open returns a file's bytes. Folders and links need none.
	Open func() (io.ReadCloser, error)
}

// FileFunc takes one received file, folder or link. Its path is relative and
// clean, but a link's target is whatever a script or author chose. Content is
// valid until the function returns.
type FileFunc func(info *skilldv1.File, content io.Reader) error

// ReadFS describes all the files, folders and links of fsys, such as an
// os.DirFS or an embed.FS. It follows no link, and leaves out pipes and devices.
func ReadFS(fsys fs.FS) ([]File, error) {
	var files []File
	err := fs.WalkDir(fsys, ".", func(name string, item fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := item.Info()
		if err != nil {
			return err
		}
		// The owner gets read and write, or the files of an embed.FS could never be changed.
		entry := filetree.Entry{
			Path:     name,
			Mode:     info.Mode() | 0o600,
			Size:     info.Size(),
			Modified: filetree.TimeOf(info.ModTime()),
		}
		switch item.Type() {
		case 0:
		case fs.ModeDir:
			entry.Kind = filetree.Dir
		case fs.ModeSymlink:
			entry.Kind = filetree.Link
			entry.Target, err = fs.ReadLink(fsys, name)
		default:
			return nil
		}
		open := func() (io.ReadCloser, error) { return fsys.Open(name) }
		files = append(files, File{Info: filestream.ToProto(entry), Open: open})
		return err
	})
	return files, err
}

// UploadSkill installs skills from a folder's files. The request's Source is
// the folder's own name.
func (c *Client) UploadSkill(
	ctx context.Context, request *skilldv1.InstallRequest, files []File,
) (*skilldv1.UploadSkillResponse, error) {
	start := &skilldv1.UploadSkillRequest{Part: &skilldv1.UploadSkillRequest_Start{Start: request}}
	wrap := func(chunk *skilldv1.FileChunk) *skilldv1.UploadSkillRequest {
		return &skilldv1.UploadSkillRequest{Part: &skilldv1.UploadSkillRequest_File{File: chunk}}
	}
	return upload(ctx, c.Skills.UploadSkill, start, files, wrap)
}

// PutWorkspaceFiles adds or replaces a workspace's entries as one step.
func (c *Client) PutWorkspaceFiles(
	ctx context.Context, workspace string, files []File,
) (*skilldv1.PutWorkspaceFilesResponse, error) {
	return c.PutWorkspaceFilesAt(ctx, workspace, "", files)
}

// PutWorkspaceFilesAt is PutWorkspaceFiles, but fails with fault.WorkspaceChanged
// unless the workspace has a revision. An empty one stands for any.
func (c *Client) PutWorkspaceFilesAt(
	ctx context.Context, workspace, revision string, files []File,
) (*skilldv1.PutWorkspaceFilesResponse, error) {
	start := &skilldv1.PutWorkspaceFilesRequest{
		Revision: revision,
		Part:     &skilldv1.PutWorkspaceFilesRequest_Workspace{Workspace: workspace},
	}
	wrap := func(chunk *skilldv1.FileChunk) *skilldv1.PutWorkspaceFilesRequest {
		return &skilldv1.PutWorkspaceFilesRequest{Part: &skilldv1.PutWorkspaceFilesRequest_File{File: chunk}}
	}
	return upload(ctx, c.Workspaces.PutWorkspaceFiles, start, files, wrap)
}

// UploadMissingContent sends those of the files' bytes that the daemon's cache
// lacks, after which each Info can stand for its file in a run's request. It
// passes over entries that have no digest.
func (c *Client) UploadMissingContent(ctx context.Context, files []File) error {
	const digestsPerCall = 50_000
	var digests []string
	byDigest := make(map[string]File, len(files))
	for _, file := range files {
		if digest := file.Info.GetDigest(); digest != "" && byDigest[digest].Info == nil {
			byDigest[digest] = file
			digests = append(digests, digest)
		}
	}
	var missing []File
	for batch := range slices.Chunk(digests, digestsPerCall) {
		response, err := c.Content.FindMissingContent(ctx, &skilldv1.FindMissingContentRequest{Digests: batch})
		if err != nil {
			return err
		}
		for _, digest := range response.GetDigests() {
			if file, ok := byDigest[digest]; ok {
				missing = append(missing, file)
			}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	wrap := func(chunk *skilldv1.FileChunk) *skilldv1.UploadContentRequest {
		return &skilldv1.UploadContentRequest{File: chunk}
	}
	_, err := upload(ctx, c.Content.UploadContent, nil, missing, wrap)
	return err
}

// upload makes one call that streams start, if there is one, and then files.
func upload[Request, Response any](
	ctx context.Context,
	call func(context.Context, ...grpc.CallOption) (grpc.ClientStreamingClient[Request, Response], error),
	start *Request, files []File, wrap func(*skilldv1.FileChunk) *Request,
) (*Response, error) {
	// After an error the call is cancelled. Closing it would tell the daemon that the upload is complete.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := call(ctx)
	if err != nil {
		return nil, err
	}
	if start != nil {
		err = send(stream.Send, start)
	}
	if err == nil {
		err = sendFiles(files, func(chunk *skilldv1.FileChunk) error { return send(stream.Send, wrap(chunk)) })
	}
	if err != nil && !errors.Is(err, errAnswered) {
		return nil, err
	}
	return stream.CloseAndRecv()
}

// errAnswered means that the daemon has ended the call, and that receiving will say how.
var errAnswered = errors.New("the daemon has ended the call")

// send sends one message. It turns gRPC's io.EOF into errAnswered, so that it is
// not confused with an io.EOF from the caller's reader.
func send[Request any](sendMessage func(*Request) error, message *Request) error {
	err := sendMessage(message)
	if errors.Is(err, io.EOF) {
		return errAnswered
	}
	return err
}

func sendFiles(files []File, sendChunk func(*skilldv1.FileChunk) error) error {
	visit := filestream.Send(sendChunk)
	for _, file := range files {
		if err := sendFile(file, visit); err != nil {
			return err
		}
	}
	return nil
}

func sendFile(file File, visit filetree.Visit) error {
	entry, err := filestream.FromProto(file.Info)
	if err != nil {
		return err
	}
	if entry.Size == 0 {
		return visit(entry, nil)
	}
	if file.Open == nil {
		return fault.New(fault.InvalidArgument, "file %q has no way to its bytes: set its Open", entry.Path)
	}
	content, err := file.Open()
	if err != nil {
		return fmt.Errorf("send %q: %w", entry.Path, err)
	}
	defer content.Close()
	return visit(entry, content)
}

// ExportSkill passes each of a skill's files to receive, and returns the
// message that names the skill and its folder.
func (c *Client) ExportSkill(
	ctx context.Context, request *skilldv1.ExportSkillRequest, receive FileFunc,
) (*skilldv1.ExportSkillResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.Skills.ExportSkill(ctx, request)
	if err != nil {
		return nil, err
	}
	first, err := stream.Recv()
	if err != nil {
		return nil, err
	}
	return first, receiveFiles(receive, func() (*skilldv1.FileChunk, error) {
		message, err := stream.Recv()
		return message.GetFile(), err
	})
}

// GetWorkspaceFiles passes each of the entries that the request names to receive.
func (c *Client) GetWorkspaceFiles(
	ctx context.Context, request *skilldv1.GetWorkspaceFilesRequest, receive FileFunc,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.Workspaces.GetWorkspaceFiles(ctx, request)
	if err != nil {
		return err
	}
	return receiveFiles(receive, func() (*skilldv1.FileChunk, error) {
		message, err := stream.Recv()
		return message.GetFile(), err
	})
}

func receiveFiles(receive FileFunc, recv func() (*skilldv1.FileChunk, error)) error {
	return filestream.Receive(recv)(func(entry filetree.Entry, content io.Reader) error {
		return receive(filestream.ToProto(entry), content)
	})
}
