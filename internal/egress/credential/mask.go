package credential

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// minEncodedBytes is the shortest piece of base64 that is masked. A shorter one is in too much else.
const minEncodedBytes = 8

// mask writes stars over values. Unlike the mask of a script's output, it keeps the length, so that
// Content-Length and ranges stay true, and it hides how much of a value a text has guessed.
type mask struct {
	// lowered has texts in lower case.
	texts, lowered [][]byte
	// inWord marks the bytes that tokens usually have, and any others that the texts have.
	inWord            [256]bool
	shortest, longest int
}

// newMask returns the mask of some values, as they are and as JSON, a URL or Basic would spell them.
func newMask(values []string) mask {
	m := mask{shortest: math.MaxInt}
	for b := range m.inWord {
		m.inWord[b] = 'a' <= b|0x20 && b|0x20 <= 'z' || strings.IndexByte("0123456789-._~+/=%\\", byte(b)) >= 0
	}
	var texts []string
	for _, value := range values {
		quoted, _ := json.Marshal(value) // a string cannot fail
		texts = append(texts, value, string(quoted[1:len(quoted)-1]),
			strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value), strings.ReplaceAll(value, "/", `\/`),
			url.QueryEscape(value))
		// Base64 spells a value in one of three ways, by the length of the user's name before it.
		for before := range 3 {
			encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, before), value...))
			// The characters at the two ends depend on their neighbours too.
			if from, to := (before*8+5)/6, (before+len(value))*8/6; to-from >= minEncodedBytes {
				texts = append(texts, encoded[from:to])
			}
		}
	}
	return m.with(texts)
}

// with returns a mask that also covers these exact texts.
func (m mask) with(texts []string) mask {
	m.texts, m.lowered = slices.Clip(m.texts), slices.Clip(m.lowered)
	for _, text := range texts {
		if text == "" || slices.ContainsFunc(m.texts, func(known []byte) bool { return string(known) == text }) {
			continue
		}
		m.texts, m.lowered = append(m.texts, []byte(text)), append(m.lowered, lower(text))
		m.shortest, m.longest = min(m.shortest, len(text)), max(m.longest, len(text))
		for _, b := range []byte(text) {
			m.inWord[b] = true
		}
	}
	return m
}

// cover writes stars in shown wherever raw, which is as long, has one of texts.
func cover(shown, raw []byte, texts [][]byte) {
	for _, text := range texts {
		for at, covered := 0, 0; ; at++ {
			found := bytes.Index(raw[at:], text)
			if found < 0 {
				break
			}
			at += found
			for covered = max(covered, at); covered < at+len(text); covered++ {
				shown[covered] = '*'
			}
		}
	}
}

// coverHeader masks fields' values, and removes those whose names would need it. It ignores case,
// which HTTP changes in names, and servers in hosts.
func (m mask) coverHeader(header http.Header) {
	covered := func(text string) string {
		if len(text) < m.shortest {
			return text
		}
		shown := []byte(text)
		cover(shown, lower(text), m.lowered)
		return string(shown)
	}
	for name, fields := range header {
		if covered(name) != name {
			delete(header, name)
		}
		for i := range fields {
			fields[i] = covered(fields[i])
		}
	}
}

// lower keeps the length, which strings.ToLower may not.
func lower(text string) []byte {
	lowered := []byte(text)
	for i, b := range lowered {
		if 'A' <= b && b <= 'Z' {
			lowered[i] += 'a' - 'A'
		}
	}
	return lowered
}

// maskedReader masks a stream. It holds back the unfinished word at the end of what has arrived,
// whatever that word is. If it held back only what begins a value, a script that can have a server
// send its guesses could read the value a byte at a time from where the stream pauses.
type maskedReader struct {
	mask
	source io.Reader
	err    error
	// raw has what is not yet returned, and shown the same with stars. The first ready bytes are final.
	raw, shown []byte
	ready      int
}

func (m mask) reader(source io.Reader) io.Reader { return &maskedReader{mask: m, source: source} }

func (r *maskedReader) Read(buffer []byte) (int, error) {
	for r.ready == 0 && r.err == nil && len(buffer) > 0 {
		var n int
		n, r.err = r.source.Read(buffer)
		r.raw, r.shown = append(r.raw, buffer[:n]...), append(r.shown, buffer[:n]...)
		cover(r.shown, r.raw, r.texts)
		r.ready = len(r.raw)
		// After an error, the last word is never returned: it may be half of a value.
		ended := errors.Is(r.err, io.EOF)
		for !ended && r.ready > max(len(r.raw)-r.longest+1, 0) && r.inWord[r.raw[r.ready-1]] {
			r.ready--
		}
	}
	n := copy(buffer, r.shown[:r.ready])
	r.raw, r.shown, r.ready = slices.Delete(r.raw, 0, n), slices.Delete(r.shown, 0, n), r.ready-n
	if r.ready > 0 {
		return n, nil
	}
	return n, r.err
}
