package config

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/api/auth/oidc"
)

// Console is off when Listen is zero.
type Console struct {
	Listen Address
	// URL is the origin at which browsers reach it. Empty means at Listen.
	URL string
	// OIDC has no Issuer if people sign in only by links.
	OIDC oidc.Client
}

func (f *file) decodeConsole(v value) {
	console := &f.Console
	given := v.fields(keys{
		"listen": one(&console.Listen, v.address),
		"url":    one(&console.URL, consoleOrigin),
		"oidc":   f.decodeConsoleClient,
	})
	host, _, _ := net.SplitHostPort(console.Listen.Address)
	address, _ := netip.ParseAddr(host)
	switch {
	case console.Listen.IsZero():
		if len(given) > 0 && countGiven(given, "listen") == 0 {
			v.fail("needs listen, such as 127.0.0.1:7445")
		}
	case address.IsLoopback() || host == "localhost":
	case f.TLS.check(console.Listen) != nil:
		given["listen"].accept(f.TLS.check(console.Listen))
	case countGiven(given, "url") == 0 && (host == "" || address.IsUnspecified() || f.TLS.Cert == ""):
		v.fail("needs url, the address at which browsers reach it: write it like https://skilld.example.com")
	}
}

// consoleOrigin returns an origin as a browser writes it.
func consoleOrigin(s string) (string, error) {
	written, err := origin(s)
	if err != nil || oidc.CheckURL(s) != nil {
		return "", errors.New("expected an address with no path, like https://skilld.example.com; http:// is for loopback")
	}
	if strings.HasPrefix(written, "https:") {
		return strings.TrimSuffix(written, ":443"), nil
	}
	return strings.TrimSuffix(written, ":80"), nil
}

func (f *file) decodeConsoleClient(v value) {
	client := &f.Console.OIDC
	given := v.fields(keys{
		"issuer":             one(&client.Issuer, text),
		"client_id":          one(&client.ID, text),
		"client_secret_file": one(&client.Secret, v.tokenFromFile),
		"client_secret_env":  one(&client.Secret, tokenFromEnv),
		"scopes":             many(&client.Scopes, scopeName),
	})
	if client.Scopes == nil {
		client.Scopes = []string{"email", "profile"}
	}
	if !slices.Contains(client.Scopes, "openid") {
		client.Scopes = append([]string{"openid"}, client.Scopes...)
	}
	at := slices.IndexFunc(f.Issuers, func(issuer oidc.Issuer) bool { return issuer.URL == client.Issuer })
	switch {
	case countGiven(given, "issuer", "client_id") < 2:
		v.fail("needs issuer and client_id")
	case countGiven(given, "client_secret_file", "client_secret_env") > 1:
		v.fail("has both client_secret_file and client_secret_env: keep one")
	case at < 0:
		v.fail("its issuer is not under the top-level oidc: add it there, with the rules that give people their rights")
	case !slices.Contains(f.Issuers[at].Audiences, client.ID):
		v.fail("the issuer's ID tokens will be for %.200q: add that to its audience under the top-level oidc", client.ID)
	}
}
