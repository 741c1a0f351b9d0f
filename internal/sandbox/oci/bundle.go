package oci

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// A container's ids 0 to 65535 are these on the host. They lie above all that
// useradd and systemd hand out, and below 2^31, which some programs mishandle.
// Unpacked files are owned by them, so they are part of the stored format.
const (
	firstHostID = 0x736b0000
	idCount     = 1 << 16
)

// placement holds the settings that the hardening table leaves to a back end.
type placement struct {
	rootfs string
	// env is the image's ENV.
	env          []string
	cgroup       string
	cgroupMounts []specs.Mount
	// noSwapLimit says that the kernel does not count a cgroup's swap.
	noSwapLimit bool
	// appArmor is a loaded profile, or empty.
	appArmor string
}

// bundleConfig returns a bundle's config.json. It only adds to the hardening
// table, and does not change its argument.
func bundleConfig(hardened *specs.Spec, at placement) *specs.Spec {
	// Copy each part that is changed below.
	config, root, process := *hardened, *hardened.Root, *hardened.Process
	linux, resources := *hardened.Linux, *hardened.Linux.Resources
	config.Root, config.Process, config.Linux, linux.Resources = &root, &process, &linux, &resources

	// crun 1.8 refuses any later version, and nothing here needs one.
	config.Version = "1.0.2"
	root.Path = at.rootfs
	process.Env = slices.Concat([]string{"HOSTNAME=" + hardened.Hostname}, at.env)
	process.ApparmorProfile = at.appArmor
	config.Mounts = slices.Concat(kernelMounts(), at.cgroupMounts, hardened.Mounts)

	ids := []specs.LinuxIDMapping{{ContainerID: 0, HostID: firstHostID, Size: idCount}}
	linux.UIDMappings, linux.GIDMappings = ids, ids
	linux.Namespaces = slices.Concat(linux.Namespaces, []specs.LinuxNamespace{{Type: specs.UserNamespace}})

	linux.CgroupsPath = at.cgroup
	// The runtime then allows null, zero, full, random, urandom and terminals.
	resources.Devices = []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}
	if at.noSwapLimit {
		resources.Memory = &specs.LinuxMemory{Limit: resources.Memory.Limit, Swappiness: new(uint64(0))}
	}
	return &config
}

// kernelMounts are the usual ones, as under Docker.
func kernelMounts() []specs.Mount {
	return []specs.Mount{
		kernelMount("/proc", "proc", "nodev"),
		kernelMount("/dev", "tmpfs", "mode=755", "size=64k"),
		kernelMount("/dev/pts", "devpts", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"),
		kernelMount("/dev/mqueue", "mqueue", "nodev"),
		kernelMount("/sys", "sysfs", "nodev", "ro"),
	}
}

func kernelMount(dir, kind string, options ...string) specs.Mount {
	return specs.Mount{Destination: dir, Type: kind, Source: kind, Options: append(options, "nosuid", "noexec")}
}
