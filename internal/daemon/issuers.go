package daemon

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"

	"github.com/skilld/skilld/internal/api/auth/oidc"
)

func (d *Daemon) openIssuers() *oidc.Verifier {
	issuers := func() []oidc.Issuer { return d.current.Load().Issuers }
	verifier := oidc.New(oidc.Options{Issuers: issuers, Client: d.issuerClient})
	d.onClose(infallible(verifier.Close))
	return verifier
}

// issuerClient needs no guard, since only the operator and the issuer choose its addresses.
func (d *Daemon) issuerClient(source oidc.Source) (*http.Client, error) {
	roots, err := withSystemRoots(source.CAFile)
	if err != nil {
		return nil, fmt.Errorf("ca_file: %w", err)
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	if source.Proxy != "" {
		transport.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(source.Proxy) }
	}
	if d.options.Dialer != nil {
		transport.DialContext = d.options.Dialer.DialContext
	}
	return &http.Client{Transport: transport}, nil
}

// signIn returns the issuers at which MCP hosts may sign in, and the scopes to ask them for.
func (d *Daemon) signIn() (issuers, scopes []string) {
	for _, issuer := range d.current.Load().Issuers {
		if issuer.SignIn {
			issuers, scopes = append(issuers, issuer.URL), append(scopes, issuer.SignInScopes...)
		}
	}
	return issuers, scopes
}
