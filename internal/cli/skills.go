package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
)

func (a *app) listCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the installed skills",
		Example: `  skillctl list --json | jq -r '.skills[].name'`,
		Args:    takes(0, 0),
		RunE: a.call(func(ctx context.Context, _ []string) error {
			skills, err := collect(a.daemon.AllSkills(ctx), 0)
			if err != nil {
				return err
			}
			return a.show(&skilldv1.ListSkillsResponse{Skills: skills}, func() {
				rows := newTable("NAME", "DIGEST", "SOURCE", descriptionColumn)
				for _, skill := range skills {
					source := describe.Origin(skill.GetOrigin())
					if skill.GetShared() {
						source += " (shared)"
					}
					rows.add(skill.GetName(), describe.Short(skill.GetDigest()), source, skill.GetDescription())
				}
				a.printTable(rows, "no skills are installed: add some with `skillctl install`")
			})
		}),
	}
}

func (a *app) loadCommand() *cobra.Command {
	return a.versionCommand(&cobra.Command{
		Use:   "load SKILL",
		Short: "Print a skill's instructions, as a model receives them",
		Example: `  skillctl load pdf
  skillctl load pdf --json | jq .scripts`,
	}, func(ctx context.Context, version skillVersion, _ []string) error {
		response, err := a.daemon.Skills.LoadSkill(ctx, &skilldv1.LoadSkillRequest{
			Skill:  version.skill,
			Digest: version.digest,
		})
		if err != nil {
			return err
		}
		return a.show(response, func() { a.printDocument(response.GetInstructions()) })
	})
}

func (a *app) readCommand() *cobra.Command {
	return a.versionCommand(&cobra.Command{
		Use:   "read SKILL PATH",
		Short: "Print one of a skill's files",
		Long: `Print one of a skill's files. A pipe or file gets its exact bytes; a terminal
gets them without control sequences.`,
		Example:           `  skillctl read pdf scripts/fill_form.py`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.complete(a.skillNames, a.skillFileNames),
	}, func(ctx context.Context, version skillVersion, args []string) error {
		return a.readFile(ctx, version, args[1])
	})
}

func (a *app) readFile(ctx context.Context, version skillVersion, path string) error {
	whole := &skilldv1.ReadSkillFileResponse{Digest: version.digest}
	for {
		request := &skilldv1.ReadSkillFileRequest{
			Skill:  version.skill,
			Digest: whole.GetDigest(),
			Path:   path,
			Offset: int64(len(whole.GetContent())),
		}
		part, err := a.daemon.Skills.ReadSkillFile(ctx, request)
		if err != nil {
			return err
		}
		whole.Content = append(whole.Content, part.GetContent()...)
		whole.Size, whole.Digest = part.GetSize(), part.GetDigest()
		if len(part.GetContent()) == 0 || int64(len(whole.GetContent())) >= whole.GetSize() {
			break
		}
	}
	return a.show(whole, func() { a.printDocument(string(whole.GetContent())) })
}

func (a *app) removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "remove SKILL",
		Aliases:           []string{"rm"},
		Short:             "Remove a skill and its history",
		Example:           `  skillctl remove pdf`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.complete(a.skillNames),
		RunE: a.call(func(ctx context.Context, args []string) error {
			response, err := a.daemon.Skills.RemoveSkill(ctx, &skilldv1.RemoveSkillRequest{Skill: args[0]})
			if err != nil {
				return err
			}
			return a.show(response, func() { a.printf("removed %s", response.GetName()) })
		}),
	}
}

func (a *app) searchCommand() *cobra.Command {
	request := &skilldv1.SearchRequest{}
	var local, remote bool
	command := &cobra.Command{
		Use:   "search QUERY",
		Short: "Search the installed skills and skills.sh",
		Long:  "Search the installed skills and skills.sh. A result's ID can be given to `skillctl install`.",
		Example: `  skillctl search "fill in a pdf form"
  skillctl search pytest --local`,
		Args: takes(1, -1),
		RunE: a.call(func(ctx context.Context, args []string) error {
			request.Query = strings.Join(args, " ")
			if local {
				request.Scope = skilldv1.SearchScope_SEARCH_SCOPE_LOCAL
			} else if remote {
				request.Scope = skilldv1.SearchScope_SEARCH_SCOPE_REMOTE
			}
			done := a.spinner("searching")
			response, err := a.daemon.Skills.Search(ctx, request)
			done()
			if err != nil {
				return err
			}
			defer a.warn(response.GetWarnings())
			return a.show(response, func() {
				rows := newTable("ID", "STATUS", descriptionColumn)
				for _, result := range response.GetResults() {
					status := fmt.Sprintf("%d installs", result.GetInstalls())
					if result.GetInstalled() {
						status = "installed"
					}
					rows.add(result.GetId(), status, result.GetDescription())
				}
				a.printTable(rows, "no skill matches: try other words")
			})
		}),
	}
	flags := command.Flags()
	flags.Var(flagOf(&request.Limit, parseCount), "limit", "show at most `N` results (default 10)")
	flags.BoolVar(&local, "local", false, "search only the installed skills, so that the query stays on the host")
	flags.BoolVar(&remote, "remote", false, "search only skills.sh")
	command.MarkFlagsMutuallyExclusive("local", "remote")
	return command
}

func (a *app) catalogCommand() *cobra.Command {
	request := &skilldv1.GetCatalogRequest{}
	command := &cobra.Command{
		Use:     "catalog",
		Short:   "Print the skills' names and descriptions for a system prompt",
		Example: `  skillctl catalog --query "merge these spreadsheets" --budget 500`,
		Args:    takes(0, 0),
		RunE: a.call(func(ctx context.Context, _ []string) error {
			response, err := a.daemon.Skills.GetCatalog(ctx, request)
			if err != nil {
				return err
			}
			return a.show(response, func() { a.printDocument(response.GetText()) })
		}),
	}
	command.Flags().StringVar(&request.Query, "query", "",
		"the task's `TEXT`, which decides what is kept when not all fits")
	command.Flags().Var(flagOf(&request.BudgetTokens, parseCount), "budget",
		"keep within this many `TOKENS` (default 2000)")
	return command
}
