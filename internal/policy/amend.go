package policy

import "maps"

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
