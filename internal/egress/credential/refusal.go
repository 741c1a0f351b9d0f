package credential

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
)

// refusal is an answer of the proxy's own, in the place of the server's.
type refusal struct {
	status int
	reason string
}

func (r refusal) Error() string { return r.reason }

var errNotConnected = refusal{http.StatusBadGateway, "no connection was made"}

func (c *connection) dial(ctx context.Context) (net.Conn, error) {
	conn, err := c.Dial(ctx)
	if err != nil {
		return nil, errNotConnected
	}
	return conn, nil
}

// refuse reports why a request gets no response, and returns what to answer. It quotes no error but
// a refusal, since any other may quote the server.
func (c *connection) refuse(err error) (status int, text string) {
	answer := refusal{http.StatusBadGateway, "it is granted, but gave no valid HTTPS response"}
	if own, ok := errors.AsType[refusal](err); ok {
		answer = own
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		answer.reason = "the server's certificate is not valid for it: " +
			"for a private authority, the operator sets network.ca_file"
	}
	if answer != errNotConnected { // Dial reports its own failures
		c.Refused(answer.reason)
	}
	return answer.status, "skilld: " + c.Host + ": " + answer.reason
}
