package sandbox

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

func specOf(image string) Spec {
	return Spec{Environment: Environment{Image: image}, Size: Size{Disk: 1 << 20}}
}

func tryJob(ctx context.Context, pool *Pool, spec Spec, job Job) (Result, error) {
	reserved, err := pool.Take(ctx, spec, "")
	if err != nil {
		return Result{}, err
	}
	job.Argv, job.Timeout = []string{"true"}, time.Minute
	return reserved.Run(ctx, job)
}

// burst runs jobs back to back, and returns how many were warm.
func burst(t *testing.T, pool *Pool, spec Spec, runs int) (warm int) {
	t.Helper()
	for range runs {
		result, err := tryJob(t.Context(), pool, spec, Job{})
		if err != nil {
			t.Fatal(err)
		}
		if result.Warm {
			warm++
		}
	}
	return warm
}

func pause(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestPoolFollowsDemand(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, pool *Pool, _ *fakeBackend) {
		spec := specOf("a")
		pool.Keep(spec, 2)
		var warm []int
		for range 5 {
			pause(10 * time.Second)
			warm = append(warm, burst(t, pool, spec, 8))
		}
		if warm[0] == 8 || warm[4] != 8 {
			t.Errorf("warm runs in each burst of 8: %v", warm)
		}
		for range 20 {
			pause(time.Minute)
			burst(t, pool, spec, 1)
		}
		if pause(time.Second); pool.Stats().Warm != 2 {
			t.Errorf("with little demand: %+v", pool.Stats())
		}
	})
}

func TestRemoteContainersAllStartAtOnce(t *testing.T) {
	withPool(t, PoolOptions{Remote: true}, func(t *testing.T, pool *Pool, _ *fakeBackend) {
		pool.Keep(specOf("a"), 500)
		if pause(0); pool.Stats().Starting != 500 {
			t.Errorf("got %+v", pool.Stats())
		}
	})
}

func TestPoolIsBoundedAndEmptiesWhenIdle(t *testing.T) {
	withPool(t, PoolOptions{MaxWarm: 3}, func(t *testing.T, pool *Pool, _ *fakeBackend) {
		for _, image := range []string{"a", "b", "c", "d"} {
			burst(t, pool, specOf(image), 20)
		}
		if pause(time.Second); pool.Stats().Warm != 3 || burst(t, pool, specOf("d"), 1) != 1 {
			t.Errorf("the latest spec should have the room: %+v", pool.Stats())
		}
		if pause(11 * time.Minute); pool.Stats().Warm != 0 {
			t.Errorf("when idle: %+v", pool.Stats())
		}
	})
}

func TestPoolBacksOffAndRecovers(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, pool *Pool, backend *fakeBackend) {
		backend.locked(func() { backend.err = fault.New(fault.EngineUnavailable, "away") })
		pool.Keep(specOf("a"), 4)
		pause(time.Minute)
		if stats := pool.Stats(); !errors.Is(stats.Err, fault.EngineUnavailable) || stats.StartFailures > 20 {
			t.Errorf("while away: %+v", stats)
		}
		backend.locked(func() { backend.err = nil })
		if pause(2 * maxBackoff); pool.Stats().Warm != 4 || pool.Stats().Err != nil {
			t.Errorf("afterwards: %+v", pool.Stats())
		}
	})
}

func TestStartsWaitForABacklogOfRemovals(t *testing.T) {
	withPool(t, PoolOptions{MaxWarm: 1}, func(t *testing.T, pool *Pool, backend *fakeBackend) {
		backend.removals = make(chan struct{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var err error
		for err == nil {
			_, err = tryJob(ctx, pool, specOf("a"), Job{})
		}
		if stats := pool.Stats(); !errors.Is(err, context.DeadlineExceeded) || stats.Removing > maxBacklog+maxRemovals+2 {
			t.Errorf("%v with %+v", err, stats)
		}
		close(backend.removals)
		burst(t, pool, specOf("a"), 1)
	})
}

func TestContainerThatDiesAfterTakeIsReplaced(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, pool *Pool, _ *fakeBackend) {
		reserved, err := pool.Take(t.Context(), specOf("a"), "")
		if err != nil {
			t.Fatal(err)
		}
		_ = reserved.conn.container.Close()
		synctest.Wait()
		starts := 0
		job := Job{Argv: []string{"true"}, Timeout: time.Minute, BeforeStart: func() { starts++ }}
		if _, err := reserved.Run(t.Context(), job); err != nil {
			t.Error(err)
		}
		if _, err := reserved.Run(t.Context(), job); err == nil || starts != 1 {
			t.Errorf("a second Run returned %v, after %d starts", err, starts)
		}
	})
}

func TestPreparedContainersAreBoundedAndExpire(t *testing.T) {
	withPool(t, PoolOptions{MaxPrepared: 2, MaxPreparedBytes: 100_000}, func(t *testing.T, pool *Pool, _ *fakeBackend) {
		var released atomic.Int32
		prepare := func(key string, size, want int) {
			t.Helper()
			pool.Prepare(specOf("a"), key, filetree.FromMap(map[string]string{"f": string(make([]byte, size))}), func() { released.Add(1) })
			if pause(time.Second); pool.Stats().Prepared != want {
				t.Errorf("after %q: %+v", key, pool.Stats())
			}
		}
		prepare("first", 1, 1)
		prepare("second", 40_000, 2)
		prepare("past the count", 40_000, 2)
		prepare("too large", 200_000, 2)
		prepare("past the bytes", 90_000, 1)
		if pause(5 * time.Minute); pool.Stats().Prepared != 0 || released.Load() != 5 {
			t.Errorf("%+v after %d releases", pool.Stats(), released.Load())
		}

		pool.Prepare(specOf("a"), "under way", filetree.FromMap(map[string]string{"f": ""}), func() {})
		if reserved, err := pool.Take(t.Context(), specOf("a"), "under way"); err != nil || len(reserved.conn.workspace.held) != 1 {
			t.Errorf("Take did not wait for the preparation: %v", err)
		}
	})
}

func TestRefillsLeaveTheProcessorToARunInProgress(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, pool *Pool, _ *fakeBackend) {
		spec := specOf("a")
		pool.Keep(spec, 4)
		pause(time.Minute)
		take := func() *Reservation {
			reserved, err := pool.Take(t.Context(), spec, "")
			if err != nil {
				t.Fatal(err)
			}
			return reserved
		}
		expect := func(when string, after time.Duration, want int) {
			t.Helper()
			pause(after)
			if stats := pool.Stats(); stats.Warm+stats.Starting != want {
				t.Errorf("%s: %+v, want %d warm or starting", when, stats, want)
			}
		}
		short := take()
		expect("during a run", maxRefillDelay/2, 3)
		short.Release()
		expect("while its answer is sent", replyDelay/2, 3)
		expect("once it has ended", replyDelay, 4)
		pause(time.Minute)

		defer take().Release()
		expect("during a long run", 2*maxRefillDelay, 4)
		defer take().Release()
		expect("when runs overlap for long", replyDelay, 4)
	})
}

func TestARunThatWaitedHasTheNextContainerStartBesideIt(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, pool *Pool, _ *fakeBackend) {
		reserved, err := pool.Take(t.Context(), specOf("a"), "")
		if err != nil {
			t.Fatal(err)
		}
		defer reserved.Release()
		pause(replyDelay)
		if stats := pool.Stats(); stats.Warm+stats.Starting != 1 {
			t.Errorf("%+v, want one warm or starting", stats)
		}
	})
}

func TestPoolGrowsOnlyWhenARunFindsNone(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, pool *Pool, _ *fakeBackend) {
		spec := specOf("a")
		pool.Keep(spec, 2)
		pause(time.Second)
		for round, step := range []struct{ runs, want int }{{1, 2}, {2, 2}, {3, 3}, {3, 3}, {4, 4}} {
			burst(t, pool, spec, step.runs)
			if pause(time.Second); pool.Stats().Warm != step.want {
				t.Errorf("after round %d: %+v, want %d warm", round, pool.Stats(), step.want)
			}
		}
		if pause(time.Hour); pool.Stats().Warm != 2 {
			t.Errorf("once idle: %+v", pool.Stats())
		}
	})
}

func TestWarmRunsTakeNoRoomFromOtherSpecs(t *testing.T) {
	withPool(t, PoolOptions{MaxWarm: 3}, func(t *testing.T, pool *Pool, _ *fakeBackend) {
		pool.Keep(specOf("a"), 2)
		burst(t, pool, specOf("b"), 1)
		pause(time.Second)
		burst(t, pool, specOf("a"), 2)
		if pause(time.Second); burst(t, pool, specOf("b"), 1) != 1 {
			t.Errorf("the other spec lost its container: %+v", pool.Stats())
		}
	})
}

func TestUsedContainerExitsWhileItsRemovalIsStuck(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, pool *Pool, backend *fakeBackend) {
		backend.removals = make(chan struct{})
		defer close(backend.removals)
		inits := make(chan *protocol.Mux, 2*maxRemovals)
		backend.script = func(mux *protocol.Mux) {
			inits <- mux
			say(mux, &protocol.Exit{}, &protocol.Collected{}, &protocol.Done{})
		}
		burst(t, pool, specOf("a"), cap(inits))
		pause(2 * replyDelay)
		for range cap(inits) {
			if (<-inits).Err() == nil {
				t.Error("an init still has its stream, and so its memory")
			}
		}
	})
}

func TestDiscardOutwaitsARemovalAndARefill(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, pool *Pool, backend *fakeBackend) {
		backend.removals = make(chan struct{})
		time.AfterFunc(time.Second, func() { close(backend.removals) })
		spec := specOf("a")
		burst(t, pool, spec, 1)
		if pause(2 * replyDelay); pool.Stats().Starting != 1 || pool.Stats().Removing != 1 {
			t.Fatalf("nothing is under way: %+v", pool.Stats())
		}
		if err := pool.Discard(t.Context(), spec.Environment); err != nil {
			t.Error(err)
		}
	})
}
