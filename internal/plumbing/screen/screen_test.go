package screen

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func show(pieces ...string) string {
	var shown strings.Builder
	w := NewWriter(&shown)
	for _, piece := range pieces {
		_, _ = w.Write([]byte(piece))
	}
	_ = w.Close()
	return shown.String()
}

func TestWhatATerminalShows(t *testing.T) {
	long := strings.Repeat("é", 3*maxColumns) + strings.Repeat("\nline", 3*maxRows)
	for written, want := range map[string]string{
		"10%\r50%\r100%\ndone\n":                      "100%\ndone\n",
		"one\r\ntwo\r\n":                              "one\ntwo\n",
		"working\rok":                                 "okrking",
		"working\r\x1b[Kok\x1b[3D\x1b[1C!":            "o!",
		"working\x1b[2K\x1b[1Gok":                     "ok",
		"abcd\b\b\x1b[1K":                             "   d",
		"\x1b[1;31mred\x1b(B\x1b[m \x1b[?25lé\b|":     "red |",
		"\x1b]8;;u\x1b\\link\x1b]8;;\a":               "link",
		"a 1\nb 1\n\x1b[2Aa 2\nb 2\n\x1b[2Fa 3\x1b[B": "a 3\nb 2\n",
		"kept\nx\ny\n\x1b[2A\x1b[Jz":                  "kept\nz",
		"kept\n\x1b[H\x1b[2Jmore":                     "kept\nmore",
		"\x1b]never ended\nerror":                     "\nerror",
		"\tbad \xff \xe2\x82":                         "\tbad \xff \xe2\x82",
		long:                                          long,
	} {
		var bytewise []string
		for i := range len(written) {
			bytewise = append(bytewise, written[i:i+1])
		}
		if whole, cut := show(written), show(bytewise...); whole != want || cut != want {
			t.Errorf("%.80q shows as %.80q, and byte by byte as %.80q; want %.80q", written, whole, cut, want)
		}
	}
}

func TestAnyOutputStaysBounded(t *testing.T) {
	piece := rapid.SampledFrom([]string{
		"\x1b", "[", "]", "9999", "-1", "1", "A", "B", "C", "D", "G", "J", "K", "\r", "\b", "\n", "\xe2",
		strings.Repeat("\n", maxRows), strings.Repeat("x", maxColumns-1), "\x1b[9A", "\x1b[9999C",
	})
	rapid.Check(t, func(t *rapid.T) {
		w := NewWriter(&strings.Builder{})
		for _, text := range rapid.SliceOf(piece).Draw(t, "pieces") {
			_, _ = w.Write([]byte(text))
			if len(w.rows) > maxRows || len(w.rows[w.row]) > maxColumns || len(w.sequence) > maxSequenceBytes {
				t.Fatalf("holds %d rows, and %d columns", len(w.rows), len(w.rows[w.row]))
			}
		}
	})
}
