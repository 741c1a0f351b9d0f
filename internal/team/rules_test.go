package team

import (
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/egress/guard"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/internal/store/tenancy"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestRulesTakeUpAnotherHandlesChangesAndLeaveOutWhatDoesNotFit(t *testing.T) {
	ctx, folder := t.Context(), databasetest.Open(t, t.TempDir())
	second, err := folder.NewHandle()
	expect.NoError(t, err)
	defer second.Close()
	file := &config.Config{Policy: policy.New(policy.Ceiling{}, policy.Limits{}, policy.NewTenant("halfway"))}
	rules, err := OpenRules(ctx, tenancy.New(folder), file, func(*policy.Policy) {})
	expect.NoError(t, err)

	other := tenancy.New(second)
	for name, settings := range map[string]string{"acme": "{queue: 3}", "newer": "{unknown_key: 1}"} {
		expect.NoError(t, other.PutTenant(ctx, tenancy.Tenant{Name: name, State: tenancy.Active, Settings: settings}))
	}
	expect.NoError(t, other.AddGrant(ctx, tenancy.NewGrant("acme", "{source: github.com/acme/skills, secrets: [A]}")))
	expect.NoError(t, other.AddGrant(ctx, tenancy.NewGrant("acme", "{secrets: [B]}")))
	// A crash leaves a removal so.
	expect.NoError(t, other.Revoke(ctx, "halfway"))

	expect.NoError(t, rules.Refresh(ctx))
	if acme, err := rules.Policy().Tenant("acme"); err != nil || acme.Queue != 3 || len(acme.Grants) != 1 {
		t.Errorf("the tenant is %+v, error %v", acme, err)
	}
	for _, name := range []string{"newer", "halfway"} {
		_, err := rules.Policy().Tenant(name)
		expect.Refused(t, err, fault.TenantNotFound)
	}
	expect.Contains(t, strings.Join(rules.Warnings(), "\n"), "unknown_key", "has not finished", "source and digest")
}

// A script chooses a lacked host's name. Whatever it is, an offer allows that one public name and no more.
func FuzzAnOfferedHostIsOnlyItself(f *testing.F) {
	for _, seed := range []string{
		"api.example", "*.example.com", "10.0.0.7", "0x7f.1", "DB.example", "db.example", "db.example.",
		`a.example:443"], secrets: ["KEY`, "tcp://a.example", "a.example\nopen: true", "localhost",
	} {
		f.Add(seed, uint16(0))
	}
	hosts := guard.Hosts{}
	expect.NoError(f, hosts.Add("db.example", "10.0.0.7"))
	f.Fuzz(func(t *testing.T, name string, port uint16) {
		keys, advice := propose(runs.Lack{Kind: runs.Host, Name: name, Value: int64(port)}, hosts, policy.PackagesAhead)
		if keys == "" {
			if advice == "" || name == "api.example" {
				t.Errorf("%q gets no offer, and the advice %q", name, advice)
			}
			return
		}
		grant, err := config.ParseGrant("", "{source: github.com/acme/skills, "+keys+"}")
		if err != nil || len(grant.Network) != 1 || grant.Open || len(grant.Secrets) > 0 || hosts.Has(name) {
			t.Fatalf("%q gets %s, error %v", name, keys, err)
		}
		if rule := grant.Network[0]; !rule.InFull() || !rule.Covers(name) || rule.Protocol() == policy.TCP {
			t.Errorf("%q gets the rule %s", name, rule)
		}
	})
}
