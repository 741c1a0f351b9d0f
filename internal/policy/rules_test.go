package policy

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/skill"
)

func TestParseHostRule(t *testing.T) {
	for text, want := range map[string]HostRule{
		"API.Example.com.:443":  {"api.example.com", 443, TLS, true},
		"*.example.com:80":      {".example.com", 80, HTTP, false},
		"example.com:8080":      {"example.com", 8080, TLS | HTTP, true},
		"tcp://db.example:5432": {"db.example", 5432, TCP, true},
		"https://example.com/":  {"example.com", 443, TLS, true},
	} {
		if got, err := ParseHostRule(text); err != nil || got != want {
			t.Errorf("%q: got %#v, %v", text, got, err)
		}
	}
	for _, text := range []string{
		"", "example.com", "*:443", "a.*.com:443", "*example.com:443", "a..b:1", "a:0", "a:65536", "tcp://a", "udp://a:53",
		"https://a/path", "192.0.2.1:80", "[::1]:80", "localhost:80", "пример.example:443",
	} {
		if got, err := ParseHostRule(text); fault.ReasonOf(err) != fault.InvalidArgument {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestWildcardCoversOnlyNamesBelowIt(t *testing.T) {
	rule := must(ParseHostRule("*.example.com:443"))
	for host, want := range map[string]bool{"a.example.com": true, "a.b.example.com": true, "example.com": false, "badexample.com": false, "a.example.com.test": false} {
		if rule.Covers(host) != want {
			t.Errorf("Covers(%q) = %v", host, !want)
		}
	}
}

func FuzzHostRule(f *testing.F) {
	f.Add("*.example.com:443", "A.example.com.")
	f.Add("tcp://db.example:5432", "db.example")
	f.Fuzz(func(t *testing.T, text, name string) {
		rule, err := ParseHostRule(text)
		if err != nil {
			return
		}
		if again, err := ParseHostRule(rule.String()); err != nil || again != rule {
			t.Fatalf("%q prints as %q, which reads as %v, %v", text, rule, again, err)
		}
		if host, ok := CanonicalHost(name); ok && rule.Covers(host) && rule.InFull() != (host == rule.host) {
			t.Fatalf("%v covers %q, in full: %v", rule, host, rule.InFull())
		}
	})
}

func withSources(texts ...string) *Tenant {
	tenant := NewTenant("acme")
	tenant.Install = InstallRules{}
	for _, text := range texts {
		tenant.Install.Sources = append(tenant.Install.Sources, must(ParseSourceRule(text)))
	}
	return tenant
}

func TestAllowSource(t *testing.T) {
	for _, c := range []struct {
		pattern         string
		allowed, denied []string
	}{
		{"github.com/Acme/*", []string{"github.com/acme/x", "github.com/ACME/x"}, []string{"github.com/acme-x/y", "github.com.test/acme/x", "github.com/x/acme"}},
		{"https://github.com/acme/skills.git", []string{repo}, []string{repo + "2", repo + "/x", "github.com/acme"}},
		{"git@git.example:team/skill-*", []string{"git.example/team/skill-a"}, []string{"git.example/Team/skill-a", "git.example/team/skill-a/b", "git.example:8443/team/skill-a"}},
		{"*.example.com/*", []string{"a.example.com", "a.example.com/b/c"}, []string{"example.com/b", "aexample.com/b", "x.test/a.example.com"}},
		{"files.example/ok/*", []string{"files.example/ok/a..b.zip"}, []string{"files.example/ok/../x.zip", "files.example/ok/%2e%2e%2fx.zip", "files.example/ok/%zz/%2e%2e/x.zip"}},
	} {
		for _, source := range slices.Concat(c.allowed, c.denied) {
			if err := withSources(c.pattern).AllowSource(source); (err == nil) != slices.Contains(c.allowed, source) {
				t.Errorf("%s, %s: got %v", c.pattern, source, err)
			}
		}
	}
	for _, text := range []string{"", "acme/skills", "*/skills", "*#main", "a.test/x#", "a.test//x", "a.test/../x", "a.test:x/y", "https://me:hunter2@a.test/x"} {
		if _, err := ParseSourceRule(text); fault.ReasonOf(err) != fault.InvalidArgument || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestAllowOrigin(t *testing.T) {
	named := withSources("github.com/acme/*#stable", "files.example/*")
	download := func(source string) skill.Origin { return skill.Origin{Kind: skill.FromDownload, Source: source} }
	for name, c := range map[string]struct {
		tenant *Tenant
		origin skill.Origin
		want   fault.Reason
	}{
		"any commit by default": {NewTenant("a"), fromGit(repo, ""), ""},
		"upload by default":     {NewTenant("a"), skill.Origin{Kind: skill.FromUpload}, ""},
		"upload off":            {named, skill.Origin{Kind: skill.FromUpload}, fault.SourceNotAllowed},
		"no sources":            {withSources(), fromGit(repo, "", "HEAD"), fault.SourceNotAllowed},
		"default branch":        {named, fromGit(repo, "", "HEAD"), ""},
		"named ref":             {named, fromGit(repo, "", "stable"), ""},
		"pull request":          {named, fromGit(repo, "", "refs/pull/1/head"), fault.SourceNotAllowed},
		"commit as an archive":  {named, download(repo + "/archive/0123abcd.zip"), fault.SourceNotAllowed},
		"commit as a raw file":  {named, download(repo + "/%72aw/0123abcd/SKILL.md"), fault.SourceNotAllowed},
		"archives spelled out":  {withSources(repo + "/archive/refs/tags/*"), download(repo + "/archive/refs/tags/v1.zip"), ""},
		"release":               {named, download(repo + "/releases/download/v1/notes.zip"), ""},
		"plain file server":     {named, download("files.example/archive/notes.zip"), ""},
	} {
		if err := c.tenant.AllowOrigin(c.origin); fault.ReasonOf(err) != c.want {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestNamesHost(t *testing.T) {
	tenant := withSources("*", "*.corp.example/*", "git.example:8443/team/*")
	for host, want := range map[string]bool{"git.example": true, "git.corp.example": false, ".corp.example": false, "": false} {
		if tenant.NamesHost(host) != want {
			t.Errorf("NamesHost(%q) = %v", host, !want)
		}
	}
}

func TestTrustedRefs(t *testing.T) {
	tenant := acme(Grant{Ref: "granted"})
	tenant.Install = withSources("github.com/acme/*#stable", "github.com/other/*#theirs").Install
	p := New(Ceiling{}, Limits{}, tenant)
	for owner, want := range map[string][]string{"acme": {"stable", "granted"}, SharedOwner: {"granted"}, DefaultTenant: nil} {
		if got := p.TrustedRefs(must(p.Owner(owner)), repo); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", owner, got, want)
		}
	}
}

func FuzzSourcePattern(f *testing.F) {
	f.Add("github.com/acme/*#main", repo)
	f.Add("*.example.com:8443/a*/b", "x.example.com:8443/ab/b")
	f.Fuzz(func(t *testing.T, text, source string) {
		rule, err := ParseSourceRule(text)
		if _, ok := rule.Pattern.match(source); !ok || rule.Pattern.anyHost {
			return
		}
		host, path, _ := strings.Cut(source, "/")
		if err != nil || !strings.HasSuffix(host, rule.Pattern.host) || rule.Pattern.NamesHost() && host != rule.Pattern.host || slices.Contains(strings.Split(path, "/"), "..") {
			t.Fatalf("%q (%v) matches %q", text, err, source)
		}
	})
}

func TestIdentify(t *testing.T) {
	a, b := NewTenant("a"), NewTenant("b")
	a.Certificates = []Certificate{{CommonName: "agent", Scopes: []string{"read"}}}
	b.Certificates = []Certificate{{DNS: "b.example", Scopes: []string{"run"}}, {URI: "spiffe://example/b", Scopes: []string{"install"}}}
	p := New(Ceiling{}, Limits{}, a, b)
	for cert, want := range map[*x509.Certificate]string{
		{Subject: pkix.Name{CommonName: "agent"}}:                                  "a read",
		{DNSNames: []string{"B.example"}}:                                          "b run",
		{URIs: []*url.URL{must(url.Parse("spiffe://example/b"))}}:                  "b install",
		{Subject: pkix.Name{CommonName: "b.example"}}:                              "",
		{Subject: pkix.Name{CommonName: "agent"}, DNSNames: []string{"b.example"}}: "",
		{}: "",
	} {
		tenant, entry, err := p.Identify(cert)
		if got := strings.Join(append([]string{tenant}, entry.Scopes...), " "); got != want || (fault.ReasonOf(err) == fault.Unauthenticated) != (want == "") {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}
