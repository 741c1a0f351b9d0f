package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
	"github.com/skilld/skilld/internal/cli/localdir"
	"github.com/skilld/skilld/internal/filetree"
)

func (a *app) installCommand() *cobra.Command {
	request, strict := &skilldv1.InstallRequest{}, false
	command := &cobra.Command{
		Use:   "install SOURCE",
		Short: "Install skills from a folder, a repository or a URL",
		Long: `Install skills from SOURCE, which is one of:

  ./folder, ./folder/SKILL.md       a local folder, which is uploaded
  ./skill.zip, .skill, .tar.gz      a local archive, likewise
  owner/repo                        a repository on GitHub
  owner/repo/skill                  one skill in it; a search result's id
  https://…                         a repository, a page of one, a SKILL.md,
                                    an archive or a well-known index

Add #REF to a repository for a branch, tag or commit. A path that exists here
wins over a repository of that name; write github:owner/repo to insist.`,
		Example: `  skillctl install ./examples/skills/Pytest_Skill
  skillctl install anthropics/skills --list
  skillctl install anthropics/skills --skill pdf --skill docx
  skillctl install acme/skills#v2 --skill pdf --as acme-pdf`,
		Args: takes(1, 1),
		RunE: a.call(func(ctx context.Context, args []string) error {
			request.Source = args[0]
			response, err := a.install(ctx, request, isLocal(args[0]))
			if err != nil {
				return err
			}
			readable := func() { a.printInstalled(response.GetSkills(), request.GetListOnly()) }
			if err := a.show(response, readable); err != nil {
				return err
			}
			a.warnOfSkills(response.GetSkills())
			// A source's broken skills do not fail the install of the rest, unless --strict is given.
			if err = a.reportProblems(response.GetProblems()); err != nil && !request.GetListOnly() {
				a.countSkipped(response, strict)
			}
			if strict || len(response.GetSkills()) == 0 {
				return err
			}
			return nil
		}),
	}
	flags := command.Flags()
	flags.StringArrayVar(&request.Skills, "skill", nil,
		"install the skill with this `NAME`, folder or path; may be repeated")
	flags.BoolVar(&request.All, "all", false, "install every skill in the source")
	flags.BoolVar(&strict, "strict", false, "exit with 1 if any skill was skipped; the others are still installed")
	flags.BoolVar(&request.ListOnly, "list", false, "list the source's skills, and install nothing")
	flags.StringVar(&request.Alias, "as", "", "install the skill under another `NAME`")
	flags.StringVar(&request.Digest, "digest", "", "refuse the skill unless it has this `DIGEST`")
	return command
}

// countSkipped sums up an install that passed over some skills.
func (a *app) countSkipped(response *skilldv1.InstallResponse, strict bool) {
	installed := describe.Count(len(response.GetSkills()), "skill")
	summary := fmt.Sprintf("installed %s, skipped %d", installed, len(response.GetProblems()))
	if unlisted := response.GetUnlisted(); unlisted > 0 {
		summary += fmt.Sprintf(", and %d more did not fit in the answer", unlisted)
	}
	if !strict {
		summary += "; --strict makes that an error"
	}
	a.noticef("%s", summary)
}

// isLocal reports whether a source names something on this host.
func isLocal(source string) bool {
	first, _, _ := strings.Cut(source, "/")
	if first == "." || first == ".." || first == "~" || filepath.IsAbs(source) {
		return true
	}
	_, err := os.Lstat(source)
	return err == nil
}

// install has the daemon fetch a source, or uploads it if it is local.
func (a *app) install(
	ctx context.Context, request *skilldv1.InstallRequest, local bool,
) (*skilldv1.InstallResponse, error) {
	if !local {
		defer a.spinner("fetching " + request.GetSource())()
		return a.daemon.Skills.Install(ctx, request)
	}
	folder, err := a.readSkills(ctx, request.GetSource())
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	leftOut, err := folder.AddCompanions(ctx)
	if err != nil {
		return nil, err
	}
	a.reportSkipped("left out of what the skill names in its repository", leftOut)
	defer a.spinner("uploading " + request.GetSource())()
	request.Source = folder.Name
	uploaded, err := a.daemon.UploadSkill(ctx, request, localdir.Files(folder.Tree))
	return &skilldv1.InstallResponse{
		Skills:   uploaded.GetSkills(),
		Problems: uploaded.GetProblems(),
		Unlisted: uploaded.GetUnlisted(),
	}, err
}

func (a *app) readSkills(ctx context.Context, name string) (*localdir.SkillFolder, error) {
	name, err := parsePath(name)
	if err != nil {
		return nil, fault.New(fault.InvalidPath, "%v", err)
	}
	folder, err := localdir.ReadSkills(ctx, name)
	if err != nil {
		return nil, err
	}
	a.reportSkipped("left out", folder.Skipped)
	return folder, nil
}

// reportSkipped names the paths that were passed over, on one line for each cause.
func (a *app) reportSkipped(what string, skipped []filetree.Skipped) {
	var causes []string
	paths := map[string][]string{}
	for _, item := range skipped {
		if paths[item.Why] == nil {
			causes = append(causes, item.Why)
		}
		paths[item.Why] = append(paths[item.Why], item.Path)
	}
	for _, why := range causes {
		a.noticef("%s (%s): %s", what, safeLine(why), listPaths(paths[why]))
	}
}

func (a *app) printInstalled(skills []*skilldv1.Skill, preview bool) {
	if preview {
		rows := newTable("NAME", "PATH", descriptionColumn)
		for _, skill := range skills {
			rows.add(skill.GetName(), skill.GetOrigin().GetPath(), skill.GetDescription())
		}
		a.printTable(rows, "the source has no skills")
		return
	}
	rows := newTable("NAME", "RESULT", "DIGEST", descriptionColumn)
	for _, skill := range skills {
		action := describe.Enum(skill.GetAction(), "INSTALL_ACTION_")
		rows.add(skill.GetName(), action, describe.Short(skill.GetDigest()), skill.GetDescription())
	}
	a.printTable(rows, "nothing was installed")
}

func (a *app) warnOfSkills(skills []*skilldv1.Skill) {
	for _, skill := range skills {
		for _, warning := range skill.GetWarnings() {
			a.noticef("warning: %s: %s", safeLine(skill.GetName()), warning)
		}
		if skill.GetAction() == skilldv1.InstallAction_INSTALL_ACTION_PENDING_REVIEW {
			a.noticef("%s waits for an operator's approval, and shows in their `skillctl review list`",
				safeLine(skill.GetName()))
		}
	}
}

// reportProblems names the skills that were passed over, and fails if there were any.
func (a *app) reportProblems(problems []*skilldv1.SkillProblem) error {
	for _, problem := range problems {
		a.noticef("%s: %s [%s]", safeLine(problem.GetSkill()), problem.GetMessage(), problem.GetReason())
	}
	if len(problems) > 0 {
		return exitCode(exitFailure)
	}
	return nil
}
