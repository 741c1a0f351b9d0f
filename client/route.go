package client

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/skilld/skilld/fault"
)

// route is how gRPC reaches a daemon.
type route struct {
	target  string
	options []grpc.DialOption
	// address names the daemon in messages.
	address func() string
}

// route returns the route to an address. An empty one means this host's default socket.
func (o Options) route(address string) (route, error) {
	if address == "" {
		return socketRoute(findSocket), nil
	}
	if path, ok := socketPath(address); ok {
		return socketRoute(func() string { return path }), nil
	}
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" || strings.Contains(address, "/") {
		return route{}, fault.New(fault.InvalidArgument,
			"the address %q is malformed: write unix:///PATH or HOST:PORT", address)
	}
	security := insecure.NewCredentials()
	if !o.Plaintext {
		config, err := o.tlsConfig()
		if err != nil {
			return route{}, err
		}
		security = credentials.NewTLS(config)
	} else if o.CAFile != "" || o.CertFile != "" || o.KeyFile != "" {
		return route{}, fault.New(fault.InvalidArgument,
			"certificates are of no use without TLS: leave out either them or plaintext")
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(security)}
	return route{"dns:///" + address, options, func() string { return address }}, nil
}

// socketRoute dials the socket that find names. gRPC is not given the path, since
// it would read that as a URL, and misread "#", "?" and "%".
func socketRoute(find func() string) route {
	dialer := newSocketDialer(find)
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(dialer.dial),
	}
	return route{"passthrough:///localhost", options, dialer.address}
}

func (o Options) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if o.CAFile != "" {
		pem, err := os.ReadFile(o.CAFile)
		if err != nil {
			return nil, fault.New(fault.InvalidArgument, "cannot read the CA file: %v", err).Because(err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fault.New(fault.InvalidArgument, "the CA file %s holds no certificate: give one in PEM",
				o.CAFile)
		}
	}
	if o.CertFile == "" && o.KeyFile != "" {
		return nil, fault.New(fault.InvalidArgument, "a key is of no use alone: give its client certificate too")
	}
	if o.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(o.CertFile, cmp.Or(o.KeyFile, o.CertFile))
		if err != nil {
			return nil, fault.New(fault.InvalidArgument, "cannot load the client certificate and its key: %v",
				err).Because(err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}
