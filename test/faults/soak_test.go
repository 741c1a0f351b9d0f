package faults

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

var (
	soakRuns    = flag.Int("runs", 48, "how many runs the soak makes")
	soakTenants = flag.Int("tenants", 3, "how many tenants make them")
)

const (
	soakCallers = 8
	// maxWrong ends a soak that has shown enough.
	maxWrong = 20
)

func TestSoak(t *testing.T) {
	d, tenants := startForSoak(t)
	random := rand.New(rand.NewPCG(*seed, 1))
	var mix []kind
	for _, k := range kinds() {
		mix = append(mix, slices.Repeat([]kind{k}, k.share)...)
	}
	var table strings.Builder
	columns := tabwriter.NewWriter(&table, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(columns, "runs\twrong\truns/s\tresident MiB\theap goal MiB\tgoroutines\tdescriptors\tcontainers\t")
	defer func() {
		_ = columns.Flush()
		t.Logf("%s, %d tenants, %d callers at once; measured at rest:\n%s", d.backend, len(tenants), soakCallers, &table)
	}()

	// The first leg fills the caches, and the others are compared with it.
	legs, done, wrong := min(5, max(2, *soakRuns/100)), 0, 0
	var first footprint
	for leg := 1; leg <= legs && wrong < maxWrong; leg++ {
		// Each leg begins with one run of each kind, however short it is.
		plan := kinds()
		for done+len(plan) < *soakRuns*leg/legs {
			plan = append(plan, mix[random.IntN(len(mix))])
		}
		began := time.Now()
		wrong += runAll(t, plan, func(i int) job {
			return job{tenant: tenants[random.IntN(len(tenants))], mark: fmt.Sprintf("run-%d-%x", done+i, random.Uint32())}
		})
		done += len(plan)
		rate := float64(len(plan)) / time.Since(began).Seconds()
		now := d.footprintAtRest()
		fmt.Fprintf(columns, "%d\t%d\t%.1f\t%.0f\t%.0f\t%.0f\t%.0f\t%d\t\n",
			done, wrong, rate, now.resident/mebibyte, now.heapGoal/mebibyte, now.goroutines, now.descriptors, now.containers)
		if leg == 1 {
			first = now
		}
		now.checkFlatSince(t, first)
	}

	for _, owner := range tenants {
		files, err := readWorkspace(t.Context(), owner.Client, "desk")
		if want := fmt.Sprintln(owner.tallied.Load()); files["count"] != want {
			t.Errorf("%s's workspace counts %q runs, want %q; error %v", owner.name, files["count"], want, err)
		}
		count := eval("touch /tmp/count; wc -l </tmp/count")
		count.Session, count.Env = "lasting", map[string]string{"MARK": "last"}
		daemontest.Prints(t, owner.Client, count, fmt.Sprintf("%s\nlast\n%d\n", owner.name, owner.commands.Load()))
	}
	checkNoneIsRunning(t, d)
	d.verify()
	d.stopsCleanly()
}

// runAll returns how many runs went wrong.
func runAll(t *testing.T, plan []kind, newJob func(i int) job) int {
	var (
		callers sync.WaitGroup
		wrong   atomic.Int64
	)
	free := make(chan struct{}, soakCallers)
	for i, k := range plan {
		if free <- struct{}{}; wrong.Load() >= maxWrong {
			break
		}
		j := newJob(i)
		callers.Go(func() {
			defer func() { <-free }()
			ctx, cancel := context.WithTimeout(t.Context(), expect.Timeout)
			defer cancel()
			j.ctx = ctx
			if err := k.run(j); err != nil {
				wrong.Add(1)
				t.Errorf("%s of %s (%s): %v", j.mark, j.name, k.name, err)
			}
		})
	}
	callers.Wait()
	return int(wrong.Load())
}

func startForSoak(t *testing.T) (*daemon, []*tenant) {
	d := newDaemon(t, *backend, daemontest.MetricsConfig)
	// With a short idle time the pool is back at its minimum when it is measured.
	d.Config += fmt.Sprintf("pool: {min: %d, idle: 3s}\ndefaults: {memory: 256MiB}\nlog: {level: warn}\ntenants:\n", restingContainers)
	tenants := make([]*tenant, *soakTenants)
	for i := range tenants {
		tenants[i] = &tenant{name: fmt.Sprint("tenant-", i)}
	}
	top, rules := d.Config, map[string]string{}
	configure := func() string {
		text := top
		for _, owner := range tenants {
			text += fmt.Sprintf("  %s: {sessions: true, session_limits: {background: %d}, %s}\n", owner.name, soakCallers, rules[owner.name])
		}
		return text
	}
	d.Config = configure()
	d.Start()
	for i, owner := range tenants {
		owner.Client = d.Dial(client.Options{Token: d.Token(owner.name)})
		expect.NoError(t, upload(t.Context(), owner.Client, "eval", soakSkill(owner.name)))
		locked := daemontest.Upload(t, owner.Client, "locked", soakSkill(owner.name))
		rules[owner.name] = fmt.Sprintf("grants: [{digest: %q, secrets: [KEY], env: [MARK]}]", locked.Digest)
		secret := &v1.SetSecretRequest{Name: "KEY", Value: []byte("not a real key")}
		_, err := d.Dial(client.Options{Tenant: owner.name}).Admin.SetSecret(t.Context(), secret)
		expect.NoError(t, err)
		desk := tree{"owner": owner.name + "\n", "count": "0\n"}
		if i%4 == 0 {
			// One this large gets its next container prepared.
			desk["large"] = noise(i, mebibyte)
		}
		_, err = owner.PutWorkspaceFiles(t.Context(), "desk", desk.stream())
		expect.NoError(t, err)
	}
	d.Reconfigure(configure())
	expect.Eventually(t, "the grants apply", func() bool {
		policy, err := tenants[0].Skills.ExplainPolicy(t.Context(), &v1.ExplainPolicyRequest{Skill: "locked"})
		expect.NoError(t, err)
		return !policy.GetSharedWorkspaceAllowed()
	})
	return d, tenants
}
