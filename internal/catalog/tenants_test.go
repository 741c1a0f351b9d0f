package catalog_test

import (
	"fmt"
	"io"
	"testing"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

func (c caller) tryApprove(skill *v1.Skill) error {
	_, err := c.Admin.ApproveSkill(c.t.Context(), &v1.ApproveSkillRequest{Skill: skill.Name, Digest: skill.Digest})
	return err
}

// reviews asks for one at a time, to cross pages.
func (c caller) reviews() (waiting []string) {
	c.t.Helper()
	for request := (&v1.ListReviewsRequest{PageSize: 1}); ; {
		page, err := c.Admin.ListReviews(c.t.Context(), request)
		check(c.t, err)
		for _, review := range page.Reviews {
			waiting = append(waiting, review.Tenant+"/"+review.Skill.Name)
		}
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return waiting
		}
	}
}

// attempts makes every call that names a skill, and returns their errors.
func (c caller) attempts(name, digest string) []error {
	ctx := c.t.Context()
	errorOf := func(_ any, err error) error { return err }
	return []error{
		c.tryLoad(name, digest), c.tryRollback(name, digest),
		errorOf(c.Skills.RunScript(ctx, runOf(name, digest))),
		errorOf(c.Skills.DiagnoseSkill(ctx, &v1.DiagnoseSkillRequest{Skill: name, Digest: digest})),
		errorOf(c.Skills.ReadSkillFile(ctx, &v1.ReadSkillFileRequest{Skill: name, Digest: digest, Path: "SKILL.md"})),
		errorOf(c.ExportSkill(ctx, &v1.ExportSkillRequest{Skill: name, Digest: digest}, func(*v1.File, io.Reader) error { return nil })),
	}
}

func TestAVersionIsUnusableUntilApproved(t *testing.T) {
	t.Parallel()
	w, everyone := start(t, "tenants: {acme: {install: {review: true, "+anywhere+"}}, acme-2: {install: {review: true}}}")
	acme, operator := w.member(t, "acme", "read", "run", "install", "admin"), w.operator(t, "acme")
	repo := w.web.Repo("acme/skills", skills("pdf"))
	first, uploaded := acme.install("acme/skills", pending), acme.upload("Uploaded", "D.")
	w.member(t, "acme-2").upload("another", "D.")
	acme.sees()
	// A reviewer may read the files of a version that it names, and no more.
	agent := w.member(t, "acme")
	unusable := func(digest string) []error {
		return append(agent.attempts("pdf", digest), acme.attempts("pdf", digest)[:4]...)
	}
	for _, err := range append(acme.attempts("pdf", ""), unusable(first.Digest)...) {
		refused(t, err, fault.ReviewPending)
	}
	refused(t, acme.tryInstall(&v1.InstallRequest{Source: "pdf"}), fault.ReviewPending)
	same(t, acme.reviews(), "acme/pdf", "acme/Uploaded")
	same(t, everyone.reviews(), "acme/pdf", "acme/Uploaded", "acme-2/another")

	refused(t, acme.tryApprove(first), fault.ScopeMissing)
	check(t, operator.tryApprove(first))
	_, err := operator.Admin.RejectSkill(t.Context(), &v1.RejectSkillRequest{Skill: "uploaded", Digest: uploaded.Digest})
	check(t, err)
	refused(t, acme.tryLoad("uploaded", ""), fault.SkillNotFound)
	acme.sees("pdf")

	propose := func(description string) *v1.Skill {
		repo.Commit("main", files{"skills/pdf/SKILL.md": document("pdf", description)})
		return acme.update(&v1.UpdateSkillsRequest{}).Updates[0].Skill
	}
	inspected, swapped := propose("Harmless."), propose("Swapped.")
	equal(t, swapped.Action, pending)
	refused(t, operator.tryApprove(inspected), fault.VersionNotFound, swapped.Digest)
	equal(t, acme.load("pdf").Skill.Digest, first.Digest)
	same(t, names(acme.search("swapped").Results))
	for _, err := range unusable(swapped.Digest) {
		refused(t, err, fault.ReviewPending)
	}
	inspection, err := operator.Skills.InspectSkill(t.Context(), &v1.InspectSkillRequest{Skill: "pdf"})
	check(t, err)
	equal(t, inspection.Skill.Digest, swapped.Digest)
	check(t, operator.tryApprove(swapped))
	same(t, names(acme.search("swapped").Results), "pdf")
	check(t, acme.tryRollback("pdf", ""))
	same(t, acme.reviews())
}

func TestATenantCannotTellThatAnothersSkillExists(t *testing.T) {
	t.Parallel()
	w, _ := start(t, "tenants: {acme: {}, rival: {}, twin: {}}")
	acme, rival := w.member(t, "acme"), w.member(t, "rival")
	rival.upload("own", "Merger plans.")
	digest := w.member(t, "twin").upload("merger", "Plans.").Digest
	view := func() string {
		_, history := rival.Skills.ListVersions(t.Context(), &v1.ListVersionsRequest{Skill: "merger"})
		_, inspection := rival.Skills.InspectSkill(t.Context(), &v1.InspectSkillRequest{Skill: "merger"})
		return fmt.Sprint(rival.attempts("merger", ""), rival.attempts("mergre", ""), rival.attempts("own", digest), history, inspection,
			rival.tryRemove("merger"), rival.tryInstall(&v1.InstallRequest{Source: "merger"}), rival.list(), rival.search("merger"), rival.catalog("merger", 0))
	}
	check(t, w.member(t, "twin").tryRemove("merger"))
	before := view()
	equal(t, acme.upload("merger", "Plans.").Digest, digest)
	equal(t, view(), before)

	equal(t, rival.upload("merger", "Plans.").Action, installed)
	check(t, acme.tryRemove("merger"))
	w.operator(t, "").collect()
	says(t, rival.read("merger", digest, "SKILL.md"), "Plans.")
}

func TestSharedSkills(t *testing.T) {
	t.Parallel()
	w, _ := start(t, "shared: {install: {review: true, "+anywhere+"}}\ntenants: {acme: {}, rival: {}}")
	shared, acme, rival := w.operator(t, "shared"), w.member(t, "acme", "read", "install", "admin"), w.member(t, "rival")
	changes, err := acme.Skills.WatchSkills(t.Context(), &v1.WatchSkillsRequest{})
	check(t, err)
	_, err = changes.Recv()
	check(t, err)
	w.web.Repo("acme/skills", skills("pdf"))
	pdf := shared.install("acme/skills", pending)
	refused(t, acme.tryLoad("pdf", ""), fault.SkillNotFound)
	check(t, shared.tryApprove(pdf))
	_, err = changes.Recv()
	check(t, err)

	acme.sees("pdf")
	equal(t, acme.load("pdf").Skill.Shared, true)
	_, update := acme.Skills.UpdateSkills(t.Context(), &v1.UpdateSkillsRequest{Skills: []string{"pdf"}})
	for _, err := range []error{update, acme.tryRemove("pdf"), acme.tryRollback("pdf", pdf.Digest)} {
		refused(t, err, fault.ReadOnlySkill)
	}
	intruder := caller{t, w.Dial(client.Options{Token: w.Token("acme", "install", "admin"), Tenant: "shared"})}
	refused(t, intruder.tryRemove("pdf"), fault.ScopeMissing)

	own := acme.upload("PDF", "Acme's own.")
	acme.sees("PDF")
	equal(t, acme.load("pdf").Skill.Digest, own.Digest)
	check(t, acme.tryLoad("pdf", pdf.Digest))
	rival.sees("pdf")
	check(t, acme.tryRemove("pdf"))
	acme.sees("pdf")
}
