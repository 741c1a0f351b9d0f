// Package screen turns a program's output into the lines that a terminal would
// be left showing. A progress bar then takes one line, and colours take none.
package screen

import (
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// maxRows is how far up the cursor can go. Lines above that are final.
	maxRows = 64
	// maxColumns is the width at which the start of a line becomes final.
	maxColumns = 4096
	// maxSequenceBytes ends an escape sequence that never does, so that it hides little text.
	maxSequenceBytes = 2048
	// maxSkip bounds the blanks that one movement of the cursor adds.
	maxSkip = 200

	escape, bell = 0x1b, 0x07
)

// Writer passes on each line once it can no longer change, in bounded memory. Text
// with no carriage return, backspace or escape passes unchanged, even if it is not UTF-8.
type Writer struct {
	to  io.Writer
	err error
	// rows holds characters. A byte that is not UTF-8 is held as its negative.
	rows        [][]rune
	row, column int
	// sequence is an unfinished escape sequence, and partial an unfinished character.
	sequence, partial []byte
	encoded           []byte
}

// NewWriter returns a writer that must be closed.
func NewWriter(to io.Writer) *Writer { return &Writer{to: to, rows: make([][]rune, 1)} }

func (w *Writer) Write(data []byte) (int, error) {
	rest := data
	if len(w.partial) > 0 {
		rest = append(w.partial, data...)
	}
	for utf8.FullRune(rest) {
		character, size := utf8.DecodeRune(rest)
		if character == utf8.RuneError && size == 1 {
			character = -rune(rest[0])
		}
		w.take(character)
		rest = rest[size:]
	}
	w.partial = slices.Clone(rest)
	return len(data), w.err
}

// Close passes on the rest.
func (w *Writer) Close() error {
	for _, b := range w.partial {
		w.put(-rune(b))
	}
	for len(w.rows) > 1 {
		w.scroll()
	}
	w.emit(w.rows[0], "")
	*w = Writer{to: w.to, err: w.err, rows: make([][]rune, 1)}
	return w.err
}

func (w *Writer) take(character rune) {
	switch {
	case character == '\n':
		w.sequence, w.column = w.sequence[:0], 0
		if w.row++; w.row == len(w.rows) {
			w.addRow()
		}
	case len(w.sequence) > 0 || character == escape:
		if w.sequence = utf8.AppendRune(w.sequence, character); isWhole(w.sequence) {
			w.obey(string(w.sequence))
			w.sequence = w.sequence[:0]
		}
	case character == '\r':
		w.column = 0
	case character == '\b':
		w.column = max(w.column-1, 0)
	default:
		w.put(character)
	}
}

func (w *Writer) addRow() {
	var spare []rune
	if len(w.rows) == maxRows {
		spare = w.rows[0][:0]
		w.scroll()
	}
	w.rows = append(w.rows, spare)
}

// scroll makes the top row final.
func (w *Writer) scroll() {
	w.emit(w.rows[0], "\n")
	w.rows, w.row = w.rows[1:], w.row-1
}

func (w *Writer) put(character rune) {
	if w.column >= maxColumns {
		for w.row > 0 {
			w.scroll()
		}
		w.emit(w.rows[0], "")
		w.rows[0], w.column = w.rows[0][:0], 0
	}
	line := w.rows[w.row]
	for len(line) <= w.column {
		line = append(line, ' ')
	}
	line[w.column] = character
	w.rows[w.row], w.column = line, w.column+1
}

func (w *Writer) emit(line []rune, end string) {
	w.encoded = w.encoded[:0]
	for _, character := range line {
		if character < 0 {
			w.encoded = append(w.encoded, byte(-character))
		} else {
			w.encoded = utf8.AppendRune(w.encoded, character)
		}
	}
	if w.encoded = append(w.encoded, end...); w.err == nil {
		_, w.err = w.to.Write(w.encoded)
	}
}

// isWhole reports whether an escape sequence has ended, by the grammar of ECMA-48.
func isWhole(sequence []byte) bool {
	length, last := len(sequence), sequence[len(sequence)-1]
	switch {
	case length == 1:
		return false
	case length >= maxSequenceBytes:
		return true
	case sequence[1] == '[':
		return length > 2 && (last < ' ' || last >= '@')
	case strings.IndexByte("]PX^_", sequence[1]) >= 0: // a string, such as a title or a link
		return last == bell || (last == '\\' && sequence[length-2] == escape)
	default:
		return last < ' ' || last >= '0'
	}
}

// obey moves the cursor or erases, as progress bars do. It ignores any other sequence,
// also one that clears the whole screen, since the reader has not seen it yet.
func (w *Writer) obey(sequence string) {
	if len(sequence) < 3 || sequence[1] != '[' {
		return
	}
	command, line := sequence[len(sequence)-1], w.rows[w.row]
	mode, _ := strconv.Atoi(sequence[2 : len(sequence)-1])
	count := min(max(mode, 1), maxColumns)
	switch command {
	case 'A', 'F':
		w.row = max(w.row-count, 0)
	case 'B', 'E':
		w.row = min(w.row+count, len(w.rows)-1)
	case 'C':
		w.column = min(w.column+count, max(len(line), maxSkip), maxColumns)
	case 'D':
		w.column = max(w.column-count, 0)
	case 'G':
		w.column = min(count-1, max(len(line), maxSkip))
	case 'J':
		if mode == 0 {
			w.rows = append(w.rows[:w.row], line[:min(w.column, len(line))])
		}
	case 'K':
		w.rows[w.row] = erase(line, w.column, mode)
	}
	if command == 'E' || command == 'F' {
		w.column = 0
	}
}

// erase clears a line from a column on (mode 0), up to it (1), or all of it (2).
func erase(line []rune, column, mode int) []rune {
	switch {
	case mode == 0:
		return line[:min(column, len(line))]
	case mode == 1 && column+1 < len(line):
		copy(line, slices.Repeat([]rune{' '}, column+1))
		return line
	default:
		return line[:0]
	}
}
