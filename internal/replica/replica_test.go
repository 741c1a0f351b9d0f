package replica

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/expect"
)

const echoTopic Topic[string, string] = "echo"

// newGroup returns a replica on a handle of its own, which has not joined.
func newGroup(t *testing.T, folder *database.Folder) *Group {
	t.Helper()
	handle, err := folder.NewHandle()
	expect.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	g, err := New(Options{Leases: handle.Leases, Listener: listener, Address: listener.Addr().String(), Log: zap.NewNop()})
	expect.NoError(t, err)
	t.Cleanup(func() {
		g.Close()
		expect.NoError(t, handle.Close())
	})
	echoTopic.Serve(g, func(_ context.Context, text string) (string, error) { return text, nil })
	return g
}

func joinPair(t *testing.T, handler http.HandlerFunc) (a, b *Group, folder *database.Folder) {
	t.Helper()
	folder = databasetest.Open(t, t.TempDir())
	a, b = newGroup(t, folder), newGroup(t, folder)
	for _, g := range []*Group{a, b} {
		g.Handle("/thing", handler)
		expect.NoError(t, g.Join(t.Context()))
	}
	return a, b, folder
}

func claimed(t *testing.T, g *Group, resource string) (release func()) {
	t.Helper()
	release, err := g.Claim(t.Context(), resource, func() {})
	expect.NoError(t, err)
	t.Cleanup(release)
	return release
}

// relay routes a request for the resource "thing". here means that g itself is to serve it.
func relay(g *Group, r *http.Request, local bool) (_ *httptest.ResponseRecorder, here bool, _ error) {
	w, target := httptest.NewRecorder(), Target{Resource: "thing"}
	release, err := g.Route(r.Context(), target, func(peer *Peer) error { return peer.Relay(w, r, target, local) })
	if release != nil {
		release()
	}
	return w, release != nil, err
}

func post() *http.Request {
	return httptest.NewRequest(http.MethodPost, "/thing", strings.NewReader("body"))
}

func TestOnlyMembersReachAReplica(t *testing.T) {
	a, b, folder := joinPair(t, http.NotFound)
	asPeerOf := func(g *Group, key ed25519.PublicKey) *Peer {
		return g.newPeer("a", advert{Address: a.advert.Address, Key: key})
	}
	if said, err := echoTopic.Ask(t.Context(), asPeerOf(b, a.advert.Key), Target{}, "hello"); said != "hello" {
		t.Fatalf("a member got %q, %v", said, err)
	}
	for name, peer := range map[string]*Peer{
		"a caller whose key is in no member's row":   asPeerOf(newGroup(t, folder), a.advert.Key),
		"a member that finds another at the address": asPeerOf(b, b.advert.Key),
	} {
		if said, err := echoTopic.Ask(t.Context(), peer, Target{}, "hello"); !errors.Is(err, ErrUnreachable) {
			t.Errorf("%s got %q, %v", name, said, err)
		}
	}
	anonymous := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // It is the stranger.
	for _, scheme := range []string{"http://", "https://"} {
		response, err := (&http.Client{Transport: anonymous}).Get(scheme + a.advert.Address + "/thing")
		if err == nil {
			response.Body.Close()
			t.Errorf("%s with no key got %s", scheme, response.Status)
		}
	}
}

func TestARelayedRequestKeepsItsCallerAndCannotForgeOne(t *testing.T) {
	a, b, _ := joinPair(t, func(w http.ResponseWriter, r *http.Request) {
		local, _ := CameLocally(r)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, r.Host, " ", string(body), " ", local, " ", r.TLS != nil && len(r.TLS.VerifiedChains) == 1)
	})
	claimed(t, a, "thing")
	certificate, err := x509.ParseCertificate(a.certificate.Certificate[0])
	expect.NoError(t, err)
	certified, forged := post(), post()
	certified.TLS = &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{certificate}}}
	forged.Header.Set(envelopeHeader, "eyJsb2NhbCI6dHJ1ZX0=") // {"local":true}
	for _, c := range []struct {
		request *http.Request
		local   bool
		want    string
	}{{post(), true, "true false"}, {certified, false, "false true"}, {forged, false, "false false"}} {
		if w, _, err := relay(b, c.request, c.local); w.Body.String() != "example.com body "+c.want {
			t.Errorf("got %q, %v, want %q", w.Body, err, c.want)
		}
	}
}

func TestARequestIsSentAgainOnlyIfItWasNotRead(t *testing.T) {
	var read, arrivals atomic.Int32
	a, b, _ := joinPair(t, func(_ http.ResponseWriter, r *http.Request) {
		if arrivals.Add(1) > 2 {
			body, _ := io.ReadAll(r.Body)
			read.Add(int32(len(body)))
		}
		panic(http.ErrAbortHandler)
	})
	claimed(t, a, "thing")
	_, _, err := relay(b, post(), false)
	expect.Refused(t, err, fault.RunLost)
	if arrivals.Load() != 3 || read.Load() != int32(len("body")) {
		t.Errorf("it arrived %d times, and %d bytes were read", arrivals.Load(), read.Load())
	}
}

func TestACallMakesOneHopAtMost(t *testing.T) {
	a, b, _ := joinPair(t, http.NotFound)
	claimed(t, b, "thing")
	fromPeer := context.WithValue(t.Context(), fromPeerKey{}, "thing")
	_, err := a.Route(fromPeer, Target{Resource: "thing"}, func(*Peer) error { return errors.New("it was sent on") })
	if !errors.Is(err, ErrElsewhere) {
		t.Errorf("got %v", err)
	}
	if _, err := echoTopic.Ask(t.Context(), b.Peers()[0], Target{Resource: "thing"}, ""); !errors.Is(err, ErrElsewhere) {
		t.Errorf("a replica that does not have it answered with %v", err)
	}
}

func TestAClaimLastsUntilItsLastUserLeaves(t *testing.T) {
	a, b, _ := joinPair(t, func(http.ResponseWriter, *http.Request) {})
	first, second := claimed(t, a, "thing"), claimed(t, a, "thing")
	first()
	if _, here, err := relay(b, post(), false); here || err != nil {
		t.Errorf("with one user left: here is %v, %v", here, err)
	}
	second()
	expect.Eventually(t, "the claim to end", func() bool { return a.Claims() == 0 })
	if _, here, err := relay(b, post(), false); !here {
		t.Errorf("with no user: %v", err)
	}
}

func TestADrainingReplicaTakesOnlyWhatNoOtherWill(t *testing.T) {
	a, b, _ := joinPair(t, func(http.ResponseWriter, *http.Request) {})
	a.Peers()
	a.Drain()
	if _, here, err := relay(a, post(), false); here || err != nil {
		t.Errorf("beside a ready replica: here is %v, %v", here, err)
	}
	b.Drain()
	expect.Eventually(t, "the claim to end", func() bool { return b.Claims() == 0 })
	if _, here, err := relay(a, post(), false); !here {
		t.Errorf("beside a draining one: %v", err)
	}
}
