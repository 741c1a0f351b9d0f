package egress

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/skilld/skilld/internal/egress/http1"
)

const (
	// maxHeadBytes bounds a TLS hello, or one request's line and headers.
	maxHeadBytes       = 256 << 10
	switchingProtocols = "HTTP/1.1 101"
)

// relayHTTP checks every request on the connection.
func (c *conn) relayHTTP(script io.Reader) error {
	requests := http1.NewFlow(script, c.Conn, maxHeadBytes)
	for first := true; ; first = false {
		if err := requests.Await(); err != nil {
			return err
		}
		request, err := requests.ReadRequest()
		if errors.Is(err, net.ErrClosed) {
			return err
		}
		if err != nil {
			return violation("what the script sent is not an HTTP/1 request: grant tcp:// for other protocols")
		}
		if err := c.checkRequest(request); err != nil {
			return err
		}
		// Only the first request may upgrade, since later responses cannot be found without parsing
		// them all. And only to a WebSocket: HTTP/2, say, would carry requests past this check.
		webSocket := first && strings.EqualFold(strings.Join(request.Header["Upgrade"], ","), "websocket")
		if !webSocket {
			request.Header.Del("Upgrade")
		}
		c.gateway.reached(c.host, c.port)
		if err := requests.WriteRequest(request); err != nil {
			return err
		}
		if webSocket {
			<-c.answered
			if c.switched.Load() {
				return requests.PassRest()
			}
		}
	}
}

func (c *conn) checkRequest(request *http.Request) error {
	if request.Method == http.MethodConnect || request.ProtoMajor != 1 {
		return violation("CONNECT and HTTP/2 cannot be checked: grant tcp:// for them")
	}
	if request.Host == "" {
		return violation("the request names no Host: grant tcp:// for such a client")
	}
	if name, _ := canonical((&url.URL{Host: request.Host}).Hostname()); name != c.host {
		return violation(fmt.Sprintf("the request's Host %s is not the granted host", name))
	}
	return nil
}
