package pages

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/console"
	"github.com/skilld/skilld/internal/policy"
)

// maxTenantsOffered bounds the menu of tenants. Any other can be typed.
const maxTenantsOffered = 30

// visit is one request. Its exported methods are for templates too.
type visit struct {
	*console.Viewer
	request *http.Request
	Section string
}

// Param returns a value of the query or the form.
func (v *visit) Param(key string) string {
	// The API's strings are UTF-8.
	return strings.ToValidUTF8(v.request.FormValue(key), "\ufffd")
}

func (v *visit) number(key string) int {
	n, _ := strconv.ParseInt(v.Param(key), 10, 32) // Anything else counts as 0.
	return max(int(n), 0)
}

func (v *visit) id() string { return strings.ToValidUTF8(v.request.PathValue("id"), "\ufffd") }

// Tenant returns the tenant that the operator has chosen, if any. Every link keeps the choice.
func (v *visit) Tenant() string { return v.Param("tenant") }

// AllTenants reports whether lists hold every tenant's rows.
func (v *visit) AllTenants() bool { return v.Caller.GetOperator() && v.Tenant() == "" }

// Owner returns the tenant whose skill or session the page is about. A link names it with "of", so
// that following a row of a list of all tenants does not change the choice.
func (v *visit) Owner() string { return cmp.Or(v.Param("of"), v.Tenant(), v.Caller.GetTenant()) }

// Shared reports whether the page is about the skills that all tenants share, which belong to no tenant.
func (v *visit) Shared() bool { return v.Owner() == policy.SharedOwner }

func (v *visit) chosen() *client.Client { return v.For(v.Tenant()) }
func (v *visit) owner() *client.Client  { return v.For(v.Owner()) }

// May reports whether the viewer has a scope. It only decides what is offered: the API decides what is done.
func (v *visit) May(scope string) bool { return slices.Contains(v.Caller.GetScopes(), scope) }

// Link returns the address of a page, with keys and values for its query.
func (v *visit) Link(path string, pairs ...string) string {
	return withQuery(v.Base+path, url.Values{}, append([]string{"tenant", v.Tenant()}, pairs...)...)
}

// About returns the address of a page about a tenant's skill or session.
func (v *visit) About(path, tenant, name string, pairs ...string) string {
	if tenant == cmp.Or(v.Tenant(), v.Caller.GetTenant()) {
		tenant = ""
	}
	return v.Link(path, append([]string{"name", name, "of", tenant}, pairs...)...)
}

// Here returns this page's address, with some values changed.
func (v *visit) Here(pairs ...string) string {
	path := v.Base + strings.TrimPrefix(v.request.URL.EscapedPath(), "/")
	return withQuery(path, v.request.URL.Query(), append([]string{"done", ""}, pairs...)...)
}

// notices say what a form did. The address holds only the key, so a link cannot put words on a page.
var notices = map[string]string{
	"cancelled":   "The run was cancelled.",
	"rolled-back": "The version in use has changed. Runs in progress keep theirs.",
	"approved":    "Approved. That version is now in use.",
	"rejected":    "Rejected. That version was dropped.",
	"granted":     "Granted. The skill's next run has it.",
	"dismissed":   "Dismissed, until a run lacks it again.",
}

// frame is what a template gets.
type frame struct {
	*visit
	Title, Notice string
	// Tenants is what the operator can choose from.
	Tenants []string
	Data    any
}

// With returns the frame with other data, for a template that is part of a page.
func (f frame) With(data any) frame {
	f.Data = data
	return f
}

func (v *visit) frame(ctx context.Context, shown view) frame {
	f := frame{visit: v, Title: shown.title, Notice: notices[v.Param("done")], Data: shown.data}
	if v.Caller.GetOperator() {
		// Without the list, the page is still of use, and may be the one that explains why.
		listed, _ := v.Client.Team.ListTenants(ctx, &v1.ListTenantsRequest{PageSize: maxTenantsOffered})
		for _, tenant := range listed.GetTenants() {
			f.Tenants = append(f.Tenants, tenant.GetName())
		}
	}
	return f
}
