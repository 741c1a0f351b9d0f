package credential

import (
	"encoding/base64"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/skilld/skilld/internal/plumbing/iofunc"
)

// inChunks reads a text a few bytes at a time.
func inChunks(text string, size int) io.Reader {
	source := strings.NewReader(text)
	return iofunc.Reader(func(buffer []byte) (int, error) { return source.Read(buffer[:min(size, len(buffer))]) })
}

func FuzzAnyChunkingIsMaskedAlike(f *testing.F) {
	f.Add("token", "a tok", "en token\n", uint8(0))
	f.Add("abab", "ab", "ab a b", uint8(2))
	f.Add(`a "b"/c`, "\xff", "", uint8(200))
	f.Fuzz(func(t *testing.T, value, before, after string, size uint8) {
		if value == "" || strings.Contains(value, "*") {
			t.Skip()
		}
		m, text := newMask([]string{value}), before+value+after
		want := []byte(text)
		for at := range len(text) {
			for _, masked := range m.texts {
				if strings.HasPrefix(text[at:], string(masked)) {
					copy(want[at:], strings.Repeat("*", len(masked)))
				}
			}
		}
		got, err := io.ReadAll(m.reader(inChunks(text, int(size)+1)))
		if err != nil || string(got) != string(want) || strings.Contains(string(got), value) {
			t.Errorf("got %q, want %q: %v", got, want, err)
		}
	})
}

func TestValueIsMaskedInItsUsualSpellings(t *testing.T) {
	const value = `k3y/with+"odd"<signs>`
	texts := []string{
		`k3y/with+\"odd\"<signs>`, `k3y/with+\"odd\"\u003csigns\u003e`, "k3y%2Fwith%2B%22odd%22%3Csigns%3E",
	}
	for _, user := range []string{"", "a:", "ab:", "abc:"} {
		texts = append(texts, base64.StdEncoding.EncodeToString([]byte(user+value)))
	}
	for _, text := range texts {
		got, _ := io.ReadAll(newMask([]string{value}).reader(strings.NewReader(text)))
		if strings.Count(string(got), "*") < len(value) {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestWhatIsHeldBackSaysNothingOfTheValue(t *testing.T) {
	for _, guess := range []string{"s3cr", "wxyz"} {
		cutOff := io.MultiReader(strings.NewReader("is it "+guess), iotest.ErrReader(io.ErrUnexpectedEOF))
		got, err := io.ReadAll(newMask([]string{"s3cret-value"}).reader(cutOff))
		if string(got) != "is it " || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%s: got %q, %v", guess, got, err)
		}
	}
}
