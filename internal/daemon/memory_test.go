package daemon

import (
	"slices"
	"testing"
	"testing/synctest"
)

func TestMemoryIsReturnedOnceAfterEachBusyTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mebibytes := []uint64{0, 50, 50, 0, 0, 2, 0, 7, 0, 0}
		var returnedAt []int
		var total uint64
		interval, done := -1, make(chan struct{})
		returnMemoryAtRest(done, func() uint64 {
			if interval++; interval == len(mebibytes)-1 {
				close(done)
			}
			total += mebibytes[interval] << 20
			return total
		}, func() { returnedAt = append(returnedAt, interval) })
		if !slices.Equal(returnedAt, []int{3, 8}) {
			t.Errorf("returned in the intervals %v, want 3 and 8", returnedAt)
		}
	})
}
