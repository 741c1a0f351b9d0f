package credential

import (
	"encoding/base64"
	"io"
	"strings"
	"testing"
)

// Whatever a script wraps its placeholder in, an echo of the header shows no value.
func FuzzSwappedHeaderIsMasked(f *testing.F) {
	const placeholder, value = PlaceholderPrefix + "0123", "the/Value+0f-it"
	f.Add("Bearer ", "", false)
	f.Add("me:", "", true)
	f.Add("", ":x-oauth-basic", true)
	f.Add("Basic ", "==", false)
	f.Fuzz(func(t *testing.T, before, after string, encode bool) {
		field := before + placeholder + after
		if encode {
			field = "basic " + base64.StdEncoding.EncodeToString([]byte(field))
		}
		swapped, basic := swapField(field, placeholder, value)
		echo, _ := io.ReadAll(newMask([]string{value}).with([]string{basic}).reader(strings.NewReader(swapped)))
		switch {
		case swapped == field:
			t.Errorf("%q was not swapped", field)
		case strings.Contains(string(echo), value), encode && strings.Trim(string(echo), "*") != "basic ":
			t.Errorf("%q is echoed as %q", field, echo)
		}
	})
}
