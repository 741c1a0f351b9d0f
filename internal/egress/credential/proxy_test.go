package credential

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestValueStaysMaskedHoweverOftenAnotherIsReplaced(t *testing.T) {
	credentials := []Credential{{Value: "the-kept-value"}, {}}
	proxy := NewProxy(Options{Credentials: func() []Credential { return credentials }})
	for i := range maxMasked + 10 {
		credentials[1].Value = fmt.Sprintf("replaced-%03d", i)
		_, mask := proxy.current()
		echo := fmt.Sprintf("the-kept-value replaced-%03d replaced-%03d", i, max(i-maxMasked/2, 0))
		if shown, _ := io.ReadAll(mask.reader(strings.NewReader(echo))); strings.Trim(string(shown), "* ") != "" {
			t.Fatalf("after %d replacements, an echo shows %s", i, shown)
		}
	}
}
