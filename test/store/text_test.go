package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/internal/store/tenancy"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestPathsOfAnyLengthAndLetterKeepTheirOrder(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		// Random text, since PostgreSQL compresses what it indexes.
		var deep string
		for len(deep) < filetree.MaxPathBytes {
			deep += strings.Repeat("/", min(len(deep), 1)) + rand.Text() + rand.Text() + rand.Text()
		}
		deep = deep[:filetree.MaxPathBytes-1]
		content := files{deep + "1": "", deep + "2": "", "B": "", "a": "", "_": "", "é": "", `\x41`: "", "A": "", "\U0010FF00": "", "\U0010FF80": "", "\U0010FFFF": ""}
		expect.NoError(t, a.put("w", roomy, content))
		expect.NoError(t, a.put("w", roomy, files{deep + "1": "replaced"}))
		_, err := a.workspaces.RemoveFiles(t.Context(), tenant, "w", []string{deep + "2", `\x41`})
		expect.NoError(t, err)

		want := maps.Clone(content)
		want[deep+"1"] = "replaced"
		delete(want, deep+"2")
		delete(want, `\x41`)
		got, err := b.workspaces.Get(t.Context(), tenant, "w", "")
		expect.NoError(t, err)
		defer got.Release()
		same := func(x, y filetree.Entry) bool { return x.Path == y.Path && x.Hash == y.Hash }
		if !slices.EqualFunc(got.Tree.Manifest, filetree.FromMap(want).Manifest, same) {
			t.Errorf("the other handle has %.20v", got.Tree.Manifest)
		}
	})
}

func TestNamesAreListedByTheirBytes(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		want := []string{"B", "_c", "a"}
		for _, name := range want {
			expect.NoError(t, a.secrets.Set(t.Context(), tenant, name, []byte("x")))
		}
		var got []string
		infos, err := b.secrets.List(t.Context(), tenant)
		for _, info := range infos {
			got = append(got, info.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestTextHoldsAnyBytes(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		// The last is what the first is stored as in PostgreSQL.
		for _, id := range []string{"r\x00", "r", "r\x00\x00", "r\U0010FF00"} {
			run, earlier, err := a.runs.Begin(t.Context(), runs.Attempt{Record: audit.Record{Tenant: tenant, RequestID: id}})
			if earlier != nil || err != nil {
				t.Fatalf("%q is taken for %+v, %v", id, earlier, err)
			}
			run.Start()
			expect.NoError(t, run.Finish(audit.Record{Skill: id, Detail: "\x00\xff"}, nil))
			found, _, err := b.log.List(t.Context(), audit.Filter{Tenant: tenant, Skill: id}, 0, "")
			if len(found) != 1 || found[0].RequestID != id || found[0].Detail != "\x00?" {
				t.Errorf("%q came back as %+v, %v", id, found, err)
			}
		}
		_, err := b.tokens.Revoke(t.Context(), tenant, "\xff\x00")
		expect.Refused(t, err, fault.TokenNotFound)
	})
}

// The queries here have no other test that runs on both databases.
func TestNeedsTranscriptsAndTenantsAreKept(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		ctx := t.Context()
		run, _, err := a.runs.Begin(ctx, runs.Attempt{Record: withRequestID})
		expect.NoError(t, err)
		run.Start()
		run.Details = &runs.Details{Lacks: []runs.Lack{{Kind: runs.Host, Name: "example.com"}}, Transcript: &runs.Transcript{Stdout: "\x00"}}
		expect.NoError(t, run.Finish(audit.Record{Skill: "s", Digest: "sha256:ab", RefusedHosts: []string{"example.com"}}, []byte{}))
		if _, details, err := b.runs.Get(ctx, audit.Filter{Tenant: tenant}, run.ID); err != nil || details.Transcript.Stdout != "\x00" {
			t.Errorf("the run has %+v, %v", details, err)
		}
		needs, err := b.runs.Needs(ctx, audit.AllTenants, "")
		if len(needs) != 1 {
			t.Fatalf("the needs are %+v, %v", needs, err)
		}
		_, err = b.runs.DismissNeed(ctx, tenant, needs[0].ID)
		expect.NoError(t, errors.Join(err, a.log.Add(audit.Record{Tenant: tenant, Kind: audit.KindInstall, Digest: "sha256:ac"})))
		if other, err := b.log.OtherInstalled(ctx, tenant, "sha256:a", "sha256:ab"); other != "sha256:ac" {
			t.Errorf("the other version is %q, %v", other, err)
		}

		tenants, grant := tenancy.New(a.folder), tenancy.NewGrant(tenant, "{}")
		expect.NoError(t, errors.Join(tenants.PutTenant(ctx, tenancy.Tenant{Name: tenant, State: tenancy.Active}), tenants.AddGrant(ctx, grant)))
		_, err = tenants.RemoveGrant(ctx, "", grant.ID)
		expect.NoError(t, errors.Join(err, tenants.AddGrant(ctx, grant), a.put("w", roomy, files{"file": "x"})))
		if held, err := tenants.Holdings(tenant); fmt.Sprint(held) != "[grants workspaces]" {
			t.Errorf("the tenant holds %q, %v", held, err)
		}
		expect.NoError(t, errors.Join(tenants.Revoke(ctx, tenant), b.runs.RemoveTenant(ctx, tenant), b.workspaces.RemoveTenant(ctx, tenant)))
		if all, err := tenancy.New(b.folder).Read(ctx); all.Revision != 5 || len(all.Grants) > 0 || all.Tenants[tenant].State != tenancy.Removing {
			t.Errorf("what is left is %+v, %v", all, err)
		}
		expect.NoError(t, errors.Join(a.runs.Prune(ctx), a.log.Prune(ctx)))
	})
}
