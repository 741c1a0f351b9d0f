package policy

import (
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
)

var underAcme = Binding{Paths: []string{"/repos/acme"}}

func TestPathsAreMatchedAfterNormalising(t *testing.T) {
	for want, paths := range map[bool]string{
		true: `/repos/acme /repos/acme/ //repos/./acme/x /x/../repos/acme /repos/%61cme /repos/acme/a%2Fb
			/repos/acme/compare/a...b /repos/acme/100%25`,
		false: `/ /repos /repos/acme-evil /repos/ACME /repos/acme/.. /repos/acme/%2E%2e/x /repos/acme/..%2fx
			/repos/acme/%252e%252e/x /repos/acme/%25%32%65./x /repos/acme/..;/x /repos/acme/..%5cx /repos%2Facme
			/repos/acme/..%00 /repos/acme/.%09./x /repos/acme/.%250a./x /repos/acme/%zz * repos/acme`,
	} {
		for path := range strings.FieldsSeq(paths) {
			if underAcme.Allows("GET", path) != want {
				t.Errorf("%s: allowed is not %t", path, want)
			}
		}
	}
}

func FuzzAllowedPathStaysUnderItsPrefix(f *testing.F) {
	for _, seed := range []string{"/repos/acme/a/../b/", "/repos/acme/%2e%2e%2f", `/repos/acme/a\..\..`, "/%72epos/acme"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, asked string) {
		if !underAcme.Allows("GET", asked) {
			return
		}
		sent, _ := NormalPath(asked)
		if again, ok := NormalPath(sent); !ok || again != sent {
			t.Errorf("%q is sent as %q, which is not normal", asked, sent)
		}
		// These are the readings of servers that decode up to three times.
		for range 3 {
			decoded, err := url.PathUnescape(sent)
			if sent = strings.ReplaceAll(decoded, `\`, "/"); err != nil {
				return
			}
			if !strings.HasPrefix(path.Clean(sent)+"/", "/repos/acme/") {
				t.Errorf("%q can be read as %q", asked, sent)
			}
		}
	})
}

func TestWhoGetsCredentials(t *testing.T) {
	grant := func(name string, open bool, secrets ...string) Grant {
		hosts := hostRules(name + ".test:443")
		binding := Binding{Secret: strings.ToUpper(name), Hosts: hosts, Header: DefaultHeader}
		return Grant{Network: hosts, Credentials: []Binding{binding}, Open: open, Secrets: secrets}
	}
	closed, open := grant("closed", false), grant("open", true)
	ownCode := func(r *Request) { r.OwnCode = true }
	stranger := func(r *Request) { r.Origin = fromGit("github.com/other/skills", "") }
	session := func(r *Request) { r.Session = true }
	for name, c := range map[string]struct {
		grants  []Grant
		ceiling Ceiling
		changes []func(*Request)
		want    string
	}{
		"a script":              {grants: []Grant{closed}, want: "closed.test:443 [CLOSED] [] locked"},
		"a script, open":        {grants: []Grant{open}, want: "open.test:443 [OPEN] []"},
		"a script, both":        {grants: []Grant{open, closed}, want: "open.test:443, closed.test:443 [OPEN CLOSED] [] locked"},
		"a script with secrets": {grants: []Grant{grant("open", true, "KEY")}, want: "open.test:443 [OPEN] [KEY] locked"},
		"the value itself":      {grants: []Grant{closed, {Secrets: []string{"CLOSED"}}}, want: "closed.test:443 [] [CLOSED] locked"},
		"own code": {
			grants: []Grant{closed, grant("open", true, "KEY")}, changes: []func(*Request){ownCode},
			want: "open.test:443 [OPEN] []",
		},
		"own code, another skill": {
			grants: []Grant{closed, open}, changes: []func(*Request){ownCode, stranger}, want: "open.test:443 [OPEN] []",
		},
		"another skill": {grants: []Grant{closed, open}, changes: []func(*Request){stranger}, want: "none [] []"},
		"another skill in a session": {
			grants: []Grant{closed, open}, changes: []func(*Request){stranger, session}, want: "open.test:443 [OPEN] []",
		},
		"no network": {
			grants: []Grant{closed, open}, changes: []func(*Request){func(r *Request) { r.NoNetwork = true }},
			want: "none [] []",
		},
		"a ceiling on hosts": {
			grants: []Grant{closed, open}, ceiling: Ceiling{Network: hostRules("open.test:443")},
			want: "open.test:443 [OPEN] []",
		},
		"a ceiling on secrets": {grants: []Grant{open}, ceiling: Ceiling{Secrets: []string{}}, want: "open.test:443 [] []"},
	} {
		tenant, request := acme(c.grants...), notesRequest()
		tenant.Sessions.Enabled = true
		for _, change := range c.changes {
			change(&request)
		}
		e := must(New(c.ceiling, Limits{}, tenant).Resolve(request))
		got := fmt.Sprint(join(e.Network), " ", secretsOf(e.Credentials), e.Secrets, map[bool]string{true: " locked"}[e.Locked])
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
		shown := slices.DeleteFunc(e.Explain(), func(s Setting) bool { return s.Name != "credential" })
		if len(shown) != len(e.Credentials) {
			t.Errorf("%s: the explanation shows %v", name, shown)
		}
	}
}
