package toolkit

import (
	"context"
	"errors"
	"io"
	"mime"
	"path"
	"strings"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
)

// File is a link to one of a conversation's files, which [Conversation.Open] follows.
type File struct {
	// Path is relative to the working folder, or absolute for a session's file under /tmp.
	// A script chose it.
	Path string
	// Size is in bytes.
	Size int64
	// MediaType follows from the name's extension, and has no parameters. It is
	// application/octet-stream for an unknown one.
	MediaType string
}

func linkTo(name string, size int64) File {
	return File{Path: name, Size: size, MediaType: mediaTypeOf(name)}
}

// mediaTypeOf knows what skills commonly make, since a host may have no table of types.
func mediaTypeOf(name string) string {
	const office = "application/vnd.openxmlformats-officedocument."
	extension := strings.ToLower(path.Ext(name))
	switch extension {
	case ".xlsx":
		return office + "spreadsheetml.sheet"
	case ".docx":
		return office + "wordprocessingml.document"
	case ".pptx":
		return office + "presentationml.presentation"
	case ".md":
		return "text/markdown"
	case ".csv":
		return "text/csv"
	case ".txt", ".log":
		return "text/plain"
	case ".zip":
		return "application/zip"
	}
	if known, _, err := mime.ParseMediaType(mime.TypeByExtension(extension)); err == nil {
		return known
	}
	return "application/octet-stream"
}

// Upload creates or replaces a file in the working folder, with exactly size bytes of
// content. It streams them, and changes nothing if they are more or fewer. The rules are
// write_workspace_file's, so a local folder's protected files are refused.
func (c *Conversation) Upload(ctx context.Context, path string, size int64, content io.Reader) (File, error) {
	if size < 0 {
		return File{}, fault.New(fault.InvalidArgument, "the size of %.200q is negative: give its exact size", path)
	}
	exact := &exactReader{content: content, left: size}
	if size == 0 {
		// Nothing reads an empty file's content.
		if _, err := exact.Read(nil); !errors.Is(err, io.EOF) {
			return File{}, err
		}
	}
	name, err := c.write(client.Unprivileged(ctx), path, size, exact)
	if err != nil {
		return File{}, err
	}
	return linkTo(name, size), nil
}

// Open streams a regular file of the working folder, or of the session's /tmp. It takes
// a [File]'s path, or any that read_workspace_file does. The caller closes the reader,
// which fails if fewer than Size bytes come.
func (c *Conversation) Open(ctx context.Context, path string) (File, io.ReadCloser, error) {
	ctx = client.Unprivileged(ctx)
	where, name, err := c.findFile(ctx, path)
	if err != nil {
		return File{}, nil, err
	}
	info, content, err := openFile(ctx, where, name, 0)
	if err != nil {
		return File{}, nil, err
	}
	return linkTo(name, info.GetSize()), content, nil
}

// exactReader fails unless its content has exactly the stated size. It holds the last
// bytes back until it has seen the end, since whoever has them all will commit the file.
type exactReader struct {
	content io.Reader
	left    int64
}

func (r *exactReader) Read(p []byte) (n int, err error) {
	if r.left > 0 {
		n, err = r.content.Read(p[:min(int64(len(p)), r.left)])
		r.left -= int64(n)
	}
	if r.left == 0 && err == nil {
		if _, err = io.ReadFull(r.content, make([]byte, 1)); err == nil {
			return 0, fault.New(fault.InvalidArgument, "the file has more bytes than its size: give the exact size")
		}
	}
	switch {
	case errors.Is(err, io.EOF) && r.left > 0:
		return 0, fault.New(fault.InvalidArgument, "the file ended %d bytes short: give its exact size", r.left)
	case err != nil && !errors.Is(err, io.EOF):
		return 0, err
	}
	return n, err
}
