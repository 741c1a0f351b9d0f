package pages

import (
	"context"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

// maxOffered bounds the skills of a source, or the updates, that one page offers.
const maxOffered = 500

type installData struct {
	// Offered is what a source holds, and Installed what was then done.
	Offered, Installed *v1.InstallResponse
	// Unlisted counts the skills that Offered leaves out.
	Unlisted int32
	Failure  *fault.Error
}

func (v *visit) installForm(context.Context) (view, error) {
	if !v.May("install") {
		return view{}, fault.New(fault.ScopeMissing, "your sign-in lacks the scope install: ask the tenant's admin")
	}
	return view{template: "install", title: "Install skills", data: installData{}}, nil
}

// install lists a source's skills, and once some are chosen installs them from the commit that was listed.
func (v *visit) install(ctx context.Context) (view, error) {
	request := &v1.InstallRequest{Source: strings.TrimSpace(v.Param("source")), Commit: v.Param("commit")}
	request.Skills = v.request.PostForm["skill"]
	request.ListOnly = len(request.Skills) == 0
	response, err := v.owner().Skills.Install(ctx, request)
	shown, data := view{template: "install", title: "Install skills"}, installData{}
	switch {
	case err != nil:
		// The form comes back with the error, so that a typing mistake can be mended.
		shown.status, _ = classify(err)
		data.Failure = faultOf(err)
	case request.ListOnly:
		offered := min(len(response.Skills), maxOffered)
		data.Unlisted = int32(len(response.Skills)-offered) + response.GetUnlisted()
		response.Skills, data.Offered = response.Skills[:offered], response
	default:
		data.Installed = response
	}
	shown.data = data
	return shown, nil
}

type updateData struct {
	*v1.UpdateSkillsResponse
	Preview             bool
	Unchanged, Unlisted int32
}

// update shows what the sources of some skills, or of all, would change. With "confirm" it makes the changes.
func (v *visit) update(ctx context.Context) (view, error) {
	data := updateData{Preview: v.Param("confirm") == ""}
	request := &v1.UpdateSkillsRequest{Skills: v.request.PostForm["skill"], DryRun: data.Preview}
	response, err := v.owner().Skills.UpdateSkills(ctx, request)
	if err != nil {
		return view{}, err
	}
	checked := len(response.Updates)
	changed := slices.DeleteFunc(response.Updates, func(update *v1.SkillUpdate) bool {
		return update.GetSkill().GetDigest() == update.GetPreviousDigest()
	})
	response.Updates = changed[:min(len(changed), maxOffered)]
	data.UpdateSkillsResponse, data.Unchanged = response, int32(checked-len(changed))
	data.Unlisted = int32(len(changed)-len(response.Updates)) + response.GetUnlisted()
	return view{template: "update", title: "Updates", data: data}, nil
}
