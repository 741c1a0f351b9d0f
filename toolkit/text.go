package toolkit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/skilld/skilld/internal/plumbing/textfile"
	"github.com/skilld/skilld/internal/skill"
)

const (
	// pageBytes is the most of a file or a list in one result.
	pageBytes = 24 << 10
	// maxLineBytes bounds a description, a notice or a path within a result.
	maxLineBytes = 600
)

// fence puts untrusted text, unchanged, in a code block. The fence is longer than
// any run of backticks in the text, so the text cannot end the block.
func fence(text string) string {
	longest, run := 2, 0
	for _, b := range []byte(text) {
		if run++; b != '`' {
			run = 0
		}
		longest = max(longest, run)
	}
	marks := strings.Repeat("`", longest+1)
	return marks + "\n" + strings.TrimSuffix(text, "\n") + "\n" + marks
}

// safeLine makes untrusted text one short line that holds no markup.
func safeLine(text string) string { return skill.Escape(shortLine(text)) }

// shortLine makes text one short line.
func shortLine(text string) string {
	return clip(strings.Join(strings.Fields(text), " "), maxLineBytes)
}

// quote shows a name or path so that the model can copy it into JSON.
func quote(name string) string {
	return strings.ReplaceAll(strconv.Quote(clip(name, maxLineBytes)), "<", `\u003c`)
}

func quoteAll(names []string) []string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = quote(name)
	}
	return quoted
}

// clip cuts text to about limit bytes, and marks the cut.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return text[:wholeRunes([]byte(text[:limit]))] + "…"
}

// wholeRunes returns the length of data, less any incomplete character at its end.
func wholeRunes(data []byte) int {
	for i := len(data) - 1; i >= max(len(data)-utf8.UTFMax, 0); i-- {
		if utf8.RuneStart(data[i]) && !utf8.FullRune(data[i:]) {
			return i
		}
	}
	return len(data)
}

func toText(data []byte) string { return strings.ToValidUTF8(string(data), "\uFFFD") }

// isUTF8 reports whether a page is valid UTF-8. The page may start inside a character.
func isUTF8(page []byte) bool {
	for i := 1; i < utf8.UTFMax && len(page) > 0 && !utf8.RuneStart(page[0]); i++ {
		page = page[1:]
	}
	return utf8.Valid(page)
}

func isBinary(data []byte) bool { return bytes.IndexByte(data, 0) >= 0 }

func size(count int64) string { return humanize.IBytes(uint64(max(count, 0))) }

// readFunc returns up to limit bytes of a file from an offset, and the file's size.
type readFunc func(offset, limit int64) (data []byte, total int64, err error)

// showFile returns a page of a text file, or the whole of a picture.
func showFile(ctx context.Context, name string, offset int64, read readFunc) (Result, error) {
	data, total, err := read(offset, pageBytes)
	if err != nil {
		return Result{}, err
	}
	title := fmt.Sprintf("%s (%s)", quote(name), size(total))
	switch {
	case total == 0:
		return Result{Text: quote(name) + " is empty."}, nil
	case offset >= total:
		text := fmt.Sprintf("%s ends at byte %d, so there is nothing at offset %d.", quote(name), total, offset)
		return Result{Text: text}, nil
	case offset == 0 && isPicture(data):
		image, remark, err := readPicture(ctx, data, total, read)
		if problem, ok := errors.AsType[unfitPicture](err); ok {
			return Result{Text: title + " is not attached: " + problem.Error() + "."}, nil
		} else if err != nil {
			return Result{}, err
		}
		return Result{Text: title + " is attached as an image" + remark + ".", Images: []Image{image}}, nil
	}
	// Only the file's first bytes tell whether it is UTF-16.
	start := data
	if offset > 0 {
		if start, _, err = read(0, utf8.UTFMax); err != nil {
			return Result{}, err
		}
	}
	return Result{Text: showText(title, textfile.WideOf(start), data, offset, total)}, nil
}

const legacyEncodingNote = "\nSome bytes are not UTF-8 and show as \uFFFD. The file may be in a legacy encoding, " +
	"such as GBK, Shift JIS or Windows-1252: to read it whole, have a script convert it, as with iconv."

// showText returns one page of a text file. data is the file's bytes from offset on.
func showText(title string, wide *textfile.Wide, data []byte, offset, total int64) string {
	atEnd, used := offset+int64(len(data)) >= total, len(data)
	switch {
	case wide != nil:
		data, used = wide.DecodeAt(data, offset, pageBytes, atEnd)
	case !atEnd:
		used = wholeRunes(data)
		data = data[:used]
	}
	if isBinary(data) {
		return title + " is not UTF-8 text. It is binary, or UTF-16 with no byte-order mark: " +
			"pass its path to a script that can read it."
	}
	if wide != nil {
		title += ", saved as " + wide.Name
	}
	text := title + ":\n" + fence(toText(data))
	if !isUTF8(data) {
		text += legacyEncodingNote
	}
	if next := offset + int64(used); next < total {
		text += fmt.Sprintf("\nCut at byte %[1]d of %[2]d. To read on, call again with offset %[1]d.", next, total)
	}
	return text
}

// few shortens a list for a sentence.
func few(items []string) []string {
	if len(items) <= maxFew {
		return items
	}
	return append(items[:maxFew:maxFew], fmt.Sprintf("and %d more", len(items)-maxFew))
}

// listFew quotes and joins the first of some names, and counts the rest.
func listFew(items []string) string { return strings.Join(few(quoteAll(items)), ", ") }
