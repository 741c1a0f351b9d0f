package client

import (
	"context"
	"errors"
	"io"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

// OpenWorkspaceFile describes what is at a path in a workspace, and streams a
// regular file's bytes. The caller closes the reader.
func (c *Client) OpenWorkspaceFile(ctx context.Context, workspace, path string) (*skilldv1.File, io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := c.Workspaces.GetWorkspaceFiles(ctx,
		&skilldv1.GetWorkspaceFilesRequest{Workspace: workspace, Path: path})
	var first *skilldv1.GetWorkspaceFilesResponse
	if err == nil {
		first, err = stream.Recv()
	}
	if err != nil {
		cancel()
		return nil, nil, endedEarly(err)
	}
	info := first.GetFile().GetFile()
	if len(info.GetPath()) > len(path) {
		// A folder need not have an entry of its own, and then one beneath it comes first.
		info = &skilldv1.File{Path: path, Kind: skilldv1.FileKind_FILE_KIND_FOLDER}
	}
	next := func() ([]byte, error) {
		message, err := stream.Recv()
		return message.GetFile().GetData(), err
	}
	return info, &download{data: first.GetFile().GetData(), left: info.GetSize(), next: next, cancel: cancel}, nil
}

// OpenSessionFile describes what a session has at a path now, and streams the part of a
// regular file that the request names. The caller closes the reader.
func (c *Client) OpenSessionFile(
	ctx context.Context, request *skilldv1.ReadSessionFileRequest,
) (*skilldv1.File, io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := c.Sessions.ReadSessionFile(ctx, request)
	var first *skilldv1.ReadSessionFileResponse
	if err == nil {
		first, err = stream.Recv()
	}
	if err != nil {
		cancel()
		return nil, nil, endedEarly(err)
	}
	size := first.GetFile().GetSize()
	left := max(size-request.GetOffset(), 0)
	if request.GetOffset() < 0 {
		left = min(size, -request.GetOffset())
	}
	if request.GetLimit() > 0 {
		left = min(left, request.GetLimit())
	}
	next := func() ([]byte, error) {
		message, err := stream.Recv()
		return message.GetData(), err
	}
	return first.GetFile(), &download{left: left, next: next, cancel: cancel}, nil
}

// ListSessionFolder describes what a session has at an absolute path now and, for a
// folder, the entries directly in it.
func (c *Client) ListSessionFolder(
	ctx context.Context, session, path string,
) (info *skilldv1.File, children []*skilldv1.File, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.Sessions.ReadSessionFile(ctx,
		&skilldv1.ReadSessionFileRequest{Session: session, Path: path, Limit: 1})
	for err == nil {
		var message *skilldv1.ReadSessionFileResponse
		if message, err = stream.Recv(); message.GetFile() != nil {
			info = message.GetFile()
		} else if message.GetChild() != nil {
			children = append(children, message.GetChild())
		}
	}
	if errors.Is(err, io.EOF) && info != nil {
		return info, children, nil
	}
	return nil, nil, endedEarly(err)
}

// endedEarly keeps a stream's premature end from passing for the end of a file.
func endedEarly(err error) error {
	if errors.Is(err, io.EOF) {
		return fault.New(fault.Internal, "the file ended short of its size: it may have changed, so read it again").
			Because(io.ErrUnexpectedEOF)
	}
	return err
}

// download reads a known number of bytes from a stream's messages.
type download struct {
	data   []byte // received and not yet read
	left   int64  // not yet read
	next   func() ([]byte, error)
	cancel context.CancelFunc
}

func (d *download) Read(p []byte) (n int, err error) {
	if d.left == 0 {
		return 0, io.EOF
	}
	for len(d.data) == 0 {
		if d.data, err = d.next(); err != nil {
			return 0, endedEarly(err)
		}
	}
	n = copy(p[:min(int64(len(p)), d.left)], d.data)
	d.data, d.left = d.data[n:], d.left-int64(n)
	return n, nil
}

// Close ends the call.
func (d *download) Close() error {
	d.cancel()
	return nil
}
