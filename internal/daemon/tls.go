package daemon

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/plumbing/wait"
)

// certificateInterval is how often the certificate's files are read again.
const certificateInterval = time.Minute

// renewableTLS returns settings whose certificate renewCertificate can replace. Without TLS it returns nil.
func (d *Daemon) renewableTLS() (*tls.Config, error) {
	tlsConfig, err := serverTLS(d.started.TLS)
	if tlsConfig == nil {
		return nil, err
	}
	d.certificate.Store(&tlsConfig.Certificates[0])
	tlsConfig.Certificates = nil
	tlsConfig.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return d.certificate.Load(), nil }
	d.tasks.Go(d.followCertificate)
	return tlsConfig, nil
}

// followCertificate takes up a renewal that comes with no SIGHUP, as that of a Kubernetes Secret does.
func (d *Daemon) followCertificate() {
	for !wait.Within(certificateInterval, d.background.Done()) {
		if err := d.renewCertificate(); err != nil {
			d.options.Log.Warn("keeping the certificate that was read before", zap.Error(err))
		}
	}
}

// renewCertificate reads the certificate's files again, and keeps the old one if they are bad.
func (d *Daemon) renewCertificate() error {
	tlsConfig, err := serverTLS(d.started.TLS)
	if tlsConfig != nil {
		d.certificate.Store(&tlsConfig.Certificates[0])
	}
	return err
}

// serverTLS returns nil when no certificate is configured.
func serverTLS(settings config.TLS) (*tls.Config, error) {
	if settings.Cert == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(settings.Cert, settings.Key)
	if err != nil {
		return nil, fmt.Errorf("tls.cert and tls.key: %w", err)
	}
	tlsConfig := &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	if settings.ClientCA != "" {
		tlsConfig.ClientAuth, tlsConfig.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
		if err := addCertificates(tlsConfig.ClientCAs, settings.ClientCA); err != nil {
			return nil, fmt.Errorf("tls.client_ca: %w", err)
		}
	}
	return tlsConfig, nil
}

func addCertificates(pool *x509.CertPool, file string) error {
	pem, err := os.ReadFile(file)
	if err == nil && !pool.AppendCertsFromPEM(pem) {
		err = fmt.Errorf("%s holds no certificate in PEM", file)
	}
	return err
}
