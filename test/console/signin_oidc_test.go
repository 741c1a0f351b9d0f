package console

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/browsertest"
	"github.com/skilld/skilld/test/kit/consoletest"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/oidctest"
)

const teamConfig = `
oidc:
  - issuer: %[1]s
    audience: [console]
    rules: [{claims: {groups: %[2]s}, tenant: acme, scopes: [read, admin]}]
console:
  listen: 127.0.0.1:0
  oidc: {issuer: %[1]s, client_id: console, client_secret_file: %[3]s}
`

// team is a console whose people sign in at a real provider.
type team struct {
	*daemontest.Daemon
	provider           *oidctest.Provider
	origin, secretFile string
}

func memberOf(group string) oidctest.Account {
	return oidctest.Account{Subject: "ada", Claims: map[string]any{"groups": []string{group}}}
}

func startTeam(t *testing.T) *team {
	t.Helper()
	s := &team{provider: oidctest.Start(t)}
	s.secretFile = s.provider.SecretFile()
	s.Daemon, s.origin = startConsole(t, fmt.Sprintf(teamConfig, s.provider.URL, "platform", s.secretFile))
	s.provider.RegisterBrowserClient("console", s.origin+"/oidc/callback")
	s.provider.SetPerson(memberOf("platform"))
	return s
}

func (s *team) finish(v *consoletest.Visitor, form url.Values, want int) consoletest.Answer {
	return v.Expect(want, http.MethodPost, s.origin+"/oidc/finish", form.Encode())
}

func TestATeamSignsInAtItsIssuer(t *testing.T) {
	t.Parallel()
	s := startTeam(t)
	page := browsertest.Start(t).NewPage(t)
	// A colleague's link to a page leads to that page.
	page.Open(s.origin + "/s/COLLEAGUE/runs?kind=admin")
	for _, theme := range []string{"light", "dark"} {
		page.Theme(theme)
		if violations := page.Axe(); len(violations) > 0 {
			t.Errorf("in the %s theme: %q", theme, violations)
		}
	}
	page.Click("Sign in with " + strings.TrimPrefix(s.provider.URL, "http://"))
	page.Await("Sign out")
	if !regexp.MustCompile(`/s/\w{26}/runs\?kind=admin$`).MatchString(page.URL()) || len(page.Problems()) > 0 {
		t.Errorf("landed at %s, with the problems %q", page.URL(), page.Problems())
	}
	listed, err := s.Client.Records.ListRecords(t.Context(), &v1.ListRecordsRequest{Kind: v1.RecordKind_RECORD_KIND_ADMIN})
	expect.NoError(t, err)
	if got := listed.Records[0]; got.Subject != "oidc ada "+s.provider.URL || got.Tenant != "acme" {
		t.Errorf("the sign-in was recorded as %v", got)
	}
	page.Click("Sign out")
	page.Await("skillctl console")

	// Someone else's flow, to whose end this browser is led, signs nobody in.
	theirs := consoletest.NewVisitor(t, nil).VisitIssuer(s.origin, nil)
	page.Open(s.origin + "/oidc/callback?" + theirs.Encode())
	page.Await("not begun in this tab")
	if cookies := page.Cookies(); len(cookies) > 0 {
		t.Errorf("the browser has %v", cookies)
	}
}

func TestAFlowIsBoundToItsStateNonceAndVerifier(t *testing.T) {
	t.Parallel()
	s := startTeam(t)
	v := consoletest.NewVisitor(t, nil)
	for field, why := range map[string]string{
		"state": "not begun in this tab", "nonce": "another sign-in", "code_challenge": "invalid_grant",
	} {
		form := v.VisitIssuer(s.origin, func(asked url.Values) { asked.Set(field, strings.Repeat("x", 43)) })
		expect.Contains(t, s.finish(v, form, http.StatusUnauthorized).Body, why)
	}
	for _, next := range []string{"../../signin/X", "%2e%2e/%2E%2e/", "\t../"} {
		form := v.VisitIssuer(s.origin, nil)
		form.Set("next", next)
		if landed := s.finish(v, form, http.StatusOK).URL; !regexp.MustCompile(`/s/\w+/$`).MatchString(landed) {
			t.Errorf("%q led to %s", next, landed)
		}
		s.finish(v, form, http.StatusUnauthorized)
	}
	expect.Contains(t, v.Get(s.origin+"/oidc/callback?error=<b>", http.StatusUnauthorized).Body, "&lt;b&gt;")
	s.provider.Down.Store(true)
	expect.Contains(t, v.Expect(http.StatusServiceUnavailable, http.MethodPost, s.origin+"/oidc/begin", "").Body,
		"cannot reach the issuer")
}

func TestASignInEndsWithItsIdentity(t *testing.T) {
	t.Parallel()
	s := startTeam(t)
	v := consoletest.NewVisitor(t, nil)
	s.provider.SetPerson(memberOf("sales"))
	expect.Contains(t, s.finish(v, v.VisitIssuer(s.origin, nil), http.StatusUnauthorized).Body, "fits none")

	// A loaded machine may use up the token's life before the sign-in, so each attempt gets more.
	brief, landed := memberOf("platform"), consoletest.Answer{}
	for brief.Lifetime = 2 * time.Second; landed.Status != http.StatusOK; brief.Lifetime *= 2 {
		if brief.Lifetime > expect.Timeout {
			t.Fatalf("could not sign in: %s", landed.Body)
		}
		s.provider.SetPerson(brief)
		landed, _ = v.Send(http.MethodPost, s.origin+"/oidc/finish", v.VisitIssuer(s.origin, nil).Encode())
	}
	expect.Eventually(t, "the ID token to expire", func() bool {
		answer, _ := v.Send(http.MethodGet, landed.URL+"runs", "")
		return answer.Status == http.StatusUnauthorized
	})

	s.provider.SetPerson(memberOf("platform"))
	landed = s.finish(v, v.VisitIssuer(s.origin, nil), http.StatusOK)
	s.Reconfigure(fmt.Sprintf(teamConfig, s.provider.URL, "security", s.secretFile) + twoTenants)
	v.Get(landed.URL, http.StatusUnauthorized)
}
