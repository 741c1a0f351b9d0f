package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestTheConsoleIsPlainOnlyOnLoopbackOrBehindAProxy(t *testing.T) {
	const (
		proxy  = "\ntls: {terminated_by_proxy: true}"
		issuer = "\noidc: {issuer: 'https://id.example', audience: api, rules: []}"
		local  = "console: {listen: '127.0.0.1:0', "
	)
	load := func(text string) (*Config, error) {
		file := filepath.Join(t.TempDir(), "skilld.yaml")
		expect.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		return Load(file, Flags{})
	}
	for text, phrase := range map[string]string{
		"console: {listen: ':7445'}":                                             "needs TLS",
		"console: {listen: '192.0.2.1:7445', url: 'https://a.example'}":          "needs TLS",
		"console: {listen: ':7445'}" + proxy:                                     "needs url",
		"console: {listen: 'unix:/console'}":                                     "needs url",
		"console: {url: 'https://a.example'}":                                    "needs listen",
		local + "url: 'http://a.example'}":                                       "for loopback",
		local + "url: 'https://a.example/console'}":                              "no path",
		local + "oidc: {client_id: web}}":                                        "needs issuer",
		local + "oidc: {issuer: 'https://id.example', client_id: web}}":          "not under the top-level oidc",
		local + "oidc: {issuer: 'https://id.example', client_id: web}}" + issuer: "its audience",
	} {
		_, err := load(text)
		expect.Refused(t, err, fault.InvalidConfig, phrase)
	}
	for text, url := range map[string]string{
		"console: {listen: 'localhost:7445'}":                                    "",
		"console: {listen: '[::1]:7445'}":                                        "",
		"console: {listen: ':7445', url: 'https://A.example:443/'}" + proxy:      "https://a.example",
		local + "oidc: {issuer: 'https://id.example', client_id: api}}" + issuer: "",
	} {
		if got, err := load(text); err != nil || got.Console.URL != url {
			t.Errorf("%s: %v, want the URL %q", text, err, url)
		}
	}
}
