package policy

import (
	"maps"
	"slices"
)

// With returns a policy that has these tenants too, in place of any with the same names.
func (p *Policy) With(tenants ...*Tenant) *Policy {
	amended := *p
	amended.tenants = maps.Clone(p.tenants)
	for _, tenant := range tenants {
		amended.tenants[tenant.Name] = tenant
	}
	return &amended
}

// Without returns a policy that lacks a tenant.
func (p *Policy) Without(name string) *Policy {
	amended := p.With()
	delete(amended.tenants, name)
	return amended
}

// ResolveWith is Resolve as it would be if the request's tenant had these grants in place of its own.
func (p *Policy) ResolveWith(request Request, grants ...Grant) (Effective, error) {
	tenant, err := p.Tenant(request.Tenant)
	if err != nil {
		return Effective{}, err
	}
	changed, trial := *tenant, *p
	changed.Grants = grants
	trial.tenants = map[string]*Tenant{tenant.Name: &changed}
	return trial.Resolve(request)
}

// Reaches reports whether the run may connect to a host's port, or to some port of it if that is zero.
func (e *Effective) Reaches(host string, port uint16) bool {
	return slices.ContainsFunc(e.Network, func(rule HostRule) bool {
		return rule.Covers(host) && (port == 0 || port == rule.port)
	})
}

// Has reports whether a requirement is in either list, spelled the same.
func (p Packages) Has(requirement string) bool {
	return slices.Contains(p.Python, requirement) || slices.Contains(p.NPM, requirement)
}

// Value returns the limit with a name such as "memory", in the unit that FormatLimit takes. It is
// zero for a name that is no limit's.
func (l Limits) Value(name string) int64 {
	if which, ok := limitNamed(name); ok {
		return l.vector()[which]
	}
	return 0
}

// FormatLimit writes a limit's value as the configuration would.
func FormatLimit(name string, value int64) string {
	which, _ := limitNamed(name)
	return which.format(value)
}

func limitNamed(name string) (limit, bool) {
	for which := range limitCount {
		if which.String() == name {
			return which, true
		}
	}
	return limitCount, false
}
