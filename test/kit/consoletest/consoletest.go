// Package consoletest visits the console as a plain HTTP client does: with cookies, and no script.
package consoletest

import (
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/expect"
)

// Config turns the console on, at a free port.
const Config = "console: {listen: '127.0.0.1:0'}\n"

// Link returns a new sign-in link of a caller.
func Link(t testing.TB, as *client.Client) string {
	t.Helper()
	link, err := as.Admin.CreateConsoleLink(t.Context(), &v1.CreateConsoleLinkRequest{})
	expect.NoError(t, err)
	return link.GetUrl()
}

// Visitor is one person's cookies.
type Visitor struct {
	http.Client
	// Base is the URL at which the last SignIn landed.
	Base string
	t    testing.TB
}

// Answer is a response, after any redirects.
type Answer struct {
	Status    int
	Header    http.Header
	URL, Body string
}

// NewVisitor returns someone who is not signed in. transport may be nil.
func NewVisitor(t testing.TB, transport *http.Transport) *Visitor {
	if transport == nil {
		transport = &http.Transport{}
	}
	t.Cleanup(transport.CloseIdleConnections)
	jar, _ := cookiejar.New(nil) // It cannot fail.
	return &Visitor{Client: http.Client{Jar: jar, Transport: transport}, t: t}
}

// SignIn opens a new link of a caller, and returns v.
func (v *Visitor) SignIn(as *client.Client) *Visitor {
	v.t.Helper()
	v.Base = v.Get(Link(v.t, as), http.StatusOK).URL
	return v
}

// Get ends the test unless a URL has the wanted status.
func (v *Visitor) Get(address string, want int) Answer {
	v.t.Helper()
	return v.Expect(want, http.MethodGet, address, "")
}

// Expect is Send, and ends the test unless the answer has the wanted status.
func (v *Visitor) Expect(want int, method, address, form string, headers ...string) Answer {
	v.t.Helper()
	answer, err := v.Send(method, address, form, headers...)
	expect.NoError(v.t, err)
	if answer.Status != want {
		v.t.Fatalf("%s %s with %q gave %d, want %d:\n%s", method, address, headers, answer.Status, want, answer.Body)
	}
	return answer
}

// Send makes a request, with headers written like "Host: example.com".
func (v *Visitor) Send(method, address, form string, headers ...string) (Answer, error) {
	request, err := http.NewRequestWithContext(v.t.Context(), method, address, strings.NewReader(form))
	if err != nil {
		return Answer{}, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if request.Header.Set(name, value); name == "Host" {
			request.Host = value
		}
	}
	response, err := v.Do(request)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Answer{response.StatusCode, response.Header, response.Request.URL.String(), string(body)}, err
}

// Cookie returns the first that the visitor would send to an address.
func (v *Visitor) Cookie(address string) *http.Cookie {
	v.t.Helper()
	parsed, err := url.Parse(address)
	expect.NoError(v.t, err)
	return v.Jar.Cookies(parsed)[0]
}

var hiddenField = regexp.MustCompile(`name="(\w+)" value="([^"]+)"|data-(issuer)="([^"]+)"`)

// VisitIssuer does the part of the console's script in a sign-in with OIDC, and returns the form for
// /oidc/finish. change may alter the request to the issuer.
func (v *Visitor) VisitIssuer(origin string, change func(url.Values)) url.Values {
	form := url.Values{}
	read := func(page Answer) {
		for _, found := range hiddenField.FindAllStringSubmatch(page.Body, -1) {
			form.Set(found[1]+found[3], html.UnescapeString(found[2]+found[4]))
		}
	}
	read(v.Expect(http.StatusOK, http.MethodPost, origin+"/oidc/begin", ""))
	address, query, _ := strings.Cut(form.Get("issuer"), "?")
	asked, _ := url.ParseQuery(query)
	if change != nil {
		change(asked)
	}
	read(v.Get(address+"?"+asked.Encode(), http.StatusOK))
	return form
}
