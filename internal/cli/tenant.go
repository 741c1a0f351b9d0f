package cli

import (
	"context"

	"github.com/spf13/cobra"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

func (a *app) tenantCommand() *cobra.Command {
	create := &cobra.Command{
		Use:     "create NAME",
		Aliases: []string{"add"},
		Short:   "Make a tenant",
		Long:    "Make a tenant. It takes the keys that a tenant has in the configuration, whose ceilings bound it.",
		Example: `  skillctl tenant create acme --review --sessions
  skillctl tenant create lab --set ceiling.memory=2GiB --set 'install.sources=[github.com/lab/*]'`,
		Args: takes(1, 1),
	}
	adopt := create.Flags().Bool("adopt", false, "take over the tokens and data of a tenant that has left the file")
	create.RunE = tenantSettings(create).call(a, func(ctx context.Context, args []string, text string) error {
		request := &skilldv1.CreateTenantRequest{Name: args[0], Settings: text, Adopt: *adopt}
		response, err := a.daemon.Team.CreateTenant(ctx, request)
		if err != nil {
			return err
		}
		return a.show(response, func() {
			a.printf("created tenant %s: %s", args[0], response.GetTenant().GetSettings())
		})
	})

	set := &cobra.Command{
		Use:   "set NAME",
		Short: "Change some of a tenant's settings",
		Example: `  skillctl tenant set acme --keep --storage 50GiB
  skillctl tenant set acme --set rate=null`,
		Args: takes(1, 1),
	}
	set.RunE = tenantSettings(set).call(a, func(ctx context.Context, args []string, text string) error {
		response, err := a.daemon.Team.UpdateTenant(ctx, &skilldv1.UpdateTenantRequest{Name: args[0], Settings: text})
		if err != nil {
			return err
		}
		return a.show(response, func() { a.printf("tenant %s has %s", args[0], response.GetTenant().GetSettings()) })
	})

	list := &cobra.Command{
		Use:     "list",
		Short:   "List the tenants",
		Example: `  skillctl tenant list`,
		Args:    takes(0, 0),
		RunE:    a.call(a.listTenants),
	}
	return parent("tenant", "Make, change, list and remove tenants", create, set, list, a.removeTenantCommand())
}

func tenantSettings(command *cobra.Command) *settings {
	s := newSettings(command)
	s.toggle(command, "review", "have installs wait for the operator's approval", "install.review")
	s.toggle(command, "sessions", "allow sessions", "sessions")
	s.toggle(command, "keep", "keep runs' arguments and the end of their output", "keep.arguments", "keep.output")
	s.value(command, "packages", "packages", "when packages may be installed: the `MODE` none, ahead or live")
	s.value(command, "storage", "storage", "store at most this `SIZE`")
	s.value(command, "concurrency", "concurrency", "run at most `N` scripts at once")
	return s
}

func (a *app) listTenants(ctx context.Context, _ []string) error {
	tenants, err := collect(a.daemon.AllTenants(ctx), 0)
	if err != nil {
		return err
	}
	return a.show(&skilldv1.ListTenantsResponse{Tenants: tenants}, func() {
		rows := newTable("NAME", "FROM", "SETTINGS", "PROBLEM")
		for _, tenant := range tenants {
			from := "configuration"
			if tenant.GetStored() {
				from = "store"
			}
			rows.add(tenant.GetName(), from, tenant.GetSettings(), tenant.GetProblem())
		}
		a.printTable(rows.withoutEmpty("PROBLEM"), "there are no tenants")
	})
}

func (a *app) removeTenantCommand() *cobra.Command {
	var yes bool
	command := &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a tenant, and delete all that it has",
		Long: `End a tenant's calls and sessions, and delete its tokens, secrets, grants, skills
and files. Its audit records stay, for the operator alone. On a terminal it asks first.`,
		Example: `  skillctl tenant remove acme`,
		Args:    takes(1, 1),
		RunE: a.call(func(ctx context.Context, args []string) error {
			if _, isTerminal := terminal(a.stdin); isTerminal && !yes {
				question := "delete tenant " + args[0] + " with its tokens, secrets, skills and files?"
				if err := a.confirm(ctx, question); err != nil {
					return err
				}
			}
			response, err := a.daemon.Team.RemoveTenant(ctx, &skilldv1.RemoveTenantRequest{Name: args[0]})
			if err != nil {
				return err
			}
			return a.show(response, func() { a.printf("removed tenant %s", args[0]) })
		}),
	}
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return command
}
