package replicas

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/consoletest"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/oidctest"
)

const teamConsole = `
oidc: {issuer: %[1]s, audience: console, rules: {claims: {}, tenant: default}}
console:
  listen: unix:console
  url: %[2]s
  oidc: {issuer: %[1]s, client_id: console, client_secret_file: %[3]s}
`

func TestTheConsoleNeedsNoStickyBalancer(t *testing.T) {
	t.Parallel()
	// Nothing is dialled at this address: the balancer below stands for it.
	const address, origin = "localhost:7445", "http://localhost:7445"
	provider := oidctest.Start(t)
	provider.RegisterBrowserClient("console", origin+"/oidc/callback")
	provider.SetPerson(oidctest.Account{Subject: "ada"})
	a, b := startPair(t, fmt.Sprintf(teamConsole, provider.URL, origin, provider.SecretFile()))
	var requests atomic.Int32
	visitor := func() *consoletest.Visitor {
		return consoletest.NewVisitor(t, &http.Transport{
			DisableKeepAlives: true,
			DialContext: func(ctx context.Context, network, to string) (net.Conn, error) {
				if to == address {
					network, to = "unix", []*daemontest.Process{a, b}[requests.Add(1)%2].Path("console")
				}
				return new(net.Dialer).DialContext(ctx, network, to)
			},
		})
	}
	onBoth := func(v *consoletest.Visitor, url string, want int) {
		t.Helper()
		v.Get(url, want)
		v.Get(url, want)
	}

	created, err := a.Client.Admin.CreateToken(t.Context(), &v1.CreateTokenRequest{})
	expect.NoError(t, err)
	link, holder := consoletest.Link(t, a.Dial(client.Options{Token: created.Token})), visitor()
	base := holder.Get(link, http.StatusOK).URL
	onBoth(visitor(), link, http.StatusUnauthorized)
	onBoth(holder, base+"runs", http.StatusOK)
	_, err = b.Client.Admin.RevokeToken(t.Context(), &v1.RevokeTokenRequest{Id: created.Info.Id})
	expect.NoError(t, err)
	onBoth(holder, base+"runs", http.StatusUnauthorized)

	person := visitor()
	form := person.VisitIssuer(origin, nil)
	// One more request makes the flow end on the replica that did not begin it.
	person.Get(origin, http.StatusOK)
	base = person.Expect(http.StatusOK, http.MethodPost, origin+"/oidc/finish", form.Encode()).URL
	onBoth(person, base+"skills", http.StatusOK)
	cookie := "Cookie: " + person.Cookie(base).String()
	visitor().Expect(http.StatusOK, http.MethodGet, base, "", cookie)
	person.Expect(http.StatusOK, http.MethodPost, base+"signout", "")
	for range 2 {
		visitor().Expect(http.StatusUnauthorized, http.MethodGet, base, "", cookie)
	}
}
