package toolkit

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"time"
	"unicode/utf8"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/plumbing/keep"
	"github.com/skilld/skilld/internal/plumbing/screen"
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

// output keeps the start and the end of one of a script's streams: as a terminal would
// show it, or exactly if it is binary.
type output struct {
	name string
	*keep.Ends
	// sink is nil while the first bytes, which tell text from binary, gather in first.
	sink  io.Writer
	first []byte
}

func newOutput(name string) *output {
	return &output{name: name, Ends: keep.NewEnds(maxSavedBytes, tailBytes)}
}

func (o *output) Write(data []byte) (int, error) {
	const sniffedBytes = 512
	if o.sink != nil {
		return o.sink.Write(data)
	}
	if o.first = append(o.first, data...); len(o.first) >= sniffedBytes {
		o.chooseSink()
	}
	return len(data), nil
}

func (o *output) chooseSink() {
	if o.sink = o.Ends; !isBinary(o.first) {
		o.sink = screen.NewWriter(o.Ends)
	}
	_, _ = o.sink.Write(o.first) // Ends never fails.
	o.first = nil
}

// end must be called before the output is read.
func (o *output) end() {
	if o.sink == nil {
		o.chooseSink()
	}
	if terminal, ok := o.sink.(*screen.Writer); ok {
		_ = terminal.Close()
	}
}

// showOutput returns what the model reads of a stream, and adds to notes where the rest is.
func (c *Conversation) showOutput(ctx context.Context, o *output, notes []string) (string, []string) {
	o.end()
	start := o.Head.Bytes()
	isImage := isPicture(start)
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
	switch err := c.outputs.saveOutput(ctx, name, start); {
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
	return w.write(ctx, inMemory(&skilldv1.File{Path: name, Size: int64(len(content))}, content))
}
