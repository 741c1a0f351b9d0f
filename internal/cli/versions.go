package cli

import (
	"context"

	"github.com/spf13/cobra"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
)

const digestUsage = "use the version whose `DIGEST` begins so (see skillctl history)"

// skillVersion names a version; an empty digest means the current one.
type skillVersion struct{ skill, digest string }

// versionCommand completes a command whose first argument is a skill, and
// gives it a --digest flag.
func (a *app) versionCommand(
	command *cobra.Command, do func(ctx context.Context, version skillVersion, args []string) error,
) *cobra.Command {
	digest := command.Flags().String("digest", "", digestUsage)
	if command.Args == nil {
		command.Args, command.ValidArgsFunction = takes(1, 1), a.complete(a.skillNames)
	}
	command.RunE = a.call(func(ctx context.Context, args []string) error {
		return do(ctx, skillVersion{args[0], *digest}, args)
	})
	return command
}

func (a *app) updateCommand() *cobra.Command {
	request := &skilldv1.UpdateSkillsRequest{}
	command := &cobra.Command{
		Use:   "update [SKILL]...",
		Short: "Fetch skills again from their sources, and show what changed",
		Long: `Fetch skills again from their sources, and show which files changed. With no
names, it takes all that came from a remote source. To update an uploaded skill,
install its folder again.`,
		Example: `  skillctl update --dry-run
  skillctl update pdf`,
		ValidArgsFunction: a.completeFrom(a.skillNames),
		RunE: a.call(func(ctx context.Context, args []string) error {
			request.Skills = args
			done := a.spinner("fetching the skills' sources")
			response, err := a.daemon.Skills.UpdateSkills(ctx, request)
			done()
			if err != nil {
				return err
			}
			if err := a.show(response, func() { a.printUpdates(response, request.GetDryRun()) }); err != nil {
				return err
			}
			return a.reportProblems(response.GetProblems())
		}),
	}
	command.Flags().BoolVar(&request.DryRun, "dry-run", false, "show what would change, and change nothing")
	return command
}

func (a *app) printUpdates(response *skilldv1.UpdateSkillsResponse, dryRun bool) {
	if len(response.GetUpdates())+len(response.GetProblems()) == 0 {
		a.noticef("no skill came from a remote source, so there is nothing to update")
	}
	for _, update := range response.GetUpdates() {
		skill := update.GetSkill()
		if skill.GetDigest() == update.GetPreviousDigest() {
			a.printf("%s is up to date", skill.GetName())
			continue
		}
		verb := describe.Enum(skill.GetAction(), "INSTALL_ACTION_")
		if dryRun {
			verb = "would be updated"
		}
		a.printf("%s %s: %s -> %s", skill.GetName(), verb,
			describe.Short(update.GetPreviousDigest()), describe.Short(skill.GetDigest()))
		if commit := skill.GetOrigin().GetCommit(); commit != "" {
			a.printf("  commit   %s -> %s", describe.Short(update.GetPreviousCommit()), describe.Short(commit))
		}
		a.printPaths("added", update.GetAddedFiles())
		a.printPaths("changed", update.GetChangedFiles())
		a.printPaths("removed", update.GetRemovedFiles())
		a.warnOfSkills([]*skilldv1.Skill{skill})
	}
}

func (a *app) printPaths(label string, paths []string) {
	for _, name := range paths {
		a.printf("  %-8s %s", label, describe.Quoted(name))
	}
}

func (a *app) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "history SKILL",
		Short:             "List a skill's versions, newest first",
		Example:           `  skillctl history pdf`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.complete(a.skillNames),
		RunE: a.call(func(ctx context.Context, args []string) error {
			response, err := a.daemon.Skills.ListVersions(ctx, &skilldv1.ListVersionsRequest{Skill: args[0]})
			if err != nil {
				return err
			}
			return a.show(response, func() {
				rows := newTable("DIGEST", "STATE", "INSTALLED", "COMMIT", "SOURCE")
				for _, version := range response.GetVersions() {
					state := ""
					if version.GetPendingReview() {
						state = "pending review"
					} else if version.GetDigest() == response.GetCurrentDigest() {
						state = "current"
					}
					origin := version.GetOrigin()
					rows.add(describe.Short(version.GetDigest()), state, formatTime(version.GetInstallTime()),
						describe.Short(origin.GetCommit()), describe.Origin(origin))
				}
				a.printTable(rows, "the skill has no history")
			})
		}),
	}
}

func (a *app) rollbackCommand() *cobra.Command {
	return a.versionCommand(&cobra.Command{
		Use:   "rollback SKILL",
		Short: "Go back to the previous version of a skill, or to any in its history",
		Example: `  skillctl rollback pdf
  skillctl rollback pdf --digest 3f2a9c1b7d04`,
	}, func(ctx context.Context, version skillVersion, _ []string) error {
		response, err := a.daemon.Skills.RollbackSkill(ctx, &skilldv1.RollbackSkillRequest{
			Skill:  version.skill,
			Digest: version.digest,
		})
		if err != nil {
			return err
		}
		return a.show(response, func() {
			a.printf("%s is now at %s", response.GetSkill().GetName(), describe.Short(response.GetSkill().GetDigest()))
		})
	})
}
