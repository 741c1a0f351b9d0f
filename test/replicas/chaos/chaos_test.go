package chaos

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

var (
	replicaCount = flag.Int("replicas", 2, "how many replicas serve")
	tenantCount  = flag.Int("tenants", 2, "how many tenants call them, each with two callers")
	kills        = flag.Int("kills", 2, "how often a replica is killed")
	backend      = flag.String("backend", "docker", "the replicas' back end")
	seed         = flag.Uint64("seed", 1, "the seed of the calls and of the order of faults")
	historyFile  = flag.String("history", "", "where to write every call, as lines of JSON")
)

const (
	// pausePerTenant keeps the load of all callers together the same, however many there are.
	pausePerTenant = 40 * time.Millisecond
	// The long form has at least this many kills. It also crashes PostgreSQL, and leaves some replicas down.
	longForm = 10
)

func TestReplicasKeepTheirPromisesThroughFaults(t *testing.T) {
	var tenants []string
	for i := range *tenantCount {
		tenants = append(tenants, fmt.Sprint("t", i))
	}
	f := startFleet(t, *replicaCount, *backend, tenants)
	defer report(t, f.history)
	callers, stopLoad := startLoad(f, tenants)
	defer stopLoad()
	for _, inflict := range plan(f) {
		for replica := range f.replicas {
			f.awaitServing(replica)
		}
		inflict()
	}
	for replica := range f.replicas {
		f.awaitServing(replica)
	}
	// A kind of call that never worked would have kept every promise.
	for _, via := range strings.Fields("run session put download install remove export token revoke authenticate gc") {
		expect.Eventually(t, "a successful "+via, func() bool {
			return slices.ContainsFunc(f.history.Operations(), func(op Operation) bool { return op.Via == via && op.Result == Done })
		})
	}
	stopLoad()
	readEverything(f, callers)
	findings := Check(f.history.Operations())
	for _, finding := range findings[:min(len(findings), 30)] {
		t.Errorf("%s: %s", finding.Violation, finding.Detail)
	}
}

func plan(f *fleet) (faults []func()) {
	random := rand.New(rand.NewPCG(*seed, 0))
	for i := range *kills {
		replica := random.IntN(len(f.replicas))
		faults = append(faults, func() { f.kill(replica, i%longForm == longForm-1) })
	}
	faults = append(faults, f.stopBucket, func() { f.cutOff(0) }, func() { f.stopDatabase("restart PostgreSQL", f.postgres.Stop) })
	if *kills >= longForm {
		faults = append(faults, func() { f.stopDatabase("crash PostgreSQL", f.postgres.Crash) })
	}
	random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return faults
}

// startLoad returns a function that waits for the calls in progress, and may be called more than once.
func startLoad(f *fleet, tenants []string) (callers []*caller, stop func()) {
	for _, tenant := range tenants {
		first := f.replicas[0]
		daemontest.Upload(f.t, first.Dial(client.Options{Tenant: tenant}), "append", appendSkill)
		for _, name := range []string{"a", "b"} {
			callers = append(callers, &caller{
				fleet: f, name: tenant + name, tenant: tenant, token: first.Token(tenant),
				random: rand.New(rand.NewPCG(*seed, uint64(len(callers)+1))), reads: map[string]func(int) Operation{},
			})
		}
	}
	var working sync.WaitGroup
	stopping := make(chan struct{})
	for _, c := range callers {
		working.Go(func() { c.work(stopping, time.Duration(len(tenants))*pausePerTenant) })
	}
	for replica := range f.replicas {
		working.Go(func() {
			for {
				select {
				case <-stopping:
					return
				case <-time.After(time.Second):
					f.collect(replica)
				}
			}
		})
	}
	return callers, sync.OnceFunc(func() {
		close(stopping)
		working.Wait()
	})
}

// readEverything ends the history: it collects, and then has every replica read every object and verify the store.
func readEverything(f *fleet, callers []*caller) {
	expect.Eventually(f.t, "every run to be recorded as ended", func() bool {
		open, err := f.replicas[0].Client.Records.ListRecords(f.t.Context(), &v1.ListRecordsRequest{Outcome: "running"})
		return err == nil && len(open.Records) == 0
	})
	reads := []func(int) Operation{f.collect}
	for _, c := range callers {
		reads = slices.AppendSeq(reads, maps.Values(c.reads))
		for _, workspace := range []string{desk, session} {
			reads = append(reads, func(replica int) Operation { return c.list(workspace, replica) })
		}
	}
	for _, read := range append(reads, f.verify) {
		for replica := range f.replicas {
			expect.Eventually(f.t, "an answer", func() bool { return read(replica).Result != Unknown })
		}
	}
}

// report logs how each kind of call fared, and saves the history if asked to.
func report(t *testing.T, history *History) {
	counts := map[string]int{}
	for _, op := range history.Operations() {
		if reason, _, _ := strings.Cut(op.Error, ":"); op.Kind != Fault {
			counts[fmt.Sprintf("%-8s %-12s %-8s %.60s", op.Kind, op.Via, op.Result, reason)]++
		}
	}
	for _, line := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%6d  %s", counts[line], line)
	}
	if *historyFile != "" {
		file, err := os.Create(*historyFile)
		expect.NoError(t, err)
		expect.NoError(t, history.Save(file))
		expect.NoError(t, file.Close())
	}
}
