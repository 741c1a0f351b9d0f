package daemon

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
	"time"

	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/egress"
	"github.com/skilld/skilld/internal/egress/guard"
)

// webClient is for a service whose one address the operator alone chooses, so it
// needs no guard. The only redirect that it follows is to that name under "www.".
func (d *Daemon) webClient(proxy *url.URL, roots *x509.CertPool) *http.Client {
	transport := &http.Transport{
		Proxy:           http.ProxyURL(proxy),
		TLSClientConfig: &tls.Config{RootCAs: roots},
		IdleConnTimeout: time.Minute,
	}
	if d.options.Dialer != nil {
		transport.DialContext = d.options.Dialer.DialContext
	}
	d.onClose(infallible(transport.CloseIdleConnections))
	return &http.Client{Transport: transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if first := via[0].URL; len(via) == 1 && next.URL.Scheme == first.Scheme && next.URL.Host == "www."+first.Host {
			return nil
		}
		return http.ErrUseLastResponse
	}}
}

// withSystemRoots adds a private CA to the system's. With no file it returns nil, which means the system's.
func withSystemRoots(file string) (*x509.CertPool, error) {
	if file == "" {
		return nil, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	return roots, addCertificates(roots, file)
}

// guard decides which addresses the daemon may dial for a caller.
func (d *Daemon) guard() guard.Guard {
	return guard.Guard{Hosts: d.current.Load().Hosts, Resolver: d.options.Resolver, Dialer: d.options.Dialer}
}

// proxiedGuard is for the connections that containers make.
func (d *Daemon) proxiedGuard() guard.Guard {
	guard := d.guard()
	guard.Proxy = d.current.Load().Network.Proxy
	return guard
}

// newGateway returns the way out for one run.
func (d *Daemon) newGateway(options egress.Options) *egress.Gateway {
	limits := d.current.Load().Network
	options.Connections, options.Bytes = limits.Connections, limits.Bytes
	options.Guard, options.Refused = d.proxiedGuard(), d.connectionRefused
	return egress.New(options)
}

// loadCredentialRoots reads network.ca_file.
func (d *Daemon) loadCredentialRoots(settings *config.Config) error {
	roots, err := withSystemRoots(settings.Network.CAFile)
	if err == nil {
		d.credentialRoots.Store(roots)
	}
	return err
}
