package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/internal/api/mcpapi"
	"github.com/skilld/skilld/internal/plumbing/version"
	"github.com/skilld/skilld/toolkit"
)

func (a *app) mcpCommand() *cobra.Command {
	options := mcpapi.Options{Version: version.String()}
	command := &cobra.Command{
		Use:   "mcp",
		Short: "Serve the skills to an agent, over MCP on standard input and output",
		Long: `Serve the skills to an agent as Model Context Protocol tools, on standard input
and output. The agent starts this command; it never has the operator's rights.

The working folder is a new workspace that is removed at the end, unless it is:
  --workspace NAME  kept by the daemon, or
  --dir DIR         shared as ` + "`skillctl run --dir`" + ` shares it.`,
		Example: `  claude mcp add skilld -- skillctl mcp --dir .`,
		Args:    takes(0, 0),
		RunE: a.call(func(ctx context.Context, _ []string) error {
			if options.WithGit && options.Dir == "" {
				return usageError{errGitNeedsDir}
			}
			if _, isTerminal := terminal(a.stdin); isTerminal {
				a.noticef("waiting for MCP messages: this command is for an agent to start, see `skillctl mcp --help`")
			}
			return mcpapi.Serve(ctx, a.daemon, options, a.stdin, a.stdout)
		}),
	}
	flags := command.Flags()
	flags.Var(flagOf(&options.Dir, parsePath), "dir", "share `DIR` as the working folder, and write changes back")
	flags.BoolVar(&options.WithGit, "with-git", false,
		"with --dir, let scripts read the git history, but not the credentials in git's settings")
	flags.StringVar(&options.Workspace, "workspace", "", "use the workspace `NAME` as the working folder")
	flags.IntVar(&options.Budget, "budget", 0, fmt.Sprintf(
		"keep the catalog within this many `TOKENS` (default %d, or what the agent shows)", toolkit.DefaultBudget))
	flags.DurationVar(&options.Wait, "wait", 0,
		"after this `TIME`, tell the model that a call is not done and how to go on waiting (default: 200s for known agents)")
	command.MarkFlagsMutuallyExclusive("dir", "workspace")
	_ = command.RegisterFlagCompletionFunc("workspace", a.completeFrom(a.workspaceNames))
	return command
}
