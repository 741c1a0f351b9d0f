package credential

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/skilld/skilld/internal/policy"
)

// With these headers, some servers take another method or path than the request's own.
var (
	methodOverrides = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}
	pathOverrides   = []string{"X-Original-Url", "X-Rewrite-Url"}
)

// swap puts values in the place of a request's placeholders. It returns the uses, and the Basic forms
// that it wrote. It fails if the request has a placeholder that its method or path may not use.
func (c *connection) swap(r *http.Request, credentials []Credential) (uses []Use, encoded []string, err error) {
	path := cmp.Or(r.URL.EscapedPath(), "/")
	var denied []string
	for _, credential := range credentials {
		if !credential.Covers(c.Host, c.Port) {
			continue
		}
		placeholder, fields := c.options.Authority.Placeholder(credential.Secret), r.Header[credential.Header]
		for i := range fields {
			swapped, basic := swapField(fields[i], placeholder, credential.Value)
			switch {
			case swapped == fields[i]:
				continue
			case !credential.Allows(r.Method, path):
				denied = append(denied, credential.Secret)
				continue
			case !httpguts.ValidHeaderFieldValue(swapped):
				return nil, nil, fmt.Errorf(
					"the value of %s cannot stand in a header: the operator must set it as one line", credential.Secret)
			case basic != "":
				encoded = append(encoded, basic)
			}
			fields[i] = swapped
			confine(r, credential.Binding, path)
			uses = append(uses, Use{
				Secret: credential.Secret, Address: c.address, Method: r.Method, Path: r.URL.EscapedPath(),
			})
			break
		}
	}
	// One secret may have several bindings, of which any may allow the request.
	for _, secret := range denied {
		if !slices.ContainsFunc(uses, func(use Use) bool { return use.Secret == secret }) {
			return nil, nil, fmt.Errorf("the grant does not allow %s with this method and path", secret)
		}
	}
	return uses, encoded, nil
}

// swapField replaces the first placeholder in a header's value, also within Basic's encoding. In
// that case it returns the new encoded text too.
func swapField(field, placeholder, value string) (swapped, basic string) {
	scheme, encoded, _ := strings.Cut(field, " ")
	if strings.EqualFold(scheme, "Basic") {
		// The base64 program breaks long lines, which scripts then join with spaces.
		pair, err := base64.StdEncoding.DecodeString(strings.ReplaceAll(encoded, " ", ""))
		if err == nil && strings.Contains(string(pair), placeholder) {
			// It may be both the user's name and the password.
			basic = base64.StdEncoding.EncodeToString([]byte(strings.Replace(string(pair), placeholder, value, 2)))
			return scheme + " " + basic, basic
		}
	}
	return strings.Replace(field, placeholder, value, 1), ""
}

// confine makes the server see the same method and path that the binding has allowed.
func confine(r *http.Request, binding policy.Binding, path string) {
	remove := func(names []string) {
		for name := range r.Header {
			// Servers that follow CGI take an underscore for a hyphen.
			if slices.Contains(names, http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))) {
				delete(r.Header, name)
			}
		}
	}
	if len(binding.Methods) > 0 {
		remove(methodOverrides)
	}
	if len(binding.Paths) > 0 {
		remove(pathOverrides)
		r.URL.RawPath, _ = policy.NormalPath(path) // Allows has checked it
		r.URL.Path, _ = url.PathUnescape(r.URL.RawPath)
	}
}
