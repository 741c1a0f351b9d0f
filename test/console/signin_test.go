package console

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/consoletest"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

const twoTenants = `
tenants:
  acme: {install: {upload: true, review: true}}
  rival: {install: {upload: true}}
`

func startConsole(t *testing.T, config string) (d *daemontest.Daemon, origin string) {
	t.Helper()
	d = daemontest.Start(t, daemontest.Options{Config: config + twoTenants, NoEngine: true})
	return d, "http://" + d.ConsoleAddress().Address
}

func adminOf(d *daemontest.Daemon, tenant string) *client.Client {
	return d.Dial(client.Options{Token: d.Token(tenant, "read", "run", "install", "admin")})
}

func TestThePrintedLinkSignsInOnce(t *testing.T) {
	t.Parallel()
	d, origin := startConsole(t, consoletest.Config)
	printed, _ := d.Skillctl(t, 0, "console", "--json")
	var link struct{ URL string }
	expect.NoError(t, json.Unmarshal([]byte(printed), &link))

	user, stranger := consoletest.NewVisitor(t, nil), consoletest.NewVisitor(t, nil)
	stranger.Expect(http.StatusOK, http.MethodHead, link.URL, "")
	for _, from := range []string{"cross-site", "same-site", "same-origin"} {
		stranger.Expect(http.StatusForbidden, http.MethodGet, link.URL, "", "Sec-Fetch-Site: "+from)
	}
	user.Base = user.Get(link.URL, http.StatusOK).URL
	expect.Contains(t, stranger.Get(link.URL, http.StatusUnauthorized).Body, "has been used", "skillctl console")
	for _, page := range []string{"skills", "runs", "needs", "reviews"} {
		user.Get(user.Base+page, http.StatusOK)
		stranger.Get(user.Base+page, http.StatusUnauthorized)
		user.Get(origin+"/"+page, http.StatusUnauthorized)
	}

	// A cookie is good only under its own sign-in's path.
	other, cookie := consoletest.NewVisitor(t, nil).SignIn(d.Client), "Cookie: "+user.Cookie(user.Base).String()
	stranger.Expect(http.StatusUnauthorized, http.MethodGet, other.Base, "", cookie)
	stranger.Expect(http.StatusOK, http.MethodGet, user.Base, "", cookie)

	expect.Contains(t, user.Expect(http.StatusOK, http.MethodPost, user.Base+"signout", "").Body, "skillctl console")
	stranger.Expect(http.StatusUnauthorized, http.MethodGet, user.Base, "", cookie)
	other.Get(other.Base, http.StatusOK)
}

func TestWithNoConsoleTheLinkSaysHowToGetOne(t *testing.T) {
	t.Parallel()
	d, _ := startConsole(t, "")
	_, err := d.Client.Admin.CreateConsoleLink(t.Context(), &v1.CreateConsoleLinkRequest{})
	expect.Refused(t, err, fault.Disabled, "console: {listen:")
}

func TestASignInEndsWithItsTokenAndIsNotStoredInTheClear(t *testing.T) {
	t.Parallel()
	d, _ := startConsole(t, consoletest.Config)
	created, err := d.Client.Admin.CreateToken(t.Context(), &v1.CreateTokenRequest{})
	expect.NoError(t, err)
	holder := d.Dial(client.Options{Token: created.Token})
	user, unused := consoletest.NewVisitor(t, nil).SignIn(holder), consoletest.Link(t, holder)

	files, err := filepath.Glob(filepath.Join(d.DataDir, "*.db*"))
	expect.NoError(t, err)
	var stored []byte
	for _, file := range files {
		// Closing the shared memory's file would drop this process's locks on it.
		if strings.HasSuffix(file, "-wal") {
			content, err := os.ReadFile(file)
			expect.NoError(t, err)
			stored = append(stored, content...)
		}
	}
	if !bytes.Contains(stored, []byte(created.Info.Id)) {
		t.Fatal("these are not the files that were written")
	}
	for _, secret := range []string{created.Token, user.Cookie(user.Base).Value, path.Base(user.Base), path.Base(unused)} {
		if bytes.Contains(stored, []byte(secret)) || strings.Contains(fmt.Sprint(d.Logs.All()), secret) {
			t.Errorf("the store or the log has %s", secret)
		}
	}

	_, err = d.Client.Admin.RevokeToken(t.Context(), &v1.RevokeTokenRequest{Id: created.Info.Id})
	expect.NoError(t, err)
	expect.Contains(t, user.Get(user.Base+"runs", http.StatusUnauthorized).Body, "ended with the token")
	user.Get(unused, http.StatusUnauthorized)
}

func TestASignInHasOnlyItsMakersRightsAndName(t *testing.T) {
	t.Parallel()
	d, _ := startConsole(t, consoletest.Config)
	admin := adminOf(d, "acme")
	waiting := daemontest.Upload(t, admin, "waiting", nil)
	daemontest.Upload(t, adminOf(d, "rival"), "rivals-own", nil)
	form := url.Values{"name": {"waiting"}, "digest": {waiting.Digest}}.Encode()

	for name, maker := range map[string]*client.Client{
		"a tenant's admin":       admin,
		"the operator as a user": d.Dial(client.Options{Tenant: "acme", User: "ada"}),
	} {
		user := consoletest.NewVisitor(t, nil).SignIn(maker)
		for _, page := range []string{"skills?tenant=rival", "runs?tenant=rival&kind=install", "skill?tenant=rival&name=rivals-own"} {
			answer, err := user.Send(http.MethodGet, user.Base+page, "")
			if err != nil || strings.Contains(answer.Body, "A skill for a test") {
				t.Errorf("%s sees another tenant at %s (%v)", name, page, err)
			}
		}
		user.Expect(http.StatusForbidden, http.MethodPost, user.Base+"review/approve?tenant=acme", form)
	}
	operator := consoletest.NewVisitor(t, nil).SignIn(d.Client)
	expect.Contains(t, operator.Get(operator.Base+"skills?tenant=rival", http.StatusOK).Body, "A skill for a test")

	user := consoletest.NewVisitor(t, nil).SignIn(admin)
	user.Expect(http.StatusOK, http.MethodPost, user.Base+"review/reject", form)
	listed, err := admin.Records.ListRecords(t.Context(), &v1.ListRecordsRequest{Kind: v1.RecordKind_RECORD_KIND_ADMIN})
	expect.NoError(t, err)
	subject := daemontest.Status(t, admin).Caller.Subject
	for i, action := range []string{"RejectSkill", "CreateConsoleLink"} {
		if got := listed.Records[i]; got.Action != action || got.Subject != subject || !strings.HasPrefix(subject, "tok_") {
			t.Errorf("got %v, want %s by %s", got, action, subject)
		}
	}
}

func TestOnlyTheConsolesOwnNameAndPagesAreServed(t *testing.T) {
	t.Parallel()
	d, origin := startConsole(t, consoletest.Config)
	user := consoletest.NewVisitor(t, nil).SignIn(d.Client)
	port := origin[strings.LastIndex(origin, ":"):]
	for _, host := range []string{"evil.example", "evil.example" + port, "127.0.0.1.evil.example" + port, "127.0.0.1:1"} {
		user.Expect(http.StatusForbidden, http.MethodGet, user.Base, "", "Host: "+host)
		user.Expect(http.StatusForbidden, http.MethodGet, consoletest.Link(t, d.Client), "", "Host: "+host)
	}
	user.Expect(http.StatusOK, http.MethodGet, origin, "", "Host: localhost"+port)

	for _, header := range []string{
		"Origin: https://evil.example", "Origin: http://127.0.0.1:1", "Origin: null",
		"Sec-Fetch-Site: same-site", "Sec-Fetch-Site: cross-site",
	} {
		user.Expect(http.StatusForbidden, http.MethodPost, user.Base+"signout", "", header)
	}
	_, _ = user.Send(http.MethodGet, user.Base+"signout", "")
	if answer, err := user.Send(http.MethodPost, user.Base+"signout", strings.Repeat("x", 1<<20+1)); err == nil &&
		answer.Status != http.StatusRequestEntityTooLarge {
		t.Errorf("a large body gave %d", answer.Status)
	}

	for _, answer := range []consoletest.Answer{user.Get(user.Base, http.StatusOK), user.Get(origin, http.StatusOK)} {
		policy := answer.Header.Get("Content-Security-Policy")
		expect.Contains(t, policy, "default-src 'none'", "frame-ancestors 'none'", "form-action 'self'", "base-uri 'none'")
		expect.Contains(t, fmt.Sprint(answer.Header), "nosniff", "no-store", "Referrer-Policy:[same-origin]")
		if strings.Contains(policy, "unsafe") {
			t.Errorf("the policy is loose: %s", policy)
		}
	}
}

func TestBehindAProxyThatEndsTLS(t *testing.T) {
	t.Parallel()
	proxy := httptest.NewUnstartedServer(nil)
	public := "https://" + proxy.Listener.Addr().String()
	d, origin := startConsole(t, fmt.Sprintf("console: {listen: '127.0.0.1:0', url: '%s/'}\n", public))
	inner, err := url.Parse(origin)
	expect.NoError(t, err)
	proxy.Config.Handler = httputil.NewSingleHostReverseProxy(inner)
	proxy.StartTLS()
	defer proxy.Close()

	roots := proxy.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	user := consoletest.NewVisitor(t, &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}).SignIn(d.Client)
	expect.Contains(t, user.Base, public+"/s/")
	user.Get(origin, http.StatusForbidden)
	user.Expect(http.StatusOK, http.MethodPost, user.Base+"signout", "", "Origin: "+public)

	user.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	set := user.Get(consoletest.Link(t, d.Client), http.StatusSeeOther).Header.Get("Set-Cookie")
	expect.Contains(t, set, "Secure", "HttpOnly", "SameSite=Strict", "Path=/s/")
}
