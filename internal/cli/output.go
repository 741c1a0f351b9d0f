package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

const noticePrefix = "skillctl: "

// stream is standard output or standard error.
type stream struct {
	writer io.Writer
	// width is a terminal's, and 0 for anything else.
	width int
	// midLine says that the last write left a line unfinished.
	midLine bool
	// err is the first failure to write. Main reports it, so no print need check.
	err error
}

func newStream(writer io.Writer) *stream {
	s := &stream{writer: writer}
	if fd, ok := terminal(writer); ok {
		width, _, _ := term.GetSize(fd)
		s.width = cmp.Or(max(width, 0), 80)
	}
	return s
}

// terminal returns the descriptor of a reader or writer that is a terminal.
func terminal(stream any) (int, bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

func (s *stream) isTerminal() bool { return s.width > 0 }

func (s *stream) Write(p []byte) (int, error) {
	n, err := s.writer.Write(p)
	if n > 0 {
		s.midLine = p[n-1] != '\n'
	}
	s.err = cmp.Or(s.err, err)
	return n, err
}

// printf prints lines of skillctl's own. Each string among args is untrusted,
// and is made one safe line.
func (a *app) printf(format string, args ...any) {
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			args[i] = safeLine(text)
		}
	}
	fmt.Fprintf(a.stdout, format+"\n", args...)
}

// printDocument prints a skill's text: as it is for a program, and made safe for a terminal.
func (a *app) printDocument(text string) {
	if a.stdout.isTerminal() && text != "" {
		text = strings.TrimSuffix(safeText(text), "\n") + "\n"
	}
	fmt.Fprint(a.stdout, text)
}

// noticef prints to standard error, with skillctl's prefix on every line.
func (a *app) noticef(format string, args ...any) {
	var text strings.Builder
	sharesScreen := a.stdout.isTerminal() && a.stderr.isTerminal()
	if a.stderr.midLine || (a.stdout.midLine && sharesScreen) {
		text.WriteByte('\n')
		a.stdout.midLine = false
	}
	for line := range strings.Lines(safeText(fmt.Sprintf(format, args...))) {
		if line = strings.TrimRight(line, " \t\n"); line != "" {
			text.WriteString(noticePrefix + line + "\n")
		}
	}
	fmt.Fprint(a.stderr, text.String())
}

func (a *app) warn(warnings []string) {
	for _, warning := range warnings {
		a.noticef("warning: %s", warning)
	}
}

// show prints a response as JSON if that was asked for, and otherwise calls readable.
func (a *app) show(response proto.Message, readable func()) error {
	if !a.json {
		readable()
		return nil
	}
	text, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(response)
	if err != nil {
		return err
	}
	// Indenting also undoes the spaces that protojson varies on purpose.
	return a.printJSON(json.RawMessage(text))
}

// printJSONLine prints one item of a stream as a line of JSON.
func (a *app) printJSONLine(item proto.Message) error {
	text, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(item)
	var line bytes.Buffer
	if err == nil {
		err = json.Compact(&line, text)
	}
	if err == nil {
		_, err = fmt.Fprintln(a.stdout, safeJSON(line.String()))
	}
	return err
}

func (a *app) printJSON(value any) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(a.stdout, safeJSON(text.String()))
	return err
}

// descriptionColumn heads the only column that may be cut.
const descriptionColumn = "DESCRIPTION"

// table holds rows of untrusted cells under a header.
type table [][]string

func newTable(header ...string) *table { return &table{header} }

func (t *table) add(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = cmp.Or(safeLine(fmt.Sprint(cell)), "-")
	}
	*t = append(*t, row)
}

// withoutEmpty drops a column if no row has a value in it.
func (t *table) withoutEmpty(heading string) *table {
	rows := *t
	column := slices.Index(rows[0], heading)
	if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "-" }) {
		for i, row := range rows {
			rows[i] = slices.Delete(row, column, column+1)
		}
	}
	return t
}

// printTable prints a table, or a notice when it has no rows. On a terminal a
// last column of descriptions is cut to fit; nothing else is ever cut.
func (a *app) printTable(t *table, whenEmpty string) {
	rows := *t
	if len(rows) == 1 {
		a.noticef("%s", whenEmpty)
		return
	}
	last := len(rows[0]) - 1
	widths := make([]int, last)
	for _, row := range rows {
		for i, cell := range row[:last] {
			widths[i] = max(widths[i], columns(cell))
		}
	}
	var text strings.Builder
	for _, row := range rows {
		room := a.stdout.width
		for i, cell := range row[:last] {
			text.WriteString(cell + strings.Repeat(" ", widths[i]-columns(cell)+2))
			room -= widths[i] + 2
		}
		if a.stdout.isTerminal() && rows[0][last] == descriptionColumn {
			row[last] = fit(row[last], max(room, 20))
		}
		text.WriteString(row[last] + "\n")
	}
	fmt.Fprint(a.stdout, text.String())
}

// spinner shows a spinner on a terminal, until the returned function is called.
// Nothing else may be printed meanwhile.
func (a *app) spinner(label string) (done func()) {
	if !a.stderr.isTerminal() {
		return func() {}
	}
	const eraseLine, frames = "\r\x1b[K", `|/-\`
	finished := make(chan struct{})
	var painter sync.WaitGroup
	painter.Go(func() {
		start, ticker := time.Now(), time.NewTicker(250*time.Millisecond)
		defer ticker.Stop()
		for frame := 0; ; frame++ {
			select {
			case <-finished:
				if frame > 0 {
					fmt.Fprint(a.stderr.writer, eraseLine)
				}
				return
			case <-ticker.C:
				seconds := time.Since(start).Seconds()
				line := fmt.Sprintf("%c %.0fs %s", frames[frame%len(frames)], seconds, safeLine(label))
				fmt.Fprint(a.stderr.writer, eraseLine+fit(line, a.stderr.width-1))
			}
		}
	})
	return sync.OnceFunc(func() {
		close(finished)
		painter.Wait()
	})
}

// progress prints the daemon's line about slow work, on a terminal only.
func (a *app) progress(message string) {
	if a.stderr.isTerminal() {
		a.noticef("%s", message)
	}
}

// printField prints a labelled value, unless it is empty.
func (a *app) printField(label, value string) {
	if value != "" {
		a.printf("%-13s%s", label+":", value)
	}
}
