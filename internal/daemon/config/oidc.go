package config

import (
	"errors"
	"regexp"
	"slices"

	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/api/auth/oidc"
	"github.com/skilld/skilld/internal/policy"
)

// oauthScope is RFC 6749's scope-token, which is safe between quotes in a header.
var oauthScope = regexp.MustCompile(`^[!#-\[\]-~]+$`)

func scopeName(s string) (string, error) {
	if !oauthScope.MatchString(s) {
		return "", errors.New("a scope has no space or quote: write a list like [openid, email]")
	}
	return s, nil
}

func (f *file) decodeIssuer(v value) {
	var issuer oidc.Issuer
	secureURL := func(s string) (string, error) { return s, oidc.CheckURL(s) }
	given := v.fields(keys{
		"issuer":         one(&issuer.URL, secureURL),
		"audience":       many(&issuer.Audiences, text),
		"jwks_url":       one(&issuer.KeysURL, secureURL),
		"token_file":     one(&issuer.TokenFile, v.existingFile),
		"ca_file":        one(&issuer.CAFile, v.existingFile),
		"proxy":          one(&issuer.Proxy, webURLText),
		"subject_claim":  one(&issuer.SubjectClaim, text),
		"sign_in":        one(&issuer.SignIn, boolean),
		"sign_in_scopes": many(&issuer.SignInScopes, scopeName),
		"rules": func(v value) {
			v.items(func(item value) { issuer.Rules = append(issuer.Rules, decodeRule(item)) })
		},
	})
	switch {
	case countGiven(given, "issuer", "rules") < 2 || len(issuer.Audiences) == 0:
		v.fail("needs issuer, audience and rules")
	case countGiven(given, "token_file") > countGiven(given, "jwks_url"):
		v.fail("the token in token_file is sent only to jwks_url: set that too")
	case len(issuer.SignInScopes) > 0 && !issuer.SignIn:
		v.fail("sign_in_scopes needs sign_in: true")
	case slices.ContainsFunc(f.Issuers, func(other oidc.Issuer) bool { return other.URL == issuer.URL }):
		v.fail("this issuer is already listed: join the two entries")
	}
	f.Issuers = append(f.Issuers, issuer)
}

// decodeRule does not look for the tenant, which may be made later.
func decodeRule(v value) oidc.Rule {
	rule := oidc.Rule{Claims: map[string][]string{}}
	var scopes []string
	given := v.fields(keys{
		"claims": func(v value) {
			v.entries(func(name string, entry value) {
				var accepted []string
				many(&accepted, text)(entry)
				rule.Claims[name] = accepted
			})
		},
		"tenant":       one(&rule.Tenant, text),
		"tenant_claim": one(&rule.TenantClaim, text),
		"user_claim":   one(&rule.UserClaim, text),
		"scopes":       many(&scopes, oneOf(auth.AllScopes.Names()...)),
		"operator":     one(&rule.Operator, boolean),
	})
	asked, _ := auth.ParseScopes(scopes) // A bad name has been reported.
	rule.Scopes = auth.Request{User: rule.UserClaim, Scopes: asked}.Granted()
	switch claims, ok := given["claims"]; {
	case !ok || isNull(claims.node):
		v.fail("needs claims: write them like {groups: agents}, or {} for every token of this issuer")
	case rule.Operator && (len(rule.Claims) == 0 || len(given) > 2):
		v.fail("an operator has every right: give at least one claim, and no other key")
	case rule.Operator:
		rule.Tenant, rule.Scopes = policy.DefaultTenant, auth.AllScopes
	case countGiven(given, "tenant", "tenant_claim") != 1:
		v.fail("needs exactly one of tenant, tenant_claim and operator")
	case scopes != nil && len(scopes) == 0:
		v.fail("gives no scopes: name some, or remove the rule")
	case rule.UserClaim != "" && rule.Scopes.Has(auth.Admin):
		v.fail("a user cannot have the scope admin: leave out one of the two")
	}
	return rule
}
