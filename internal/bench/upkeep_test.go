package bench

import (
	"fmt"
	"runtime"
	"testing"
	"time"
)

// BenchmarkUpkeep shows what the refill and the removal that one run leaves due
// cost the next, which lasts long enough to meet them.
func BenchmarkUpkeep(b *testing.B) {
	pytest := workloads[2]
	count := sized(15, 1)
	table := results.table(fmt.Sprintf("pytest, while a refill and a removal are due (p50 in ms, %d samples)", count), "", "Pool", "At rest", "Straight after another run")
	for _, backend := range backends() {
		for _, pool := range []struct{ name, config string }{{"a pool that has grown", ""}, {"a pool held to 2", "pool: {min: 2, max: 2}"}} {
			s := startSkilld(b, backend, pool.config)
			c := s.overGRPC(nil, wasWarm(true))
			for range 2 { // the pool grows, if it may
				must(b, c.try(workloads[0]))
				must(b, c.try(workloads[0]))
				s.settle()
			}
			var atRest, following samples
			for range count {
				s.settle()
				stayAwake()
				atRest.take(b, func() error { return c.try(pytest) })
				s.settle()
				must(b, c.try(pytest))
				following.take(b, func() error { return c.try(pytest) })
			}
			table.add(s.name(), pool.name, millis(atRest.median()), millis(following.median()))
			results.atMost(fmt.Sprintf("A run while upkeep is due, to one at rest, %s, %s", s.name(), pool.name), 1.1, ratio(following.median(), atRest.median()), "×")
			s.stop()
		}
	}
}

// stayAwake leaves the processor as a run before would.
func stayAwake() {
	for began := time.Now(); time.Since(began) < pause; {
		runtime.Gosched()
	}
}
