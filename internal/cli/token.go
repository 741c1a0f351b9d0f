package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

func (a *app) tokenCommand() *cobra.Command {
	list := &cobra.Command{
		Use:     "list",
		Short:   "List tokens, without their values",
		Example: `  skillctl token list --tenant acme`,
		Args:    takes(0, 0),
		RunE:    a.call(a.listTokens),
	}
	revoke := &cobra.Command{
		Use:     "revoke ID",
		Short:   "Revoke a token at once, ending its calls in progress",
		Example: `  skillctl token revoke "$(skillctl token list --json | jq -r '.tokens[0].id')"`,
		Args:    takes(1, 1),
		RunE: a.call(func(ctx context.Context, args []string) error {
			response, err := a.daemon.Admin.RevokeToken(ctx, &skilldv1.RevokeTokenRequest{Id: args[0]})
			if err != nil {
				return err
			}
			return a.show(response, func() { a.printf("revoked the token") })
		}),
	}
	return parent("token", "Create, list and revoke tenants' tokens", a.createTokenCommand(), list, revoke)
}

func (a *app) createTokenCommand() *cobra.Command {
	request := &skilldv1.CreateTokenRequest{}
	command := &cobra.Command{
		Use:   "create --tenant NAME",
		Short: "Make a token for a tenant, or for one of its users",
		Long:  `Make a token for a tenant. Standard output gets the token alone, this once.`,
		Example: `  export SKILLD_TOKEN=$(skillctl token create --tenant acme)
  skillctl token create --tenant acme --label ci --scope read,run --expires 30d
  skillctl token create --tenant acme --user ada@acme.example`,
		Args: takes(0, 0),
		RunE: a.call(func(ctx context.Context, _ []string) error {
			response, err := a.daemon.Admin.CreateToken(ctx, request)
			if err != nil {
				return err
			}
			return a.show(response, func() {
				info := response.GetInfo()
				a.printf("%s", response.GetToken())
				a.noticef("token %s of %s has the scopes %s and expires %s; it is not shown again",
					info.GetId(), holder(info.GetTenant(), info.GetUser()), strings.Join(info.GetScopes(), ","),
					formatTime(info.GetExpireTime()))
			})
		}),
	}
	flags := command.Flags()
	flags.StringVar(&request.Label, "label", "", "a note, in `TEXT`, on who holds it")
	flags.StringSliceVar(&request.Scopes, "scope", nil,
		"`SCOPES` of read, run, install and admin (default read,run,install; for a user, read,run)")
	userField(command, &request.User, "confine it to the sessions, workspaces and records of the user `NAME`")
	flags.Var(flagOf(&request.Lifetime, parseDuration), "expires", "expire after this `TIME` (default 90d)")
	return command
}

// holder says whose a token or a call is.
func holder(tenant, user string) string {
	if user == "" {
		return "tenant " + tenant
	}
	return "user " + user + " of tenant " + tenant
}

func (a *app) listTokens(ctx context.Context, _ []string) error {
	response, err := a.daemon.Admin.ListTokens(ctx, &skilldv1.ListTokensRequest{})
	if err != nil {
		return err
	}
	return a.show(response, func() {
		rows := newTable("ID", "TENANT", "SCOPES", "EXPIRES", "USER", "LABEL")
		for _, token := range response.GetTokens() {
			rows.add(token.GetId(), token.GetTenant(), strings.Join(token.GetScopes(), ","),
				formatTime(token.GetExpireTime()), token.GetUser(), token.GetLabel())
		}
		a.printTable(rows.withoutEmpty("USER"), "there are no tokens")
	})
}
