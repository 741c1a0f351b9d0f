package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/store/signin"
)

const (
	// LinkPath comes between the origin and the code in a sign-in link.
	LinkPath     = "/signin/"
	signedInPath = "/s/"
	cookieName   = "skilld_console"
)

func baseOf(key signin.Key) string { return signedInPath + key.Path + "/" }

func (c *console) serveSignedOut(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/" {
		c.offerSignIn(w, http.StatusOK, notice{Title: "Sign in"})
		return
	}
	c.offerSignIn(w, http.StatusUnauthorized, notice{Title: "Sign in", Next: r.URL.RequestURI()[1:]})
}

func (c *console) openLink(w http.ResponseWriter, r *http.Request) {
	switch {
	// A preview must not use the link up.
	case r.Method == http.MethodHead:
	// A page could otherwise sign its visitor in as someone else. So could a link in a skill's
	// instructions, which one of the console's own pages shows.
	case isFromElsewhere(r), r.Header.Get("Sec-Fetch-Site") == "same-origin":
		c.show(w, http.StatusForbidden, notice{
			Title: "Another page opened this link",
			Text:  "If you asked for the link yourself, paste it into a new tab. It has not been used.",
		})
	default:
		c.redeem(w, r, r.PathValue("code"), "")
	}
}

// redeem signs the browser in with a link's code, and sends it to the page next.
func (c *console) redeem(w http.ResponseWriter, r *http.Request, code, next string) {
	key, err := c.SignIns.Redeem(r.Context(), code)
	if err != nil {
		c.fail(w, err, next)
		return
	}
	if page, err := url.Parse(next); err != nil || strings.Contains(page.Path, "..") || page.Opaque != "" {
		next = ""
	}
	c.setCookie(w, key, int(signin.Lifetime.Seconds()))
	w.Header().Set("Location", baseOf(key)+next)
	w.WriteHeader(http.StatusSeeOther)
}

func (c *console) setCookie(w http.ResponseWriter, key signin.Key, seconds int) {
	http.SetCookie(w, &http.Cookie{ //nolint:gosec // Plain HTTP is for loopback only.
		Name: cookieName, Value: key.Cookie, Path: baseOf(key), MaxAge: seconds,
		Secure: c.isSecure(), HttpOnly: true, SameSite: http.SameSiteStrictMode,
	})
}

func (c *console) serveSignedIn(w http.ResponseWriter, r *http.Request) {
	key := signin.Key{Path: r.PathValue("path")}
	base := baseOf(key)
	page := strings.TrimPrefix(r.URL.RequestURI(), base)
	// Browsers send the cookie with the longest path first, so one that was planted comes after ours.
	cookie, err := r.Cookie(cookieName)
	// A page on another port could have planted a sign-in of its own, and led the browser to it.
	if err != nil || isFromElsewhere(r) {
		c.offerSignIn(w, http.StatusUnauthorized, notice{Title: "Sign in", Next: page})
		return
	}
	key.Cookie = cookie.Value
	credentials, err := c.SignIns.Find(key)
	if page == "signout" && r.Method == http.MethodPost {
		c.signOut(w, r, key, err)
		return
	}
	var viewer *Viewer
	if err == nil {
		viewer, err = c.viewerFor(r.Context(), credentials, base)
	}
	if err != nil {
		c.fail(w, err, page)
		return
	}
	r = r.WithContext(context.WithValue(r.Context(), viewerKey{}, viewer))
	http.StripPrefix(strings.TrimSuffix(base, "/"), c.Pages).ServeHTTP(w, r)
}

// viewerFor asks the gate who the credentials are now, which fails once they are revoked or expired.
func (c *console) viewerFor(ctx context.Context, credentials signin.Credentials, base string) (*Viewer, error) {
	viewer := &Viewer{Base: base, For: func(tenant string) *client.Client { return c.ClientFor(credentials, tenant) }}
	viewer.Client = viewer.For("")
	response, err := viewer.Client.Status.GetCaller(ctx, &v1.GetCallerRequest{})
	if errors.Is(err, fault.Unauthenticated) {
		err = fault.New(fault.Unauthenticated, "the sign-in has ended with the token or identity that made it")
	}
	viewer.Caller = response.GetCaller()
	return viewer, err
}

// signOut is given the error of looking the sign-in up. One that has already ended needs no write.
func (c *console) signOut(w http.ResponseWriter, r *http.Request, key signin.Key, err error) {
	if err == nil {
		err = c.SignIns.End(r.Context(), key)
	}
	if err != nil && !errors.Is(err, fault.Unauthenticated) {
		c.fail(w, err, "")
		return
	}
	c.setCookie(w, signin.Key{Path: key.Path}, -1)
	http.Redirect(w, r, "/", http.StatusSeeOther)
}
