package bench

import (
	"fmt"
	"testing"
	"time"
)

// BenchmarkUpkeep shows what the refill and the removal that one run leaves due
// cost the next, which lasts long enough to meet them.
func BenchmarkUpkeep(b *testing.B) {
	brief, long := workloads[0], workloads[2]
	count := sized(15, 1)
	table := results.table(fmt.Sprintf("pytest, while a refill and a removal are due (p50 in ms, %d samples)", count), "", "`pool.min`", "At rest", "Straight after another run")
	for _, backend := range backends() {
		for _, size := range []int{2, 4} {
			s := startSkilld(b, backend, fmt.Sprintf("pool: {min: %d}", size))
			c := s.overGRPC(nil, wasWarm(true))
			var atRest, following samples
			for range count {
				s.untilWarm(size)
				atRest.take(b, func() error { return c.try(long) })
				s.untilWarm(size)
				must(b, c.try(brief))
				following.take(b, func() error { return c.try(long) })
			}
			table.add(s.name(), fmt.Sprint(size), millis(atRest.median()), millis(following.median()))
			results.atMost(fmt.Sprintf("A run beside due upkeep, to one at rest, %s, pool of %d", s.name(), size), 1.1, ratio(following.median(), atRest.median()), "×")
			s.stop()
		}
	}
}

func (d *daemon) untilWarm(count int) {
	d.until("the pool is full", func() bool { return int(d.containers().GetWarm()) >= count })
	d.settle()
	time.Sleep(pause)
}
