package browsertest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/skilld/skilld/test/kit/expect"
)

// Page is one tab. A method that cannot do as asked ends the test.
type Page struct {
	t                        testing.TB
	browser                  *Browser
	profile, target, session string

	mu                 sync.Mutex
	loads, status      int
	requests, problems []string
}

// NewPage returns a tab that shares no cookie or storage with any other.
func (b *Browser) NewPage(t testing.TB) *Page {
	t.Helper()
	var made struct{ BrowserContextID string }
	expect.NoError(t, b.call("", "Target.createBrowserContext", nil, &made))
	t.Cleanup(func() {
		// If this fails, the page goes with the browser.
		_ = b.call("", "Target.disposeBrowserContext", object{"browserContextId": made.BrowserContextID}, nil)
	})
	return b.newTab(t, made.BrowserContextID)
}

// NewTab returns another tab of the same user.
func (p *Page) NewTab() *Page { return p.browser.newTab(p.t, p.profile) }

func (b *Browser) newTab(t testing.TB, profile string) *Page {
	t.Helper()
	var made struct{ TargetID, SessionID string }
	blank := object{"url": "about:blank", "browserContextId": profile}
	expect.NoError(t, b.call("", "Target.createTarget", blank, &made))
	expect.NoError(t, b.call("", "Target.attachToTarget", object{"targetId": made.TargetID, "flatten": true}, &made))
	p := &Page{t: t, browser: b, profile: profile, target: made.TargetID, session: made.SessionID}
	b.mu.Lock()
	b.pages[p.session] = p
	b.mu.Unlock()
	for _, domain := range []string{"Page", "Network", "Log", "Runtime"} {
		p.Call(domain+".enable", nil, nil)
	}
	p.Call("Emulation.setFocusEmulationEnabled", object{"enabled": true}, nil)
	p.Resize(1280, 800)
	return p
}

// note keeps what tests ask of the page's events.
func (p *Page) note(event message) {
	var e struct {
		Type, FrameID, Message string
		Request                struct{ URL string }
		Response               struct{ Status int }
		Entry                  struct{ Source, Level, Text string }
		ExceptionDetails       exception
	}
	_ = json.Unmarshal(event.Params, &e) // Other events have other shapes.
	p.mu.Lock()
	defer p.mu.Unlock()
	switch event.Method {
	case "Page.loadEventFired":
		p.loads++
	case "Network.requestWillBeSent":
		p.requests = append(p.requests, e.Request.URL)
	case "Network.responseReceived":
		if e.Type == "Document" && e.FrameID == p.target {
			p.status = e.Response.Status
		}
	case "Log.entryAdded":
		if e.Entry.Level == "error" && e.Entry.Source != "network" {
			p.problems = append(p.problems, e.Entry.Text)
		}
	case "Runtime.exceptionThrown":
		p.problems = append(p.problems, e.ExceptionDetails.Exception.Description)
	case "Page.javascriptDialogOpening":
		p.problems = append(p.problems, "a dialog said: "+e.Message)
		// If this fails, so does the test's next call.
		_, _ = p.browser.send(p.session, "Page.handleJavaScriptDialog", object{"accept": false})
	}
}

type exception struct{ Exception struct{ Description string } }

func locked[T any](p *Page, read func() T) T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return read()
}

// Status returns the HTTP status of the page.
func (p *Page) Status() int { return locked(p, func() int { return p.status }) }

// Requests returns every URL that the tab has asked for.
func (p *Page) Requests() []string {
	return locked(p, func() []string { return slices.Clone(p.requests) })
}

// Problems returns the tab's dialogs, script errors and breaches of its content security policy.
func (p *Page) Problems() []string {
	return locked(p, func() []string { return slices.Clone(p.problems) })
}

// Call sends any command of the DevTools protocol, and decodes its answer into result unless that is nil.
func (p *Page) Call(method string, params map[string]any, result any) {
	p.t.Helper()
	expect.NoError(p.t, p.browser.call(p.session, method, params, result))
}

// Navigate does something that leads to another page, and waits until that has loaded.
func (p *Page) Navigate(act func()) {
	p.t.Helper()
	loads := func() int { return locked(p, func() int { return p.loads }) }
	before := loads()
	act()
	expect.Eventually(p.t, "the next page", func() bool { return loads() > before })
}

// Open goes to a URL.
func (p *Page) Open(url string) {
	p.t.Helper()
	p.Navigate(func() { p.Call("Page.navigate", object{"url": url}, nil) })
}

// Eval runs JavaScript whatever the page's policy, waits for it if it is a promise, and decodes
// its value into result unless that is nil.
func (p *Page) Eval(script string, result any) {
	p.t.Helper()
	expect.NoError(p.t, p.eval(script, result))
}

func (p *Page) eval(script string, result any) error {
	var answer struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails *exception
	}
	params := object{"expression": script, "awaitPromise": true, "returnByValue": result != nil}
	switch err := p.browser.call(p.session, "Runtime.evaluate", params, &answer); {
	case err != nil:
		return err
	case answer.ExceptionDetails != nil:
		return fmt.Errorf("in the page: %s", answer.ExceptionDetails.Exception.Description)
	case result == nil:
		return nil
	}
	return json.Unmarshal(answer.Result.Value, result)
}

// quoted returns text as a JavaScript string.
func quoted(text string) string {
	data, _ := json.Marshal(text) // Any string can be encoded.
	return string(data)
}

// URL returns the page's address.
func (p *Page) URL() (url string) {
	p.t.Helper()
	p.Eval("location.href", &url)
	return url
}

// Texts returns the text of each element that a CSS selector matches, with white space collapsed.
func (p *Page) Texts(selector string) (texts []string) {
	p.t.Helper()
	p.Eval(textsScript(selector), &texts)
	return texts
}

func textsScript(selector string) string {
	return `[...document.querySelectorAll(` + quoted(selector) + `)]
		.map(e => (e.innerText ?? e.textContent).replace(/[ \t\n]+/g, " ").trim())`
}

// Text returns what a reader sees on the page, with white space collapsed.
func (p *Page) Text() string {
	p.t.Helper()
	return strings.Join(p.Texts("body"), "")
}

// Await waits until the page says a phrase, across any redirects.
func (p *Page) Await(phrase string) {
	p.t.Helper()
	expect.Eventually(p.t, "the page to say "+phrase, func() bool {
		var texts []string
		return p.eval(textsScript("body"), &texts) == nil && strings.Contains(strings.Join(texts, ""), phrase)
	})
}

// Cookie is one of a user's cookies.
type Cookie struct {
	Name, Value, Domain, Path, SameSite string
	HTTPOnly, Secure                    bool
}

// Cookies returns all that the tab's user holds, for any site.
func (p *Page) Cookies() []Cookie {
	p.t.Helper()
	var answer struct{ Cookies []Cookie }
	expect.NoError(p.t, p.browser.call("", "Storage.getCookies", object{"browserContextId": p.profile}, &answer))
	return answer.Cookies
}
