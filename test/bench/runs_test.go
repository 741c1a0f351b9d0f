package bench

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

// pause comes before every single sample, so that no contender finds the
// processor more awake than another does. It outlasts the delay before the pool refills.
const pause = 30 * time.Millisecond

const (
	burstSize       = 50
	sustainedAtOnce = 4
)

// measured holds samples by contender and workload.
type measured map[[2]string]samples

func (m measured) of(contender, workload string) samples { return m[[2]string{contender, workload}] }

// BenchmarkRuns measures one script's run in each way, side by side.
func BenchmarkRuns(b *testing.B) {
	others := baselines(b, newMachine(b))
	var daemons []skilld
	for _, backend := range backends() {
		daemons = append(daemons, startSkilld(b, backend, ""))
	}
	b.Run("warm", func(b *testing.B) { benchmarkWarm(b, others, daemons) })
	b.Run("load", func(b *testing.B) { benchmarkLoad(b, others, daemons) })
	// This comes last, since it fills the pools with containers that nobody wants.
	b.Run("cold", func(b *testing.B) { benchmarkCold(b, named(others, dockerRunName), daemons) })
}

func named(contenders []contender, name string) (found []contender) {
	for _, c := range contenders {
		if c.name == name {
			found = append(found, c)
		}
	}
	return found
}

// oneAtATime takes the contenders in turn, so that a change in the machine's
// speed falls on all alike, and in a new order each round, so that none always
// meets what one other leaves the kernel to do. It leaves out the first rounds.
func oneAtATime(b *testing.B, title string, contenders []contender, rounds int) measured {
	const leadIn = 2
	all := measured{}
	for _, c := range contenders {
		c.peakMiB()
	}
	for _, w := range workloads {
		for round := range sized(leadIn, 0) + w.samples(rounds) {
			for _, turn := range rand.Perm(len(contenders)) {
				c := contenders[turn]
				key := [2]string{c.name, w.name}
				taken := all[key]
				time.Sleep(pause)
				taken.take(b, func() error { return c.try(w) })
				if round >= sized(leadIn, 0) {
					all[key] = taken
				}
				c.settle()
			}
		}
	}
	table := results.table(fmt.Sprintf("%s (p50 / p99 in ms; %d, %d and %d samples)", title, rounds, workloads[1].samples(rounds), workloads[2].samples(rounds)),
		"", "bash", "Python", "pytest", "Daemon's peak")
	for _, c := range contenders {
		table.add(c.name, all.of(c.name, "bash").spread(), all.of(c.name, "Python").spread(), all.of(c.name, "pytest").spread(), showMiB(c.peakMiB()))
	}
	return all
}

func (c contender) settle() {
	if c.daemon != nil {
		c.daemon.settle()
	}
}

// peakMiB returns the daemon's greatest memory since the last call.
func (c contender) peakMiB() float64 {
	if c.daemon == nil {
		return 0
	}
	return c.daemon.peakMiB()
}

func benchmarkWarm(b *testing.B, contenders []contender, daemons []skilld) {
	phases := make([]phaseLog, len(daemons))
	for i, s := range daemons {
		contenders = append(contenders, phases[i].watch(s, ""))
	}
	cli := daemons[0].throughSkillctl()
	contenders = append(contenders, cli)
	warm := oneAtATime(b, "Warm", contenders, sized(*rounds, 1))
	reportPhases("a warm run", daemons, phases)

	bash, python := warm.of(dockerRunName, "bash"), warm.of(dockerRunName, "Python")
	for _, s := range daemons {
		ours := warm.of(s.name(), "bash")
		results.atLeast("Warm bash, "+s.name()+", p50", map[string]float64{"docker": 45, "oci": 60}[s.backend],
			ratio(bash.median(), ours.median()), "×")
		results.atLeast("Warm bash, "+s.name()+", p99", 20, ratio(bash.percentile(99), ours.percentile(99)), "×")
		ours = warm.of(s.name(), "Python")
		results.atLeast("Warm Python, "+s.name(), 15, ratio(python.median(), ours.median()), "×")
		if bare := warm.of(bareName, "Python"); bare != nil {
			results.atMost("Warm Python, "+s.name()+", to the bare process", 1.4, ratio(ours.median(), bare.median()), "×")
		}
	}
	results.atLeast("Warm bash through `skillctl run`", 15, ratio(bash.median(), warm.of(cli.name, "bash").median()), "×")
	if *chartTo != "" {
		must(b, os.WriteFile(*chartTo, []byte(chart(contenders, warm)), 0o644))
	}
}

// benchmarkCold gives each run a memory limit that no run had before, and so an empty pool.
func benchmarkCold(b *testing.B, contenders []contender, daemons []skilld) {
	memory := int64(1 << 30)
	for _, s := range daemons {
		contenders = append(contenders, s.overGRPC(func(request *v1.RunScriptRequest) {
			memory += 1 << 20
			request.Limits = &v1.Limits{MemoryBytes: memory}
		}, wasWarm(false)))
	}
	cold := oneAtATime(b, "Cold: the pool is empty", contenders, sized(*rounds/4, 1))
	for _, s := range daemons {
		results.atLeast("Cold bash, "+s.name(), map[string]float64{"docker": 1.8, "oci": 5}[s.backend],
			ratio(cold.of(dockerRunName, "bash").median(), cold.of(s.name(), "bash").median()), "×")
	}
}

func benchmarkLoad(b *testing.B, contenders []contender, daemons []skilld) {
	contenders = slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return c.serial })
	for _, s := range daemons {
		contenders = append(contenders, s.overGRPC(nil, nil))
	}
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) { benchmarkLoadOf(b, w, contenders, daemons) })
	}
}

func benchmarkLoadOf(b *testing.B, w workload, contenders []contender, daemons []skilld) {
	size := sized(burstSize, 3)
	table := results.table("Load: "+w.name+" (p50 / p99 in ms)", "",
		fmt.Sprintf("A burst of %d, after a quiet time", size),
		fmt.Sprintf("Runs a second, %d at once", sustainedAtOnce), "Each of those", "Daemon's peak")
	rates, medians := map[string]float64{}, map[string]time.Duration{}
	for _, c := range contenders {
		c.restart()
		burst := together(b, c, w, size, func(int) bool { return false })
		rate, taken := sustain(b, c, w)
		rates[c.name], medians[c.name] = rate, burst.median()
		table.add(c.name, burst.spread(), figure(rate), taken.spread(), showMiB(c.peakMiB()))
	}
	if w.name != "bash" {
		return
	}
	for _, s := range daemons {
		results.atLeast("Sustained bash, "+s.name(), map[string]float64{"docker": 1.6, "oci": 15}[s.backend], rates[s.name()]/rates[dockerRunName], "×")
		if s.backend == "oci" {
			results.atLeast("A burst of bash, "+s.name()+", p50", 30, ratio(medians[dockerRunName], medians[s.name()]), "×")
		}
	}
}

// restart makes the pool forget the demand that it has seen.
func (c contender) restart() {
	if c.daemon != nil {
		c.daemon.restart()
		c.daemon.settle()
	}
}

// together has each caller run the workload once, and again for as long as again says so.
func together(b *testing.B, c contender, w workload, callers int, again func(done int) bool) (all samples) {
	var (
		mu      sync.Mutex
		running sync.WaitGroup
		failed  error
	)
	for range callers {
		running.Go(func() {
			for more := true; more; {
				began := time.Now()
				err := c.try(w)
				mu.Lock()
				all, failed = append(all, time.Since(began)), errors.Join(failed, err)
				more = failed == nil && again(len(all))
				mu.Unlock()
			}
		})
	}
	running.Wait()
	must(b, failed)
	c.settle()
	return all
}

// sustain counts nothing of the lead-in, in which the warm containers are used
// up and the removals' backlog fills. Callers tend to end together, so a slow
// contender is counted for longer.
func sustain(b *testing.B, c contender, w workload) (perSecond float64, counted samples) {
	leadIn, window := sized(3*time.Second, 0), sized(5*time.Second, 0)
	leadInRuns, windowRuns := 0, sized(max(16, w.samples(80)), 1)
	if c.daemon != nil {
		leadInRuns = sized(int(c.daemon.containers().GetWarm())+16, 0)
	}
	var first, last int
	var from, to time.Time
	began := time.Now()
	all := together(b, c, w, sustainedAtOnce, func(done int) bool {
		switch now := time.Now(); {
		case now.Sub(began) < leadIn || done < leadInRuns:
		case first == 0:
			first, from = done, now
		case last == 0 && now.Sub(from) >= window && done-first >= windowRuns:
			last, to = done, now
		}
		return last == 0
	})
	return float64(last-first) / to.Sub(from).Seconds(), all[first:last]
}
