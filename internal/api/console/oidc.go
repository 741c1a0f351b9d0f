package console

import (
	"context"
	"crypto/rand"
	"net/http"
	"path"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/auth/oidc"
	"github.com/skilld/skilld/internal/store/signin"
)

const (
	callbackPath   = "/oidc/callback"
	maxIssuerCalls = 16
	maxFormBytes   = 32 << 10
)

// step is what assets/signin.js needs for its part of a flow. That script keeps the flow's secret in
// the tab's session storage, which, unlike a cookie, no other port can read or plant.
type step struct {
	// Secret and Address are set on the way to the issuer.
	Secret, Address string
	// State and Code are set on the way back.
	State, Code string
}

func (c *console) flowWith(secret string) oidc.Flow {
	return oidc.Flow{Client: c.OIDC, RedirectURL: c.Origin + callbackPath, Secret: secret}
}

// askIssuer reads a request's form, and then waits for its turn to call ask.
func (c *console) askIssuer(w http.ResponseWriter, r *http.Request, ask func(context.Context) error) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	if r.ParseForm() != nil {
		return fault.New(fault.Unauthenticated, "the form is malformed or too large: sign in again")
	}
	select {
	case c.issuerCalls <- struct{}{}:
		defer func() { <-c.issuerCalls }()
		return ask(r.Context())
	case <-r.Context().Done():
		return fault.New(fault.QueueFull, "too many people are signing in: try again")
	}
}

func (c *console) beginFlow(w http.ResponseWriter, r *http.Request) {
	away := &step{Secret: rand.Text()}
	err := c.askIssuer(w, r, func(ctx context.Context) (err error) {
		away.Address, err = c.Issuers.Begin(ctx, c.flowWith(away.Secret))
		return err
	})
	if err != nil {
		c.fail(w, err, r.PostForm.Get("next"))
		return
	}
	c.show(w, http.StatusOK, notice{Title: "Signing in", Step: away, Next: r.PostForm.Get("next")})
}

func (c *console) resumeFlow(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if query.Get("code") == "" {
		c.fail(w, fault.New(fault.Unauthenticated,
			"the issuer did not sign you in (%.40q): try again, or ask the operator", query.Get("error")), "")
		return
	}
	c.show(w, http.StatusOK, notice{Title: "Signing in", Step: &step{State: query.Get("state"), Code: query.Get("code")}})
}

// finishFlow asks for a link with the ID token, so that the gate verifies it, applies the issuer's
// rules and records the sign-in.
func (c *console) finishFlow(w http.ResponseWriter, r *http.Request) {
	var link *v1.CreateConsoleLinkResponse
	err := c.askIssuer(w, r, func(ctx context.Context) error {
		form := r.PostForm
		jwt, err := c.Issuers.Finish(ctx, c.flowWith(form.Get("secret")), form.Get("state"), form.Get("code"))
		if err == nil {
			person := c.ClientFor(signin.Credentials{Authorization: []string{"Bearer " + jwt}}, "")
			link, err = person.Admin.CreateConsoleLink(ctx, &v1.CreateConsoleLinkRequest{})
		}
		return err
	})
	if err != nil {
		c.fail(w, err, r.PostForm.Get("next"))
		return
	}
	c.redeem(w, r, path.Base(link.Url), r.PostForm.Get("next"))
}
