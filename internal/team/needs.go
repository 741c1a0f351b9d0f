package team

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/egress/guard"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/internal/store/tenancy"
)

// httpsPort is offered for a name that was refused before the script could ask for a port.
const httpsPort = 443

// Offer is a need, with what would meet it.
type Offer struct {
	runs.Need
	// Grant has the settings of a grant that would meet it, and depends on the need alone. It is empty if none would.
	Grant   string
	Effects []policy.Setting
	Advice  string
	// over means that it is met by now, or that its version or tenant is gone.
	over bool
}

// Key orders offers by tenant and skill.
func (o Offer) Key() string {
	return strings.Join([]string{o.Tenant, o.Skill, string(o.Kind), o.Name, o.ID}, " ")
}

// LackName says which thing of its kind a run lacked.
func LackName(lack runs.Lack) string {
	switch {
	case lack.Kind == runs.Limit:
		return lack.Name + " " + policy.FormatLimit(lack.Name, lack.Value)
	case lack.Kind == runs.Host && lack.Value != 0:
		return fmt.Sprintf("%s:%d", lack.Name, lack.Value)
	}
	return lack.Name
}

// Needs returns the unmet needs of a tenant, or of audit.AllTenants, in order of Key. With an id it
// returns that need, met or not. Working out an offer is costly, so it does that only for needs that pass
// wanted, and returns no more than `most`.
func (m *Manager) Needs(
	ctx context.Context, tenant, id string, wanted func(Offer) bool, most int,
) (offers []Offer, err error) {
	needs, err := m.Runs.Needs(ctx, tenant, id)
	byKey := map[string]Offer{}
	for _, need := range needs {
		if offer := (Offer{Need: need}); wanted(offer) {
			byKey[offer.Key()] = offer
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if len(offers) == most {
			break
		}
		offer := byKey[key]
		err := m.complete(ctx, &offer)
		if errors.Is(err, fault.TenantNotFound) || errors.Is(err, fault.SkillNotFound) ||
			errors.Is(err, fault.ChoiceNeeded) {
			offer.over, offer.Advice = true, err.Error()
		} else if err != nil {
			return nil, err
		}
		if !offer.over || id != "" {
			offers = append(offers, offer)
		}
	}
	return offers, err
}

// complete fills in an offer. It proposes a grant, tries that on a copy of the policy, and offers it only
// if the need would then be met.
func (m *Manager) complete(ctx context.Context, o *Offer) error {
	j := m.current.Load()
	tenant, err := j.policy.Tenant(o.Tenant)
	if err != nil {
		return err
	}
	request := policy.Request{Tenant: o.Tenant, OwnCode: o.OwnCode && tenant.OwnCode}
	if o.Skill != "" {
		version, err := m.Catalog.Version(o.Tenant, o.Skill, filetree.Hash{})
		if err != nil {
			return err
		}
		if version.Digest.String() != o.Digest {
			o.over, o.Advice = true, "the skill has another version by now"
			return nil
		}
		request.Origin, request.Digest = version.Origin, version.Digest
	}
	before, err := j.policy.Resolve(request)
	if err != nil {
		return err
	}
	if o.over = meets(&before, o.Lack); o.over {
		return m.explainGranted(ctx, o)
	}
	keys, advice := propose(o.Lack, j.file.Hosts, before.PackageMode)
	if o.Advice = advice; keys == "" {
		return nil
	}
	if o.Skill == "" {
		o.Advice = "the caller's own code named no skill to grant it to: change the tenant's defaults or packages"
		return nil
	}
	settings, err := config.ParseSettings(fmt.Sprintf("{digest: %q, %s}", o.Digest, keys))
	if err != nil {
		return err
	}
	stored := tenancy.NewGrant(o.Tenant, settings.String())
	grant, err := config.ParseGrant(stored.ID, stored.Settings)
	if err != nil {
		o.Advice = "no grant can name it: " + err.Error()
		return nil //nolint:nilerr // One script's odd need must not hide the others.
	}
	after, err := j.policy.ResolveWith(request, append([]policy.Grant{grant}, tenant.Grants...)...)
	if err != nil {
		return err
	}
	if !meets(&after, o.Lack) {
		o.Advice = "a ceiling withholds it: raise the operator's in the file, or the tenant's or the grant's"
		return nil
	}
	o.Grant = stored.Settings
	o.Effects, err = m.effects(ctx, o.Tenant, &before, &after)
	return err
}

// explainGranted gives the advice for a need that the policy already allows. The need stays listed if the
// run that lacked it had the grant too.
func (m *Manager) explainGranted(ctx context.Context, o *Offer) error {
	o.Advice = "it is granted by now"
	if o.Kind == runs.Secret {
		set, err := m.Secrets.List(ctx, o.Tenant)
		if !hasSecret(set, o.Name) && o.Granted {
			o.over, o.Advice = false, "it is granted, and has no value: run `skillctl secret set "+o.Name+"`"
		}
		return err
	}
	if o.Granted {
		o.over, o.Advice = false, "no further grant would help: "+o.Why
	}
	return nil
}

func meets(e *policy.Effective, lack runs.Lack) bool {
	switch lack.Kind {
	case runs.Host:
		return e.Reaches(lack.Name, uint16(lack.Value))
	case runs.Secret:
		return slices.Contains(e.SecretNames(), lack.Name)
	case runs.Limit:
		return e.Limits.Value(lack.Name) > lack.Value
	default:
		return lack.Requirement != "" && e.Packages.Has(lack.Requirement)
	}
}

// propose returns the keys of the narrowest grant for a lack, or none, and what else to know. A
// script chose the lack's name, so that is only ever one quoted value.
func propose(lack runs.Lack, hosts guard.Hosts, packages policy.PackageMode) (keys, advice string) {
	switch {
	case lack.Kind == runs.Host:
		return proposeHost(lack, hosts)
	case lack.Kind == runs.Secret && lack.OwnCode:
		return "", "the caller's own code never holds a secret: bind it to a host with " +
			"`skillctl grant add --open --credential " + lack.Name + "=HOST:443`"
	case lack.Kind == runs.Secret:
		return fmt.Sprintf("secrets: [%q]", lack.Name), "the script will hold the value; for an HTTPS API, " +
			"`skillctl grant add SKILL --credential " + lack.Name + "=HOST:443` keeps it outside"
	case lack.Kind == runs.Limit && lack.Name == "disk":
		// Files count as memory.
		return fmt.Sprintf("defaults: {disk: %s, memory: %s}",
			policy.FormatLimit("disk", 2*lack.Value), policy.FormatLimit("memory", 4*lack.Value)), ""
	case lack.Kind == runs.Limit:
		return fmt.Sprintf("defaults: {%s: %s}", lack.Name, policy.FormatLimit(lack.Name, 2*lack.Value)), ""
	case lack.Requirement == "":
		return "", lack.Why
	case packages == policy.PackagesNone:
		return "", "the tenant has packages: none, so set that to ahead, or grant an image that has it"
	}
	// The requirement comes from skilld's own table, and not from the script.
	return fmt.Sprintf("packages: {%s: [%q]}", lack.Ecosystem, lack.Requirement), ""
}

func proposeHost(lack runs.Lack, hosts guard.Hosts) (keys, advice string) {
	port := lack.Value
	if port == 0 {
		port, advice = httpsPort, "its name was refused before a port was asked for, so this assumes HTTPS"
	}
	rule := fmt.Sprintf("%s:%d", lack.Name, port)
	canonical, malformed := guard.CanonicalHost(lack.Name)
	_, notAddress := netip.ParseAddr(canonical)
	mapped, isMapped := hosts[canonical]
	isLocal := !strings.Contains(lack.Name, ".") || slices.ContainsFunc(
		[]string{".localhost", ".local", ".internal", ".home.arpa"},
		func(suffix string) bool { return strings.HasSuffix(lack.Name, suffix) })
	switch {
	case malformed != nil || notAddress == nil || canonical != lack.Name:
		return "", "a run reaches hosts by name only: give the address a name under hosts, and grant that name"
	case isMapped && !guard.IsPublic(mapped.Addr()):
		return "", "its address is private, so only you can name it: `skillctl grant add SKILL --network " +
			lack.Name + ":PORT`"
	case isLocal && !isMapped:
		return "", "it is no public name: list it under hosts, and grant it with `skillctl grant add`"
	case lack.OwnCode:
		return "", "the caller's own code gets a host only from an open grant, which lets it send anything there: " +
			"`skillctl grant add --open --network " + rule + "`"
	}
	return fmt.Sprintf("network: [%q]", rule), advice
}
