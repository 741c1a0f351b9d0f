package environment

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

func TestATenantsPinsAreBoundedAcrossReplicas(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) { testPinsAreBounded(t, "") })
	t.Run("postgres", func(t *testing.T) { testPinsAreBounded(t, postgrestest.NewDatabase(t)) })
}

func testPinsAreBounded(t *testing.T, url string) {
	folder := databasetest.OpenWith(t, database.Options{Dir: t.TempDir(), Database: url})
	// The two take turns.
	replicas := []*Manager{{options: Options{Records: folder.Records}}, {options: Options{Records: folder.Records}}}
	request := func(tenant, skill string) *Request {
		slices.Reverse(replicas)
		return &Request{Tenant: tenant, Skill: skill, Digest: filetree.HashOf([]byte(skill))}
	}
	removed := ""
	pin := func(tenant, skill string, count int) error {
		has := func(skill string) bool { return skill != removed }
		return replicas[0].Pin(t.Context(), request(tenant, skill), slices.Repeat([]string{"a==1"}, count), has)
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

	for of, want := range map[[2]string]int{
		{"loud", "0"}: 0, {"loud", "1"}: maxListedPackages, {"loud", "more"}: 0, {"quiet", "0"}: 1,
	} {
		if kept, err := replicas[0].pinsOf(request(of[0], of[1])); len(kept) != want || err != nil {
			t.Errorf("%s has %d pins, want %d: %v", of, len(kept), want, err)
		}
	}
}
