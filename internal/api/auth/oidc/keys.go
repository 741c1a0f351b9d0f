package oidc

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/time/rate"

	"github.com/skilld/skilld/fault"
)

const (
	// maxKeyAge is how long a key that its issuer has withdrawn can go on working.
	maxKeyAge = 5 * time.Minute
	// Whatever tokens come, an issuer is asked once in fetchInterval, after a first fetchBurst.
	fetchInterval = 5 * time.Second
	fetchBurst    = 3
)

// algorithms leaves out "none" and those with a shared key, for which a public key could be misused.
func algorithms[Name ~string]() []Name {
	return []Name{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}
}

// keySet keeps one issuer's keys. go-oidc's own asks the issuer at every bad signature, and never
// forgets a withdrawn key until then.
type keySet struct {
	verifier *Verifier
	source   Source
	latest   atomic.Pointer[knownKeys]
	attempts *rate.Limiter

	mu sync.Mutex
	// fetching is closed when the fetch in progress ends. It is nil if there is none.
	fetching chan struct{}
}

// knownKeys has the keys of the last fetch that worked, and the error of the last one if it failed.
type knownKeys struct {
	keys    []jose.JSONWebKey
	fetched time.Time
	err     error
}

func (k *knownKeys) isDue() bool { return k.err != nil || time.Since(k.fetched) > maxKeyAge }

func (k *knownKeys) verify(signed *jose.JSONWebSignature) (payload []byte, ok bool) {
	id := signed.Signatures[0].Header.KeyID
	for _, key := range k.keys {
		if id != "" && key.KeyID != id {
			continue
		}
		if payload, err := signed.Verify(key); err == nil {
			return payload, true
		}
	}
	return nil, false
}

func newKeySet(verifier *Verifier, source Source) *keySet {
	s := &keySet{verifier: verifier, source: source, attempts: rate.NewLimiter(rate.Every(fetchInterval), fetchBurst)}
	s.latest.Store(&knownKeys{})
	return s
}

// verify returns the payload of a JWT that one of the issuer's keys signed.
func (s *keySet) verify(ctx context.Context, jwt string) ([]byte, error) {
	signed, err := jose.ParseSignedCompact(jwt, algorithms[jose.SignatureAlgorithm]())
	if err != nil {
		return nil, refuse("is not a signed JWT")
	}
	known := s.latest.Load()
	payload, ok := known.verify(signed)
	if ok && !known.isDue() {
		return payload, nil
	}
	// An issuer that is known to be down does not hold up the callers whose keys are known.
	if fetching := s.refresh(); fetching != nil && (!ok || known.err == nil) {
		select {
		case <-fetching:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	if latest := s.latest.Load(); latest != known {
		known = latest
		payload, ok = known.verify(signed)
	}
	switch {
	case ok:
		return payload, nil
	case known.err != nil:
		// The token may well be good, so its holder is not told to get another.
		return nil, fault.New(fault.IssuerUnreachable,
			"the token cannot be checked, since its issuer's keys cannot be fetched: try again, or ask the operator").
			Retry(fetchInterval).Because(known.err)
	}
	return nil, refuse("is not signed by any of its issuer's keys: get a new one")
}

// refresh starts a fetch, or joins the one in progress. It returns nil if it is too soon for another.
func (s *keySet) refresh() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fetching != nil || !s.attempts.Allow() {
		return s.fetching
	}
	s.fetching = make(chan struct{})
	s.verifier.fetches.Go(func() {
		next := knownKeys{fetched: time.Now()}
		if next.keys, next.err = s.source.fetch(s.verifier.lifetime, s.verifier.options.Client); next.err != nil {
			last := s.latest.Load()
			next.keys, next.fetched = last.keys, last.fetched
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.latest.Store(&next)
		close(s.fetching)
		s.fetching = nil
	})
	return s.fetching
}
