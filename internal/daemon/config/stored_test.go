package config

import (
	"reflect"
	"testing"
)

// What is stored is the settings' one line, so that must mean what was sent, and stay as it is.
func FuzzSettingsMeanTheSameOnOneLine(f *testing.F) {
	for _, seed := range []string{
		"source: github.com/acme/skills # ours\nref: 1.10\nnetwork:\n- &h a.example:443\n" +
			"credentials: {secret: K, hosts: [*h]}",
		`{"source": "/srv/skills", "packages": {"python": ["a>=1,<2"]}, "workspace": true}`,
		"\ufeffsource: |\r\n  github.com/acme/*\r\n<<: {secrets: A}\r\n",
		"open: yes\nnetwork: '*.example:443'", "a: &a [*a]",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		settings, err := ParseSettings(text)
		if err != nil {
			return
		}
		settings.Merge(settings)
		sent, err := ParseGrant("", text)
		if err != nil || len(settings.String()) > maxSettingsBytes {
			return
		}
		if stored, err := ParseGrant("", settings.String()); err != nil || !reflect.DeepEqual(sent, stored) {
			t.Errorf("%q is stored as %s, which is %+v, error %v", text, settings, stored, err)
		}
	})
}
