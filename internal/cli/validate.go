package cli

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/internal/skill"
)

func (a *app) validateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "validate [DIR]",
		Short: "Check a skill's folder by the format's strict rules",
		Long: `Check a skill's folder (default: this one) by the strict rules of the Agent Skills
format, and print each problem with its file and line. It needs no daemon.
skilld itself forgives most of these problems, but other hosts may not.`,
		Example: `  skillctl validate ./skills/release-notes`,
		Args:    takes(0, 1),
		RunE: a.local(func(ctx context.Context, args []string) error {
			return a.validate(ctx, append(args, ".")[0])
		}),
	}
}

func (a *app) validate(ctx context.Context, dir string) error {
	folder, err := a.readSkills(ctx, dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	problems, err := skill.Validate(folder.Tree, folder.Name)
	if err != nil {
		return err
	}
	valid := !slices.ContainsFunc(problems, func(problem skill.Problem) bool { return !problem.Advice })
	if a.json {
		err = a.printJSON(map[string]any{"valid": valid, "problems": append([]skill.Problem{}, problems...)})
	} else {
		if skill.IsFile(dir) {
			dir = filepath.Dir(dir)
		}
		for _, problem := range problems {
			problem.File = filepath.Join(dir, problem.File)
			if problem.Advice {
				problem.Message = "advice: " + problem.Message
			}
			a.printf("%s", problem.String())
		}
		if valid {
			a.printf("%s is a valid skill", folder.Name)
		}
	}
	if err == nil && !valid {
		return exitCode(exitFailure)
	}
	return err
}
