package sandboxtest

import (
	"testing"

	"github.com/skilld/skilld/test/kit/expect"
)

// These look at the container from inside, and touch nothing beyond it.
func confinementCases() []testCase {
	return []testCase{
		{"no privileges", func(t *testing.T, h Harness) {
			h.Prints(t, Bash(`id -u; id -G; grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f2 | xargs; ulimit -Hc; ls /sys/class/net`),
				"65532\n65532\n0000000000000000 0000000000000000 0000000000000000 0000000000000000 0000000000000000 1 2\n0\nlo\n")
		}},
		{"the CPU limit is in force", func(t *testing.T, h Harness) {
			h.Spec.CPUs = 0.5
			h.Prints(t, Bash(`cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_{quota,period}_us | xargs`), "50000 100000\n")
		}},
		{"only the scratch folders are writable", func(t *testing.T, h Harness) {
			h.Prints(t, Bash(`awk '$2 == "/" {print substr($4, 1, 2)}' /proc/mounts
				cut -d' ' -f2 /proc/mounts | sort -u | while read -r at; do [ -d $at -a -w $at ] && echo $at; done; true`),
				"ro\n/dev/mqueue\n/dev/shm\n/skilld/environments\n/skills\n/tmp\n/workspace\n")
		}},
		{"the kernel's symbols are masked", func(t *testing.T, h Harness) {
			h.Prints(t, Bash("wc -c </proc/kallsyms"), "0\n")
		}},
		{"nothing is left from the last run", func(t *testing.T, h Harness) {
			for range 2 {
				h.Prints(t, Bash(`find /workspace /skills /tmp /dev/shm -type f; touch a /skills/a ~/a /dev/shm/a`), "")
			}
		}},
		{"a warm-up leaves no trace", func(t *testing.T, h Harness) {
			h.Pool.Keep(h.Spec, 1)
			defer h.Pool.Keep(h.Spec, 0)
			// The first may have been started for an earlier caller, and so not have warmed up.
			for range 2 {
				expect.Eventually(t, "a container is warm", func() bool { return h.Pool.Stats().Warm > 0 })
				// HOME starts as a copy of the image's template, and nothing else is there.
				ran := h.Prints(t, Bash(`find /workspace /skills /tmp /dev/shm -mindepth 1 ! -path '/tmp/home/*'
					diff -r /etc/skilld/home /tmp/home`), "/tmp/home\n")
				if !ran.Warm || len(ran.Changed) > 0 {
					t.Errorf("warm=%v, changed: %v", ran.Warm, ran.Changed)
				}
			}
		}},
		{"seccomp is tighter than Docker's", func(t *testing.T, h Harness) {
			h.Prints(t, Python(`
import ctypes, errno, socket
libc = ctypes.CDLL(None, use_errno=True)
for name, args in dict(ptrace=(0, 0, 0, 0), process_vm_readv=(0,) * 6, vmsplice=(1, 0, 0, 0), unshare=(0x10000000,),
                       socket=(socket.AF_NETLINK, socket.SOCK_RAW, 6)).items():
    if getattr(libc, name)(*args) != -1 or ctypes.get_errno() != errno.EPERM:
        print(name, "is allowed")
print(socket.if_nameindex())`), "[(1, 'lo')]\n")
		}},
		{"the init is out of reach", func(t *testing.T, h Harness) {
			h.Prints(t, Python(`
import os, resource
for name, attempt in dict(
        stream=lambda: os.readlink("/proc/1/fd/1"), memory=lambda: open("/proc/1/mem", "rb"),
        score=lambda: open("/proc/1/oom_score_adj", "w"), limits=lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))).items():
    try:
        attempt()
        print(name, "is open")
    except PermissionError:
        pass
for signal in range(1, 65):
    os.kill(1, signal)
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
print(open("/proc/self/oom_score_adj").read(), end="")`), "1000\n")
		}},
	}
}
