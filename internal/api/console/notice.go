package console

import (
	"embed"
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"strings"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
)

//go:embed assets
var assets embed.FS

//go:embed notice.html
var noticeText string

var noticeTemplate = template.Must(template.New("notice").Parse(noticeText))

// notice is a page for someone who is not signed in.
type notice struct {
	Title, Text string
	// Offer shows the ways to sign in. Issuer is the host of one of them, if there is one.
	Offer  bool
	Issuer string
	// Next is the page to go to after signing in at the issuer, relative to the sign-in's base.
	Next string
	Step *step
}

func (c *console) show(w http.ResponseWriter, status int, page notice) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_ = noticeTemplate.Execute(w, page) // It fails only if the browser has gone.
}

func (c *console) offerSignIn(w http.ResponseWriter, status int, page notice) {
	if issuer, err := url.Parse(c.OIDC.Issuer); err == nil {
		page.Issuer = issuer.Host
	}
	page.Offer = true
	c.show(w, status, page)
}

// fail says why a browser is not signed in. next is as in notice.
func (c *console) fail(w http.ResponseWriter, err error, next string) {
	failure, ok := errors.AsType[*fault.Error](err)
	if !ok {
		failure = fault.New(fault.Internal, "the daemon failed: try again, or look in its log").Because(err)
	}
	page := notice{Title: "Sign in", Text: sentence(failure.Message), Next: next}
	switch failure.Reason {
	case fault.Unauthenticated, fault.ScopeMissing, fault.TenantNotFound:
		c.offerSignIn(w, http.StatusUnauthorized, page)
	default:
		if cause := failure.Unwrap(); cause != nil {
			c.Log.Warn("the console could not sign a browser in", zap.Error(cause))
		}
		page.Title = "The console is not available"
		c.show(w, http.StatusServiceUnavailable, page)
	}
}

func sentence(message string) string {
	first := min(1, len(message))
	return strings.ToUpper(message[:first]) + message[first:] + "."
}
