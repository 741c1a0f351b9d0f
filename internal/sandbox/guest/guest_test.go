package guest

import (
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/test/kit/expect"
)

// The rest of the package needs a container, and is tested by sandboxtest.Suite.

func TestRefusesToRunOutsideAContainer(t *testing.T) {
	if err := Main(nil); err == nil || !strings.Contains(err.Error(), "container") {
		t.Errorf("got %v", err)
	}
}

func TestRelayedWritesAreNotHeldBack(t *testing.T) {
	listener, err := listen(unix.SOCK_STREAM, netip.AddrPortFrom(loopback(), 0))
	expect.NoError(t, err)
	defer listener.Close()
	address, err := unix.Getsockname(int(listener.Fd()))
	expect.NoError(t, err)
	dialled, err := dial(uint16(address.(*unix.SockaddrInet4).Port))
	expect.NoError(t, err)
	defer dialled.Close()
	accepted, err := accept(listener.whenReadable)
	expect.NoError(t, err)
	defer accepted.Close()
	for _, conn := range []*socket{dialled, accepted} {
		if on, err := unix.GetsockoptInt(int(conn.Fd()), unix.IPPROTO_TCP, unix.TCP_NODELAY); on == 0 {
			t.Errorf("TCP_NODELAY is off: %v", err)
		}
	}
}

func TestAnswer(t *testing.T) {
	resolve := func(host string) (netip.Addr, bool) { return loopback(), host == "granted.test" }
	for _, c := range []struct {
		name    string
		kind    dnsmessage.Type
		code    dnsmessage.RCode
		answers int
	}{
		{"Granted.TEST.", dnsmessage.TypeA, dnsmessage.RCodeSuccess, 1},
		// A name error here would make some resolvers drop the A record too.
		{"granted.test.", dnsmessage.TypeAAAA, dnsmessage.RCodeSuccess, 0},
		{"other.test.", dnsmessage.TypeA, dnsmessage.RCodeNameError, 0},
		{"granted.test.", dnsmessage.TypeTXT, dnsmessage.RCodeSuccess, 0},
	} {
		message := dnsmessage.Message{
			Header:    dnsmessage.Header{ID: 7},
			Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(c.name), Type: c.kind, Class: dnsmessage.ClassINET}},
		}
		query, err := message.Pack()
		if err != nil {
			t.Fatal(err)
		}
		response, _ := answer(query, resolve)
		if err := message.Unpack(response); err != nil || message.ID != 7 || message.RCode != c.code || len(message.Answers) != c.answers {
			t.Errorf("%s %v: got %+v, %v", c.name, c.kind, message, err)
		}
		if _, ok := answer(response, resolve); ok {
			t.Error("a response was answered")
		}
	}
}
