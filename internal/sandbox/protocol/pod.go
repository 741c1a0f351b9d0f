package protocol

// A pod needs more of skill-init than a container does. These are its first argument there.
const (
	// PodPrepare is the init container. It takes Banner, and then FOLDER=MODE for each scratch folder.
	PodPrepare = "prepare"
	// PodServe is the init itself. It takes NAME=VALUE for each resource limit.
	PodServe = "serve"
	// PodHold keeps the stream's container running for as long as the init does.
	PodHold = "hold"
	// PodAttach is the exec whose stdio becomes the stream. It sends Ready before the init says
	// Hello, and takes any of the two options below.
	PodAttach = "attach"
	// WithDependencies means that Entries for DependenciesDir, and a Sync, come before the stream.
	WithDependencies = "--dependencies"
	// CheckPids has it fail unless the pod is held to MaxPodPids.
	CheckPids = "--check-pids"
)

const (
	// MaxPodPids is the highest podPidsLimit that is accepted, since only reaching it shows that there is one.
	MaxPodPids = 4096
	// PodHostsFile stands in for the kubelet's /etc/hosts, which names the address that the pod no longer has.
	PodHostsFile = "/skilld/hosts"
	// PodTerminationLog is in a folder that a script cannot enter. The file is on the node's disk, anyone
	// may write it, and the kubelet copies it into the pod's status.
	PodTerminationLog = "/skilld/closed/termination-log"
	// ModulesDir is where Node looks for packages last.
	ModulesDir = "/node_modules"
)

// DeniedCalls lists the system calls that a container runtime allows by default, and skilld does not.
func DeniedCalls() []string {
	return []string{
		// These reach into another process, and the init has the script's user.
		"ptrace", "process_vm_readv", "process_vm_writev", "process_mrelease",
		// These are common steps in kernel exploits.
		"vmsplice", "modify_ldt", "remap_file_pages", "name_to_handle_at",
		"fanotify_mark", "memfd_secret", "socketcall",
	}
}
