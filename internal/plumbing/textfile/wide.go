package textfile

import (
	"bytes"
	"errors"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// Wide is UTF-16 or UTF-32. It is for callers that must name a file's encoding, or that read from
// the middle of the file, where Decode would see no byte-order mark.
type Wide struct {
	Name     string
	mark     string
	encoding encoding.Encoding
}

// WideOf returns the encoding that a file's first four bytes name, or nil for
// UTF-8 and for a file with no mark.
func WideOf(start []byte) *Wide {
	for _, wide := range []Wide{
		{"UTF-32", "\xff\xfe\x00\x00", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)},
		{"UTF-32", "\x00\x00\xfe\xff", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)},
		{"UTF-16", "\xff\xfe", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
		{"UTF-16", "\xfe\xff", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
	} {
		if bytes.HasPrefix(start, []byte(wide.mark)) {
			return &wide
		}
	}
	return nil
}

// DecodeAt returns up to limit bytes of UTF-8 from data, which lies at an offset
// in its file, and how many of data's bytes that took.
func (w *Wide) DecodeAt(data []byte, offset int64, limit int, atEnd bool) (text []byte, used int) {
	unit := int64(len(w.mark))
	// Skip to the start of a code unit, or past the mark, which is one unit long.
	skip := min(int((unit-offset%unit)%unit), len(data))
	if offset == 0 {
		skip = len(w.mark)
	}
	text = make([]byte, limit)

	// It fails only at the limit or at a cut character, where the next read starts.
	written, used, _ := w.encoding.NewDecoder().Transform(text, data[skip:], atEnd)
	return text[:written], skip + used
}

// Edit passes a file's text to change, without its byte-order mark, and returns the result in
// the file's own encoding and with its mark. Bytes that are not UTF-8 pass both ways as they are.
func Edit(data []byte, change func(text string) (string, error)) ([]byte, error) {
	mark, codec := "", encoding.Nop
	if wide := WideOf(data); wide != nil {
		mark, codec = wide.mark, wide.encoding
	} else if bytes.HasPrefix(data, []byte(UTF8Mark)) {
		mark = UTF8Mark
	}
	text, decodeErr := codec.NewDecoder().Bytes(data[len(mark):])
	again, encodeErr := codec.NewEncoder().Bytes(text)
	if decodeErr != nil || encodeErr != nil || !bytes.Equal(again, data[len(mark):]) {
		return nil, errors.New("it has bytes that do not fit its byte-order mark, and would lose them")
	}
	changed, err := change(string(text))
	if err == nil {
		changed, err = codec.NewEncoder().String(changed)
	}
	return []byte(mark + changed), err
}
