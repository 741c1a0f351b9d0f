package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
)

func (a *app) inspectCommand() *cobra.Command {
	return a.versionCommand(&cobra.Command{
		Use:   "inspect SKILL",
		Short: "Show what a reviewer should look at in a skill",
		Long: `Show a skill's origin and scripts, the hosts and variables that it mentions, its
binaries, and characters that a model reads and a person does not see. It takes
the version that waits for review, if there is one. Nothing is run.

Mentions are found by pattern: they guide a reading, and prove nothing.`,
		Example: `  skillctl inspect pdf --tenant acme`,
	}, func(ctx context.Context, version skillVersion, _ []string) error {
		response, err := a.daemon.Skills.InspectSkill(ctx, &skilldv1.InspectSkillRequest{
			Skill:  version.skill,
			Digest: version.digest,
		})
		if err != nil {
			return err
		}
		return a.show(response, func() { a.printInspection(response) })
	})
}

func (a *app) printInspection(report *skilldv1.InspectSkillResponse) {
	skill := report.GetSkill()
	a.printField("Name", skill.GetName())
	a.printField("Description", skill.GetDescription())
	a.printField("Digest", skill.GetDigest())
	a.printField("Source", describe.Origin(skill.GetOrigin()))
	a.printField("Path", skill.GetOrigin().GetPath())
	a.printField("Commit", skill.GetOrigin().GetCommit())
	a.printField("Size", describe.Count(skill.GetFileCount(), "file")+", "+formatSize(skill.GetSizeBytes()))
	if skill.GetPendingReview() {
		a.printField("State", "waits for review")
	}
	for _, warning := range skill.GetWarnings() {
		a.printField("Warning", warning)
	}
	a.printSection("Scripts", namesOf(report.GetScripts(), func(script *skilldv1.Script) string {
		return fmt.Sprintf("%s (%s)", describe.Quoted(script.GetPath()), cmp.Or(script.GetInterpreter(), "a binary"))
	}))
	if companions := report.GetCompanions(); len(companions) > 0 {
		a.printSection("From elsewhere in its source", namesOf(companions, func(file *skilldv1.Finding) string {
			return describe.Quoted(file.GetValue())
		}))
	}
	a.printSection("Hosts", namesOf(report.GetHosts(), formatFinding))
	a.printSection("Environment variables", namesOf(report.GetEnvironmentVariables(), formatFinding))
	a.printSection("Packages", namesOf(report.GetPackages(), (*skilldv1.Finding).GetValue))
	a.printSection("Binaries", namesOf(report.GetBinaries(), formatFinding))
	a.printSection("Invisible characters", namesOf(report.GetInvisibleCharacters(), formatFinding))
	if report.GetIncomplete() {
		a.printf("\nThis report is incomplete: the skill is past the limits of an inspection.")
	}
}

func formatFinding(finding *skilldv1.Finding) string {
	where := describe.Quoted(finding.GetPath())
	if finding.GetLine() > 0 {
		where += fmt.Sprintf(":%d", finding.GetLine())
	}
	return fmt.Sprintf("%s (%s)", finding.GetValue(), where)
}

func (a *app) printSection(title string, lines []string) {
	if len(lines) == 0 {
		a.printf("\n%s: none", title)
		return
	}
	a.printf("\n%s:", title)
	for _, line := range lines {
		a.printf("  %s", line)
	}
}

func (a *app) policyCommand() *cobra.Command {
	return parent("policy", "Explain the policy that applies to a skill", a.versionCommand(&cobra.Command{
		Use:     "explain SKILL",
		Short:   "Show a skill's limits and grants, and where each comes from",
		Example: `  skillctl policy explain release-notes --tenant acme`,
	}, func(ctx context.Context, version skillVersion, _ []string) error {
		response, err := a.daemon.Skills.ExplainPolicy(ctx, &skilldv1.ExplainPolicyRequest{
			Skill:  version.skill,
			Digest: version.digest,
		})
		if err != nil {
			return err
		}
		return a.show(response, func() {
			skill := response.GetSkill()
			a.printf("%s (%s) from %s\n", skill.GetName(), skill.GetDigest(), describe.Origin(skill.GetOrigin()))
			a.printTable(policyTable(response.GetValues()), "no policy applies")
		})
	}))
}

func policyTable(values []*skilldv1.PolicyValue) *table {
	rows := newTable("SETTING", "VALUE", "FROM")
	for _, value := range values {
		rows.add(value.GetName(), value.GetValue(), value.GetFrom())
	}
	return rows
}

func (a *app) doctorCommand() *cobra.Command {
	return a.versionCommand(&cobra.Command{
		Use:   "doctor SKILL",
		Short: "Say what a skill appears to need and lacks here",
		Long: `Say which interpreters, modules, programs, hosts and variables a skill appears to
need and lacks here, and print the configuration that would provide them. The
skill's code is read, not run, so what it needs only under a condition is marked
as optional.`,
		Example: `  skillctl doctor pdf`,
	}, func(ctx context.Context, version skillVersion, _ []string) error {
		done := a.spinner("examining " + version.skill)
		response, err := a.daemon.Skills.DiagnoseSkill(ctx, &skilldv1.DiagnoseSkillRequest{
			Skill:  version.skill,
			Digest: version.digest,
		})
		done()
		if err != nil {
			return err
		}
		defer a.warn(response.GetWarnings())
		return a.show(response, func() {
			a.printMissing(version.skill, response.GetMissing(), len(response.GetWarnings()) > 0)
			if packages := response.GetPackages(); len(packages) > 0 {
				a.printf("\nAdded to its image: %s", strings.Join(packages, " "))
			}
			if configuration := strings.TrimRight(safeText(response.GetConfiguration()), "\n"); configuration != "" {
				fmt.Fprintf(a.stdout, "\nTo provide them, add this to the daemon's configuration:\n\n%s\n",
					configuration)
			}
		})
	})
}

// printMissing lists what stops a run first, and then what is optional.
func (a *app) printMissing(name string, missing []*skilldv1.Need, warned bool) {
	optional := slices.DeleteFunc(slices.Clone(missing), func(need *skilldv1.Need) bool { return !need.GetOptional() })
	required := slices.DeleteFunc(slices.Clone(missing), (*skilldv1.Need).GetOptional)
	switch {
	case len(required) > 0:
	case warned:
		a.printf("%s appears to have its modules and programs, but see the warnings", name)
	case len(optional) > 0:
		a.printf("%s appears to have all that it needs to start, but some of its code or instructions may need more", name)
	default:
		a.printf("%s appears to have all that it needs", name)
	}
	if len(missing) == 0 {
		return
	}
	rows := newTable("MISSING", "KIND", "MENTIONED IN", "NEEDED")
	for _, need := range required {
		rows.add(need.GetName(), need.GetKind(), need.GetPath(), "yes")
	}
	for _, need := range optional {
		rows.add(need.GetName(), need.GetKind(), need.GetPath(), "optional")
	}
	a.printTable(rows, "")
	for _, need := range required {
		if need.GetExplanation() != "" {
			a.printf("\n%s", need.GetExplanation())
		}
	}
}

// prepare builds a skill's packages, and shows the progress.
func (a *app) prepare(ctx context.Context, version skillVersion) (*skilldv1.PrepareSkillResponse, error) {
	stream, err := a.daemon.Skills.PrepareSkill(ctx, &skilldv1.PrepareSkillRequest{
		Skill:  version.skill,
		Digest: version.digest,
	})
	if err != nil {
		return nil, err
	}
	var response *skilldv1.PrepareSkillResponse
	for response.GetEnvironment() == nil {
		if response, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil, errors.New("the daemon ended the build without a result: see its log")
		} else if err != nil {
			return nil, err
		}
		a.progress(response.GetProgress().GetMessage())
	}
	return response, nil
}

func (a *app) prepareCommand() *cobra.Command {
	return a.versionCommand(&cobra.Command{
		Use:     "prepare SKILL",
		Short:   "Build a skill's dependencies ahead of its first run",
		Example: `  skillctl prepare pdf`,
	}, func(ctx context.Context, version skillVersion, _ []string) error {
		response, err := a.prepare(ctx, version)
		if err != nil {
			return err
		}
		environment := response.GetEnvironment()
		defer a.warn(environment.GetWarnings())
		return a.show(response, func() {
			a.printf("%s runs on %s, with %s added",
				version.skill, environment.GetImage(), describe.Count(len(environment.GetPackages()), "package"))
			for _, name := range environment.GetPackages() {
				a.printf("  %s", name)
			}
		})
	})
}
