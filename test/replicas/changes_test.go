package replicas

import (
	"testing"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestChangesReachEveryReplica(t *testing.T) {
	t.Parallel()
	a, b := startPair(t, "")
	ctx := t.Context()
	createTenant := func(t *testing.T, name, settings string) {
		_, err := a.Client.Team.CreateTenant(ctx, &v1.CreateTenantRequest{Name: name, Settings: settings})
		expect.NoError(t, err)
	}

	t.Run("an install", func(t *testing.T) {
		watch, err := b.Client.Skills.WatchSkills(ctx, &v1.WatchSkillsRequest{})
		expect.NoError(t, err)
		_, err = watch.Recv()
		expect.NoError(t, err)
		host := connect(t, b, protocols["an MCP session"], "")
		search := &v1.SearchRequest{Query: "zebra"}
		_, err = b.Client.Skills.Search(ctx, search)
		expect.NoError(t, err)

		daemontest.Upload(t, a.Client, "zebra", nil)
		_, err = watch.Recv()
		expect.NoError(t, err)
		<-host.changed
		if found, err := b.Client.Skills.Search(ctx, search); len(found.GetResults()) != 1 {
			t.Errorf("found %v, %v", found, err)
		}
	})

	t.Run("a grant and its secret", func(t *testing.T) {
		daemontest.Upload(t, a.Client, "keyed", map[string]string{"scripts/size.sh": `echo "${#KEY}"`})
		run := daemontest.Script("keyed", "scripts/size.sh")
		daemontest.Prints(t, b.Client, run, "0\n")
		granted, err := a.Client.Team.CreateGrant(ctx, &v1.CreateGrantRequest{Skill: "keyed", Settings: "secrets: [KEY]"})
		expect.NoError(t, err)
		for value, size := range map[string]string{"first-value": "11\n", "the-second-value": "16\n"} {
			_, err = a.Client.Admin.SetSecret(ctx, &v1.SetSecretRequest{Name: "KEY", Value: []byte(value)})
			expect.NoError(t, err)
			daemontest.Prints(t, b.Client, run, size)
		}
		_, err = a.Client.Team.RemoveGrant(ctx, &v1.RemoveGrantRequest{Id: granted.Grant.Id})
		expect.NoError(t, err)
		daemontest.Prints(t, b.Client, run, "0\n")
	})

	t.Run("a revocation", func(t *testing.T) {
		created, err := a.Client.Admin.CreateToken(ctx, &v1.CreateTokenRequest{})
		expect.NoError(t, err)
		caller := b.Dial(client.Options{Token: created.Token})
		daemontest.Prints(t, a.Client, command("revoked", "true"), "")
		own, forwarded := hold(t, caller, "", ""), hold(t, caller, "revoked", "")
		_, err = a.Client.Admin.RevokeToken(ctx, &v1.RevokeTokenRequest{Id: created.Info.Id})
		expect.NoError(t, err)
		_, err = caller.Skills.ListSkills(ctx, &v1.ListSkillsRequest{})
		for _, err := range []error{err, own.wait(), forwarded.wait()} {
			expect.Refused(t, err, fault.Unauthenticated, "revoked")
		}
	})

	t.Run("a cancellation", func(t *testing.T) {
		createTenant(t, "busy", "own_code: true")
		onA, onB := a.Dial(client.Options{Tenant: "busy"}), b.Dial(client.Options{Tenant: "busy"})
		running := hold(t, onB, "", "")
		live := records(t, onA, &v1.ListRecordsRequest{Live: true})
		if len(live) != 1 {
			t.Fatalf("the live runs are %v", live)
		}
		_, err := onA.Records.CancelRun(ctx, &v1.CancelRunRequest{RunId: live[0].Id})
		expect.NoError(t, err)
		expect.Refused(t, running.wait(), fault.Cancelled)
	})

	t.Run("a tenant's removal", func(t *testing.T) {
		const settings = "{own_code: true, sessions: true}"
		createTenant(t, "gone", settings)
		// It has no token, whose revocation would end its calls anyway.
		caller := b.Dial(client.Options{Tenant: "gone"})
		daemontest.Prints(t, caller, command("left", sleeper+"echo old > /dev/shm/mark; echo old > file"), "")
		running := hold(t, caller, "", "")
		_, err := a.Client.Team.RemoveTenant(ctx, &v1.RemoveTenantRequest{Name: "gone"})
		expect.NoError(t, err)
		expect.Refused(t, running.wait(), fault.Unauthenticated, "removed")
		createTenant(t, "gone", settings)
		daemontest.Prints(t, caller, command("left", "ls /dev/shm; ls"), "")
	})

	t.Run("a tenant's concurrency", func(t *testing.T) {
		createTenant(t, "narrow", "{own_code: true, concurrency: 1, queue: 1}")
		onA, onB := a.Dial(client.Options{Tenant: "narrow"}), b.Dial(client.Options{Tenant: "narrow"})
		first := hold(t, onA, "", "")
		second := send(t, onB, "", "")
		expect.Eventually(t, "the second run to wait", func() bool {
			return len(records(t, onA, &v1.ListRecordsRequest{Live: true})) == 2
		})
		// Another tenant's run goes all the way meanwhile, so the second has had the time to start.
		daemontest.Prints(t, b.Client, command("", "true"), "")
		select {
		case <-second.started:
			t.Fatal("two ran at once")
		default:
		}
		first.finish(t)
		second.awaitStart(t)
		second.finish(t)

		createTenant(t, "strict", "{own_code: true, concurrency: 1, queue: 0}")
		only := hold(t, a.Dial(client.Options{Tenant: "strict"}), "", "")
		_, err := b.Dial(client.Options{Tenant: "strict"}).Skills.RunScript(ctx, command("", "true"))
		expect.Refused(t, err, fault.QueueFull)
		only.finish(t)
	})
}
