package policy

import (
	"crypto/x509"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Tenant holds one tenant's rules. Start from NewTenant.
type Tenant struct {
	Name     string
	Ceiling  Ceiling
	Defaults Limits
	Grants   []Grant

	// Concurrency bounds the runs in progress; zero leaves only the host's bound.
	Concurrency int
	// Queue bounds the runs that wait.
	Queue int
	Rate  Rate
	// Storage bounds the stored bytes.
	Storage   int64
	Workspace WorkspaceRules

	// Runtime names a container runtime such as "runsc"; empty means the back end's own.
	Runtime string
	// OwnCode lets a caller run a workspace file or a command of its own.
	OwnCode  bool
	Packages PackageMode
	Sessions SessionRules
	Keep     Keep

	// SkillsDirs are the absolute paths of folders that are served as they are.
	SkillsDirs   []string
	Install      InstallRules
	Certificates []Certificate
}

// NewTenant returns a tenant that may upload, install from public hosts and
// run, with no grants and no rate limit.
func NewTenant(name string) *Tenant {
	return &Tenant{
		Name:      name,
		Queue:     256,
		Storage:   20 * gib,
		Workspace: WorkspaceRules{Quota: 2 * gib, IdleExpiry: 7 * 24 * time.Hour},
		OwnCode:   true,
		Sessions:  defaultSessionRules(name),
		Packages:  defaultPackageMode(name),
		Install:   InstallRules{Sources: []SourceRule{{Pattern: SourcePattern{anyHost: true}}}, Upload: true},
	}
}

// Rate bounds requests with a token bucket. The zero value sets no bound.
type Rate struct {
	PerSecond float64
	Burst     int
}

// WorkspaceRules bound each of a tenant's workspaces.
type WorkspaceRules struct {
	Quota      int64
	IdleExpiry time.Duration
}

// Keep says what is stored of a run beside its audit record.
type Keep struct{ Arguments, Output bool }

// SessionRules say whether a tenant has sessions, and bound them.
type SessionRules struct {
	Enabled bool
	// Count bounds the sessions, and Background those of them that have processes.
	Count, Background int
	// A session ends after Lifetime, or after IdleExpiry with no use. Its processes end after BackgroundIdle.
	Lifetime, IdleExpiry, BackgroundIdle time.Duration
}

func defaultSessionRules(tenant string) SessionRules {
	return SessionRules{
		Enabled: tenant == DefaultTenant, Count: 1000, Lifetime: 7 * 24 * time.Hour, IdleExpiry: 24 * time.Hour,
		Background: 4, BackgroundIdle: time.Hour,
	}
}

// Certificate gives scopes to the client certificates that bear a name.
// Exactly one of the names is set.
type Certificate struct {
	CommonName string
	DNS        string
	URI        string
	Scopes     []string
	// Operator gives the operator's rights in place of Scopes.
	Operator bool
}

func (c Certificate) matches(cert *x509.Certificate) bool {
	switch {
	case c.CommonName != "":
		return cert.Subject.CommonName == c.CommonName
	case c.DNS != "":
		return slices.ContainsFunc(cert.DNSNames, func(name string) bool { return strings.EqualFold(name, c.DNS) })
	default:
		return slices.ContainsFunc(cert.URIs, func(uri *url.URL) bool { return c.URI != "" && uri.String() == c.URI })
	}
}
