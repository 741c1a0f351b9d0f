package toolkit

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// pagesOf reads a file to its end as a model would.
func pagesOf(t *testing.T, file string) (all string) {
	t.Helper()
	read := func(offset, limit int64) ([]byte, int64, error) {
		return []byte(file[offset:min(offset+limit, int64(len(file)))]), int64(len(file)), nil
	}
	for offset := int64(0); ; {
		page, err := showFile(t.Context(), "a.txt", offset, read)
		if err != nil || len(page.Text) > pageBytes+500 {
			t.Fatalf("%d bytes, %v", len(page.Text), err)
		}
		all += page.Text
		next := regexp.MustCompile(`with offset (\d+)\.$`).FindStringSubmatch(page.Text)
		if next == nil {
			return all
		}
		offset, _ = strconv.ParseInt(next[1], 10, 64)
	}
}

func TestTextInOtherEncodings(t *testing.T) {
	const repeats = pageBytes
	for _, saved := range []encoding.Encoding{
		unicode.UTF8, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
	} {
		file, err := saved.NewEncoder().String(strings.Repeat("说😀", repeats))
		text := pagesOf(t, file)
		if err != nil || strings.Count(text, "说") != repeats || strings.Count(text, "😀") != repeats || strings.ContainsAny(text, "\ufffd\ufeff") {
			t.Errorf("%v: %.200q, %v", saved, text, err)
		}
	}
	for file, cause := range map[string]string{"name,\xcb\xb5\xc3\xf7\n": "GBK", "a\x00b\x00": "no byte-order mark"} {
		if text := pagesOf(t, file); !strings.Contains(text, cause) {
			t.Errorf("%q: %s", file, text)
		}
	}
}
