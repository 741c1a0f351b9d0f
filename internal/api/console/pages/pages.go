// Package pages owns what the console shows. Each page is a few calls to the API with the viewer's
// rights, and one template. Nothing is kept between requests, so any replica can serve any page.
//
// Untrusted text goes into a template through name, code, prose, message or output, which show
// the characters that a screen would hide. A name goes into a URL only as a query's value.
package pages

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/url"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/console"
)

// pageSize is how many rows a list shows.
const pageSize = 50

// view is a handler's answer: a template with its data, or else where to go next.
type view struct {
	template, title string
	data            any
	// status defaults to 200.
	status   int
	redirect string
}

// New returns the pages, for requests that have a console.Viewer.
func New(log *zap.Logger) http.Handler {
	templates := parseTemplates()
	mux := http.NewServeMux()
	mux.HandleFunc("GET /static/{file}", serveStatic)
	// section is the entry of the navigation that a page belongs to.
	route := func(pattern, section string, handle func(*visit, context.Context) (view, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			v := &visit{Viewer: console.ViewerOf(r), request: r, Section: section}
			shown, err := handle(v, r.Context())
			if err != nil {
				shown = failure(err)
			}
			if shown.redirect != "" {
				http.Redirect(w, r, shown.redirect, http.StatusSeeOther)
				return
			}
			var html bytes.Buffer
			if err := templates[shown.template].Execute(&html, v.frame(r.Context(), shown)); err != nil {
				log.Error("a page of the console failed", zap.String("page", shown.template), zap.Error(err))
				http.Error(w, "This page failed. The daemon's log has the cause.", http.StatusInternalServerError)
				return
			}
			w.Header().Set("Content-Type", "text/html; charset=utf-8")
			w.WriteHeader(max(shown.status, http.StatusOK))
			_, _ = html.WriteTo(w) // It fails only if the browser has left.
		})
	}
	route("GET /{$}", "", (*visit).overview)

	route("GET /runs", "runs", (*visit).runs)
	route("GET /runs/{id}", "runs", (*visit).run)
	route("POST /runs/{id}/cancel", "runs", (*visit).cancelRun)
	route("GET /sessions", "sessions", (*visit).sessions)
	route("GET /session", "sessions", (*visit).session)

	route("GET /skills", "skills", (*visit).skills)
	route("GET /skill", "skills", (*visit).instructions)
	route("GET /skill/files", "skills", (*visit).files)
	route("GET /skill/file", "skills", (*visit).file)
	route("GET /skill/versions", "skills", (*visit).versions)
	route("GET /skill/access", "skills", (*visit).access)
	route("POST /skill/rollback", "skills", (*visit).rollBack)
	route("GET /install", "skills", (*visit).installForm)
	route("POST /install", "skills", (*visit).install)
	route("POST /update", "skills", (*visit).update)

	route("GET /reviews", "reviews", (*visit).reviews)
	route("GET /review", "reviews", (*visit).review)
	route("POST /review/approve", "reviews", (*visit).approve)
	route("POST /review/reject", "reviews", (*visit).reject)

	route("GET /needs", "needs", (*visit).needs)
	route("GET /needs/{id}", "needs", (*visit).need)
	route("POST /needs/{id}/grant", "needs", (*visit).grant)
	route("POST /needs/{id}/dismiss", "needs", (*visit).dismiss)

	route("/", "", func(*visit, context.Context) (view, error) {
		return view{}, fault.New(fault.FileNotFound, "the console has no such page: choose one from the menu")
	})
	return mux
}

// failure shows an error. The API's messages name the cause and the next step.
func failure(err error) view {
	shown := view{template: "failure", data: faultOf(err)}
	shown.status, shown.title = classify(err)
	return shown
}

func faultOf(err error) *fault.Error {
	if known, ok := errors.AsType[*fault.Error](err); ok {
		return known
	}
	return fault.New(fault.Internal, "skilld broke: its log has the cause")
}

func classify(err error) (status int, title string) {
	switch fault.ReasonOf(err) {
	case fault.SkillNotFound, fault.VersionNotFound, fault.FileNotFound, fault.RunNotFound, fault.TenantNotFound,
		fault.NeedNotFound, fault.SessionNotFound:
		return http.StatusNotFound, "Not found"
	case fault.Unauthenticated:
		return http.StatusUnauthorized, "Signed out"
	case fault.ScopeMissing, fault.PolicyDenied, fault.SourceNotAllowed:
		return http.StatusForbidden, "Not allowed"
	case fault.RateLimited, fault.QueueFull, fault.QueueTimeout, fault.ShuttingDown, fault.DeadlineExceeded,
		fault.StoreUnavailable:
		return http.StatusServiceUnavailable, "Try again in a moment"
	case fault.Internal, fault.StoreCorrupt, fault.DiskFull:
		return http.StatusInternalServerError, "Something broke"
	}
	return http.StatusUnprocessableEntity, "That did not work"
}

// withQuery adds keys and values to a path. It leaves out a key whose value is empty.
func withQuery(path string, query url.Values, pairs ...string) string {
	for i := 0; i+1 < len(pairs); i += 2 {
		if query.Del(pairs[i]); pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	if len(query) == 0 {
		return path
	}
	return path + "?" + query.Encode()
}
