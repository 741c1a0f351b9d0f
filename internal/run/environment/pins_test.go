package environment

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/database"
)

func TestATenantsPinsAreBounded(t *testing.T) {
	folder, err := database.Open(t.Context(), database.Options{Dir: t.TempDir()})
	must(t, err)
	defer folder.Close()
	open := func() *Manager {
		m, err := New(t.Context(), Options{Records: folder.Records})
		must(t, err)
		return m
	}
	m, removed := open(), ""
	pin := func(tenant, skill string, count int) error {
		request := &Request{Tenant: tenant, Skill: skill, Digest: filetree.HashOf([]byte(skill))}
		return m.Pin(t.Context(), request, slices.Repeat([]string{"a==1"}, count), func(skill string) bool { return skill != removed })
	}
	const full = maxTenantPins / maxListedPackages
	for i := range full {
		must(t, pin("loud", fmt.Sprint(i), maxListedPackages))
	}
	if err := pin("loud", "more", 1); !errors.Is(err, fault.TooLarge) {
		t.Errorf("a pin past the limit gave %v", err)
	}
	must(t, pin("quiet", "0", 1))
	removed = "0"
	must(t, pin("loud", "more", 1))
	must(t, pin("loud", "more", 0))

	kept := open().pins
	if len(kept) != full || kept[pinKey{"loud", "0"}].packages != nil || kept[pinKey{"quiet", "0"}].packages == nil {
		t.Errorf("%d skills have pins after a restart, want %d, without the removed one", len(kept), full)
	}
}
