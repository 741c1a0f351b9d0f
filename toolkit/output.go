package toolkit

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/plumbing/keep"
)

const (
	// A result shows this much of the start of each stream, and of its end.
	headBytes, tailBytes = 6 << 10, 6 << 10

	// outputFolder holds, in the workspace, the output that results had to cut,
	// so that the model need not run a script again to read on.
	outputFolder    = ".tool-output"
	maxSavedBytes   = 4 << 20
	maxSavedOutputs = 4
)

// output keeps the start and the end of one of a script's streams.
type output struct {
	name string
	*keep.Ends
}

func newOutput(name string) *output { return &output{name, keep.NewEnds(maxSavedBytes, tailBytes)} }

// showOutput returns what the model reads of a stream, and adds to notes where the rest is.
func (c *Conversation) showOutput(ctx context.Context, o *output, notes []string) (string, []string) {
	start := o.Head.Bytes()
	_, isImage := imageType(start)
	if o.Total <= headBytes+tailBytes && !isImage {
		return toText(start), notes
	}
	text, head := "["+size(o.Total)+" of image data]", 0
	if !isImage {
		tail := o.Tail.Bytes()
		for skipped := 0; skipped < utf8.UTFMax-1 && !utf8.RuneStart(tail[0]); skipped++ {
			tail = tail[1:]
		}
		head = wholeRunes(start[:headBytes])
		cut := o.Total - int64(head+len(tail))
		text = fmt.Sprintf("%s\n[… %d bytes cut …]\n%s", toText(start[:head]), cut, toText(tail))
	}

	// The name starts with the time, so that names sort by age.
	name := outputFolder + "/" + strconv.FormatInt(time.Now().UnixMicro(), 36) + "." + o.name
	var note string
	switch err := c.workspace.saveOutput(ctx, name, start); {
	case err != nil:
		note = fmt.Sprintf("%s has %s and could not be saved (%s). Have the script print less.",
			o.name, size(o.Total), safeLine(err.Error()))
	case o.Total > maxSavedBytes:
		note = fmt.Sprintf("%s has %s. For its first %s, call read_workspace_file with path %q and offset %d.",
			o.name, size(o.Total), size(maxSavedBytes), name, head)
	default:
		note = fmt.Sprintf("%s has %s. For all of it, call read_workspace_file with path %q and offset %d.",
			o.name, size(o.Total), name, head)
	}
	return text, append(notes, note)
}

// saveOutput writes a stream to the workspace. It first removes the oldest saved
// output, since every run has to copy the workspace in.
func (w *workspace) saveOutput(ctx context.Context, name string, content []byte) error {
	var saved []string
	for entry, err := range w.list(ctx, outputFolder) {
		if err == nil && entry.GetKind() != skilldv1.FileKind_FILE_KIND_FOLDER {
			saved = append(saved, entry.GetPath())
		}
	}
	if len(saved) >= maxSavedOutputs {
		// The error is ignored: another call may have removed them, and a lasting fault fails the write too.
		_, _ = w.daemon.Workspaces.RemoveWorkspaceFiles(ctx, &skilldv1.RemoveWorkspaceFilesRequest{
			Workspace: w.name,
			Paths:     saved[:len(saved)-maxSavedOutputs+1],
		})
	}
	return w.write(ctx, name, int64(len(content)), bytes.NewReader(content))
}
