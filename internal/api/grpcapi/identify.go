package grpcapi

import (
	"cmp"
	"context"
	"crypto/x509"
	"strings"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/api/auth/oidc"
	"github.com/skilld/skilld/internal/policy"
)

// Trust says who a listener's callers are when they present no credentials.
type Trust uint8

const (
	// TrustNobody is for TCP.
	TrustNobody Trust = iota
	// TrustOperator is for a socket that only the operator can open.
	TrustOperator
	// trustInProcess is for the in-process connection, whose metadata says how the original caller came.
	trustInProcess
	// TrustReplica is for the other replicas' connections, whose metadata says so too.
	TrustReplica
)

// forwards reports whether calls come on behalf of callers who were first seen elsewhere.
func (t Trust) forwards() bool { return t == trustInProcess || t == TrustReplica }

// authenticate sets the call's identity. The returned context ends if its token does.
func (g *gate) authenticate(ctx context.Context, c *call) (context.Context, error) {
	named := strings.Join(metadata.ValueFromIncomingContext(ctx, client.TenantKey), ",")
	presented := metadata.ValueFromIncomingContext(ctx, client.AuthorizationKey)
	forwardedLocal := g.trust.forwards() && hasHeader(ctx, forwardedLocalKey)
	switch {
	case len(presented) > 0:
		token, ok := bearerToken(presented)
		if !ok {
			return ctx, fault.New(fault.Unauthenticated, `the authorization is malformed: send "Bearer TOKEN" once`)
		}
		check := g.authenticateJWT
		if c.hasToken = !oidc.IsJWT(token); c.hasToken {
			check = g.Tokens.Authenticate
		}
		bound, identity, done, err := check(ctx, token)
		if err != nil {
			return ctx, err
		}
		ctx, c.Identity = bound, identity
		c.onEnd(done)
	case g.trust == TrustOperator, forwardedLocal:
		c.local = true
		c.Identity = auth.Identity{
			Tenant: policy.DefaultTenant, Scopes: auth.AllScopes, Operator: true, Subject: "operator",
		}
	default:
		c.certificate = g.verifiedCertificate(ctx)
		identity, err := g.certificateIdentity(c.certificate)
		if err != nil {
			return ctx, err
		}
		c.Identity = identity
	}
	if c.Operator {
		c.Tenant = cmp.Or(named, c.Tenant)
	}
	// An empty name is refused too: a product that has lost its user's id must not get everyone's rights.
	for _, user := range metadata.ValueFromIncomingContext(ctx, client.UserKey) {
		var err error
		if c.Identity, err = c.Confine(user); err != nil {
			return ctx, err
		}
	}
	if named != "" && named != c.Tenant {
		return ctx, fault.New(fault.ScopeMissing, "only the operator may act for another tenant: leave the tenant out")
	}
	if hasHeader(ctx, client.UnprivilegedKey) {
		c.Operator, c.Scopes = false, c.Scopes&^auth.Admin
	}
	if c.local && !c.Operator {
		c.Subject = "local"
	}
	c.allTenants = c.Operator && named == ""
	return ctx, nil
}

// hasHeader reports whether the caller sent a key of metadata, with any value.
func hasHeader(ctx context.Context, key string) bool {
	return len(metadata.ValueFromIncomingContext(ctx, key)) > 0
}

func bearerToken(presented []string) (token string, ok bool) {
	if len(presented) != 1 {
		return "", false
	}
	scheme, token, _ := strings.Cut(presented[0], " ")
	return strings.TrimSpace(token), strings.EqualFold(scheme, "bearer")
}

// authenticateJWT verifies a JWT, and checks that its tenant exists. Otherwise a claim could put an
// invented tenant into the audit records.
func (a *API) authenticateJWT(ctx context.Context, jwt string) (context.Context, auth.Identity, func(), error) {
	ctx, identity, done, err := a.Issuers.Authenticate(ctx, jwt)
	if err != nil {
		return nil, auth.Identity{}, nil, err
	}
	if _, err := a.Policy().Tenant(identity.Tenant); err != nil {
		done()
		return nil, auth.Identity{}, nil, fault.New(fault.Unauthenticated,
			"the token is for the tenant %.80q, which does not exist: ask the operator", identity.Tenant)
	}
	return ctx, identity, done, nil
}

// verifiedCertificate returns nil for a caller who has none.
func (g *gate) verifiedCertificate(ctx context.Context) *x509.Certificate {
	forwarded := metadata.ValueFromIncomingContext(ctx, forwardedCertificateKey)
	if g.trust.forwards() && len(forwarded) > 0 {
		certificate, _ := x509.ParseCertificate([]byte(forwarded[0]))
		return certificate
	}
	var secured credentials.TLSInfo
	if caller, ok := peer.FromContext(ctx); ok {
		secured, _ = caller.AuthInfo.(credentials.TLSInfo)
	}
	if len(secured.State.VerifiedChains) == 0 {
		return nil
	}
	return secured.State.VerifiedChains[0][0]
}

func (g *gate) certificateIdentity(certificate *x509.Certificate) (auth.Identity, error) {
	if certificate == nil {
		return auth.Identity{}, fault.New(fault.Unauthenticated,
			"this address needs a token: ask the operator for one from `skillctl token create`")
	}
	// A connection can outlive the certificate that opened it.
	if time.Now().After(certificate.NotAfter) {
		return auth.Identity{}, fault.New(fault.Unauthenticated,
			"the client certificate has expired: connect again with a new one")
	}
	tenant, entry, err := g.Policy().Identify(certificate)
	if err != nil {
		return auth.Identity{}, err
	}
	scopes, err := auth.ParseScopes(entry.Scopes)
	if entry.Operator {
		scopes = auth.AllScopes
	}
	subject := "certificate " + cmp.Or(certificate.Subject.CommonName, certificate.SerialNumber.Text(16))
	return auth.Identity{Tenant: tenant, Scopes: scopes, Operator: entry.Operator, Subject: subject}, err
}

// authorize checks the method's rule, and finds the tenant's policy.
func (g *gate) authorize(c *call) error {
	if missing := c.rule.scopes &^ c.Scopes &^ auth.UserScopes; c.User != "" && missing != 0 {
		return fault.New(fault.ScopeMissing,
			"%s concerns the whole tenant, and the caller is confined to one user: ask the operator", c.action).
			With("scope", missing.String())
	}
	if c.rule.access == operatorOnly && !c.Operator {
		return fault.New(fault.ScopeMissing,
			"only the operator may call %s: use the daemon's local socket without a token, or an operator's identity",
			c.action)
	}
	if err := c.Require(c.rule.scopes); err != nil {
		return err
	}
	var err error
	if c.Operator && c.rule.onShared {
		c.tenantPolicy, err = g.Policy().Owner(c.Tenant)
	} else {
		c.tenantPolicy, err = g.Policy().Tenant(c.Tenant)
	}
	if err != nil && c.hasToken {
		return fault.New(fault.Unauthenticated, "the token's tenant is no longer configured: ask the operator")
	}
	return err
}
