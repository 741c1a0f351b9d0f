package client

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

const largestPage = 1000

// AllSkills yields the usable skills by name, across pages. Like the other
// iterators, it ends after yielding an error.
func (c *Client) AllSkills(ctx context.Context) iter.Seq2[*skilldv1.Skill, error] {
	return pages(func(token string) ([]*skilldv1.Skill, string, error) {
		page, err := c.Skills.ListSkills(ctx, &skilldv1.ListSkillsRequest{PageSize: largestPage, PageToken: token})
		return page.GetSkills(), page.GetNextPageToken(), err
	})
}

// AllReviews yields the versions that wait for review, across pages.
func (c *Client) AllReviews(ctx context.Context) iter.Seq2[*skilldv1.Review, error] {
	return pages(func(token string) ([]*skilldv1.Review, string, error) {
		page, err := c.Admin.ListReviews(ctx, &skilldv1.ListReviewsRequest{PageSize: largestPage, PageToken: token})
		return page.GetReviews(), page.GetNextPageToken(), err
	})
}

// AllTenants yields the tenants by name, across pages.
func (c *Client) AllTenants(ctx context.Context) iter.Seq2[*skilldv1.TenantInfo, error] {
	return pages(func(token string) ([]*skilldv1.TenantInfo, string, error) {
		page, err := c.Team.ListTenants(ctx, &skilldv1.ListTenantsRequest{PageSize: largestPage, PageToken: token})
		return page.GetTenants(), page.GetNextPageToken(), err
	})
}

// AllGrants yields the grants by tenant, across pages.
func (c *Client) AllGrants(ctx context.Context) iter.Seq2[*skilldv1.GrantInfo, error] {
	return pages(func(token string) ([]*skilldv1.GrantInfo, string, error) {
		page, err := c.Team.ListGrants(ctx, &skilldv1.ListGrantsRequest{PageSize: largestPage, PageToken: token})
		return page.GetGrants(), page.GetNextPageToken(), err
	})
}

// AllNeeds yields the needs that match a request's filters, by tenant and skill, across pages.
func (c *Client) AllNeeds(
	ctx context.Context, filter *skilldv1.ListNeedsRequest,
) iter.Seq2[*skilldv1.NeedEntry, error] {
	return pages(func(token string) ([]*skilldv1.NeedEntry, string, error) {
		page, err := c.Team.ListNeeds(ctx, &skilldv1.ListNeedsRequest{
			Id: filter.GetId(), Skill: filter.GetSkill(), PageSize: largestPage, PageToken: token,
		})
		return page.GetNeeds(), page.GetNextPageToken(), err
	})
}

// AllWorkspaces yields the workspaces by name, across pages.
func (c *Client) AllWorkspaces(ctx context.Context) iter.Seq2[*skilldv1.Workspace, error] {
	return pages(func(token string) ([]*skilldv1.Workspace, string, error) {
		page, err := c.Workspaces.ListWorkspaces(ctx, &skilldv1.ListWorkspacesRequest{
			PageSize:  largestPage,
			PageToken: token,
		})
		return page.GetWorkspaces(), page.GetNextPageToken(), err
	})
}

// AllSessions yields the sessions by user and name, across pages.
func (c *Client) AllSessions(ctx context.Context) iter.Seq2[*skilldv1.Session, error] {
	return pages(func(token string) ([]*skilldv1.Session, string, error) {
		request := &skilldv1.ListSessionsRequest{PageSize: largestPage, PageToken: token}
		page, err := c.Sessions.ListSessions(ctx, request)
		return page.GetSessions(), page.GetNextPageToken(), err
	})
}

// AllWorkspaceFiles yields a workspace's entries at or beneath path, across
// pages. An empty path means all of them.
func (c *Client) AllWorkspaceFiles(ctx context.Context, workspace, path string) iter.Seq2[*skilldv1.File, error] {
	return pages(func(token string) ([]*skilldv1.File, string, error) {
		request := &skilldv1.ListWorkspaceFilesRequest{
			Workspace: workspace,
			Path:      path,
			PageSize:  largestPage,
			PageToken: token,
		}
		page, err := c.Workspaces.ListWorkspaceFiles(ctx, request)
		return page.GetFiles(), page.GetNextPageToken(), err
	})
}

// AllRecords yields the records that match a request's filters, newest first,
// across pages.
func (c *Client) AllRecords(
	ctx context.Context, filters *skilldv1.ListRecordsRequest,
) iter.Seq2[*skilldv1.Record, error] {
	return pages(func(token string) ([]*skilldv1.Record, string, error) {
		request := &skilldv1.ListRecordsRequest{}
		proto.Merge(request, filters)
		request.PageToken = token
		page, err := c.Records.ListRecords(ctx, request)
		return page.GetRecords(), page.GetNextPageToken(), err
	})
}

// pages yields the items of every page that fetch returns.
func pages[Item any](fetch func(token string) (items []*Item, next string, err error)) iter.Seq2[*Item, error] {
	return func(yield func(*Item, error) bool) {
		for token, first := "", true; first || token != ""; first = false {
			items, next, err := fetch(token)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			token = next
		}
	}
}
