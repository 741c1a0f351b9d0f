package grpcapi

import (
	"context"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/team"
)

type teamService struct {
	v1.UnimplementedTeamServiceServer
	*API
}

func tenantMessage(t team.Tenant) *v1.TenantInfo {
	return &v1.TenantInfo{Name: t.Name, Settings: t.Settings, Stored: t.Stored, Problem: validText(t.Problem)}
}

func grantMessage(g team.Grant) *v1.GrantInfo {
	return &v1.GrantInfo{
		Id: g.ID, Tenant: g.Tenant, Settings: g.Settings, Place: g.Place, Problem: validText(g.Problem),
	}
}

func settingMessage(setting policy.Setting) *v1.PolicyValue {
	return &v1.PolicyValue{Name: setting.Name, Value: setting.Value, From: setting.From}
}

func (s *teamService) CreateTenant(ctx context.Context, r *v1.CreateTenantRequest) (*v1.CreateTenantResponse, error) {
	created, err := s.Team.CreateTenant(ctx, r.Name, r.Settings, r.Adopt)
	if err != nil {
		return nil, err
	}
	record := audit.Record{Tenant: created.Name, Policy: created.Settings}
	if r.Adopt {
		record.Detail = "with what an earlier tenant of this name left"
	}
	callOf(ctx).addRecord(record)
	return &v1.CreateTenantResponse{Tenant: tenantMessage(created)}, nil
}

func (s *teamService) UpdateTenant(ctx context.Context, r *v1.UpdateTenantRequest) (*v1.UpdateTenantResponse, error) {
	updated, err := s.Team.UpdateTenant(ctx, r.Name, r.Settings)
	if err != nil {
		return nil, err
	}
	callOf(ctx).addRecord(audit.Record{Tenant: updated.Name, Policy: updated.Settings})
	return &v1.UpdateTenantResponse{Tenant: tenantMessage(updated)}, nil
}

func (s *teamService) ListTenants(_ context.Context, r *v1.ListTenantsRequest) (*v1.ListTenantsResponse, error) {
	list := pagesOf(r.PageToken, s.Team.Tenants(), func(t team.Tenant) string { return t.Name })
	page, next, err := fittingPage(r.PageSize, tenantMessage, list)
	return &v1.ListTenantsResponse{Tenants: page, NextPageToken: next}, err
}

func (s *teamService) RemoveTenant(ctx context.Context, r *v1.RemoveTenantRequest) (*v1.RemoveTenantResponse, error) {
	c := callOf(ctx)
	// Once begun, a removal goes on, and so is recorded.
	c.outliveCaller()
	if err := s.Team.RemoveTenant(ctx, r.Name); err != nil {
		return nil, err
	}
	c.addRecord(audit.Record{Tenant: r.Name})
	return &v1.RemoveTenantResponse{}, nil
}

func (s *teamService) CreateGrant(ctx context.Context, r *v1.CreateGrantRequest) (*v1.CreateGrantResponse, error) {
	c := callOf(ctx)
	request := team.GrantRequest{Tenant: c.Tenant, Settings: r.Settings, Skill: r.Skill, DryRun: r.DryRun}
	grant, effects, err := s.Team.CreateGrant(ctx, request)
	if err != nil {
		return nil, err
	}
	if !r.DryRun {
		c.addRecord(audit.Record{Skill: r.Skill, Policy: grant.Settings, Detail: grant.ID})
	}
	return &v1.CreateGrantResponse{Grant: grantMessage(grant), Effects: each(effects, settingMessage)}, nil
}

func (s *teamService) ListGrants(ctx context.Context, r *v1.ListGrantsRequest) (*v1.ListGrantsResponse, error) {
	list := pagesOf(r.PageToken, s.Team.Grants(callOf(ctx).listedTenant("")), func(g team.Grant) string { return g.Key })
	page, next, err := fittingPage(r.PageSize, grantMessage, list)
	return &v1.ListGrantsResponse{Grants: page, NextPageToken: next}, err
}

func (s *teamService) RemoveGrant(ctx context.Context, r *v1.RemoveGrantRequest) (*v1.RemoveGrantResponse, error) {
	c := callOf(ctx)
	grant, err := s.Team.RemoveGrant(ctx, c.listedTenant(""), r.Id)
	if err != nil {
		return nil, err
	}
	c.addRecord(audit.Record{Tenant: grant.Tenant, Policy: grant.Settings, Detail: grant.ID})
	return &v1.RemoveGrantResponse{}, nil
}

func needMessage(o team.Offer) *v1.NeedEntry {
	return &v1.NeedEntry{
		Id: o.ID, Tenant: o.Tenant, Skill: o.Skill, Digest: o.Digest,
		Kind: string(o.Kind), Name: team.LackName(o.Lack), OwnCode: o.OwnCode,
		Count: o.Count, RunId: o.Run, LastTime: timestamp(o.Seen),
		Grant: o.Grant, Effects: each(o.Effects, settingMessage), Advice: validText(o.Advice),
	}
}

func (s *teamService) ListNeeds(ctx context.Context, r *v1.ListNeedsRequest) (*v1.ListNeedsResponse, error) {
	wanted := func(o team.Offer) bool {
		return o.Key() > r.PageToken && (r.Skill == "" || skill.Key(o.Skill) == skill.Key(r.Skill))
	}
	page, next, err := fittingPage(r.PageSize, needMessage, func(size int) ([]team.Offer, string, error) {
		// One more than the page tells whether there is another.
		offers, err := s.Team.Needs(ctx, callOf(ctx).listedTenant(audit.AllTenants), r.Id, wanted, size+1)
		if err != nil {
			return nil, "", err
		}
		return pagesOf("", offers, team.Offer.Key)(size)
	})
	return &v1.ListNeedsResponse{Needs: page, NextPageToken: next}, err
}

func (s *teamService) DismissNeed(ctx context.Context, r *v1.DismissNeedRequest) (*v1.DismissNeedResponse, error) {
	c := callOf(ctx)
	tenant, err := s.Runs.DismissNeed(ctx, c.listedTenant(audit.AllTenants), r.Id)
	if err != nil {
		return nil, err
	}
	c.addRecord(audit.Record{Tenant: tenant, Detail: r.Id})
	return &v1.DismissNeedResponse{}, nil
}
