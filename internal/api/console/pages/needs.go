package pages

import (
	"context"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

func (v *visit) needs(ctx context.Context) (view, error) {
	request := &v1.ListNeedsRequest{Skill: v.Param("skill"), PageSize: pageSize, PageToken: v.Param("page")}
	listed, err := v.chosen().Team.ListNeeds(ctx, request)
	return view{template: "needs", title: "Needs", data: listed}, err
}

func (v *visit) need(ctx context.Context) (view, error) {
	listed, err := v.chosen().Team.ListNeeds(ctx, &v1.ListNeedsRequest{Id: v.id()})
	if err != nil {
		return view{}, err
	}
	if len(listed.GetNeeds()) != 1 {
		return view{}, fault.New(fault.NeedNotFound, "no run lacks that any more: see Needs for what runs lack")
	}
	need := listed.GetNeeds()[0]
	return view{template: "need", title: need.GetName(), data: need}, nil
}

// grant sends the text that the page showed, so nothing that has happened since can change the grant.
func (v *visit) grant(ctx context.Context) (view, error) {
	_, err := v.owner().Team.CreateGrant(ctx, &v1.CreateGrantRequest{Settings: v.Param("grant")})
	return view{redirect: v.Link("needs", "done", "granted")}, err
}

func (v *visit) dismiss(ctx context.Context) (view, error) {
	_, err := v.chosen().Team.DismissNeed(ctx, &v1.DismissNeedRequest{Id: v.id()})
	return view{redirect: v.Link("needs", "done", "dismissed")}, err
}
