package bench

import (
	"fmt"
	"testing"
)

// BenchmarkUpkeep shows what the refill and the removal that one run leaves due
// cost the next, which lasts long enough to meet them.
func BenchmarkUpkeep(b *testing.B) {
	brief, long := workloads[0], workloads[2]
	count := sized(15, 1)
	table := results.table(fmt.Sprintf("pytest, while a refill and a removal are due (p50 in ms, %d samples)", count), "", "Pool", "At rest", "Straight after another run")
	for _, backend := range backends() {
		for _, pool := range []struct{ name, config string }{{"the default pool", ""}, {"a pool held to 2", "pool: {min: 2, max: 2}"}} {
			s := startSkilld(b, backend, pool.config)
			c := s.overGRPC(nil, wasWarm(true))
			var atRest, following samples
			for range count {
				s.settle()
				atRest.take(b, func() error { return c.try(long) })
				s.settle()
				must(b, c.try(brief))
				following.take(b, func() error { return c.try(long) })
			}
			table.add(s.name(), pool.name, millis(atRest.median()), millis(following.median()))
			results.atMost(fmt.Sprintf("A run while upkeep is due, to one at rest, %s, %s", s.name(), pool.name), 1.1, ratio(following.median(), atRest.median()), "×")
			s.stop()
		}
	}
}
