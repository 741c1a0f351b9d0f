package secret

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/test/kit/databasetest"
)

func set(t *testing.T, store *Store, tenant, name, value string) {
	t.Helper()
	if err := store.Set(t.Context(), tenant, name, []byte(value)); err != nil {
		t.Fatal(err)
	}
}

func TestRunGetsItsTenantsNamedSecretsExactly(t *testing.T) {
	store := open(t, databasetest.Open(t, t.TempDir()), Keys{Current: key(t, "a")})
	set(t, store, "acme", "TOKEN", "first")
	set(t, store, "acme", "TOKEN", "a=b\n\xff")
	set(t, store, "acme", "OTHER", "unasked")
	env, mask, err := store.ForRun("acme", []string{"TOKEN"})
	if err != nil || !slices.Equal(env, []string{"TOKEN=a=b\n\xff"}) || mask.Apply(env[0]) != "TOKEN=***" {
		t.Errorf("got %q, %v", env, err)
	}
	if infos, err := store.List(t.Context(), "acme"); err != nil || len(infos) != 2 || infos[0].Name != "OTHER" {
		t.Errorf("listed %v, %v", infos, err)
	}

	_, _, runErr := store.ForRun("other", []string{"TOKEN"})
	removeErr := store.Remove(t.Context(), "other", "TOKEN")
	infos, err := store.List(t.Context(), "other")
	if !errors.Is(runErr, fault.SecretMissing) || !errors.Is(removeErr, fault.SecretNotFound) || err != nil || len(infos) > 0 {
		t.Errorf("another tenant got %v, %v, %v, %v", runErr, removeErr, infos, err)
	}
}

func TestOldValuesLeaveTheDisk(t *testing.T) {
	dir := t.TempDir()
	store := open(t, databasetest.Open(t, dir), Keys{})
	// The long one spans pages of its own.
	set(t, store, "acme", "LONG", strings.Repeat("replaced-value", 2000))
	set(t, store, "acme", "SHORT", "removed-value")
	set(t, store, "acme", "LONG", "current-value")
	if err := store.Remove(t.Context(), "acme", "SHORT"); err != nil {
		t.Fatal(err)
	}
	for value, want := range map[string]bool{"replaced-value": false, "removed-value": false, "current-value": true} {
		if databasetest.Holds(t, dir, value) != want {
			t.Errorf("%s on disk: %v", value, !want)
		}
	}
}

func TestBadSecretsAreRefusedWithoutBeingQuoted(t *testing.T) {
	store := open(t, databasetest.Open(t, t.TempDir()), Keys{Current: key(t, "a")})
	for _, test := range []struct {
		name, value string
		want        fault.Reason
	}{
		{"TOKEN=hunter2", "x", fault.InvalidArgument},
		{"1ST", "hunter2", fault.InvalidArgument},
		{"", "hunter2", fault.InvalidArgument},
		{"A", "", fault.InvalidArgument},
		{"A", "hunter2\x00", fault.InvalidArgument},
		{"A", strings.Repeat("hunter2", MaxValueBytes), fault.TooLarge},
	} {
		if err := store.Set(t.Context(), "acme", test.name, []byte(test.value)); !errors.Is(err, test.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", test.name, err)
		}
	}
}

func TestEachTenantHasABound(t *testing.T) {
	store := open(t, databasetest.Open(t, t.TempDir()), Keys{Current: key(t, "a")})
	for tenant, count := range map[string]int{"large": maxTenantBytes / MaxValueBytes, "many": maxSecrets} {
		value := map[string]string{"large": strings.Repeat("x", MaxValueBytes), "many": "x"}[tenant]
		for i := range count {
			set(t, store, tenant, fmt.Sprint("S", i), value)
		}
		if err := store.Set(t.Context(), tenant, "MORE", []byte("x")); !errors.Is(err, fault.QuotaExceeded) {
			t.Errorf("%s got %v", tenant, err)
		}
		set(t, store, tenant, "S0", value)
	}
}
