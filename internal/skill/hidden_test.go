package skill_test

import (
	"testing"

	"github.com/skilld/skilld/internal/skill"
)

func TestVisible(t *testing.T) {
	const scotland = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
	for _, text := range []string{
		"", "Plain.\n\tText", "⚠\ufe0f 👩\u200d💻 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3", scotland, "می\u200cخواهم",
		"क्\u200dष", "അവന്\u200d x", "葛\U000e0100城", "ᠠ\u180bᠠ", "\u0600١٢", "\xff",
	} {
		if got := skill.Visible(text); got != text {
			t.Errorf("%+q became %+q", text, got)
		}
	}
	for text, want := range map[string]string{
		"Be kind\U000e0001\U000e0049\U000e0067":     "Be kind",
		"\ufefftxt.\u202eexe\u2066\u2069\u200f":     "txt.exe",
		"pass\u200bw\u200do\u00adr\u2060d\u3164":    "password",
		"😀\ufe0f\ufe0f\ufe01\U000e0100":             "😀\ufe0f",
		"表\u200d\u200c\u200d格":                      "表格",
		"🏴\U000e0067\U000e006f\U000e007f":           "🏴",
		scotland + "\U000e0067\U000e007f\u200b end": scotland + " end",
	} {
		if got := skill.Visible(text); got != want {
			t.Errorf("%+q became %+q, want %+q", text, got, want)
		}
	}
}
