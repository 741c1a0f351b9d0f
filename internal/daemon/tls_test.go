package daemon

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/test/kit/expect"
)

// certificateFor returns a certificate and its key, in PEM.
func certificateFor(t *testing.T, name string) []byte {
	public, private, err := ed25519.GenerateKey(nil)
	expect.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{name}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	expect.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	expect.NoError(t, err)
	return slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	)
}

func TestARenewedCertificateIsTakenUpWithNoReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "tls.pem")
		expect.NoError(t, os.WriteFile(file, certificateFor(t, "old"), 0o600))
		d := &Daemon{options: Options{Log: zap.NewNop()}, started: &config.Config{TLS: config.TLS{Cert: file, Key: file}}}
		d.background, d.endBackground = context.WithCancel(t.Context())
		defer d.tasks.Wait()
		defer d.endBackground()
		settings, err := d.renewableTLS()
		expect.NoError(t, err)

		presentsAfter := func(content []byte, want string) {
			t.Helper()
			expect.NoError(t, os.WriteFile(file, content, 0o600))
			time.Sleep(certificateInterval)
			synctest.Wait()
			presented, err := settings.GetCertificate(nil)
			expect.NoError(t, err)
			if got := presented.Leaf.DNSNames[0]; got != want {
				t.Errorf("the daemon presents %q, want %q", got, want)
			}
		}
		presentsAfter([]byte("half written"), "old")
		presentsAfter(certificateFor(t, "renewed"), "renewed")
	})
}
