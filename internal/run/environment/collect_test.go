package environment

import (
	"testing"
	"time"

	"github.com/skilld/skilld/internal/filetree"
)

func TestTenantWithManyEnvironmentsEvictsItsOwn(t *testing.T) {
	m := &Manager{entries: map[filetree.Hash]*entry{}}
	for i, tenant := range []string{"quiet", "loud", "loud", "loud", "loud", "loud"} {
		key := filetree.HashOf([]byte{byte(i)})
		m.entries[key] = &entry{key: key, tenant: tenant, bytes: 10, used: time.Unix(int64(i), 0)}
	}
	victims := m.evict(30, nil)
	if len(victims) != 3 {
		t.Fatalf("%d were evicted, want 3", len(victims))
	}
	for i, victim := range victims {
		if victim.tenant != "loud" || victim.used.Unix() != int64(i+1) {
			t.Errorf("victim %d is %s's, used at %d", i, victim.tenant, victim.used.Unix())
		}
	}
}
