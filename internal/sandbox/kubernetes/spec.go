package kubernetes

import (
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// ReplicaLabel holds, on each pod, the name of the Job that stands for its daemon.
const ReplicaLabel = "skilld.replica"

// A pod's containers. Package guest/pod says what each does.
const prepareName, scriptName, streamName = "prepare", "script", "stream"

const (
	// imageInit is the init's place in Options.InitImage.
	imageInit = "/usr/local/bin/skill-init"
	// maxCPUs stands for a node's cores, which a Role cannot look up.
	maxCPUs = 256
	// helperMemory bounds the other two containers. The most that they hold is protocol.MaxPodPids zombies.
	helperMemory = 128 << 20
)

func labels(replica string) map[string]string {
	return map[string]string{"app.kubernetes.io/name": "skilld-sandbox", ReplicaLabel: replica}
}

// translate returns the pod for a spec, without its name and owner. It holds nothing of a run or a tenant.
func (o Options) translate(spec sandbox.Spec) (*core.Pod, error) {
	hardened, err := sandbox.Harden(spec, sandbox.Info{CPUs: maxCPUs})
	if err != nil {
		return nil, err
	}
	pod := o.placement()
	pod.Hostname = hardened.Hostname
	if spec.Runtime != "" {
		pod.RuntimeClassName = &spec.Runtime
	}
	for _, name := range slices.Sorted(maps.Keys(hardened.Linux.Sysctl)) {
		sysctl := core.Sysctl{Name: name, Value: hardened.Linux.Sysctl[name]}
		pod.SecurityContext.Sysctls = append(pod.SecurityContext.Sysctls, sysctl)
	}
	prepare, script, stream := o.prepareContainer(), o.scriptContainer(spec.Image, hardened), o.streamContainer()

	// share adds a volume that one container fills, and the script's then has.
	share := func(dir string, source core.EmptyDirVolumeSource, filler *core.Container, readOnly bool) {
		name := strings.NewReplacer("/", "-", "_", "-").Replace(dir[1:])
		pod.Volumes = append(pod.Volumes, core.Volume{Name: name, VolumeSource: core.VolumeSource{EmptyDir: &source}})
		filler.VolumeMounts = append(filler.VolumeMounts, core.VolumeMount{Name: name, MountPath: dir})
		script.VolumeMounts = append(script.VolumeMounts, core.VolumeMount{Name: name, MountPath: dir, ReadOnly: readOnly})
	}
	share(path.Dir(sandbox.InitPath), core.EmptyDirVolumeSource{Medium: core.StorageMediumMemory}, &prepare, true)
	script.VolumeMounts = append(script.VolumeMounts, core.VolumeMount{
		Name: pod.Volumes[0].Name, SubPath: path.Base(protocol.PodHostsFile), MountPath: "/etc/hosts", ReadOnly: true,
	})
	for _, mount := range hardened.Mounts {
		size, err := strconv.ParseInt(mountOption(mount, "size"), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("the size of %s: %w", mount.Destination, err)
		}
		// A tmpfs has whole pages, and the kubelet evicts a pod whose volume holds more than its limit.
		const largestPage = 64 << 10
		limit := resource.NewQuantity((size+largestPage-1)/largestPage*largestPage, resource.BinarySI)
		tmpfs := core.EmptyDirVolumeSource{Medium: core.StorageMediumMemory, SizeLimit: limit}
		share(mount.Destination, tmpfs, &prepare, false)
		prepare.Command = append(prepare.Command, mount.Destination+"="+mountOption(mount, "mode"))
	}
	if spec.Dependencies != nil {
		// These are on the node's disk, so that, like a layer, they take none of the run's memory.
		share(sandbox.DependenciesDir, core.EmptyDirVolumeSource{}, &stream, true)
		share(protocol.ModulesDir, core.EmptyDirVolumeSource{}, &stream, true)
	}
	pod.InitContainers, pod.Containers = []core.Container{prepare}, []core.Container{script, stream}
	return &core.Pod{Spec: pod}, nil
}

func mountOption(mount specs.Mount, name string) string {
	for _, option := range mount.Options {
		if value, found := strings.CutPrefix(option, name+"="); found {
			return value
		}
	}
	return ""
}

// placement returns a pod with no containers, which gets nothing from the cluster but a node.
func (o Options) placement() core.PodSpec {
	pod := core.PodSpec{
		OS:                            &core.PodOS{Name: core.Linux},
		NodeSelector:                  map[string]string{core.LabelOSStable: string(core.Linux)},
		RestartPolicy:                 core.RestartPolicyNever,
		TerminationGracePeriodSeconds: new(int64(0)),
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		SecurityContext:               &core.PodSecurityContext{},
		// The init answers DNS.
		DNSPolicy: core.DNSNone,
		DNSConfig: &core.PodDNSConfig{Nameservers: []string{"127.0.0.1"}},
	}
	maps.Copy(pod.NodeSelector, o.NodeSelector)
	for _, key := range o.Tolerate {
		pod.Tolerations = append(pod.Tolerations, core.Toleration{Key: key, Operator: core.TolerationOpExists})
	}
	for _, name := range o.PullSecrets {
		pod.ImagePullSecrets = append(pod.ImagePullSecrets, core.LocalObjectReference{Name: name})
	}
	return pod
}

// restricted returns a container that meets the Pod Security level of that name.
func (o Options) restricted(name, image string, command ...string) core.Container {
	return core.Container{
		Name: name, Image: image, ImagePullPolicy: core.PullPolicy(o.PullPolicy), Command: command,
		Resources: core.ResourceRequirements{Requests: amounts(0.001, 16<<20), Limits: amounts(1, helperMemory)},
		SecurityContext: &core.SecurityContext{
			RunAsUser: new(int64(sandbox.User)), RunAsGroup: new(int64(sandbox.User)), RunAsNonRoot: new(true),
			ReadOnlyRootFilesystem:   new(true),
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &core.Capabilities{Drop: []core.Capability{"ALL"}},
			SeccompProfile:           &core.SeccompProfile{Type: core.SeccompProfileTypeRuntimeDefault},
		},
	}
}

func amounts(cpus float64, memory int64) core.ResourceList {
	return core.ResourceList{
		core.ResourceCPU:    *resource.NewMilliQuantity(int64(math.Round(cpus*1000)), resource.DecimalSI),
		core.ResourceMemory: *resource.NewQuantity(memory, resource.BinarySI),
	}
}

// prepareContainer is the only one with privileges. It has ended before the others start.
func (o Options) prepareContainer() core.Container {
	prepare := o.restricted(prepareName, o.InitImage, imageInit, protocol.PodPrepare, protocol.Banner)
	// A runtime gives capabilities only to root.
	rights := prepare.SecurityContext
	rights.RunAsUser, rights.RunAsGroup, rights.RunAsNonRoot = new(int64(0)), new(int64(0)), new(false)
	rights.Capabilities.Add = []core.Capability{"NET_ADMIN", "CHOWN"}
	// This brings its error to the daemon, which has no right to read logs.
	prepare.TerminationMessagePolicy = core.TerminationMessageFallbackToLogsOnError
	// The kubelet weighs a container by its request, and every start waits for this one.
	prepare.Resources.Requests = amounts(min(o.CPURequest, 1), 16<<20)
	return prepare
}

func (o Options) streamContainer() core.Container {
	return o.restricted(streamName, o.InitImage, imageInit, protocol.PodHold)
}

func (o Options) scriptContainer(image string, hardened *specs.Spec) core.Container {
	process, limits := hardened.Process, hardened.Linux.Resources
	script := o.restricted(scriptName, image, append(slices.Clone(process.Args), protocol.PodServe)...)
	for _, limit := range process.Rlimits {
		script.Command = append(script.Command, fmt.Sprint(limit.Type, "=", limit.Hard))
	}
	script.WorkingDir, script.TerminationMessagePath = process.Cwd, protocol.PodTerminationLog
	cpus, memory := float64(*limits.CPU.Quota)/float64(*limits.CPU.Period), *limits.Memory.Limit
	// A container that requests all of its memory gets no swap, and is the last to be evicted.
	script.Resources = core.ResourceRequirements{
		Requests: amounts(min(cpus, o.CPURequest), memory), Limits: amounts(cpus, memory),
	}
	return script
}

// alteration names what admission has added to a pod that would open it to more than its stream.
func alteration(sent, stored *core.PodSpec) string {
	switch {
	case len(stored.InitContainers) != len(sent.InitContainers) || len(stored.Containers) != len(sent.Containers):
		return "a container"
	case len(stored.Volumes) != len(sent.Volumes):
		return "a volume"
	case stored.HostNetwork || stored.HostPID || stored.HostIPC ||
		stored.ShareProcessNamespace != nil && *stored.ShareProcessNamespace:
		return "a shared namespace"
	}
	return ""
}

// adopt names a pod, and ties it to its daemon's lease.
func (w *owner) adopt(pod *core.Pod) {
	pod.ObjectMeta = meta.ObjectMeta{
		Name: newName("skilld-"), Labels: labels(w.name),
		OwnerReferences: []meta.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: w.name, UID: w.uid}},
	}
}
