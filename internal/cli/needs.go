package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/client"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
)

func (a *app) needsCommand() *cobra.Command {
	request := &skilldv1.ListNeedsRequest{}
	command := &cobra.Command{
		Use:   "needs",
		Short: "List what runs lacked: hosts, secrets, packages, programs and limits",
		Long: `List what runs lacked and would still lack, by skill. An entry comes from a script,
which may be hostile: that it is listed is no reason to grant it.`,
		Example: `  skillctl needs --tenant acme`,
		Args:    cobra.NoArgs,
		RunE: a.call(func(ctx context.Context, _ []string) error {
			needs, err := collect(a.daemon.AllNeeds(ctx, request), 0)
			if err != nil {
				return err
			}
			return a.show(&skilldv1.ListNeedsResponse{Needs: needs}, func() { a.printNeeds(needs) })
		}),
	}
	command.Flags().StringVar(&request.Skill, "skill", "", "only the skill `NAME`")
	command.AddCommand(a.grantNeedCommand(), &cobra.Command{
		Use:     "dismiss ID",
		Short:   "Forget an entry, until a run lacks it again",
		Example: `  skillctl needs dismiss "$(skillctl needs --json | jq -r '.needs[0].id')"`,
		Args:    takes(1, 1),
		RunE: a.call(func(ctx context.Context, args []string) error {
			response, err := a.daemon.Team.DismissNeed(ctx, &skilldv1.DismissNeedRequest{Id: args[0]})
			if err != nil {
				return err
			}
			return a.show(response, func() { a.printf("dismissed %s", args[0]) })
		}),
	})
	return command
}

func (a *app) printNeeds(needs []*skilldv1.NeedEntry) {
	rows := newTable("ID", "TENANT", "SKILL", "KIND", "NAME", "RUNS", "REMEDY")
	for _, need := range needs {
		skill, remedy := need.GetSkill(), "skillctl needs grant"
		if need.GetOwnCode() {
			skill += " (own code)"
		}
		if need.GetGrant() == "" {
			remedy = need.GetAdvice()
		}
		rows.add(need.GetId(), need.GetTenant(), skill, need.GetKind(), need.GetName(), need.GetCount(), remedy)
	}
	a.printTable(rows, "no run lacks anything")
}

func (a *app) grantNeedCommand() *cobra.Command {
	var yes bool
	command := &cobra.Command{
		Use:   "grant ID",
		Short: "Show the grant that meets an entry, and ask whether to add it",
		Long: `Show the grant that meets an entry, and ask whether to add it. It is for the one
version that lacked it. One ID always stands for the same grant.`,
		Example: `  skillctl needs grant "$(skillctl needs --json | jq -r '.needs[0].id')"`,
		Args:    takes(1, 1),
		RunE:    a.call(func(ctx context.Context, args []string) error { return a.grantNeed(ctx, args[0], yes) }),
	}
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return command
}

func (a *app) grantNeed(ctx context.Context, id string, yes bool) error {
	if id == "" || a.json && !yes {
		return usagef("give an entry's ID, and with --json also --yes: `skillctl needs --json` shows each grant")
	}
	listed, err := a.daemon.Team.ListNeeds(ctx, &skilldv1.ListNeedsRequest{Id: id})
	if err != nil {
		return err
	}
	if len(listed.GetNeeds()) != 1 {
		return errors.New("the daemon did not answer with one entry")
	}
	need := listed.GetNeeds()[0]
	if need.GetGrant() == "" {
		return fmt.Errorf("there is nothing to grant for the %s %s: %s",
			need.GetKind(), need.GetName(), need.GetAdvice())
	}
	if !a.json {
		a.printField("Skill", need.GetSkill())
		a.printField("Lacked", fmt.Sprintf("%s %s, in %s, the last of them %s",
			need.GetKind(), need.GetName(), describe.Count(int(need.GetCount()), "run"), need.GetRunId()))
		a.printField("Note", need.GetAdvice())
		a.printGrant(need.GetTenant(), need.GetGrant(), need.GetEffects())
	}
	if !yes {
		if err := a.confirm(ctx, "a script asked for this, and may be hostile: grant it?"); err != nil {
			return err
		}
	}
	// The text that was shown is what is sent, so nothing that happened since can change the grant.
	options := a.options
	options.Tenant = need.GetTenant()
	forTenant, err := client.Dial(options)
	if err != nil {
		return err
	}
	defer forTenant.Close()
	response, err := forTenant.Team.CreateGrant(ctx, &skilldv1.CreateGrantRequest{Settings: need.GetGrant()})
	if err != nil {
		return err
	}
	return a.show(response, func() { a.printf("added %s", response.GetGrant().GetId()) })
}
