package credential

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"sync"
	"time"
)

const (
	// PlaceholderPrefix begins every placeholder.
	PlaceholderPrefix = "skilld_placeholder_"

	// A certificate is valid from before it is made, since a remote engine's clock may be behind.
	clockSkew = 24 * time.Hour
	validity  = 365 * 24 * time.Hour
)

// Issuer derives authorities from a key that lives only in the daemon's memory. So each command of
// a session gets the same placeholders and authority, with nothing to store or expire.
type Issuer struct{ key []byte }

// NewIssuer returns an issuer with a new key.
func NewIssuer() Issuer { return Issuer{[]byte(rand.Text())} }

// Authority makes the placeholders and certificates of one run or session.
type Authority struct {
	seed        []byte
	key         *ecdsa.PrivateKey
	certificate *x509.Certificate
	// placeholders has those that were made, by secret, since each request looks for them.
	placeholders sync.Map
}

// For returns the authority of a scope, which names one run or one session.
func (i Issuer) For(scope string) (a *Authority, err error) {
	a = &Authority{seed: derive(i.key, scope)}
	// About one value in four billion is no key.
	for bytes := derive(a.seed, "key"); a.key == nil; bytes = derive(bytes, "key") {
		a.key, _ = ecdsa.ParseRawPrivateKey(elliptic.P256(), bytes)
	}
	template := newTemplate("skilld " + hex.EncodeToString(derive(a.seed, "name")[:8]))
	template.IsCA, template.MaxPathLenZero, template.KeyUsage = true, true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, a.key.Public(), a.key)
	if err == nil {
		a.certificate, err = x509.ParseCertificate(der)
	}
	if err != nil {
		return nil, fmt.Errorf("make a run's certificate authority: %w", err)
	}
	return a, nil
}

func derive(key []byte, label string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(label))
	return mac.Sum(nil)
}

func newTemplate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().Add(validity),
	}
}

// Placeholder returns what a script gets in place of the secret with this name.
func (a *Authority) Placeholder(secret string) string {
	if known, ok := a.placeholders.Load(secret); ok {
		return known.(string)
	}
	placeholder := PlaceholderPrefix + hex.EncodeToString(derive(a.seed, "placeholder "+secret)[:16])
	a.placeholders.Store(secret, placeholder)
	return placeholder
}

// PEM returns the certificate that the container must trust.
func (a *Authority) PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw}))
}

// certify returns a server's certificate for one host.
func (a *Authority) certify(host string) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := newTemplate("skilld")
	template.DNSNames, template.KeyUsage = []string{host}, x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
