package bench

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
)

// BenchmarkLoop measures what an agent does: calls in one session, each as soon as the last is answered.
func BenchmarkLoop(b *testing.B) {
	b.Setenv("XDG_CACHE_HOME", b.TempDir())
	host := newMachine(b)
	var daemons []skilld
	for _, backend := range backends() {
		daemons = append(daemons, startSkilld(b, backend, ""))
	}
	b.Run("python", func(b *testing.B) { benchmarkPythonLoop(b, host, daemons) })
	b.Run("folder", func(b *testing.B) { benchmarkFolderLoop(b, host, daemons) })
	b.Run("document", func(b *testing.B) { benchmarkDocument(b, host, daemons) })
	b.Run("idle", benchmarkIdleSession)
}

// backToBack has the ways take turns, in a new order each round, at a series of calls with no pause.
// It leaves out the first round, and each series' first call.
func backToBack(b *testing.B, rounds, series int, ways map[string]func() error) map[string]samples {
	all, names := map[string]samples{}, slices.Sorted(maps.Keys(ways))
	for round := range 1 + rounds {
		for _, turn := range rand.Perm(len(names)) {
			var taken samples
			for range 1 + series {
				taken.take(b, ways[names[turn]])
			}
			if round > 0 {
				all[names[turn]] = append(all[names[turn]], taken[1:]...)
			}
			time.Sleep(pause)
		}
	}
	return all
}

func reportLoop(title string, all map[string]samples) {
	table, names := results.table(title, "", "p50 / p99 in ms"), slices.Sorted(maps.Keys(all))
	slices.SortFunc(names, func(a, b string) int { return int(all[a].median() - all[b].median()) })
	for _, name := range names {
		table.add(name, all[name].spread())
	}
}

func benchmarkPythonLoop(b *testing.B, host machine, daemons []skilld) {
	peers := libraryPeers(b, host)
	contenders := slices.DeleteFunc(baselines(b, host), func(c contender) bool { return c.name == dockerRunName })
	phases := make([]phaseLog, len(daemons))
	for i, s := range daemons {
		contenders = append(contenders, phases[i].watch(s, "loop"))
	}
	ways := map[string]func() error{}
	for _, c := range slices.Concat(contenders, peers) {
		ways[c.name] = func() error { return c.try(workloads[1]) }
	}
	all := backToBack(b, sized(10, 1), sized(10, 1), ways)
	reportLoop("Trivial Python, back to back; skilld in a session, over gRPC", all)
	reportPhases("a command", daemons, phases)
	for _, s := range daemons {
		ours, floor, target := all[s.name()].median(), shellName, 1.1
		if s.backend == "oci" {
			floor, target = bareName, 1.2
		}
		results.atMost("Python in a session, "+s.name()+", to: "+floor, target, ratio(ours, all[floor].median()), "×")
		for _, peer := range peers {
			results.atLeast("Python in a session, "+s.name()+", beside "+peer.name, 1, ratio(all[peer.name].median(), ours), "×")
		}
	}
}

// unlogged keeps an agent's log of its calls out of the report.
type unlogged struct{ *testing.B }

func (unlogged) Logf(string, ...any) {}

// benchmarkFolderLoop has each call replace one file of the user's folder, and looks that it arrived.
func benchmarkFolderLoop(b *testing.B, host machine, daemons []skilld) {
	changing := func(dir string, bash func(code string) error) func() error {
		return func() error {
			mark := fmt.Sprint("call-", runsSoFar.Add(1))
			if err := bash("echo " + mark + " >out.txt"); err != nil {
				return err
			}
			if got, err := os.ReadFile(filepath.Join(dir, "out.txt")); string(got) != mark+"\n" {
				return fmt.Errorf("the folder has %q, want %q: %w", got, mark, err)
			}
			return nil
		}
	}
	const dockerExec = "`docker exec`, with the folder mounted"
	ways := map[string]func() error{dockerExec: changing(host.workspace(), func(code string) error {
		_, err := docker("exec", host.container, "bash", "-c", code)
		return err
	})}
	counts := sized([]int{10, 20_000}, []int{10, 200})
	name := func(s skilld, count int) string { return fmt.Sprintf("%s, %d files", s.name(), count) }
	firstCalls := results.table("A session's first call through `--dir`", "", "ms")
	for _, s := range daemons {
		for _, count := range counts {
			dir := projectOf(b, count)
			agent := s.Agent(unlogged{b}, "--dir", dir)
			ways[name(s, count)] = changing(dir, func(code string) error {
				agent.Bash(code, "Exit code 0")
				return nil
			})
			var first samples
			first.take(b, ways[name(s, count)])
			firstCalls.add(name(s, count), millis(first[0]))
		}
	}
	all := backToBack(b, sized(10, 1), sized(10, 1), ways)
	reportLoop("Calls back to back through `skillctl mcp --dir`, each changing a file", all)
	for _, s := range daemons {
		small, large := all[name(s, counts[0])].median(), all[name(s, counts[1])].median()
		results.atLeast("A call through `--dir`, "+s.name()+", beside `docker exec`", 5, ratio(all[dockerExec].median(), small), "×")
		results.atMost("The same on 20,000 files, to 10", 2, ratio(large, small), "×")
	}
}

func projectOf(b *testing.B, files int) string {
	contents := map[string]string{}
	for i := range files {
		contents[fmt.Sprintf("d%d/f%d.txt", i/50, i)] = strings.Repeat(fmt.Sprintf("%09d\n", i), 100)
	}
	dir := filepath.Join(b.TempDir(), "project")
	must(b, os.CopyFS(dir, folderOf(contents)))
	flush(b, dir)
	return dir
}

// benchmarkIdleSession has the pool put a session away, and times its next command beside a cold start.
func benchmarkIdleSession(b *testing.B) {
	const fill = `for i in $(seq 100); do head -c 100000 /dev/urandom >$i; head -c 100000 /dev/urandom >/tmp/$i; done`
	table := results.table("Bringing back an idle session of 20 MB in 200 files (p50 in ms)",
		"", "With a warm container", "With none", "A cold start")
	for _, backend := range backends() {
		s := startSkilld(b, backend, "pool: {idle: 300ms}")
		daemontest.Upload(b, s.Client, "idle", map[string]string{"fill.sh": fill, "look.sh": `test -s 100 -a -s /tmp/100`})
		run := func(request *v1.RunScriptRequest, session string, memory int64) func() error {
			return func() error {
				request.Session, request.Limits = session, &v1.Limits{MemoryBytes: memory}
				result, err := runScript(b.Context(), s.Client, request)
				if err == nil {
					err = wasWarm(memory == 0)(result)
				}
				return err
			}
		}
		must(b, run(daemontest.Script("idle", "fill.sh"), "idle", 0)())
		var warm, unpooled, cold samples
		for round := range int64(sized(10, 1)) {
			// No container waits with a memory limit that no run had before.
			memory := 1<<30 + (2*round+1)<<20
			s.awaitPutAway()
			warm.take(b, run(daemontest.Script("idle", "look.sh"), "idle", 0))
			s.awaitPutAway()
			unpooled.take(b, run(daemontest.Script("idle", "look.sh"), "idle", memory))
			s.awaitPutAway()
			cold.take(b, run(daemontest.Script("hello", "hello.sh"), "", memory+1<<20))
		}
		table.add(s.name(), millis(warm.median()), millis(unpooled.median()), millis(cold.median()))
		results.atMost("Bringing back an idle session, "+s.name()+", to a cold start", 2, ratio(warm.median(), cold.median()), "×")
		s.Stop()
	}
}
