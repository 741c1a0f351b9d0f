package oidc

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/policy"
)

// maxSubjectBytes is OpenID Connect's own bound.
const maxSubjectBytes = 255

// Rule gives rights to the tokens that have certain claims.
type Rule struct {
	// Claims has the values that it accepts for each claim. A token must have one for every claim.
	Claims map[string][]string
	// Tenant is the caller's, unless TenantClaim names the claim that holds it.
	Tenant, TenantClaim string
	// UserClaim, if set, names the claim that holds the end user to whom the caller is confined.
	UserClaim string
	Scopes    auth.Scopes
	Operator  bool
}

// claims are those of a token whose signature has been verified.
type claims map[string]any

// identify applies the first rule that fits. If the token lacks a claim that this rule needs, it
// is refused: a later rule might give more.
func (i Issuer) identify(token claims) (auth.Identity, error) {
	at := slices.IndexFunc(i.Rules, token.fit)
	if at < 0 {
		return auth.Identity{}, refuse("fits none of its issuer's rules: ask the operator to add one under oidc")
	}
	rule, subjectClaim := i.Rules[at], cmp.Or(i.SubjectClaim, "sub")
	subject := token.text(subjectClaim)
	if subject == "" || len(subject) > maxSubjectBytes || strings.ContainsFunc(subject, unicode.IsControl) {
		return auth.Identity{}, token.lack(subjectClaim, "subject")
	}
	identity := auth.Identity{
		Tenant: rule.Tenant, Scopes: rule.Scopes, Operator: rule.Operator, Subject: "oidc " + subject + " " + i.URL,
	}
	if rule.TenantClaim != "" {
		// The operator's own tenant must not fall to whoever is in a group or namespace named "default".
		identity.Tenant = token.text(rule.TenantClaim)
		if identity.Tenant == "" || identity.Tenant == policy.DefaultTenant {
			return auth.Identity{}, token.lack(rule.TenantClaim, "tenant other than "+policy.DefaultTenant)
		}
	}
	if rule.UserClaim != "" {
		if identity.User = token.text(rule.UserClaim); auth.CheckUser(identity.User) != nil {
			return auth.Identity{}, token.lack(rule.UserClaim, "user, in ASCII with no space or comma")
		}
	}
	return identity, nil
}

func (c claims) lack(name, what string) error {
	if name == "email" && !c.emailIsVerified() {
		return refuse("has an e-mail address that is not verified: verify it with the issuer")
	}
	return refuse("needs the claim %s to name one %s: ask the operator", name, what)
}

func (c claims) fit(rule Rule) bool {
	for name, accepted := range rule.Claims {
		if !slices.ContainsFunc(c.values(name), func(value string) bool { return slices.Contains(accepted, value) }) {
			return false
		}
	}
	return true
}

// find returns a claim, or nil. A name that begins with a slash is a JSON pointer (RFC 6901) into
// nested objects. Dots could not serve for that, since names such as "kubernetes.io" have them.
func (c claims) find(name string) any {
	path := []string{name}
	if pointer, ok := strings.CutPrefix(name, "/"); ok {
		path = strings.Split(pointer, "/")
		for i, step := range path {
			path[i] = strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")
		}
	}
	if path[0] == "email" && !c.emailIsVerified() {
		return nil
	}
	var found any = map[string]any(c)
	for _, step := range path {
		object, _ := found.(map[string]any)
		found = object[step]
	}
	return found
}

// emailIsVerified is false where the issuer says that anyone could have typed the address.
func (c claims) emailIsVerified() bool {
	verified, said := c["email_verified"]
	return !said || scalar(verified) == "true"
}

// text returns a claim that is one value, or else "".
func (c claims) text(name string) string { return scalar(c.find(name)) }

// values returns a claim's one value, or those of its list.
func (c claims) values(name string) (values []string) {
	found := c.find(name)
	list, isList := found.([]any)
	switch {
	case isList:
	case name == "scope" || name == "scp":
		// OAuth writes this list as one text.
		return strings.Split(scalar(found), " ")
	default:
		list = []any{found}
	}
	for _, item := range list {
		values = append(values, scalar(item))
	}
	return values
}

func scalar(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case json.Number:
		return value.String()
	case bool:
		return strconv.FormatBool(value)
	}
	return ""
}
