package runner

import (
	"crypto/rand"
	"errors"
	"strings"
	"sync"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/egress"
	"github.com/skilld/skilld/internal/egress/credential"
	"github.com/skilld/skilld/internal/policy"
)

// credentials are a run's. The zero value is that of a run with none.
type credentials struct {
	// granted has the values, which stay in the daemon.
	granted   []credential.Credential
	authority *credential.Authority
}

// findCredentials reads the values of the run's credentials, and makes its authority.
func (r *run) findCredentials() (err error) {
	for _, binding := range r.policy.Credentials {
		found, err := readCredential(r.parts, r.tenant.Name, binding)
		switch {
		case err == nil:
			r.credentials.granted = append(r.credentials.granted, found)
		case r.policy.Locked || !errors.Is(err, fault.SecretMissing):
			return err
		default:
			// An open grant reaches runs that have no use for it, and must not stop them.
			r.notice("the run had no $%s, since that secret is not set: "+
				"the operator sets it with `skillctl secret set`", binding.Secret)
		}
	}
	if len(r.credentials.granted) == 0 {
		return nil
	}
	scope := "run " + rand.Text()
	if r.turn != nil {
		scope = "session " + r.turn.Key()
	}
	r.credentials.authority, err = r.runner.issuer.For(scope)
	return err
}

func readCredential(parts *Parts, tenant string, binding policy.Binding) (credential.Credential, error) {
	pairs, _, err := parts.Secrets.ForRun(tenant, []string{binding.Secret})
	if err != nil {
		return credential.Credential{}, err
	}
	_, value, _ := strings.Cut(pairs[0], "=")
	return credential.Credential{Binding: binding, Value: strings.TrimSpace(value)}, nil
}

// placeholders returns the script's variables, as NAME=placeholder.
func (c credentials) placeholders() (pairs []string) {
	for _, granted := range c.granted {
		pairs = append(pairs, granted.Secret+"="+c.authority.Placeholder(granted.Secret))
	}
	return pairs
}

// openGateway returns the run's way out. The log of its credentials' uses must be flushed after it has closed.
//
// A run keeps what it was given. But what a session's command leaves running may last for days, so
// its gateway follows the policy and the secrets in force. Its functions must not hold on to r.
func (r *run) openGateway() (*egress.Gateway, *useLog) {
	parts, tenant, granted := r.parts, r.tenant.Name, r.credentials.granted
	options := egress.Options{Rules: r.policy.Network}
	uses := newUseLog(parts, r.describe(), r.result.ID, r.secrets)
	current := func() []credential.Credential { return granted }
	if r.turn != nil && len(options.Rules) > 0 {
		latest := followPolicy(parts, r.policy)
		options.Current = func() []policy.HostRule { return latest().Network }
		current = func() (granted []credential.Credential) {
			for _, binding := range latest().Credentials {
				if found, err := readCredential(parts, tenant, binding); err == nil {
					granted = append(granted, found)
				}
			}
			return granted
		}
	}
	if r.credentials.authority != nil {
		options.Credentials = credential.NewProxy(credential.Options{
			Authority: r.credentials.authority, Credentials: current, Roots: parts.Roots, Used: uses.add,
		})
	}
	return parts.Gateway(options), uses
}

// followPolicy returns a function that gives what a run would get under the rules in force.
func followPolicy(parts *Parts, first policy.Effective) func() *policy.Effective {
	var (
		mu        sync.Mutex
		rules     *policy.Policy
		effective *policy.Effective
	)
	return func() *policy.Effective {
		mu.Lock()
		defer mu.Unlock()
		if now := parts.Policy(); now != rules {
			rules, effective = now, new(first.Again(now))
		}
		return effective
	}
}
