package credential

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/skilld/skilld/internal/policy"
)

// admit checks a request and swaps its placeholders. It returns the uses, and the mask for its response.
func (c *connection) admit(r *http.Request) ([]Use, mask, error) {
	credentials, mask := c.current()
	if err := c.checkRequest(r); err != nil {
		return nil, mask, refusal{http.StatusMisdirectedRequest, err.Error()}
	}
	uses, encoded, err := c.swap(r, credentials)
	if err != nil {
		return nil, mask, refusal{http.StatusForbidden, err.Error()}
	}
	return uses, mask.with(encoded), nil
}

// record is called once there is a verified connection. A request that gets none has not used its secret.
func (c *connection) record(uses []Use) {
	for _, use := range uses {
		c.options.Used(use)
	}
}

// checkRequest keeps a request from another site at the same address, and from what cannot be masked.
func (c *connection) checkRequest(r *http.Request) error {
	target := url.URL{Host: r.Host}
	name, _ := policy.CanonicalHost(target.Hostname())
	switch port := strconv.Itoa(int(c.Port)); {
	case name != c.Host || !httpguts.ValidHostHeader(r.Host) || cmp.Or(target.Port(), port) != port:
		return errors.New("the request's Host is not the granted host")
	case r.Method == http.MethodConnect || strings.EqualFold(r.Header.Get("Upgrade"), "websocket"):
		return errors.New("this host gets a credential, so it takes no WebSocket or tunnel")
	case r.URL.Opaque != "":
		return errors.New("the request's target is not a path")
	}
	return nil
}

// rewrite makes an admitted request into the one that the server gets.
func (c *connection) rewrite(out *http.Request) {
	out.URL.Scheme, out.URL.Host, out.URL.User = "https", c.address, nil
	out.Header.Del("Upgrade")
	out.Header.Del("Connection")
	// Some servers leave such a body unread, and take it for the start of the next request. The script
	// would then choose the method and path that go with that request's credential.
	if out.ContentLength != 0 && slices.Contains([]string{"GET", "HEAD", "OPTIONS", "TRACE"}, out.Method) {
		out.Close = true
	}
	// Only a response that can be decoded here can be masked.
	if accepted := out.Header.Get("Accept-Encoding"); strings.Contains(accepted, "gzip") && out.Header["Range"] == nil {
		out.Header.Set("Accept-Encoding", "gzip")
	} else {
		out.Header.Set("Accept-Encoding", "identity")
	}
}
