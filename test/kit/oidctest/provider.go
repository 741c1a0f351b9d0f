// Package oidctest runs an OpenID provider on loopback. ZITADEL's library does its discovery, its
// key set and its tokens; this package is only that library's storage.
package oidctest

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/skilld/skilld/test/kit/expect"
)

// Audience is that of a token whose account names no other.
const Audience = "skilld"

// Secret is every client's.
const Secret = "not a real secret"

// Account says what a client's tokens hold. The defaults are the subject "agent", Audience and an hour.
type Account struct {
	Subject, Audience string
	Lifetime          time.Duration
	Claims            map[string]any
}

// Provider issues JWTs by the client-credentials grant, and by the code flow of codeflow.go.
type Provider struct {
	// URL is the issuer's.
	URL string
	// Handler serves it, for a test that puts it at another address too.
	Handler http.Handler
	// Down makes discovery and the key set fail. Tokens are still issued.
	Down atomic.Bool
	// Asked counts the requests for those two.
	Asked atomic.Int32

	t       testing.TB
	storage *storage
}

// Start returns a provider that stops with the test.
func Start(t testing.TB) *Provider {
	t.Helper()
	p := &Provider{t: t, storage: &storage{}}
	p.Rotate()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			if p.Asked.Add(1); p.Down.Load() {
				panic(http.ErrAbortHandler)
			}
		}
		p.Handler.ServeHTTP(w, r)
	}))
	p.URL = "http://" + server.Listener.Addr().String()
	var err error
	p.Handler, err = op.NewProvider(&op.Config{CodeMethodS256: true}, p.storage, op.StaticIssuer(p.URL),
		op.WithAllowInsecure(), op.WithLogger(slog.New(slog.DiscardHandler)))
	expect.NoError(t, err)
	server.Start()
	t.Cleanup(server.Close)
	return p
}

// Rotate signs with a new key from now on, and withdraws the old one.
func (p *Provider) Rotate() {
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	expect.NoError(p.t, err)
	p.storage.key.Store(&key{id: rand.Text(), key: private})
}

// Register returns the id of a new client.
func (p *Provider) Register(account Account) string {
	id := rand.Text()
	p.storage.clients.Store(id, &client{id: id, account: account})
	return id
}

// Token asks the token endpoint for a JWT.
func (p *Provider) Token(account Account) string {
	p.t.Helper()
	grant := clientcredentials.Config{
		ClientID: p.Register(account), ClientSecret: Secret, TokenURL: p.URL + "/oauth/token",
	}
	token, err := grant.Token(p.t.Context())
	expect.NoError(p.t, err)
	return token.AccessToken
}

// storage has the methods that these two grants need.
type storage struct {
	op.Storage
	key     atomic.Pointer[key]
	clients sync.Map
	person  atomic.Pointer[Account]
	// flows has the code flows by id, and codes has their ids by code.
	flows, codes sync.Map
}

func (s *storage) ClientCredentials(_ context.Context, id, secret string) (op.Client, error) {
	if found, ok := s.clients.Load(id); ok && secret == Secret {
		return found.(*client), nil
	}
	return nil, errors.New("unknown client")
}

func (s *storage) ClientCredentialsTokenRequest(
	_ context.Context, id string, scopes []string,
) (op.TokenRequest, error) {
	found, _ := s.clients.Load(id)
	return request{found.(*client).account, scopes}, nil
}

func (s *storage) CreateAccessToken(_ context.Context, asked op.TokenRequest) (string, time.Time, error) {
	granted, _ := asked.(request)
	return rand.Text(), time.Now().Add(cmp.Or(granted.Lifetime, time.Hour)), nil
}

func (s *storage) GetPrivateClaimsFromRequest(
	_ context.Context, asked op.TokenRequest, _ []string,
) (map[string]any, error) {
	granted, _ := asked.(request)
	return granted.Claims, nil
}

func (s *storage) SigningKey(context.Context) (op.SigningKey, error) { return s.key.Load(), nil }

func (s *storage) SignatureAlgorithms(context.Context) ([]jose.SignatureAlgorithm, error) {
	return []jose.SignatureAlgorithm{jose.RS256}, nil
}

func (s *storage) KeySet(context.Context) ([]op.Key, error) {
	current := s.key.Load()
	return []op.Key{&key{id: current.id, key: current.key.(*rsa.PrivateKey).Public()}}, nil
}

type key struct {
	id  string
	key any
}

func (k *key) ID() string                                  { return k.id }
func (k *key) Key() any                                    { return k.key }
func (k *key) Use() string                                 { return "sig" }
func (k *key) Algorithm() jose.SignatureAlgorithm          { return jose.RS256 }
func (k *key) SignatureAlgorithm() jose.SignatureAlgorithm { return jose.RS256 }

type client struct {
	op.Client
	id      string
	account Account
	// These are for the code flow.
	issuer, redirectURL string
	storage             *storage
}

func (c *client) GetID() string                       { return c.id }
func (c *client) AccessTokenType() op.AccessTokenType { return op.AccessTokenTypeJWT }
func (c *client) ClockSkew() time.Duration            { return 0 }
func (c *client) GrantTypes() []oidc.GrantType {
	return []oidc.GrantType{oidc.GrantTypeClientCredentials, oidc.GrantTypeCode}
}

func (c *client) RestrictAdditionalAccessTokenScopes() func([]string) []string {
	return func(scopes []string) []string { return scopes }
}

type request struct {
	Account
	scopes []string
}

func (r request) GetSubject() string    { return cmp.Or(r.Subject, "agent") }
func (r request) GetAudience() []string { return []string{cmp.Or(r.Audience, Audience)} }
func (r request) GetScopes() []string   { return r.scopes }
