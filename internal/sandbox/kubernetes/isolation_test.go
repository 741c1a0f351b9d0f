package kubernetes

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	core "k8s.io/api/core/v1"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/sandbox/protocol"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/sandboxtest"
)

// connect prints what becomes of a connection to each of its arguments.
const connect = `
import errno, socket, sys
for target in sys.argv[1:]:
    host, port = target.rsplit(":", 1)
    print(errno.errorcode.get(socket.socket().connect_ex((host, int(port))), "reached"))`

// The test's cluster enforces no NetworkPolicy, so only the pod's own state keeps a script in.
func TestScriptReachesNothingThatAnOrdinaryPodDoes(t *testing.T) {
	n := newNamespace(t, "privileged")
	for _, name := range []string{"ordinary", "neighbour"} {
		n.Kubectl("run", name, "--image="+sandboxtest.Image, "--image-pull-policy=Never", "--command", "--",
			"python3", "-c", "import socket, time; server = socket.create_server(('', 8000)); time.sleep(1000)")
	}
	n.Kubectl("wait", "pods", "--all", "--for=condition=Ready", "--timeout=5m")
	field := func(object, path string) string { return n.Kubectl("get", object, "--output=jsonpath="+path) }
	inDefault := func(object, path string) string {
		return n.Kubectl("get", object, "--namespace=default", "--output=jsonpath="+path)
	}
	node, err := net.Listen("tcp", field("pod/neighbour", "{.status.hostIP}:0"))
	expect.NoError(t, err)
	defer node.Close()
	targets := []string{
		inDefault("service/kubernetes", "{.spec.clusterIP}:{.spec.ports[0].port}"),
		inDefault("endpointslice/kubernetes", "{.endpoints[0].addresses[0]}:{.ports[0].port}"),
		node.Addr().String(),
		field("pod/neighbour", "{.status.podIP}:8000"),
	}
	argv := append([]string{"python3", "-c", connect}, targets...)
	expect.Eventually(t, "an ordinary pod reaches them all", func() bool {
		return n.Kubectl(append([]string{"exec", "ordinary", "--"}, argv...)...)+"\n" == strings.Repeat("reached\n", len(targets))
	})
	const account = "env | grep -c ^KUBERNETES_; ls /var/run/secrets/kubernetes.io/serviceaccount/token 2>/dev/null | wc -l"
	if found := strings.Fields(n.Kubectl("exec", "ordinary", "--", "bash", "-c", account)); slices.Contains(found, "0") {
		t.Errorf("an ordinary pod has %v variables and tokens", found)
	}

	h, job := n.harness(), sandboxtest.Python(connect)
	job.Argv = argv
	h.Prints(t, job, strings.Repeat("ENETUNREACH\n", len(targets)))
	// The init's socket, which gave it the stream, is gone too.
	h.Prints(t, sandboxtest.Bash(account+"; awk '$4 == \"00010000\"' /proc/net/unix; cat /etc/hosts"), "0\n0\n")
}

func TestInitRefusesAPodThatIsNotConfined(t *testing.T) {
	n := newNamespace(t, "privileged")
	b := n.backend()
	for want, spoil := range map[string]func(*core.PodSpec){
		"network interface": func(pod *core.PodSpec) {
			// This stands for a plugin that puts an interface back.
			again := pod.InitContainers[0]
			again.Name, again.Image, again.Command = "again", sandboxtest.Image, []string{"python3", "-c", addInterface}
			pod.InitContainers = append(pod.InitContainers, again)
		},
		"node's disk at /data": func(pod *core.PodSpec) {
			// A runtime mounts an image's VOLUME in the same way.
			pod.Volumes = append(pod.Volumes, core.Volume{Name: "data"})
			pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, core.VolumeMount{Name: "data", MountPath: "/data"})
		},
		"another release": func(pod *core.PodSpec) { pod.InitContainers[0].Command[2] = "skilld-init-protocol/1;" },
	} {
		pod, err := b.options.translate(sandboxtest.Spec())
		expect.NoError(t, err)
		spoil(&pod.Spec)
		_, err = b.start(t.Context(), pod, sandboxtest.Spec())
		t.Log(err)
		expect.Refused(t, err, fault.SandboxUnsupported, want)
	}

	// An interface may also come back while a pod is warm.
	job := sandboxtest.Bash("echo ran")
	job.BeforeStart = func() {
		late := core.EphemeralContainerCommon(b.options.prepareContainer())
		late.Name, late.Image, late.Command = "late", sandboxtest.Image, []string{"python3", "-c", addInterface}
		late.Resources = core.ResourceRequirements{}
		patch, err := json.Marshal(map[string]any{"spec": map[string]any{"ephemeralContainers": []any{late}}})
		expect.NoError(t, err)
		for _, pod := range n.pods() {
			n.Kubectl("patch", "pod", pod, "--subresource=ephemeralcontainers", "--patch", string(patch))
			n.Kubectl("wait", "pod", pod, "--for=jsonpath={.status.ephemeralContainerStatuses[0].state.terminated.exitCode}=0", "--timeout=5m")
		}
	}
	ran, err := sandboxtest.NewHarness(t, &onePod{Backend: b}).Try(t.Context(), job)
	if expect.Contains(t, fmt.Sprint(err), "network interface"); ran.Stdout != "" {
		t.Errorf("the script printed %q", ran.Stdout)
	}
}

// onePod is a back end that leaves the pool no spare, so that a run's pod is the only one.
type onePod struct {
	*Backend
	used atomic.Bool
}

func (o *onePod) Start(ctx context.Context, spec sandbox.Spec) (sandbox.Container, error) {
	if o.used.Swap(true) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return o.Backend.Start(ctx, spec)
}

// addInterface asks for a pair of veths, both in the caller's own network namespace.
const addInterface = `
import socket, struct
request = struct.pack("IHHII16xHHHH4s", 44, 16, 0x605, 0, 0, 12, 18, 8, 1, b"veth")
kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
kernel.send(request)
assert kernel.recv(4096)[16:20] == bytes(4)`

// keepingPods is a back end whose pods end as usual, but stay to be looked at.
type keepingPods struct{ *Backend }

type keptPod struct{ sandbox.Container }

func (k keepingPods) Start(ctx context.Context, spec sandbox.Spec) (sandbox.Container, error) {
	container, err := k.Backend.Start(ctx, spec)
	return keptPod{container}, err
}

func (k keptPod) Remove(context.Context) error { return k.Close() }

func TestNothingOfAScriptReachesTheCluster(t *testing.T) {
	n, marker := newNamespace(t, "privileged"), rand.Text()
	h := sandboxtest.NewHarness(t, keepingPods{n.backend()})
	// The script writes wherever the kubelet might read.
	job := sandboxtest.Bash(`echo $0 $SECRET $(cat file); echo $0 >&2
		for place in /dev/termination-log $1 /proc/1/fd/{1,2}; do echo $0 > $place && echo $place; done; true`)
	job.Argv, job.Env = append(job.Argv, marker, protocol.PodTerminationLog), []string{"SECRET=" + marker}
	job.Workspace = filetree.FromMap(map[string]string{"file": marker, marker: ""})
	h.Prints(t, job, marker+" "+marker+" "+marker+"\n")
	h.Pool.Close()

	n.Kubectl("wait", "pods", "--field-selector=status.phase!=Pending", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=5m")
	objects := n.Kubectl("get", "pods,jobs,events", "--output=yaml")
	expect.Contains(t, objects, "kind: Event", "phase: Succeeded")
	if strings.Contains(objects, marker) {
		t.Errorf("the cluster has the script's text:\n%s", objects)
	}
	for pod := range strings.FieldsSeq(n.Kubectl("get", "pods", "--field-selector=status.phase=Succeeded", "--output=name")) {
		if logged := n.Kubectl("logs", pod, "--all-containers"); logged != "" {
			t.Errorf("%s logged %q", pod, logged)
		}
	}
}

func TestAllButTheInitContainerIsRestricted(t *testing.T) {
	n := newNamespace(t, "restricted")
	b, spec := n.backend(), sandboxtest.Spec()
	spec.Dependencies = &sandbox.Dependencies{}
	pod, err := b.options.translate(spec)
	expect.NoError(t, err)
	pod.Name = "tried"
	expect.Refused(t, b.create(t.Context(), pod), fault.SandboxUnsupported, `container "prepare"`, "NET_ADMIN")
	pod.Spec.InitContainers = nil
	expect.NoError(t, b.create(t.Context(), pod))
}

// The node of the test has a limit, so this lifts it from one pod, as a kubelet without podPidsLimit leaves it.
func TestNodeWithoutAPidLimitIsRefused(t *testing.T) {
	n := newNamespace(t, "privileged")
	b, spec := n.backend(), sandboxtest.Spec()
	pod, err := b.options.translate(spec)
	expect.NoError(t, err)
	pod.Name = "unlimited"
	expect.NoError(t, b.create(t.Context(), pod))
	node, err := b.awaitRunning(t.Context(), pod.Name)
	expect.NoError(t, err)
	uid := n.Kubectl("get", "pod", pod.Name, "--output=jsonpath={.metadata.uid}")
	// Other cgroups come and go meanwhile, so find may complain.
	limit, _ := exec.Command("find", "/sys/fs/cgroup/", "-path", "*/pod"+uid+"/pids.max").Output()
	expect.NoError(t, os.WriteFile(strings.TrimSpace(string(limit)), []byte("max"), 0))

	_, err = b.attach(t.Context(), pod.Name, node, spec)
	t.Log(err)
	expect.Refused(t, err, fault.SandboxUnsupported, "podPidsLimit", node)
}
