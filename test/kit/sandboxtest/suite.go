package sandboxtest

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/test/kit/expect"
)

type testCase struct {
	name string
	run  func(*testing.T, Harness)
}

// Suite holds a back end to the contract of package sandbox, on real containers. It skips
// the cases named in cannot, each of which the manual must list as something that the back end lacks.
func Suite(t *testing.T, backend sandbox.Backend, cannot ...string) {
	h := NewHarness(t, backend)
	for _, c := range slices.Concat(scriptCases(), outcomeCases(), callerCases(), fileCases(), confinementCases(), networkCases(), sessionCases(), backgroundCases()) {
		t.Run(c.name, func(t *testing.T) {
			if slices.Contains(cannot, c.name) {
				t.Skip("this back end cannot do that")
			}
			c.run(t, h)
		})
	}
}

func scriptCases() []testCase {
	return []testCase{
		{"arguments and output are exact bytes", func(t *testing.T, h Harness) {
			args := []string{"a b", `"'`, "$(id)", "Проверка", "", "\xff\xfe"}
			job := Bash(`printf '%s|' "$@"; printf 'no newline\xc3' >&2`)
			job.Argv = slices.Concat(job.Argv, []string{"bash"}, args)
			if ran := h.Prints(t, job, strings.Join(args, "|")+"|"); ran.Stderr != "no newline\xc3" {
				t.Errorf("stderr is %q", ran.Stderr)
			}
		}},
		{"the script's surroundings", func(t *testing.T, h Harness) {
			job := sandbox.Job{
				Argv: []string{"bash", "run.sh"}, Dir: "/skills/demo", SkillDir: "/skills/demo",
				Env: []string{"A=1", "A=2=3", "PATH=/usr/bin"}, PathPrefix: []string{"/first"},
				Skill: filetree.FromMap(map[string]string{"run.sh": `set -e
					pwd -P; echo $A $PATH $HOME $TMPDIR $LANG $PYTHONUNBUFFERED; cat
					for dir in . /workspace ~ /tmp /dev/shm; do cp /bin/true $dir/x; $dir/x; done
					grep -E 'Sig(Ign|Blk):\s0+$' -c /proc/self/status; ls /proc/self/fd | xargs`}),
			}
			h.Prints(t, job, "/skills/demo\n2=3 /first:/usr/bin /tmp/home /tmp C.UTF-8 1\n2\n0 1 2 3\n")
		}},
		{"a character is split across writes", func(t *testing.T, h Harness) {
			h.Prints(t, Bash(`printf '\xc3'; sleep 0.1; printf '\xa9'`), "é")
		}},
		{"stdin streams through", func(t *testing.T, h Harness) {
			input := strings.Repeat("0123456789é", 700_000)
			if ran := h.Run(t, sandbox.Job{Argv: []string{"cat"}, Stdin: strings.NewReader(input)}); ran.Stdout != input {
				t.Errorf("%d of %d bytes came back", len(ran.Stdout), len(input))
			}
		}},
		{"endless stdin that is not read", func(t *testing.T, h Harness) {
			job := Bash("head -c 3 | wc -c")
			job.Stdin = Zeros{}
			h.Prints(t, job, "3\n")
		}},
		{"a background child holds stdout", func(t *testing.T, h Harness) {
			h.Prints(t, Bash("setsid sleep 1000 & echo done"), "done\n")
		}},
		{"more CPUs than the host has", func(t *testing.T, h Harness) {
			for _, h.Spec.CPUs = range []float64{1024, 1e12} {
				h.Prints(t, Bash("echo ok"), "ok\n")
			}
		}},
		{"orphans are reaped", func(t *testing.T, h Harness) {
			ran := h.Prints(t, Bash("for i in {1..2000}; do (: &); done; echo ok"), "ok\n")
			if ran.CPUTime <= 0 || ran.PeakMemory <= 0 || ran.Execute <= 0 {
				t.Errorf("usage is missing: %+v", ran.Result)
			}
		}},
	}
}

func outcomeCases() []testCase {
	ends := func(job sandbox.Job, outcome sandbox.Outcome, code int, limits ...sandbox.Limit) func(*testing.T, Harness) {
		return func(t *testing.T, h Harness) {
			ran := h.Run(t, job)
			if ran.Outcome != outcome || ran.ExitCode != code || !slices.Equal(ran.LimitsHit, limits) || ran.ChangesLost {
				t.Errorf("got %+v with stderr %.300q, want %v, %d, %v", ran.Result, ran.Stderr, outcome, code, limits)
			}
			if (ran.StartError != "") != (code == 126 || code == 127) || (ran.Signal == "") != (outcome == sandbox.Exited) {
				t.Errorf("start error %q and signal %q do not fit", ran.StartError, ran.Signal)
			}
		}
	}
	forkForever := Python("import os,time\nwhile True:\n try: os.fork()\n except OSError: time.sleep(0.05)")
	forkForever.Timeout = 3 * time.Second
	return []testCase{
		{"exit 137", ends(Bash("exit 137"), sandbox.Exited, 137)},
		{"killed by itself", ends(Bash("kill -9 $$"), sandbox.Signaled, 137)},
		{"out of memory", ends(Python("x = b'x' * (1 << 30)"), sandbox.OutOfMemory, 137, sandbox.LimitMemory)},
		{"survives a child's lack of memory", ends(Bash("tail /dev/zero; true"), sandbox.Exited, 0, sandbox.LimitMemory)},
		{"no such program", ends(sandbox.Job{Argv: []string{"no-such-program"}}, sandbox.Exited, 127)},
		{"not a program", ends(sandbox.Job{Argv: []string{"/etc/passwd"}}, sandbox.Exited, 126)},
		{"forks without end", ends(forkForever, sandbox.TimedOut, 137, sandbox.LimitPids)},
		{"other runs go on beside one that has used up its pids", func(t *testing.T, h Harness) {
			stdin, end := io.Pipe()
			job := Python("import os,time\ntry:\n while os.fork(): pass\n time.sleep(1000)\nexcept OSError:\n os.write(1, b'full')\n os.read(0, 1)")
			var other Ran
			var err error
			job.Stdin, job.Stdout = stdin, iofunc.Writer(func(p []byte) (int, error) {
				other, err = h.Try(t.Context(), Bash("echo ok | cat"))
				return len(p), end.Close()
			})
			if ran := h.Run(t, job); err != nil || other.Stdout != "ok\n" || !slices.Equal(ran.LimitsHit, []sandbox.Limit{sandbox.LimitPids}) {
				t.Errorf("got %+v, and beside it %+v and %v", ran, other, err)
			}
		}},
		{"fills every disk", ends(Bash(
			`for dir in . /tmp /skills /dev/shm; do cat /dev/zero 2>/dev/null >$dir/full && exit 9; done; rm full; exit 3`),
			sandbox.Exited, 3, sandbox.LimitDisk)},
		{"cleans up after a full disk", ends(Bash("fallocate -l 1G big; rm big"), sandbox.Exited, 0, sandbox.LimitDisk)},
		{"files use up the memory", func(t *testing.T, h Harness) {
			// Killing the script frees nothing here, so the init may be next.
			h.Spec.Memory, h.Spec.Disk = 32<<20, 128<<20
			// The script waits until its line is out, since a dead init passes nothing on.
			job := Bash("echo 0 >/proc/self/oom_score_adj; echo early; read; exec cat /dev/zero >/tmp/full")
			stdin, goOn := io.Pipe()
			var printed string
			job.Stdin, job.Stdout = stdin, iofunc.Writer(func(p []byte) (int, error) {
				printed += string(p)
				return len(p), goOn.Close()
			})
			if ran := h.Run(t, job); ran.Outcome != sandbox.OutOfMemory || printed != "early\n" {
				t.Errorf("got %+v after %q", ran, printed)
			}
		}},
		{"a time-out keeps output and changes", func(t *testing.T, h Harness) {
			job := Python("import signal,time\nsignal.signal(15, signal.SIG_IGN)\nopen('kept','w').close()\nprint('early', end='')\ntime.sleep(1000)")
			job.Timeout = 3 * time.Second
			ran := h.Run(t, job)
			if _, kept := ran.Changed["kept"]; ran.Outcome != sandbox.TimedOut || ran.Stdout != "early" || !kept {
				t.Errorf("got %+v", ran)
			}
		}},
	}
}

func callerCases() []testCase {
	idle := func(t *testing.T, h Harness) {
		expect.Eventually(t, "the container is gone", func() bool {
			stats := h.Pool.Stats()
			return stats.Busy+stats.Removing == 0
		})
	}
	return []testCase{
		{"the caller blocks stdin and stdout", func(t *testing.T, h Harness) {
			job := Bash("touch kept; yes")
			silent, unblockStdin := io.Pipe()
			unblockStdout, unread := io.Pipe()
			defer unblockStdin.Close()
			defer unblockStdout.Close()
			job.Stdin, job.Stdout, job.Timeout = silent, unread, 2*time.Second
			ran := h.Run(t, job)
			if _, kept := ran.Changed["kept"]; ran.Outcome != sandbox.TimedOut || !ran.OutputLost || ran.ChangesLost || !kept {
				t.Errorf("got %+v", ran)
			}
			idle(t, h)
		}},
		{"changes that wait for unread output end at the deadline", func(t *testing.T, h Harness) {
			unblock, unread := io.Pipe()
			defer unblock.Close()
			job := Bash("echo unread; touch a")
			job.Stdout, job.OutputFirst, job.Timeout = unread, true, time.Second
			if ran := h.Run(t, job); !ran.OutputLost || !ran.ChangesLost || len(ran.Changed) > 0 {
				t.Errorf("got %+v", ran)
			}
			idle(t, h)
		}},
		{"the caller goes away", func(t *testing.T, h Harness) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			job := Bash("echo started; sleep 1000")
			job.Stdout = iofunc.Writer(func(p []byte) (int, error) { cancel(); return len(p), nil })
			if _, err := h.Try(ctx, job); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
			idle(t, h)
		}},
		{"the job's own errors come back", func(t *testing.T, h Harness) {
			own := errors.New("the job's own")
			for name, job := range map[string]sandbox.Job{
				"Stdin":   {Stdin: iotest.ErrReader(own)},
				"Stdout":  {Stdout: iofunc.Writer(func([]byte) (int, error) { return 0, own })},
				"Inputs":  {Inputs: func(filetree.Visit) error { return own }},
				"Changed": {Changed: func(filetree.Entry, io.Reader) error { return own }},
			} {
				job.Argv = Bash("cat; echo a | tee a").Argv
				if _, err := h.Try(t.Context(), job); !errors.Is(err, own) {
					t.Errorf("%s: got %v", name, err)
				}
			}
		}},
		{"refusals", func(t *testing.T, h Harness) {
			missing, unlimited, foreign := h, h, h
			missing.Spec.Image, unlimited.Spec.Memory, foreign.Spec.Runtime = "skilld-no-such-image", 0, "no-such-runtime"
			for _, c := range []struct {
				h    Harness
				job  sandbox.Job
				want fault.Reason
			}{
				{missing, Bash(":"), fault.ImageMissing},
				{unlimited, Bash(":"), fault.SandboxUnsupported},
				{foreign, Bash(":"), fault.SandboxUnsupported},
				{h, Bash("\x00"), fault.InvalidArgument},
				{h, Bash(strings.Repeat(" ", 5<<20)), fault.TooLarge},
			} {
				if _, err := c.h.Try(t.Context(), c.job); !errors.Is(err, c.want) {
					t.Errorf("got %v, want %s", err, c.want)
				}
			}
		}},
	}
}
