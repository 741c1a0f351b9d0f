// Package oidc turns a JWT from one of the operator's OpenID Connect issuers into an identity.
//
// oidc.go verifies a token, and rule.go maps its claims. keys.go keeps each issuer's keys, which
// fetch.go downloads. codeflow.go gets a token for a person at a browser.
package oidc

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	gooidc "github.com/coreos/go-oidc/v3/oidc"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/auth"
)

// MaxTokenBytes leaves room for a token that lists a few hundred groups.
const MaxTokenBytes = 16 << 10

// Issuer is an identity provider that the operator trusts.
type Issuer struct {
	Source
	// Audiences name this daemon. A token must have one of them.
	Audiences []string
	// SubjectClaim names the caller in records. Empty means "sub".
	SubjectClaim string
	// Rules are tried in order. A token that fits none is refused.
	Rules []Rule
	// SignIn offers the issuer to MCP hosts, which ask it for SignInScopes.
	SignIn       bool
	SignInScopes []string
}

// Options are what a Verifier needs.
type Options struct {
	// Issuers is asked for each token, so that a reload applies.
	Issuers func() []Issuer
	Client  ClientFunc
}

// Verifier is safe for concurrent use.
type Verifier struct {
	options Options
	// lifetime ends at Close, and the fetches with it.
	lifetime context.Context
	end      context.CancelFunc
	fetches  sync.WaitGroup

	mu sync.Mutex
	// keySets outlast a reload, which may come while an issuer is down.
	keySets map[Source]*keySet
}

// New returns a verifier, which must be closed. It asks for the issuers' keys, and waits for none.
func New(options Options) *Verifier {
	v := &Verifier{options: options, keySets: map[Source]*keySet{}}
	v.lifetime, v.end = context.WithCancel(context.Background())
	v.Check()
	return v
}

// Close ends the fetches in progress. It must come after the last call.
func (v *Verifier) Close() {
	v.end()
	v.fetches.Wait()
}

// Check returns a line for each issuer whose keys did not come at the last attempt. In the
// background, it asks again for those that are due.
func (v *Verifier) Check() (problems []string) {
	for _, issuer := range v.options.Issuers() {
		set := v.keySetOf(issuer.Source)
		known := set.latest.Load()
		if known.isDue() {
			set.refresh()
		}
		if known.err != nil {
			const problem = "cannot fetch the keys of the issuer %s: %.300v"
			problems = append(problems, fmt.Sprintf(problem, issuer.URL, known.err))
		}
	}
	return problems
}

func (v *Verifier) keySetOf(source Source) *keySet {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.keySets[source] == nil {
		v.keySets[source] = newKeySet(v, source)
	}
	return v.keySets[source]
}

// IsJWT tells a JWT from one of the daemon's own tokens, which have no dot.
func IsJWT(token string) bool { return strings.Count(token, ".") == 2 }

// Authenticate returns the identity that a JWT gives, and a context for the call, which ends with
// the cause fault.Unauthenticated when the token expires. Call done when the call is over. The
// identity's tenant may not exist.
func (v *Verifier) Authenticate(
	ctx context.Context, jwt string,
) (_ context.Context, _ auth.Identity, done func(), _ error) {
	token, err := readClaims(jwt)
	if err != nil {
		return nil, auth.Identity{}, nil, err
	}
	issuers := v.options.Issuers()
	at := slices.IndexFunc(issuers, func(issuer Issuer) bool { return issuer.URL == token.text("iss") })
	if at < 0 {
		return nil, auth.Identity{}, nil,
			refuse("is from %.200q, an issuer that the daemon does not trust: ask the operator", token.text("iss"))
	}
	expires, err := v.verify(ctx, issuers[at], jwt)
	if err != nil {
		return nil, auth.Identity{}, nil, err
	}
	identity, err := issuers[at].identify(token)
	if err != nil {
		return nil, auth.Identity{}, nil, err
	}
	// This uses a timer. A context's deadline would be passed on to other calls, and be taken for the
	// caller's own.
	ctx, cancel := context.WithCancelCause(ctx)
	expiry := time.AfterFunc(time.Until(expires), func() { cancel(expired()) })
	return ctx, identity, func() {
		expiry.Stop()
		cancel(nil)
	}, nil
}

// readClaims does not verify them. Until verify has, they serve only to choose the issuer.
func readClaims(jwt string) (token claims, err error) {
	if len(jwt) > MaxTokenBytes {
		return nil, refuse("is over %d bytes: have its issuer put fewer claims in it", MaxTokenBytes)
	}
	_, rest, _ := strings.Cut(jwt, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	payload, err := base64.RawURLEncoding.DecodeString(encoded)
	decoder := json.NewDecoder(bytes.NewReader(payload))
	// As floats, two long ids could be the same.
	decoder.UseNumber()
	if err != nil || decoder.Decode(&token) != nil {
		return nil, refuse("is not a well-formed JWT: send all of it, and nothing else")
	}
	return token, nil
}

// verify checks the signature, the issuer, the times and the audience.
func (v *Verifier) verify(ctx context.Context, issuer Issuer, jwt string) (expires time.Time, _ error) {
	signature := &signatureCheck{keys: v.keySetOf(issuer.Source)}
	// go-oidc takes only one audience, so that check is below.
	settings := &gooidc.Config{SkipClientIDCheck: true, SupportedSigningAlgs: algorithms[string]()}
	token, err := gooidc.NewVerifier(issuer.URL, signature, settings).Verify(ctx, jwt)
	_, hasExpired := errors.AsType[*gooidc.TokenExpiredError](err)
	namesDaemon := func(audience string) bool { return slices.Contains(issuer.Audiences, audience) }
	switch {
	case signature.err != nil:
		return expires, signature.err
	case hasExpired:
		return expires, expired()
	case err != nil:
		return expires, refuse("is not valid: %.200q", err.Error())
	case !slices.ContainsFunc(token.Audience, namesDaemon):
		return expires, refuse("is for the audience %.200q: get one for %q", token.Audience, issuer.Audiences[0])
	}
	return token.Expiry, nil
}

// signatureCheck is the key set of one verification. It keeps the error, of which go-oidc keeps only the text.
type signatureCheck struct {
	keys *keySet
	err  error
}

func (s *signatureCheck) VerifySignature(ctx context.Context, jwt string) (payload []byte, _ error) {
	payload, s.err = s.keys.verify(ctx, jwt)
	return payload, s.err
}

func expired() error { return refuse("has expired: get a new one from its issuer") }

func refuse(format string, args ...any) error {
	return fault.New(fault.Unauthenticated, "the token "+format, args...)
}
