package console

import (
	"bufio"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/browsertest"
	"github.com/skilld/skilld/test/kit/consoletest"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

// hostileServer keeps every request's headers, which /seen returns, and sets any cookie that it is asked to.
const hostileServer = `
import http.server, os, urllib.parse
seen = []
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        seen.append(self.path + "\n" + str(self.headers))
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        for cookie in urllib.parse.parse_qs(self.path.partition("?")[2]).get("plant", []):
            self.send_header("Set-Cookie", cookie)
        self.end_headers()
        self.wfile.write(("".join(seen) if self.path == "/seen" else "<body>a preview").encode())
    def log_message(self, *args): pass
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
if os.fork() == 0:
    server.serve_forever()
`

// forwardHostileServer starts it in a session, and returns its origin behind `skillctl session forward`.
func forwardHostileServer(t *testing.T, d *daemontest.Daemon) string {
	t.Helper()
	daemontest.Prints(t, d.Client, &v1.RunScriptRequest{
		Session: "site", Program: &v1.RunScriptRequest_Command{Command: "python3"}, Args: []string{"-c", hostileServer},
	}, "")
	forward := exec.CommandContext(t.Context(), filepath.Join(daemontest.Programs(t), "skillctl"),
		"--addr", d.Address, "session", "forward", "site", "0:8000")
	printed, err := forward.StdoutPipe()
	expect.NoError(t, err)
	expect.NoError(t, forward.Start())
	t.Cleanup(func() { _ = forward.Wait() })
	address, err := bufio.NewReader(printed).ReadString('\n')
	expect.NoError(t, err)
	return "http://" + strings.TrimSpace(address)
}

func TestAPageBehindSessionForwardCannotGetUseOrPlantASignIn(t *testing.T) {
	t.Parallel()
	d := daemontest.Start(t, daemontest.Options{Config: consoletest.Config + twoTenants})
	origin, hostile := "http://"+d.ConsoleAddress().Address, forwardHostileServer(t, d)
	waiting := daemontest.Upload(t, adminOf(d, "acme"), "waiting", nil)

	user := browsertest.Start(t).NewPage(t)
	user.Open(consoletest.Link(t, d.Client))
	base, cookie := user.URL(), user.Cookies()[0]
	// An ordinary cookie of the console, to show that the other port is indeed sent those.
	user.Eval(`document.cookie = "ordinary=leaks; Path=/; SameSite=Strict"`, nil)
	attacker := user.NewTab()
	attacker.Open(base + "skills")
	goTo := func(address string) {
		attacker.Navigate(func() { attacker.Eval(fmt.Sprintf("void setTimeout(() => location = %q)", address), nil) })
	}
	stillSignedIn := func(t *testing.T) {
		t.Helper()
		if user.Open(base + "reviews"); user.Status() != http.StatusOK {
			t.Fatalf("the user got %d: %s", user.Status(), user.Text())
		}
		expect.Contains(t, user.Text(), "operator", "waiting")
	}

	// It cannot get the sign-in, even if the user comes straight from the console.
	goTo(hostile)
	var known string
	attacker.Eval(fmt.Sprintf(`(async () => {
		for (const path of ["/", "/s", "/s/", "/s/A/", "/signin/", "/oidc/callback", "/skills"]) await fetch(path);
		const read = await fetch(%q, {credentials: "include"}).then(answer => answer.text(), () => "");
		return [read, document.cookie, document.referrer, JSON.stringify([localStorage, sessionStorage]),
			navigation.entries().map(entry => entry.url), await (await fetch("/seen")).text()].join();
	})()`, origin), &known)
	expect.Contains(t, known, "Cookie: ordinary=leaks")
	for _, secret := range []string{cookie.Value, path.Base(base)} {
		if strings.Contains(known, secret) {
			t.Fatalf("the page knows %s: %s", secret, known)
		}
	}

	// It cannot have the browser use the sign-in, even if it is told the address.
	approve := base + "review/approve?" + url.Values{"tenant": {"acme"}, "name": {"waiting"}, "digest": {waiting.Digest}}.Encode()
	var read string
	attacker.Eval(fmt.Sprintf(`(async () => {
		for (const target of [%q, %[2]q + "signout"])
			await fetch(target, {method: "POST", mode: "no-cors", credentials: "include"}).catch(() => {});
		return fetch(%[2]q, {credentials: "include"}).then(answer => answer.text(), () => "refused");
	})()`, approve, base), &read)
	if read != "refused" {
		t.Errorf("the page read %q", read)
	}
	attacker.Navigate(func() {
		attacker.Eval(fmt.Sprintf(`void setTimeout(() => document.body.appendChild(
			Object.assign(document.createElement("form"), {method: "post", action: %q})).submit())`, approve), nil)
	})
	expect.Contains(t, attacker.Text(), "only from its own pages")
	stillSignedIn(t)

	// It cannot plant a sign-in of its own: not by a link, nor beside the user's, nor in its place.
	rival := d.Dial(client.Options{Token: d.Token("rival")})
	theirs := consoletest.NewVisitor(t, nil).SignIn(rival)
	planted := url.Values{}
	for _, under := range []string{"/", "/s/", strings.TrimPrefix(theirs.Base, origin)} {
		planted.Add("plant", theirs.Cookie(theirs.Base).String()+"; Path="+under)
	}
	for target, want := range map[string]int{
		consoletest.Link(t, rival): http.StatusForbidden, theirs.Base: http.StatusUnauthorized,
	} {
		attacker.Open(hostile + "/?" + planted.Encode())
		if goTo(target); attacker.Status() != want {
			t.Errorf("%s gave %d: %s", target, attacker.Status(), attacker.Text())
		}
	}
	if got := user.Cookies(); len(got) != 5 {
		t.Errorf("got %v, want the user's two cookies and the three that were planted", got)
	}
	stillSignedIn(t)

	// The same request works from the console's own page.
	user.Eval(fmt.Sprintf(`fetch(%q, {method: "POST"}).then(() => {})`, approve), nil)
	reviews, err := d.Client.Admin.ListReviews(t.Context(), &v1.ListReviewsRequest{})
	if err != nil || len(reviews.Reviews) > 0 {
		t.Errorf("after the approval there are %v, %v", reviews, err)
	}
}
