package bench

import (
	"fmt"
	"slices"
	"testing"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/sandboxtest"
)

// BenchmarkPods measures a run in a pod beside kubectl's ways. It needs `make bench-cluster`.
func BenchmarkPods(b *testing.B) {
	n := sandboxtest.NewNamespace(b, "privileged")
	pod := []string{"--image=" + sandboxtest.Image, "--image-pull-policy=Never", "--restart=Never", "--command"}
	n.Kubectl(slices.Concat([]string{"run", "reused"}, pod, []string{"--", "sleep", "infinity"})...)
	n.Kubectl("wait", "pod/reused", "--for=condition=Ready", "--timeout=5m")
	// kubectl has no files to send, so it passes the script as an argument.
	kubectl := func(name string, verb func() []string) contender {
		return contender{name: name, run: func(w workload, args []string) (string, error) {
			argv := []string{"--", w.interpreter, "-c", helloScripts[w.script]}
			if w.interpreter == "bash" {
				argv = append(argv, w.script)
			}
			return output(n.Command(slices.Concat(verb(), argv, args)...))
		}}
	}
	s, memory := startSkilld(b, "kubernetes", n.Config()+"pool: {min: 1, max: 1}"), int64(1<<30)
	warm, cold := s.overGRPC(nil, wasWarm(true)), s.overGRPC(func(request *v1.RunScriptRequest) {
		memory += 1 << 20 // a size that no run had before has no warm pod
		request.Limits = &v1.Limits{MemoryBytes: memory}
	}, wasWarm(false))
	warm.name, cold.name = warm.name+", warm", cold.name+", cold"
	contenders := []contender{
		kubectl("`kubectl run --rm`", func() []string {
			return append([]string{"run", fmt.Sprint("run-", runsSoFar.Load()), "--rm", "--attach", "--quiet"}, pod...)
		}),
		kubectl("`kubectl exec` into a reused pod", func() []string { return []string{"exec", "reused"} }),
		warm, cold,
	}

	count, taken := sized(max(*rounds/5, 1), 1), measured{}
	for range count {
		for _, w := range workloads[:2] {
			for _, c := range contenders {
				s.settle()
				key := [2]string{c.name, w.name}
				so := taken[key]
				so.take(b, func() error { return c.try(w) })
				taken[key] = so
			}
		}
	}
	table := results.table(fmt.Sprintf("In pods, on one node (p50 / p99 in ms; %d samples)", count),
		"", "bash", "Python", "bash, to `kubectl run`", "bash, to `kubectl exec`")
	for _, c := range contenders {
		bash := taken.of(c.name, "bash")
		to := func(baseline contender) string {
			return figure(ratio(bash.median(), taken.of(baseline.name, "bash").median())) + "×"
		}
		table.add(c.name, bash.spread(), taken.of(c.name, "Python").spread(), to(contenders[0]), to(contenders[1]))
	}
}
