package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

func (a *app) grantCommand() *cobra.Command {
	list := &cobra.Command{
		Use:     "list",
		Short:   "List the grants, stored and in the file",
		Example: `  skillctl grant list --tenant acme`,
		Args:    takes(0, 0),
		RunE:    a.call(a.listGrants),
	}
	remove := &cobra.Command{
		Use:     "remove ID",
		Short:   "Remove a stored grant; runs in progress keep it",
		Example: `  skillctl grant remove "$(skillctl grant list --json | jq -r '.grants[0].id')"`,
		Args:    takes(1, 1),
		RunE: a.call(func(ctx context.Context, args []string) error {
			response, err := a.daemon.Team.RemoveGrant(ctx, &skilldv1.RemoveGrantRequest{Id: args[0]})
			if err != nil {
				return err
			}
			return a.show(response, func() { a.printf("removed %s", args[0]) })
		}),
	}
	return parent("grant", "Give skills hosts, secrets, packages and limits", a.addGrantCommand(), list, remove)
}

func (a *app) addGrantCommand() *cobra.Command {
	request := &skilldv1.CreateGrantRequest{}
	command := &cobra.Command{
		Use:     "add [SKILL]",
		Aliases: []string{"create"},
		Short:   "Give a grant to a skill's present version, or to a source",
		Long: `Give a grant to a skill's present version, or with --source to all that comes from
there. It takes the keys that a grant has in the configuration, whose ceilings bound it.`,
		Example: `  skillctl grant add weather --tenant acme --network api.weather.example:443
  skillctl grant add --source github.com/acme/skills --credential GITHUB_TOKEN=api.github.com:443
  skillctl grant add pdf --set defaults.memory=4GiB --dry-run`,
		Args:              takes(0, 1),
		ValidArgsFunction: a.complete(a.skillNames),
	}
	s := newSettings(command)
	s.value(command, "source", "source", "for the skills from this `SOURCE`")
	s.value(command, "digest", "digest", "for the version whose `DIGEST` begins so")
	s.list(command, "network", "network", "allow `HOST:PORT`")
	s.list(command, "secret", "secrets", "put the value of the secret `NAME` inside the run")
	s.list(command, "python", "packages.python", "install the Python `PACKAGE`")
	s.list(command, "npm", "packages.npm", "install the npm `PACKAGE`")
	s.toggle(command, "open", "open its hosts and credentials to the model's own code", "open")
	flags := command.Flags()
	flags.Func("credential", "allow a host, and send it a secret that the run never holds: `NAME=HOST:PORT`", s.bind)
	flags.BoolVar(&request.DryRun, "dry-run", false, "only show what it would allow")
	command.RunE = s.call(a, func(ctx context.Context, args []string, text string) error {
		// An unset variable must not widen an open grant to the whole tenant.
		if slices.Contains(args, "") {
			return usagef("the skill's name is empty")
		}
		request.Skill, request.Settings = strings.Join(args, ""), text
		response, err := a.daemon.Team.CreateGrant(ctx, request)
		if err != nil {
			return err
		}
		return a.show(response, func() {
			grant := response.GetGrant()
			a.printGrant(grant.GetTenant(), grant.GetSettings(), response.GetEffects())
			if !request.DryRun {
				a.printf("added %s", grant.GetId())
			}
		})
	})
	return command
}

// bind adds a credential, and its host to the network.
func (s *settings) bind(text string) error {
	name, host, _ := strings.Cut(text, "=")
	if name == "" || !strings.Contains(host, ":") {
		return errors.New("write a secret's name and a host, like API_TOKEN=api.example.com:443")
	}
	s.add("credentials", &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{
		scalar("secret"), scalar(name), scalar("hosts"), {Kind: yaml.SequenceNode, Content: []*yaml.Node{scalar(host)}},
	}})
	if !slices.ContainsFunc(s.at("network").Content, func(rule *yaml.Node) bool { return rule.Value == host }) {
		s.add("network", scalar(host))
	}
	return nil
}

func (a *app) printGrant(tenant, settings string, effects []*skilldv1.PolicyValue) {
	a.printField("Tenant", tenant)
	a.printField("Grant", settings)
	a.printTable(policyTable(effects), "it changes nothing for a run")
}

func (a *app) listGrants(ctx context.Context, _ []string) error {
	grants, err := collect(a.daemon.AllGrants(ctx), 0)
	if err != nil {
		return err
	}
	return a.show(&skilldv1.ListGrantsResponse{Grants: grants}, func() {
		rows := newTable("ID", "TENANT", "GRANT", "PROBLEM")
		for _, grant := range grants {
			rows.add(cmp.Or(grant.GetId(), grant.GetPlace()), grant.GetTenant(), grant.GetSettings(), grant.GetProblem())
		}
		a.printTable(rows.withoutEmpty("PROBLEM"), "there are no grants")
	})
}
