package cli

import (
	"context"

	"github.com/spf13/cobra"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

func (a *app) consoleCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "console",
		Short: "Print a link that signs a browser in to the console, once",
		Long: `Print a link that signs a browser in to the console, once. Whoever opens it has your rights,
so keep it as secret as a token. The operator's link is for all tenants, even with --tenant.`,
		Example: `  skillctl console
  xdg-open "$(skillctl console)"`,
		Args: takes(0, 0),
		RunE: a.call(func(ctx context.Context, _ []string) error {
			response, err := a.daemon.Admin.CreateConsoleLink(ctx, &skilldv1.CreateConsoleLinkRequest{})
			if err != nil {
				return err
			}
			return a.show(response, func() {
				a.printf("%s", response.GetUrl())
				a.noticef("the link works once, until %s, and gives all your rights", formatTime(response.GetExpireTime()))
			})
		}),
	}
}
