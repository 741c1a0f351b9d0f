package oidctest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"

	"github.com/skilld/skilld/test/kit/expect"
)

// RegisterBrowserClient adds a client for the authorization code flow, which must use PKCE.
func (p *Provider) RegisterBrowserClient(id, redirectURL string) {
	p.storage.clients.Store(id, &client{id: id, issuer: p.URL, redirectURL: redirectURL, storage: p.storage})
}

// SecretFile returns a new file that holds Secret.
func (p *Provider) SecretFile() string {
	file := filepath.Join(p.t.TempDir(), "secret")
	expect.NoError(p.t, os.WriteFile(file, []byte(Secret+"\n"), 0o600))
	return file
}

// SetPerson says who is signed in at the provider, in every browser. It asks nobody for a password.
func (p *Provider) SetPerson(account Account) { p.storage.person.Store(&account) }

func (s *storage) GetClientByClientID(ctx context.Context, id string) (op.Client, error) {
	return s.ClientCredentials(ctx, id, Secret)
}

func (s *storage) AuthorizeClientIDSecret(ctx context.Context, id, secret string) error {
	_, err := s.ClientCredentials(ctx, id, secret)
	return err
}

func (s *storage) CreateAuthRequest(_ context.Context, asked *oidc.AuthRequest, _ string) (op.AuthRequest, error) {
	if asked.CodeChallengeMethod != oidc.CodeChallengeMethodS256 {
		return nil, oidc.ErrInvalidRequest().WithDescription("PKCE is required")
	}
	flow := &codeRequest{request: request{*s.person.Load(), asked.Scopes}, id: rand.Text(), asked: asked}
	s.flows.Store(flow.id, flow)
	return flow, nil
}

func (s *storage) AuthRequestByID(_ context.Context, id string) (op.AuthRequest, error) {
	if found, ok := s.flows.Load(id); ok {
		return found.(*codeRequest), nil
	}
	return nil, errors.New("unknown request")
}

func (s *storage) SaveAuthCode(_ context.Context, id, code string) error {
	s.codes.Store(code, id)
	return nil
}

func (s *storage) AuthRequestByCode(ctx context.Context, code string) (op.AuthRequest, error) {
	found, _ := s.codes.Load(code)
	id, _ := found.(string)
	return s.AuthRequestByID(ctx, id)
}

func (s *storage) DeleteAuthRequest(_ context.Context, id string) error {
	s.flows.Delete(id)
	return nil
}

func (s *storage) SetUserinfoFromScopes(_ context.Context, info *oidc.UserInfo, subject, _ string, _ []string) error {
	info.Subject, info.Claims = subject, s.person.Load().Claims
	return nil
}

func (c *client) RedirectURIs() []string              { return []string{c.redirectURL} }
func (c *client) ApplicationType() op.ApplicationType { return op.ApplicationTypeWeb }
func (c *client) AuthMethod() oidc.AuthMethod         { return oidc.AuthMethodBasic }
func (c *client) ResponseTypes() []oidc.ResponseType {
	return []oidc.ResponseType{oidc.ResponseTypeCode}
}
func (c *client) LoginURL(id string) string            { return c.issuer + "/authorize/callback?id=" + id }
func (c *client) DevMode() bool                        { return false }
func (c *client) IsScopeAllowed(string) bool           { return true }
func (c *client) IDTokenUserinfoClaimsAssertion() bool { return true }

func (c *client) IDTokenLifetime() time.Duration {
	return cmp.Or(c.storage.person.Load().Lifetime, time.Hour)
}

func (c *client) RestrictAdditionalIdTokenScopes() func([]string) []string { //nolint:revive // The library's name.
	return c.RestrictAdditionalAccessTokenScopes()
}

// codeRequest is a flow in which the person has already signed in.
type codeRequest struct {
	request
	id    string
	asked *oidc.AuthRequest
}

func (r *codeRequest) GetID() string                      { return r.id }
func (r *codeRequest) GetACR() string                     { return "" }
func (r *codeRequest) GetAMR() []string                   { return nil }
func (r *codeRequest) GetAudience() []string              { return []string{r.asked.ClientID} }
func (r *codeRequest) GetAuthTime() time.Time             { return time.Now() }
func (r *codeRequest) GetClientID() string                { return r.asked.ClientID }
func (r *codeRequest) GetNonce() string                   { return r.asked.Nonce }
func (r *codeRequest) GetRedirectURI() string             { return r.asked.RedirectURI }
func (r *codeRequest) GetResponseType() oidc.ResponseType { return r.asked.ResponseType }
func (r *codeRequest) GetResponseMode() oidc.ResponseMode { return r.asked.ResponseMode }
func (r *codeRequest) GetState() string                   { return r.asked.State }
func (r *codeRequest) Done() bool                         { return true }

func (r *codeRequest) GetCodeChallenge() *oidc.CodeChallenge {
	return &oidc.CodeChallenge{Challenge: r.asked.CodeChallenge, Method: r.asked.CodeChallengeMethod}
}
