package sandbox

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// User is the uid and gid of the init and the script.
const User = protocol.User

const (
	minMemory = 16 << 20 // the init alone needs about half of it
	minDisk   = 1 << 20
	minCPUs   = 0.01
	cpuPeriod = 100_000 // microseconds
)

// Harden returns every setting that confines a container on a host. A back end adds the root
// filesystem and the usual /proc, /dev and read-only /sys. It must refuse to start a container if
// it cannot enforce the rest.
func Harden(spec Spec, host Info) (*specs.Spec, error) {
	spec = spec.withinCores(host.CPUs)
	// Zero must be refused, since an engine takes it as no limit. So must a CPUs of NaN.
	if spec.Memory < minMemory || spec.Disk < minDisk || spec.Pids < 1 || !(spec.CPUs >= minCPUs) {
		return nil, fault.New(fault.SandboxUnsupported,
			"no container can run within these limits: "+
				"allow at least %d MiB of memory, %d MiB of disk, 1 process and %v CPUs",
			minMemory>>20, minDisk>>20, minCPUs)
	}
	cpuQuota := int64(math.Round(spec.CPUs * cpuPeriod))
	hardened := &specs.Spec{
		Version:  specs.Version,
		Hostname: protocol.Hostname,
		Root:     &specs.Root{Readonly: true},
		Process: &specs.Process{
			Args:            []string{InitPath},
			Cwd:             "/",
			User:            specs.User{UID: User, GID: User},
			Capabilities:    &specs.LinuxCapabilities{}, // none, in any set
			NoNewPrivileges: true,
			Rlimits: []specs.POSIXRlimit{
				// A core dump may be piped to a program on the host.
				{Type: "RLIMIT_CORE"},
				// Some programs loop over every possible descriptor.
				{Type: "RLIMIT_NOFILE", Soft: 4096, Hard: 4096},
				// RLIMIT_NPROC is left alone: it counts a uid across all containers.
			},
		},
		// Without a capability, one tmpfs cannot be shown as several real
		// folders. So each has its own size, and those that scripts are meant to
		// fill still fit in a memory limit of twice the disk limit.
		Mounts: []specs.Mount{
			scratch(WorkspaceDir, spec.Disk, "755"),
			scratch(protocol.TempDir, spec.Disk/2, "1777"), // holds HOME
			scratch(SkillsDir, spec.Disk/4, "755"),
			scratch(protocol.SharedMemDir, spec.Disk/8, "1777"),
			scratch(protocol.EnvironmentsDir, spec.Disk, "755"),
		},
		Linux: &specs.Linux{
			// The network namespace gets no interface but loopback.
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.NetworkNamespace},
				{Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.CgroupNamespace},
			},
			Resources: &specs.LinuxResources{
				// Swap is memory plus swap, so this allows none.
				Memory: &specs.LinuxMemory{Limit: new(spec.Memory), Swap: new(spec.Memory)},
				CPU:    &specs.LinuxCPU{Period: new(uint64(cpuPeriod)), Quota: new(cpuQuota)},
				Pids:   &specs.LinuxPids{Limit: new(spec.Pids + protocol.Threads)},
			},
			// The init serves DNS, and granted ports such as 443, with no capability.
			Sysctl: map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"},
			// These tell of the host's hardware and kernel, or time other tenants' work.
			MaskedPaths: append([]string{
				"/proc/acpi", "/proc/asound", "/proc/cmdline", "/proc/interrupts", "/proc/kallsyms", "/proc/kcore",
				"/proc/keys", "/proc/latency_stats", "/proc/sched_debug", "/proc/scsi", "/proc/timer_list",
				"/proc/timer_stats", "/sys/devices/virtual/dmi", "/sys/devices/virtual/powercap", "/sys/firmware",
			}, thermalCounters(host.CPUs)...),
			ReadonlyPaths: []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"},
		},
	}
	var err error
	hardened.Linux.Seccomp, err = seccompProfile(host.Architecture)
	return hardened, err
}

// thermalCounters lists the folders that tell how hot each CPU runs. A runtime ignores those that
// its host lacks.
func thermalCounters(cpus int) []string {
	// An engine that is held to some of this machine's CPUs counts only those.
	paths := slices.Clone(localThermalCounters())
	for cpu := range cpus {
		paths = append(paths, fmt.Sprintf("/sys/devices/system/cpu/cpu%d/thermal_throttle", cpu))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

var localThermalCounters = sync.OnceValue(func() []string {
	paths, _ := filepath.Glob("/sys/devices/system/cpu/cpu*/thermal_throttle") // the pattern is well formed
	return paths
})

// scratch is a writable folder in memory. Scripts build and run programs, so it allows exec.
func scratch(dir string, size int64, mode string) specs.Mount {
	// An empty file takes no room but does take the kernel's memory.
	inodes := max(size/2048, 4096)
	return specs.Mount{Destination: dir, Type: "tmpfs", Source: "tmpfs", Options: []string{
		// A write through mmap changes only the time of access, which must so change each time.
		"rw", "exec", "nosuid", "nodev", "strictatime", "mode=" + mode,
		fmt.Sprint("size=", size), fmt.Sprint("nr_inodes=", inodes),
		fmt.Sprint("uid=", User), fmt.Sprint("gid=", User),
	}}
}
