package oidc

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/oidctest"
)

func plainClient(Source) (*http.Client, error) {
	return &http.Client{Transport: &http.Transport{}}, nil
}

// trusting returns a check of tokens, and the keys behind it.
func trusting(t testing.TB, p *oidctest.Provider) (check func(jwt string) error, _ *keySet) {
	issuer := Issuer{Source: Source{URL: p.URL}, Audiences: []string{"other", oidctest.Audience}, Rules: []Rule{{Tenant: "acme"}}}
	v := New(Options{Issuers: func() []Issuer { return []Issuer{issuer} }, Client: plainClient})
	t.Cleanup(v.Close)
	return func(jwt string) error {
		_, _, done, err := v.Authenticate(t.Context(), jwt)
		if err == nil {
			done()
		}
		return err
	}, v.keySetOf(issuer.Source)
}

// age makes the keys due for a fetch.
func (s *keySet) age() {
	aged := *s.latest.Load()
	aged.fetched = aged.fetched.Add(-2 * maxKeyAge)
	s.latest.Store(&aged)
}

func encode(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }

func TestBadTokensAreRefusedWithTheirCause(t *testing.T) {
	p := oidctest.Start(t)
	check, _ := trusting(t, p)
	good := p.Token(oidctest.Account{})
	expect.NoError(t, check(good))
	parts, others := strings.Split(good, "."), strings.Split(p.Token(oidctest.Account{Subject: "other"}), ".")
	for jwt, phrase := range map[string]string{
		p.Token(oidctest.Account{Lifetime: time.Nanosecond}):        "has expired",
		p.Token(oidctest.Account{Audience: "mail"}):                 `audience ["mail"]`,
		p.Token(oidctest.Account{Subject: "a\nb"}):                  "the claim sub",
		oidctest.Start(t).Token(oidctest.Account{}):                 "does not trust",
		parts[0] + "." + others[1] + "." + parts[2]:                 "not signed by",
		good[:len(good)-8]:                                          "the token is not",
		encode(`{"alg":"none"}`) + "." + parts[1] + ".":             "not valid",
		encode(`{"alg":"HS256"}`) + "." + parts[1] + "." + parts[2]: "not valid",
		"a.b.c": "well-formed",
		good + strings.Repeat("A", MaxTokenBytes): "fewer claims",
	} {
		expect.Refused(t, check(jwt), fault.Unauthenticated, phrase)
	}
}

func TestKeysRotate(t *testing.T) {
	p := oidctest.Start(t)
	check, keys := trusting(t, p)
	keys.attempts.SetLimit(rate.Inf)
	first := p.Token(oidctest.Account{})
	expect.NoError(t, check(first))
	p.Rotate()
	second := p.Token(oidctest.Account{})
	expect.NoError(t, check(second))
	expect.Refused(t, check(first), fault.Unauthenticated, "not signed by")

	// A withdrawn key stops working even if no token ever shows its successor.
	p.Rotate()
	expect.NoError(t, check(second))
	keys.age()
	expect.Refused(t, check(second), fault.Unauthenticated, "not signed by")
}

func TestIssuerDown(t *testing.T) {
	p := oidctest.Start(t)
	p.Down.Store(true)
	check, keys := trusting(t, p)
	keys.attempts.SetLimit(rate.Inf)
	token := p.Token(oidctest.Account{})
	expect.Refused(t, check(token), fault.IssuerUnreachable)
	p.Down.Store(false)
	expect.NoError(t, check(token))

	p.Down.Store(true)
	keys.age()
	expect.NoError(t, check(token))
	expect.NoError(t, check(token))
	p.Rotate()
	expect.Refused(t, check(p.Token(oidctest.Account{})), fault.IssuerUnreachable)
	expect.NoError(t, check(token))
	p.Down.Store(false)
	expect.Eventually(t, "the withdrawn key is dropped", func() bool { return check(token) != nil })
}

func TestBadTokensCannotFloodTheIssuer(t *testing.T) {
	for _, down := range []bool{false, true} {
		p, began := oidctest.Start(t), time.Now()
		p.Down.Store(down)
		check, _ := trusting(t, p)
		_, rest, _ := strings.Cut(p.Token(oidctest.Account{}), ".")
		var callers sync.WaitGroup
		for caller := range 8 {
			callers.Go(func() {
				for i := range 100 {
					if check(encode(fmt.Sprintf(`{"alg":"RS256","kid":"%d-%d"}`, caller, i))+"."+rest) == nil {
						t.Error("a token with an unknown key passed")
					}
				}
			})
		}
		callers.Wait()
		// A fetch is two requests.
		if asked, most := int(p.Asked.Load()), 2*(fetchBurst+int(time.Since(began)/fetchInterval)); asked == 0 || asked > most {
			t.Errorf("the issuer got %d requests, want 1 to %d", asked, most)
		}
	}
}

func TestBadAnswersGiveNoKeys(t *testing.T) {
	p := oidctest.Start(t)
	for phrase, answer := range map[string]func(w http.ResponseWriter, r *http.Request){
		"calls itself": p.Handler.ServeHTTP,
		"status 302":   func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, p.URL+r.URL.Path, http.StatusFound) },
		"sent over":    func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat(" ", 2*maxDocumentBytes)) },
		"its jwks_uri": func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"issuer": "http://%s", "jwks_uri": "ftp://%[1]s"}`, r.Host)
		},
		"not a JSON Web Key Set": func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"issuer": "http://%s", "jwks_uri": "http://%[1]s"}`, r.Host)
		},
	} {
		server := httptest.NewServer(http.HandlerFunc(answer))
		_, err := Source{URL: server.URL}.fetch(t.Context(), plainClient)
		expect.Contains(t, fmt.Sprint(err), phrase)
		server.Close()
	}
}

func ruled() Issuer {
	return Issuer{Source: Source{URL: "https://id.example"}, Rules: []Rule{
		{Claims: map[string][]string{"email": {"root@acme.example"}}, Tenant: policy.DefaultTenant, Operator: true},
		{Claims: map[string][]string{"groups": {"a", "b"}, "scope": {"skills"}}, Tenant: "grouped"},
		{Claims: map[string][]string{"/kubernetes.io/serviceaccount/name": {"agent"}}, TenantClaim: "/kubernetes.io/namespace"},
		{Claims: map[string][]string{"https://acme.example/paid": {"true"}}, Tenant: "paid", UserClaim: "email"},
		{Claims: map[string][]string{"/a~1b/id": {"9007199254740993"}}, Tenant: "numbered"},
	}}
}

func TestClaimsDecideTheIdentity(t *testing.T) {
	const pod = `"kubernetes.io": {"serviceaccount": {"name": "agent"}, "namespace": `
	for claims, want := range map[string]string{
		`"email": "root@acme.example"`:                            "default  true",
		`"email": "root@acme.example", "email_verified": "true"`:  "default  true",
		`"email": "root@acme.example", "email_verified": false`:   "fits none",
		`"email": "ROOT@acme.example"`:                            "fits none",
		`"groups": ["x", "b"], "scope": "openid skills"`:          "grouped  false",
		`"groups": "a", "scope": ["skills"]`:                      "grouped  false",
		`"groups": "x a", "scope": "skills"`:                      "fits none",
		`"groups": ["a"]`:                                         "fits none",
		pod + `"acme"}`:                                           "acme  false",
		pod + `"default"}`:                                        "other than default",
		pod + `["acme"]}`:                                         "/kubernetes.io/namespace",
		`"https://acme.example/paid": true, "email": "a@example"`: "paid a@example false",
		`"https://acme.example/paid": true`:                       "the claim email",
		`"https://acme.example/paid": true, "email": "a@example", "email_verified": false`: "not verified",
		`"a/b": {"id": 9007199254740993}`:                                                  "numbered  false",
		`"a/b": {"id": 9007199254740992}`:                                                  "fits none",
	} {
		token, err := readClaims("." + encode(`{"sub": "s", `+claims+"}") + ".")
		expect.NoError(t, err)
		identity, err := ruled().identify(token)
		if err != nil {
			expect.Refused(t, err, fault.Unauthenticated, want)
		} else if got := fmt.Sprint(identity.Tenant, " ", identity.User, " ", identity.Operator); got != want {
			t.Errorf("%s gave %q, want %q", claims, got, want)
		}
	}
}

func FuzzClaims(f *testing.F) {
	f.Add(`{"sub":"s","kubernetes.io":{"serviceaccount":{"name":"agent"},"namespace":"acme"}}`, "/kubernetes.io/~0")
	f.Add(`{"sub":1,"https://acme.example/paid":[true],"email":"root@acme.example","email_verified":true}`, "scp")
	f.Add(`null`, "/")
	f.Fuzz(func(t *testing.T, payload, name string) {
		token, err := readClaims("." + encode(payload) + ".")
		if err != nil {
			return
		}
		token.values(name)
		got, err := ruled().identify(token)
		switch {
		case err != nil:
			expect.Refused(t, err, fault.Unauthenticated)
		case got.Tenant == "", (got.Tenant == policy.DefaultTenant) != got.Operator, got.User != "" && auth.CheckUser(got.User) != nil,
			got.Operator && !strings.Contains(fmt.Sprint(token["email"]), "root@acme.example"):
			t.Errorf("%s gave %+v", payload, got)
		}
	})
}

func FuzzKeySet(f *testing.F) {
	f.Add(`{"keys":[{"kty":"oct","k":"AAAA"},{"kty":"new"},{"kty":"OKP","crv":"Ed25519","x":"` + encode(strings.Repeat("k", 32)) + `"}]}`)
	f.Fuzz(func(t *testing.T, document string) {
		keys, _ := parseKeys([]byte(document))
		for _, key := range keys {
			if _, shared := key.Key.([]byte); shared || key.Key == nil {
				t.Errorf("%s gave the key %v", document, key)
			}
		}
	})
}
