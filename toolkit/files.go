package toolkit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"path"
	"strings"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

// place is where a conversation has files: its working folder, or its session's /tmp.
// Paths are clean, and a missing one is a fault.FileNotFound.
type place interface {
	stat(ctx context.Context, name string) (*skilldv1.File, error)
	// open describes the entry at a path, and streams a regular file's bytes from an offset.
	open(ctx context.Context, name string, offset int64) (*skilldv1.File, io.ReadCloser, error)
	// list yields the entries at and beneath a path, in order. An empty path means all.
	list(ctx context.Context, name string) iter.Seq2[*skilldv1.File, error]
	// names returns the names directly in a folder.
	names(ctx context.Context, dir string) ([]string, error)
}

// folder is a conversation's working folder: a workspace, or a local folder.
type folder interface {
	place
	// run runs a script in the folder, and says which of its changes the folder kept.
	run(
		ctx context.Context, request *skilldv1.RunScriptRequest, streams client.RunIO,
	) (*skilldv1.RunScriptResponse, keptChanges, error)
	write(ctx context.Context, file client.File) error
	// edit writes the file that change returns, and loses no other write that came since change
	// was called. It may call change again.
	edit(ctx context.Context, name string, change func() (client.File, error)) error
}

// keptChanges is what became of a run's changes in the working folder. For a local
// folder, only the client knows that.
type keptChanges struct {
	written, deleted []string
	// notes tells the model what was not kept, and why.
	notes []string
}

// hasChanges reports whether a script changed or deleted anything, kept or not.
func hasChanges(run *skilldv1.RunScriptResponse) bool {
	return len(run.GetChangedFiles())+len(run.GetDeletedPaths()) > 0
}

func notFound(name string) error {
	return fault.New(fault.FileNotFound, "the working folder has no %.200q: list_workspace_files shows what it has",
		name)
}

func (c *Conversation) readFile(ctx context.Context, r request) (Result, error) {
	where, name, err := c.findFile(ctx, r.text("path"))
	if err != nil {
		return Result{}, err
	}
	return showFile(ctx, name, r.number("offset"), reader(ctx, where, name))
}

// openFile opens a regular file, and refuses anything else.
func openFile(ctx context.Context, where place, name string, offset int64) (*skilldv1.File, io.ReadCloser, error) {
	info, content, err := where.open(ctx, name, offset)
	if err != nil {
		return nil, nil, err
	}
	switch info.GetKind() {
	case skilldv1.FileKind_FILE_KIND_FOLDER:
		err = fault.New(fault.InvalidPath, "%.200q is a folder: list it with list_workspace_files", name)
	case skilldv1.FileKind_FILE_KIND_LINK:
		err = fault.New(fault.InvalidPath,
			"%.200q is a link to %.200q, and links are not followed: name the file itself", name, info.GetLinkTarget())
	default:
		return info, content, nil
	}
	_ = content.Close()
	return nil, nil, err
}

// reader returns a function that reads parts of a file.
func reader(ctx context.Context, where place, name string) readFunc {
	return func(offset, limit int64) ([]byte, int64, error) {
		info, content, err := openFile(ctx, where, name, offset)
		if err != nil {
			return nil, 0, err
		}
		defer content.Close()
		data, err := io.ReadAll(io.LimitReader(content, limit))
		return data, info.GetSize(), err
	}
}

func (c *Conversation) writeFile(ctx context.Context, r request) (Result, error) {
	content := strings.NewReader(r.text("content"))
	name, err := c.write(ctx, r.text("path"), content.Size(), content)
	return Result{Text: fmt.Sprintf("Wrote %s (%s).", quote(name), size(content.Size()))}, err
}

// findWritable is find for a path in the working folder.
func (c *Conversation) findWritable(ctx context.Context, given string) (folder, string, error) {
	where, name, err := c.find(ctx, given)
	working, ok := where.(folder)
	if err == nil && !ok {
		err = fault.New(fault.InvalidPath,
			"%.200q is outside the working folder, where only a run can write: give a relative path", name)
	}
	return working, name, err
}

// write creates or replaces the file that a model's path means, and returns its clean path.
func (c *Conversation) write(ctx context.Context, given string, size int64, content io.Reader) (string, error) {
	where, name, err := c.findWritable(ctx, given)
	if err != nil {
		return "", err
	}
	info := &skilldv1.File{Path: name, Size: size}
	if info.Mode, err = modeToKeep(ctx, where, name); err != nil {
		return "", err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(content), nil }
	return name, where.write(ctx, client.File{Info: info, Open: open})
}

// modeToKeep returns the mode of the file that a write replaces, if any. It refuses to replace
// a folder with a file, or a file with a folder, which no model means to do.
func modeToKeep(ctx context.Context, where place, name string) (*uint32, error) {
	if name == "" {
		return nil, errIsTop()
	}
	for prefix := name; prefix != "."; prefix = path.Dir(prefix) {
		entry, err := where.stat(ctx, prefix)
		isFolder := entry.GetKind() == skilldv1.FileKind_FILE_KIND_FOLDER
		switch {
		case isAny(err, fault.FileNotFound, fault.ScopeMissing):
			continue
		case err != nil:
			return nil, err
		case isFolder && prefix == name:
			return nil, fault.New(fault.InvalidPath, "%.200q is a folder: name a file in it", prefix)
		case !isFolder && prefix != name:
			return nil, fault.New(fault.InvalidPath,
				"%.200q is a file or link, not a folder: choose another path", prefix)
		case entry.GetKind() == skilldv1.FileKind_FILE_KIND_FILE:
			return entry.Mode, nil
		}
		break
	}
	return nil, nil
}

func errIsTop() error {
	return fault.New(fault.InvalidPath, "that is the working folder itself: name a file in it")
}

// fileList is the structured output of list_workspace_files.
type fileList struct {
	Files []listedFile `json:"files"`
	Note  string       `json:"note,omitempty" jsonschema:"What was left out, and how to get it."`
}

type listedFile struct {
	Path string `json:"path"`
	Size int64  `json:"size" jsonschema:"In bytes."`
	Link string `json:"link_target,omitempty"`
}

const maxListedFiles = 200

func (c *Conversation) listFiles(ctx context.Context, r request) (Result, error) {
	where, name, err := c.find(ctx, r.text("path"))
	if err != nil {
		return Result{}, err
	}
	list, seen := fileList{Files: []listedFile{}}, int64(0)
	var text strings.Builder
	for entry, err := range where.list(ctx, name) {
		if errors.Is(err, fault.FileNotFound) && name == "" {
			break
		} else if err != nil {
			return Result{}, err
		}
		// Only a session's list stops at a folder. In any other, the files in it follow.
		isFolder := entry.GetKind() == skilldv1.FileKind_FILE_KIND_FOLDER
		if isFolder && !path.IsAbs(name) {
			continue
		} else if isFolder {
			entry.Path += "/"
		}
		if len(list.Files) == maxListedFiles || text.Len() > pageBytes {
			list.Note = fmt.Sprintf("Cut: there are more. Give a folder as path, or call again with offset %d.", seen)
			break
		}
		if seen++; seen <= r.number("offset") {
			continue
		}
		list.Files = append(list.Files, listedFile{entry.GetPath(), entry.GetSize(), shortLine(entry.GetLinkTarget())})
		switch {
		case isFolder:
			fmt.Fprintln(&text, quote(entry.GetPath()))
		case entry.GetKind() == skilldv1.FileKind_FILE_KIND_LINK:
			fmt.Fprintf(&text, "%s links to %s\n", quote(entry.GetPath()), quote(entry.GetLinkTarget()))
		default:
			fmt.Fprintf(&text, "%s %s\n", quote(entry.GetPath()), size(entry.GetSize()))
		}
	}
	if len(list.Files) == 0 {
		list.Note = fmt.Sprintf("Nothing to list: the folder has %d files.", seen)
	}
	return structured(strings.TrimSpace(text.String()+list.Note), list)
}
