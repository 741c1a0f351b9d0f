package team

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/store/secret"
	"github.com/skilld/skilld/internal/store/tenancy"
)

// Grant describes a grant of the file or the store.
type Grant struct {
	// Its ID is empty, and Place is set, for one in the file.
	tenancy.Grant
	Place string
	// Problem says why it is not in force.
	Problem string
	// Key orders the grants by tenant, and then as they apply.
	Key string
}

// Grants lists a tenant's grants, or everyone's if that is empty.
func (m *Manager) Grants(tenant string) (grants []Grant) {
	j := m.current.Load()
	add := func(grant tenancy.Grant, place string) {
		if tenant == "" || tenant == grant.Tenant {
			key := fmt.Sprintf("%s %08d", grant.Tenant, len(grants))
			grants = append(grants, Grant{grant, place, j.grantProblems[grant.ID], key})
		}
	}
	for _, stored := range j.stored.Grants {
		add(stored, "")
	}
	for _, written := range j.file.Grants {
		add(tenancy.Grant{Tenant: written.Tenant, Settings: written.Settings}, written.Where)
	}
	slices.SortFunc(grants, func(a, b Grant) int { return strings.Compare(a.Key, b.Key) })
	return grants
}

// GrantRequest asks for a grant.
type GrantRequest struct {
	Tenant, Settings string
	// Skill binds the grant to that skill's current version, unless the settings have another's digest.
	Skill  string
	DryRun bool
}

// CreateGrant stores a grant, and returns what it gives by itself.
func (m *Manager) CreateGrant(ctx context.Context, request GrantRequest) (Grant, []policy.Setting, error) {
	settings, err := m.bind(ctx, request)
	if err != nil {
		return Grant{}, nil, err
	}
	stored := tenancy.NewGrant(request.Tenant, settings.String())
	grant, err := config.ParseGrant(stored.ID, stored.Settings)
	if err != nil {
		return Grant{}, nil, err
	}
	var effects []policy.Setting
	err = m.change(ctx, request.Tenant, func(j *joined) error {
		// The effects are worked out for a made-up version that has this grant and no other.
		grant.Digest = filetree.Hash{1}
		trial := policy.Request{Tenant: request.Tenant, Digest: grant.Digest}
		before, err := j.policy.ResolveWith(trial)
		if err != nil {
			return err
		}
		after, err := j.policy.ResolveWith(trial, grant)
		if err != nil {
			return err
		}
		if effects, err = m.effects(ctx, request.Tenant, &before, &after); err != nil {
			return err
		}
		for i := range effects {
			effects[i].From = strings.ReplaceAll(effects[i].From, grant.String(), "grant")
		}
		if request.DryRun {
			return nil
		}
		return m.store.AddGrant(ctx, stored)
	})
	return Grant{Grant: stored}, effects, err
}

// bind parses a request's settings. If the request names a skill or a short digest, it adds the whole
// digest of that version.
func (m *Manager) bind(ctx context.Context, request GrantRequest) (config.Settings, error) {
	settings, err := config.ParseSettings(request.Settings)
	if err != nil {
		return settings, err
	}
	digest, err := m.TrustedDigest(ctx, request.Tenant, request.Skill, settings.Get("digest"))
	if err != nil {
		return settings, err
	}
	if request.Skill != "" {
		version, err := m.Catalog.Version(request.Tenant, request.Skill, digest)
		if err != nil {
			return settings, err
		}
		digest = version.Digest
	}
	if digest.IsZero() {
		return settings, nil
	}
	whole, err := config.ParseSettings(fmt.Sprintf("digest: %q", digest))
	return settings.Merge(whole), err
}

// TrustedDigest is Catalog.ExpandDigest for a version that is about to be given rights. An author
// can make two versions whose digests begin alike, and swap them after one was read. So a short
// digest must also be unique among all that the tenant's records say it has installed.
func (m *Manager) TrustedDigest(ctx context.Context, tenant, skill, typed string) (filetree.Hash, error) {
	digest, err := m.Catalog.ExpandDigest(tenant, skill, typed)
	prefix, _ := catalog.DigestPrefix(typed)
	if err != nil || digest.IsZero() || prefix == digest.String() {
		return digest, err
	}
	other, err := m.Audit.OtherInstalled(ctx, tenant, prefix, digest.String())
	if err == nil && other != "" {
		err = fault.New(fault.ChoiceNeeded,
			"an earlier version, %s, also begins %q: read the present one, and give its whole digest", other, typed)
	}
	return digest, err
}

// RemoveGrant removes a stored grant of a tenant, or of any if that is empty, and returns what it was.
func (m *Manager) RemoveGrant(ctx context.Context, tenant, id string) (Grant, error) {
	removed, err := m.store.RemoveGrant(ctx, tenant, id)
	if err != nil {
		return Grant{}, err
	}
	return Grant{Grant: removed}, m.Refresh(ctx)
}

// effects returns the settings that a grant changes for a run. It also lists every host and secret that
// the run then has, changed or not, since a secret can leak to any of those hosts.
func (m *Manager) effects(
	ctx context.Context, tenant string, before, after *policy.Effective,
) ([]policy.Setting, error) {
	old := before.Explain()
	effects := slices.DeleteFunc(after.Explain(), func(s policy.Setting) bool {
		held := slices.Contains([]string{"network", "credential", "secret"}, s.Name) && s.Value != "none"
		same := slices.ContainsFunc(old, func(o policy.Setting) bool { return o.Name == s.Name && o.Value == s.Value })
		return s.Name == "grant" || same && !held
	})
	set, err := m.Secrets.List(ctx, tenant)
	for _, name := range after.SecretNames() {
		if !hasSecret(set, name) {
			advice := "runs fail until `skillctl secret set " + name + "`"
			effects = append(effects, policy.Setting{Name: "secret not set", Value: name, From: advice})
		}
	}
	return effects, err
}

func hasSecret(set []secret.Info, name string) bool {
	return slices.ContainsFunc(set, func(info secret.Info) bool { return info.Name == name })
}
