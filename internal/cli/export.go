package cli

import (
	"context"
	"path/filepath"

	"github.com/spf13/cobra"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/cli/localdir"
	"github.com/skilld/skilld/internal/skill"
)

func (a *app) exportCommand() *cobra.Command {
	to, force := ".", false
	command := a.versionCommand(&cobra.Command{
		Use:   "export SKILL",
		Short: "Write a skill to a local folder, for agents that read one",
		Long: `Write a skill's files to DIR/NAME. An agent that finds the skill there runs its
scripts on this host, outside any sandbox.`,
		Example: `  skillctl export pdf --to .agents/skills`,
	}, func(ctx context.Context, version skillVersion, _ []string) error {
		var received localdir.Spool
		defer received.Close()
		request := &skilldv1.ExportSkillRequest{Skill: version.skill, Digest: version.digest}
		response, err := a.daemon.ExportSkill(ctx, request, received.Add)
		if err != nil {
			return err
		}
		files, err := received.Tree()
		if err != nil {
			return err
		}
		// The daemon's name is not trusted as a path. skill.Folder leaves a safe one unchanged.
		dir := filepath.Join(to, skill.Folder(response.GetFolderName()))
		report, err := localdir.WriteSkill(ctx, dir, files, force)
		a.reportWithheld(report)
		if err != nil {
			return err
		}
		return a.show(response, func() { a.printf("exported %s to %s", response.GetSkill().GetName(), dir) })
	})
	command.Flags().Var(flagOf(&to, parsePath), "to", "make the skill's folder in `DIR` (default: this folder)")
	command.Flags().BoolVar(&force, "force", false, "replace what the skill's folder holds")
	return command
}
