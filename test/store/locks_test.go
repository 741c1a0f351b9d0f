package store

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestClaimNamesItsHolderUntilThatLeaves(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		first, second := a.folder.Leases, b.folder.Leases
		expect.NoError(t, first.Advertise(t.Context(), "first:7443"))
		_, _, err := first.Claim(t.Context(), "session")
		expect.NoError(t, err)
		id, release, err := second.Claim(t.Context(), "session")
		if holder, _, _ := second.Replica(id); release != nil || holder.Address != "first:7443" {
			t.Errorf("the holder is %+v, %v", holder, err)
		}
		expect.NoError(t, a.folder.Close())
		await(t, first.Membership().Done())
		if id, release, err = second.Claim(t.Context(), "session"); release == nil || id != second.Owner {
			t.Errorf("the holder is %s, %v", id, err)
		}
	})
}

func TestSlotsAndAmountsAreSharedByAllHandles(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		const slots = 3
		var inside atomic.Int32
		race(a, b, 12, func(h *handle, _ int) error {
			release, err := h.folder.Leases.Share(t.Context(), "runs", slots, database.AnyWaiters)
			if err != nil {
				return err
			}
			defer release()
			defer inside.Add(-1)
			if inside.Add(1) > slots {
				return errors.New("too many have a slot")
			}
			time.Sleep(10 * time.Millisecond)
			return nil
		})
		var reserved atomic.Int32
		race(a, b, 12, func(h *handle, _ int) error {
			ok, err := h.folder.Leases.New("bytes").Reserve(10, 55)
			if ok {
				reserved.Add(10)
			}
			return err
		})
		if reserved.Load() != 50 {
			t.Errorf("%d of 55 were reserved", reserved.Load())
		}
	})
}
