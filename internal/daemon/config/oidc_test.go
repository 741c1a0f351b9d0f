package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestIdentitiesThatWouldGiveTooMuchAreRefused(t *testing.T) {
	issuer := func(keys string) string { return "{issuer: 'https://id.example', audience: a, " + keys + "}" }
	rule := func(keys string) string { return "oidc: " + issuer("rules: {"+keys+"}") }
	file := filepath.Join(t.TempDir(), "skilld.yaml")
	for text, phrase := range map[string]string{
		"oidc: {issuer: 'http://id.example', audience: a, rules: []}":      "https://",
		"oidc: {issuer: 'https://id.example', audience: [], rules: []}":    "needs issuer, audience",
		"oidc: " + issuer("rules: [], token_file: skilld.yaml"):            "only to jwks_url",
		"oidc: " + issuer("rules: [], sign_in: true, sign_in_scopes: a b"): "no space",
		"oidc: [" + issuer("rules: []") + ", " + issuer("rules: []") + "]": "already listed",
		rule("tenant: acme"):                                                "needs claims",
		rule("claims: , tenant: acme"):                                      "needs claims",
		rule("claims: {groups: ''}, tenant: acme"):                          "has no value",
		rule("claims: {}"):                                                  "exactly one",
		rule("claims: {}, operator: true"):                                  "at least one claim",
		rule("claims: {sub: a}, operator: true, tenant: acme"):              "no other key",
		rule("claims: {}, tenant: acme, scopes: []"):                        "no scopes",
		rule("claims: {}, tenant: acme, user_claim: sub, scopes: admin"):    "scope admin",
		"tenants: {acme: {certificates: {common_name: a, operator: true}}}": "under default",
	} {
		expect.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		_, err := Load(file, Flags{})
		expect.Refused(t, err, fault.InvalidConfig, phrase)
	}
	_, err := ParseTenant("default", "certificates: {common_name: a, operator: true}")
	expect.Refused(t, err, fault.InvalidArgument, "configuration file")
}
