package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
)

func (a *app) reviewCommand() *cobra.Command {
	list := &cobra.Command{
		Use:     "list",
		Short:   "List the versions that wait for review",
		Example: `  skillctl review list`,
		Args:    takes(0, 0),
		RunE:    a.call(a.listReviews),
	}
	approve := &cobra.Command{
		Use:   "approve SKILL DIGEST",
		Short: "Make a waiting version the current one",
		Long: `Make a waiting version the current one. Give the digest that
` + "`skillctl review diff`" + ` showed, so that what you approve is what you read.`,
		Example: `  skillctl review diff pdf --tenant acme
  skillctl review approve pdf 3f2a9c1b7d04 --tenant acme`,
		Args: takes(2, 2),
		RunE: a.call(func(ctx context.Context, args []string) error {
			response, err := a.daemon.Admin.ApproveSkill(ctx, &skilldv1.ApproveSkillRequest{
				Skill:  args[0],
				Digest: args[1],
			})
			if err != nil {
				return err
			}
			return a.show(response, func() {
				skill := response.GetSkill()
				a.printf("approved %s at %s", skill.GetName(), describe.Short(skill.GetDigest()))
			})
		}),
	}
	reject := &cobra.Command{
		Use:     "reject SKILL DIGEST",
		Short:   "Drop a waiting version",
		Example: `  skillctl review reject pdf 3f2a9c1b7d04 --tenant acme`,
		Args:    takes(2, 2),
		RunE: a.call(func(ctx context.Context, args []string) error {
			response, err := a.daemon.Admin.RejectSkill(ctx, &skilldv1.RejectSkillRequest{
				Skill:  args[0],
				Digest: args[1],
			})
			if err != nil {
				return err
			}
			return a.show(response, func() { a.printf("rejected %s at %s", args[0], describe.Short(args[1])) })
		}),
	}
	diff := &cobra.Command{
		Use:   "diff SKILL",
		Short: "Show what a waiting version changes, or all of it if it is the first",
		Long: `Show what a waiting version changes, or all of it if it is the first. An invisible
character is written like <U+202E>.`,
		Example: `  skillctl review diff pdf --tenant acme`,
		Args:    takes(1, 1),
		RunE:    a.call(a.diffReview),
	}
	read := &cobra.Command{
		Use:     "read SKILL PATH",
		Short:   "Print a file of a waiting version",
		Example: `  skillctl review read pdf SKILL.md --tenant acme`,
		Args:    takes(2, 2),
		RunE:    a.call(a.readReview),
	}
	return parent("review", "Read, approve or reject installs that wait for review", list, diff, read, approve, reject)
}

func (a *app) diffReview(ctx context.Context, args []string) error {
	response, err := a.daemon.Admin.DiffReview(ctx, &skilldv1.DiffReviewRequest{Skill: args[0]})
	if err != nil {
		return err
	}
	return a.show(response, func() {
		for i, version := range []*skilldv1.Skill{response.GetCurrent(), response.GetSkill()} {
			if version != nil {
				a.printField([]string{"Current", "Waiting"}[i],
					version.GetDigest()+" from "+describe.Origin(version.GetOrigin()))
			}
		}
		for _, file := range response.GetFiles() {
			a.printf("\n=== %s: %s", describe.Quoted(file.GetPath()), file.GetChange())
			a.printDocument(file.GetDiff())
			if file.GetOmitted() != "" {
				a.printf("NOT SHOWN, since %s: see `skillctl review read`", file.GetOmitted())
			}
		}
		if more := response.GetUnlistedFiles(); more > 0 {
			a.printf("\nNOT SHOWN: %s; see `skillctl export`", describe.Count(more, "more file"))
		}
	})
}

func (a *app) readReview(ctx context.Context, args []string) error {
	history, err := a.daemon.Skills.ListVersions(ctx, &skilldv1.ListVersionsRequest{Skill: args[0]})
	if err != nil {
		return err
	}
	for _, version := range history.GetVersions() {
		if version.GetPendingReview() {
			return a.readFile(ctx, skillVersion{args[0], version.GetDigest()}, args[1])
		}
	}
	return fault.New(fault.VersionNotFound,
		"no version of skill %q waits for review: see `skillctl review list`", args[0])
}

func (a *app) listReviews(ctx context.Context, _ []string) error {
	reviews, err := collect(a.daemon.AllReviews(ctx), 0)
	if err != nil {
		return err
	}
	response := &skilldv1.ListReviewsResponse{Reviews: reviews}
	return a.show(response, func() {
		rows := newTable("TENANT", "SKILL", "SOURCE", "DIGEST")
		for _, review := range response.GetReviews() {
			skill := review.GetSkill()
			rows.add(review.GetTenant(), skill.GetName(), describe.Origin(skill.GetOrigin()), skill.GetDigest())
		}
		a.printTable(rows, "nothing waits for review")
	})
}
