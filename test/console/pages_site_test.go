package console

import (
	"flag"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/browsertest"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/skillshtest"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

var screenshots = flag.String("screenshots", "", "write a picture of each page into this `folder`")

// site is a daemon with its console, a git host, and a browser.
type site struct {
	*daemontest.Daemon
	git     *sourcetest.Server
	browser *browsertest.Browser
}

// startSite takes the configuration's key "tenants".
func startSite(t *testing.T, options daemontest.Options, tenants string) *site {
	s := &site{browser: browsertest.Start(t), git: sourcetest.NewServer(t)}
	authority := filepath.Join(t.TempDir(), "ca.pem")
	expect.NoError(t, os.WriteFile(authority, s.git.CAPEM, 0o600))
	directory := skillshtest.New(t, skillshtest.Skill{Source: "acme/toolbox", Name: "invoices", Installs: 1204})
	options.Config += fmt.Sprintf(`
console: {listen: "127.0.0.1:0"}
skills_sh: {url: %q}
hosts: {%[2]s: %[3]q}
fetch: {github_url: "https://%[2]s", ca_file: %[4]q}
network: {ca_file: %[4]q}
tenants: %[5]s`, directory.URL, sourcetest.Host, s.git.Hosts()[sourcetest.Host], authority, tenants)
	s.Daemon = daemontest.Start(t, options)
	return s
}

// operator returns the operator's client for a tenant.
func (s *site) operator(tenant string) *client.Client { return s.Dial(client.Options{Tenant: tenant}) }

// visitor is a signed-in tab. It checks each page that it comes to.
type visitor struct {
	*browsertest.Page
	t    *testing.T
	base string
}

func (s *site) signIn(t *testing.T, as *client.Client) *visitor {
	t.Helper()
	link, err := as.Admin.CreateConsoleLink(t.Context(), &v1.CreateConsoleLinkRequest{})
	expect.NoError(t, err)
	v := &visitor{Page: s.browser.NewPage(t), t: t}
	v.Open(link.GetUrl())
	v.Await("Overview")
	v.base = v.URL()
	return v
}

// visit opens a path of the console.
func (v *visitor) visit(path string, phrases ...string) {
	v.t.Helper()
	v.Open(v.base + path)
	v.sees(phrases...)
}

// follow clicks a link or button.
func (v *visitor) follow(name string, phrases ...string) {
	v.t.Helper()
	v.Click(name)
	v.sees(phrases...)
}

// foreignScript lists what untrusted text must never bring into a page: elements and handlers that
// act, links that are neither the console's nor plainly the web's, and characters that cannot be seen.
const foreignScript = `[
	...[...document.querySelectorAll("main :is(script, style, img, iframe, object, meta, base), [style], [onerror]")]
		.map(e => e.outerHTML),
	...[...document.links].filter(a => a.closest(".markdown")
		? !/^https?:/.test(a.textContent) || a.textContent !== a.href || !a.relList.contains("noreferrer")
		: !a.href.startsWith(%q)).map(a => a.outerHTML),
	...[...(document.title + document.body.textContent).matchAll(/.{0,30}(?![\n\t])[\p{Cc}\p{Cf}]/gu)]
		.map(m => JSON.stringify(m[0])),
]`

// sees checks that the page is harmless, and says each of the phrases.
func (v *visitor) sees(phrases ...string) {
	v.t.Helper()
	var foreign []string
	v.Eval(fmt.Sprintf(foreignScript, v.base), &foreign)
	base, err := url.Parse(v.base)
	expect.NoError(v.t, err)
	elsewhere := slices.DeleteFunc(v.Requests(), func(address string) bool {
		return strings.HasPrefix(address, "http://"+base.Host+"/") || strings.HasPrefix(address, "data:")
	})
	if faults := slices.Concat(foreign, elsewhere, v.Problems()); len(faults) > 0 {
		v.t.Errorf("on %s:\n%s", v.URL(), strings.Join(faults, "\n"))
	}
	v.lacks("A part of this page is missing", "This page failed")
	expect.Contains(v.t, v.Text(), phrases...)
}

// lacks checks that the page says none of the phrases.
func (v *visitor) lacks(phrases ...string) {
	v.t.Helper()
	text := v.Text()
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			v.t.Errorf("%s says %q:\n%s", v.URL(), phrase, text)
		}
	}
}

// shows checks the texts of the elements that a selector matches.
func (v *visitor) shows(selector string, want ...string) {
	v.t.Helper()
	if got := v.Texts(selector); !slices.Equal(got, want) {
		v.t.Errorf("on %s, %s is %q, want %q", v.URL(), selector, got, want)
	}
}

// overflowScript lists what reaches past the window's edge, where it would be scrolled away or cut off.
const overflowScript = `[...document.querySelectorAll("body *")]
	.filter(e => e.checkVisibility() && e.getBoundingClientRect().right > innerWidth + 1)
	.slice(0, 3).map(e => e.outerHTML.slice(0, 200))`

// audit checks the page with axe in both themes, and that it fits a narrow window.
func (v *visitor) audit(name string) {
	v.t.Helper()
	// The page's script must not replace what is being looked at.
	v.Eval("var wasPaused = paused; paused = true", nil)
	defer v.Eval("paused = wasPaused; showState()", nil)
	for _, look := range []struct {
		name, theme string
		width       int
	}{{"dark", "dark", 1280}, {"narrow", "light", 375}, {"light", "light", 1280}} {
		v.Theme(look.theme)
		v.Resize(look.width, 800)
		var faults []string
		if v.Eval(overflowScript, &faults); look.name != "narrow" {
			faults = append(faults, v.Axe()...)
		}
		if len(faults) > 0 {
			v.t.Errorf("%s, %s:\n%s", name, look.name, strings.Join(faults, "\n"))
		}
		if *screenshots != "" {
			var height int
			v.Eval("document.documentElement.scrollHeight", &height)
			v.Resize(look.width, min(height, 1800))
			file := filepath.Join(*screenshots, name+"-"+look.name+".png")
			expect.NoError(v.t, os.WriteFile(file, v.Screenshot(), 0o644))
		}
	}
}

// runScript makes a run, which may fail.
func runScript(t *testing.T, as *client.Client, request *v1.RunScriptRequest) *v1.RunScriptResponse {
	t.Helper()
	result, err := as.Skills.RunScript(t.Context(), request)
	expect.NoError(t, err)
	return result
}

// folderFiles reads a folder of examples/.
func folderFiles(t *testing.T, folder string) []client.File {
	t.Helper()
	files, err := client.ReadFS(os.DirFS("../../examples/" + folder))
	expect.NoError(t, err)
	return files
}

func installExample(t *testing.T, to *client.Client, name string) {
	t.Helper()
	_, err := to.UploadSkill(t.Context(), &v1.InstallRequest{Source: name}, folderFiles(t, "skills/"+name))
	expect.NoError(t, err)
}

func skillFile(name, description, body string) string {
	return fmt.Sprintf("---\nname: %q\ndescription: %q\n---\n%s", name, description, body)
}

// userOf returns the client of one of a tenant's end users.
func (s *site) userOf(t *testing.T, tenant, user string) *client.Client {
	t.Helper()
	created, err := s.operator(tenant).Admin.CreateToken(t.Context(), &v1.CreateTokenRequest{User: &user})
	expect.NoError(t, err)
	return s.Dial(client.Options{Token: created.GetToken()})
}

func approve(t *testing.T, operator *client.Client, version *v1.Skill) {
	t.Helper()
	request := &v1.ApproveSkillRequest{Skill: version.GetName(), Digest: version.GetDigest()}
	_, err := operator.Admin.ApproveSkill(t.Context(), request)
	expect.NoError(t, err)
}
