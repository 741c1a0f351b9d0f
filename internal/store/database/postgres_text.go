package database

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf8"
)

// PostgreSQL's text can hold neither NUL nor invalid UTF-8. Each such byte is stored as one of the
// last 256 code points, which are for private use, and so is each byte of those code points
// themselves. Only text that has them sorts otherwise than in SQLite.
const (
	firstEscape = 0x10FF00
	// escapePrefix is how all of them begin in UTF-8.
	escapePrefix = "\xf4\x8f"
)

func escapeText(text string) string {
	if utf8.ValidString(text) && strings.IndexByte(text, 0) < 0 && !strings.Contains(text, escapePrefix) {
		return text
	}
	var escaped []byte
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == 0 || r >= firstEscape || (r == utf8.RuneError && size == 1) {
			r, size = firstEscape+rune(text[0]), 1
		}
		escaped, text = utf8.AppendRune(escaped, r), text[size:]
	}
	return string(escaped)
}

func hasEscape(stored []byte) bool { return bytes.Contains(stored, []byte(escapePrefix)) }

func unescapeText(stored []byte) []byte {
	text := make([]byte, 0, len(stored))
	for _, r := range string(stored) {
		if r >= firstEscape {
			text = append(text, byte(r-firstEscape))
		} else {
			text = utf8.AppendRune(text, r)
		}
	}
	return text
}

// numberArguments rewrites ? and ?N as $N. As in SQLite, a bare ? is the one after the highest so far.
func numberArguments(query string) string {
	numbered := make([]byte, 0, len(query)+16)
	highest, quoted := 0, false
	for i := 0; i < len(query); i++ {
		if quoted = quoted != (query[i] == '\''); quoted || query[i] != '?' {
			numbered = append(numbered, query[i])
			continue
		}
		number := 0
		for ; i+1 < len(query) && '0' <= query[i+1] && query[i+1] <= '9'; i++ {
			number = 10*number + int(query[i+1]-'0')
		}
		if number == 0 {
			number = highest + 1
		}
		highest = max(highest, number)
		numbered = strconv.AppendInt(append(numbered, '$'), int64(number), 10)
	}
	return string(numbered)
}
