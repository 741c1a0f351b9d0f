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
	"github.com/skilld/skilld/internal/filetree"
)

// folder is a conversation's working folder: a workspace, or a local folder.
// Paths are clean, and a missing one is a fault.FileNotFound.
type folder interface {
	// run runs a script in the folder, and says which of its changes the folder kept.
	run(
		ctx context.Context, request *skilldv1.RunScriptRequest, streams client.RunIO,
	) (*skilldv1.RunScriptResponse, keptChanges, error)
	// list yields the entries at and beneath a path, in order. An empty path means all.
	list(ctx context.Context, name string) iter.Seq2[*skilldv1.File, error]
	// open describes the entry at a path, and streams a regular file's bytes from an offset.
	open(ctx context.Context, name string, offset int64) (*skilldv1.File, io.ReadCloser, error)
	write(ctx context.Context, name string, size int64, content io.Reader) error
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

// workingPath turns a model's path into a clean one within the working folder, or
// "" for the folder itself. It accepts an absolute path as a script or the agent's
// host would print it.
func (c *Conversation) workingPath(name string) (string, error) {
	if local, ok := c.folder.(*localFolder); ok && strings.HasPrefix(name+"/", local.shared.Dir+"/") {
		name = strings.TrimLeft(name[len(local.shared.Dir):], "/")
	} else if rest, ok := strings.CutPrefix(name+"/", "/workspace/"); ok {
		name = rest
	}
	if strings.HasPrefix(name, "/skills/") {
		return "", fault.New(fault.InvalidPath,
			"%.200q is a skill's own file: it cannot be changed, and read_skill_resource reads it", name)
	}
	if cleaned := path.Clean(name); cleaned == "." || cleaned == "/" {
		return "", nil
	}
	return filetree.CleanPath(name)
}

// filePath is workingPath for a path that must name a file.
func (c *Conversation) filePath(name string) (string, error) {
	name, err := c.workingPath(name)
	if err == nil && name == "" {
		err = fault.New(fault.InvalidPath, "that is the working folder itself: name a file in it")
	}
	return name, err
}

func notFound(name string) error {
	return fault.New(fault.FileNotFound, "the working folder has no %.200q: list_workspace_files shows what it has",
		name)
}

// folderOf returns the folder in which a path lies. Saved output is always in the
// workspace, so that it stays out of the user's local folder.
func (c *Conversation) folderOf(name string) folder {
	if strings.HasPrefix(name+"/", outputFolder+"/") {
		return c.workspace
	}
	return c.folder
}

func (c *Conversation) readFile(ctx context.Context, r request) (Result, error) {
	name, err := c.filePath(r.text("path"))
	if err != nil {
		return Result{}, err
	}
	return showFile(name, r.number("offset"), c.reader(ctx, name))
}

// open opens the regular file that a model's path means, and returns its clean path too.
func (c *Conversation) open(
	ctx context.Context, given string, offset int64,
) (name string, info *skilldv1.File, content io.ReadCloser, err error) {
	if name, err = c.filePath(given); err != nil {
		return "", nil, nil, err
	}
	if info, content, err = c.folderOf(name).open(ctx, name, offset); err != nil {
		return "", nil, nil, err
	}
	switch info.GetKind() {
	case skilldv1.FileKind_FILE_KIND_FOLDER:
		err = fault.New(fault.InvalidPath, "%.200q is a folder: list it with list_workspace_files", name)
	case skilldv1.FileKind_FILE_KIND_LINK:
		err = fault.New(fault.InvalidPath,
			"%.200q is a link to %.200q, and links are not followed: name the file itself", name, info.GetLinkTarget())
	default:
		return name, info, content, nil
	}
	return "", nil, nil, errors.Join(err, content.Close())
}

// reader returns a function that reads parts of a file.
func (c *Conversation) reader(ctx context.Context, name string) readFunc {
	return func(offset, limit int64) ([]byte, int64, error) {
		_, info, content, err := c.open(ctx, name, offset)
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

// write creates or replaces the file that a model's path means, and returns its clean path.
func (c *Conversation) write(ctx context.Context, given string, size int64, content io.Reader) (string, error) {
	name, err := c.filePath(given)
	if err == nil {
		err = c.checkPathIsFree(ctx, name)
	}
	if err == nil {
		err = c.folderOf(name).write(ctx, name, size, content)
	}
	return name, err
}

// checkPathIsFree refuses a write that would replace a folder with a file, or a file
// with a folder, which no model means to do. It checks the deepest part of the path that exists.
func (c *Conversation) checkPathIsFree(ctx context.Context, name string) error {
	for prefix := name; prefix != "."; prefix = path.Dir(prefix) {
		for entry, err := range c.folderOf(name).list(ctx, prefix) {
			isFolder := entry.GetKind() == skilldv1.FileKind_FILE_KIND_FOLDER || entry.GetPath() != prefix
			switch {
			case isAny(err, fault.FileNotFound, fault.ScopeMissing):
				continue
			case err != nil:
				return err
			case isFolder && prefix == name:
				return fault.New(fault.InvalidPath, "%.200q is a folder: name a file in it", prefix)
			case !isFolder && prefix != name:
				return fault.New(fault.InvalidPath, "%.200q is a file or link, not a folder: choose another path",
					prefix)
			}
			return nil
		}
	}
	return nil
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
	name, err := c.workingPath(r.text("path"))
	if err != nil {
		return Result{}, err
	}
	list, seen := fileList{Files: []listedFile{}}, int64(0)
	var text strings.Builder
	for entry, err := range c.folderOf(name).list(ctx, name) {
		if errors.Is(err, fault.FileNotFound) && name == "" {
			break
		} else if err != nil {
			return Result{}, err
		}
		if entry.GetKind() == skilldv1.FileKind_FILE_KIND_FOLDER {
			continue
		}
		if len(list.Files) == maxListedFiles || text.Len() > pageBytes {
			list.Note = fmt.Sprintf("Cut: there are more. Give a folder as path, or call again with offset %d.", seen)
			break
		}
		if seen++; seen <= r.number("offset") {
			continue
		}
		list.Files = append(list.Files, listedFile{entry.GetPath(), entry.GetSize(), shortLine(entry.GetLinkTarget())})
		if entry.GetKind() == skilldv1.FileKind_FILE_KIND_LINK {
			fmt.Fprintf(&text, "%s links to %s\n", quote(entry.GetPath()), quote(entry.GetLinkTarget()))
		} else {
			fmt.Fprintf(&text, "%s %s\n", quote(entry.GetPath()), size(entry.GetSize()))
		}
	}
	if len(list.Files) == 0 {
		list.Note = fmt.Sprintf("Nothing to list: the folder has %d files.", seen)
	}
	return structured(strings.TrimSpace(text.String()+list.Note), list)
}
