// Package policy decides what a tenant may install and what a run may use. It does no I/O.
//
// Four things decide a run's rights, and each can only narrow the one before: the operator's
// ceiling, the tenant's ceiling, the skill's grants and the caller's request. A skill's own files
// have no say.
//
// policy.go, tenant.go and grant.go hold the operator's rules. resolve.go applies them to a run,
// choose.go picks its limits, and explain.go says where each value came from. install.go checks
// where a skill comes from. pattern.go matches sources, hostrule.go matches hosts, and binding.go
// matches the requests that may carry a credential.
// amend.go makes changed copies of a policy.
package policy

import (
	"crypto/x509"
	"maps"
	"slices"

	"github.com/skilld/skilld/fault"
)

const (
	// DefaultTenant is the local socket's tenant. It always exists.
	DefaultTenant = "default"
	// SharedOwner owns the skills that every tenant may use. It is not a
	// tenant: nobody calls or runs as it.
	SharedOwner = "shared"
)

// Ceiling is the most that a run may get. A zero limit or a nil list sets no bound, and an empty
// list allows nothing.
type Ceiling struct {
	Limits
	Network []HostRule
	Secrets []string
}

// Policy is one reading of the operator's rules. It never changes, so it is
// safe for concurrent use, and a reload builds a new one.
type Policy struct {
	ceiling  Ceiling
	defaults Limits
	tenants  map[string]*Tenant
	shared   *Tenant
}

// New returns a policy with the operator's ceiling and defaults, whose zero
// limits take built-in values. It adds the default tenant and the shared owner
// unless they are among owners, which the caller must not change afterwards.
func New(ceiling Ceiling, defaults Limits, owners ...*Tenant) *Policy {
	p := &Policy{
		ceiling:  ceiling,
		defaults: defaults,
		tenants:  map[string]*Tenant{DefaultTenant: NewTenant(DefaultTenant)},
		shared:   NewTenant(SharedOwner),
	}
	for _, owner := range owners {
		if owner.Name == SharedOwner {
			p.shared = owner
		} else {
			p.tenants[owner.Name] = owner
		}
	}
	return p
}

// Tenant returns the rules of a tenant that may make calls.
func (p *Policy) Tenant(name string) (*Tenant, error) {
	if tenant, ok := p.tenants[name]; ok {
		return tenant, nil
	}
	if name == SharedOwner {
		return nil, fault.New(fault.TenantNotFound,
			"%q holds the skills that all tenants share and is not a tenant itself: name a tenant", name)
	}
	return nil, fault.New(fault.TenantNotFound,
		"there is no tenant %.80q: make it with `skillctl tenant create`, or in the configuration", name)
}

// Owner is like Tenant, but also knows SharedOwner.
func (p *Policy) Owner(name string) (*Tenant, error) {
	if name == SharedOwner {
		return p.shared, nil
	}
	return p.Tenant(name)
}

// Tenants returns the tenants in order of name, without SharedOwner.
func (p *Policy) Tenants() []*Tenant {
	tenants := make([]*Tenant, 0, len(p.tenants))
	for _, name := range slices.Sorted(maps.Keys(p.tenants)) {
		tenants = append(tenants, p.tenants[name])
	}
	return tenants
}

// Owners returns the tenants, and then SharedOwner.
func (p *Policy) Owners() []*Tenant { return append(p.Tenants(), p.shared) }

// Identify returns the tenant and the entry of a client certificate that has
// already been verified. One that bears the names of two entries is refused,
// since nothing says which of them the caller means.
func (p *Policy) Identify(cert *x509.Certificate) (tenant string, found Certificate, err error) {
	for _, candidate := range p.tenants {
		for _, entry := range candidate.Certificates {
			if !entry.matches(cert) {
				continue
			}
			if tenant != "" {
				return "", Certificate{}, fault.New(fault.Unauthenticated,
					"the client certificate fits more than one entry under certificates: ask the operator to keep one")
			}
			tenant, found = candidate.Name, entry
		}
	}
	if tenant == "" {
		return "", Certificate{}, fault.New(fault.Unauthenticated,
			"no tenant lists the client certificate %.120q: "+
				"ask the operator to add it under certificates, or send a token",
			cert.Subject.String())
	}
	return tenant, found, nil
}
