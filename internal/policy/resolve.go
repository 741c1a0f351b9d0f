package policy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skill"
)

// Request describes a run that a caller asks for.
type Request struct {
	// Tenant is the caller's, also when the skill is shared.
	Tenant string
	Origin skill.Origin
	Digest filetree.Hash

	Limits Limits
	// Env holds the names of the variables that the caller sets.
	Env []string
	// NoNetwork gives up the granted network.
	NoNetwork bool
	// OwnCode means that the run executes a workspace file or a command, and not the skill's script.
	OwnCode bool
	// Session means that the run names a session.
	Session bool
	// SharedWorkspace means that other runs can read or write the working folder.
	SharedWorkspace bool
}

// Effective is what one run gets.
type Effective struct {
	// Limits has every field set.
	Limits  Limits
	Network []HostRule
	// Credentials have only hosts that Network allows.
	Credentials []Binding
	// Secrets holds names, not values.
	Secrets []string
	// Locked means that the run has secrets, or network from a grant that is not open, so its caller
	// must not be able to choose its code. It runs only the skill's own files and modules, with the
	// working folder off the import path. Resolve has checked its variables.
	Locked bool
	// Env lists the variables that the caller of a locked run may set.
	Env []string

	Runtime string
	// Image is empty for the daemon's own.
	Image    string
	Packages Packages
	// PackageMode is the tenant's, narrowed for this run. NotLive says why it is not live.
	PackageMode PackageMode
	NotLive     string

	policy *Policy
	tenant *Tenant
	grants []*Grant
	// opened are the open grants that give the run their hosts and credentials, though they are not its skill's.
	opened  []*Grant
	request Request
	// imageDefaults replace the built-in ones.
	imageDefaults Limits
}

// Resolve returns what a run gets, or why it may not start.
//
// Where several grants apply, their lists add up, the lowest ceiling holds, and
// the first that sets a default or an image decides it.
func (p *Policy) Resolve(request Request) (Effective, error) {
	tenant, err := p.Tenant(request.Tenant)
	if err != nil {
		return Effective{}, err
	}
	if request.OwnCode && !tenant.OwnCode {
		return Effective{}, fault.New(fault.PolicyDenied,
			"tenant %s may run only a skill's own scripts: name one of them, or ask the operator to set own_code",
			tenant.Name)
	}
	if request.Session && !tenant.Sessions.Enabled {
		return Effective{}, fault.New(fault.PolicyDenied,
			"tenant %s has no sessions: run without one, or ask the operator to set sessions: true", tenant.Name)
	}
	if err := request.Limits.Validate(); err != nil {
		return Effective{}, err
	}

	e := Effective{Runtime: tenant.Runtime, policy: p, tenant: tenant, request: request}
	for i := range tenant.Grants {
		if grant := &tenant.Grants[i]; grant.matchOrigin(&request.Origin, request.Digest) == applies {
			e.add(grant)
		}
	}
	e.Secrets = slices.DeleteFunc(e.Secrets, func(name string) bool { return !e.allowsSecret(name) })
	e.Locked = len(e.Secrets) > 0 || slices.ContainsFunc(e.grants, func(grant *Grant) bool {
		return !grant.Open && len(e.allowedNetwork(grant, grant.Network)) > 0
	})
	e.chooseNetwork()
	e.choosePackageMode()
	if err := e.checkLock(); err != nil {
		return Effective{}, err
	}

	if err := e.setLimits(); err != nil {
		return Effective{}, err
	}
	return e, nil
}

// FitFullImage raises the limits that nobody has set to suit the full image's
// programs, on a host that has hostMemory for all its runs.
func (e *Effective) FitFullImage(hostMemory int64) error {
	e.imageDefaults = fullImageDefaults()
	e.imageDefaults.Memory = min(e.imageDefaults.Memory, hostMemory)
	return e.setLimits()
}

// Resize gives the run the limits of a container that exists, unless they are over a ceiling.
func (e *Effective) Resize(memory, disk, pids int64, cpus float64) error {
	limits := &e.request.Limits
	limits.Memory, limits.Disk, limits.Pids, limits.CPUs = memory, disk, pids, cpus
	return e.setLimits()
}

func (e *Effective) add(grant *Grant) {
	e.grants = append(e.grants, grant)
	e.Secrets = appendNew(e.Secrets, grant.Secrets...)
	e.Env = appendNew(e.Env, grant.Env...)
	e.Packages.Python = appendNew(e.Packages.Python, grant.Packages.Python...)
	e.Packages.NPM = appendNew(e.Packages.NPM, grant.Packages.NPM...)
	e.Image = cmp.Or(e.Image, grant.Image)
}

// chooseNetwork sets the hosts and the credentials. Every command in a session gets the open grants,
// since it could take over one that has them.
func (e *Effective) chooseNetwork() {
	if e.request.OwnCode || e.request.Session && !e.Locked {
		for i := range e.tenant.Grants {
			if grant := &e.tenant.Grants[i]; grant.Open && !slices.Contains(e.grants, grant) {
				e.opened = append(e.opened, grant)
			}
		}
	}
	for _, grant := range e.networkGrants() {
		e.Network = appendNew(e.Network, e.allowedNetwork(grant, grant.Network)...)
		for _, binding := range grant.Credentials {
			if allowed, withheld := e.allowedBinding(grant, binding); withheld == "" {
				e.Credentials = append(e.Credentials, allowed)
			}
		}
	}
}

func (e *Effective) networkGrants() []*Grant { return slices.Concat(e.grants, e.opened) }

// allowedBinding returns what the run gets of one of a grant's credentials, or why it gets nothing.
func (e *Effective) allowedBinding(grant *Grant, binding Binding) (allowed Binding, withheld string) {
	allowed = binding.Within(e.allowedNetwork(grant, grant.Network))
	switch {
	case !e.policy.ceiling.allowsSecret(binding.Secret):
		withheld = "the operator's ceiling"
	case !e.tenant.Ceiling.allowsSecret(binding.Secret):
		withheld = "the tenant's ceiling"
	case len(allowed.Hosts) == 0:
		withheld = "its hosts are withheld"
	case slices.Contains(e.Secrets, binding.Secret):
		withheld = "another grant gives the value itself, under secrets"
	}
	return allowed, withheld
}

// Again resolves the same run under newer rules. If they refuse the run, or would now lock it, the result
// is empty, and so has no network.
func (e *Effective) Again(rules *Policy) Effective {
	request := e.request
	request.Limits = Limits{} // a lower ceiling is no reason to cut a running process off
	again, err := rules.Resolve(request)
	if err != nil || again.Locked && !e.Locked {
		return Effective{}
	}
	return again
}

// OwnCode returns what the caller's own code gets with the same skill: nothing, if the tenant may run none.
func (e *Effective) OwnCode() Effective {
	own, _ := e.policy.Resolve(Request{
		Tenant: e.request.Tenant, Origin: e.request.Origin, Digest: e.request.Digest, OwnCode: true,
	})
	return own
}

// allowedNetwork returns what the run gets of some of a grant's rules.
func (e *Effective) allowedNetwork(grant *Grant, granted []HostRule) []HostRule {
	if e.request.OwnCode && !grant.Open || e.request.NoNetwork {
		return nil
	}
	return narrowNetwork(narrowNetwork(granted, e.policy.ceiling.Network), e.tenant.Ceiling.Network)
}

func (e *Effective) allowsSecret(name string) bool {
	return !e.request.OwnCode && e.policy.ceiling.allowsSecret(name) && e.tenant.Ceiling.allowsSecret(name)
}

func (c *Ceiling) allowsSecret(name string) bool {
	return c.Secrets == nil || slices.Contains(c.Secrets, name)
}

// SecretNames names the secrets that the run needs, as credentials or to hold.
func (e *Effective) SecretNames() []string { return append(secretsOf(e.Credentials), e.Secrets...) }

// checkLock refuses the ways in which a caller could take over a run that holds rights.
func (e *Effective) checkLock() error {
	if !e.Locked {
		return nil
	}
	// A caller who could replace a secret could have the skill act in the caller's account.
	fixed := e.SecretNames()
	e.Env = slices.DeleteFunc(e.Env, func(name string) bool { return slices.Contains(fixed, name) })
	for _, name := range e.request.Env {
		if !slices.Contains(e.Env, name) {
			return fault.New(fault.PolicyDenied,
				"this skill holds network or secrets, "+
					"so a caller may set only the variables that its grant lists (%s): "+
					"leave out %.80q, or ask the operator to add it to the grant's env",
				listOrNone(e.Env), name).With("variable", name[:min(len(name), 80)])
		}
	}
	if e.request.SharedWorkspace && !e.AllowsSharedWorkspace() {
		return fault.New(fault.PolicyDenied,
			"this skill holds secrets, which other runs could read from a shared workspace: "+
				"run it without one, or ask the operator to set workspace: true in its grant")
	}
	return nil
}

// AllowsSharedWorkspace reports whether other runs may read what this one writes.
func (e *Effective) AllowsSharedWorkspace() bool { return e.grantAgainstWorkspace() == nil }

// grantAgainstWorkspace returns a grant that gives the run a secret and does not allow a shared workspace.
func (e *Effective) grantAgainstWorkspace() *Grant {
	for _, grant := range e.grants {
		if !grant.Workspace && slices.ContainsFunc(grant.Secrets, e.allowsSecret) {
			return grant
		}
	}
	return nil
}

func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

func listOrNone(names []string) string { return cmp.Or(strings.Join(names, ", "), "none") }

func join[T interface{ String() string }](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return listOrNone(texts)
}

// Reaches reports whether the run may connect to a host's port, or to some port of it if that is zero.
func (e *Effective) Reaches(host string, port uint16) bool {
	return slices.ContainsFunc(e.Network, func(rule HostRule) bool {
		return rule.Covers(host) && (port == 0 || port == rule.port)
	})
}
