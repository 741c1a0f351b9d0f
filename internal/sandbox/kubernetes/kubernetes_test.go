package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/sandboxtest"
)

func TestContract(t *testing.T) {
	n := newNamespace(t, "privileged")
	cannot := []string{"the kernel's symbols are masked"}
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		// On cgroup v2 the kubelet has the kernel kill the whole container, as in TestLackOfMemoryThatEndsThePod.
		cannot = append(cannot, "out of memory", "survives a child's lack of memory")
	}
	b := n.backend()
	t.Cleanup(func() {
		if left := n.pods(); len(left) > 0 {
			t.Errorf("pods are left: %v", left)
		}
	})
	sandboxtest.Suite(t, b, cannot...)
}

func TestLackOfMemoryThatEndsThePod(t *testing.T) {
	h := newNamespace(t, "privileged").harness()
	h.Spec.Memory = 32 << 20
	// With the init's own score, this small process is not the kernel's first choice.
	ran := h.Run(t, sandboxtest.Bash("cat /proc/1/oom_score_adj >/proc/self/oom_score_adj; exec cat /dev/zero >/tmp/full"))
	if ran.Outcome != sandbox.OutOfMemory || !ran.ChangesLost {
		t.Errorf("got %+v", ran)
	}
}

func TestDependenciesTakeNoMemory(t *testing.T) {
	const size = 2 * helperMemory
	h := newNamespace(t, "privileged").harness()
	tree := filetree.Tree{
		Manifest: filetree.Manifest{{Path: "lib/large", Mode: 0o644, Size: size}},
		Open: func(filetree.Entry) (io.ReadCloser, error) {
			return io.NopCloser(io.LimitReader(sandboxtest.Zeros{}, size)), nil
		},
	}
	h.Spec.Memory = 64 << 20
	h.Spec.Dependencies = &sandbox.Dependencies{
		Digest: tree.Manifest.Digest(),
		Tree:   func(context.Context) (filetree.Tree, func(), error) { return tree, func() {}, nil },
	}
	h.Prints(t, sandboxtest.Bash("cat /skilld/env/lib/large | wc -c"), fmt.Sprintln(size))
}

func TestDeletedPodLosesItsRun(t *testing.T) {
	n := newNamespace(t, "privileged")
	job := sandboxtest.Bash("echo started; sleep 1000")
	job.Stdout = iofunc.Writer(func(p []byte) (int, error) {
		return len(p), n.Command("delete", "pods", "--all", "--wait=false").Run()
	})
	if ran, err := n.harness().Try(t.Context(), job); !errors.Is(err, fault.RunLost) {
		t.Errorf("got %+v and %v", ran, err)
	}
}

func TestRuntimeIsARuntimeClass(t *testing.T) {
	n := newNamespace(t, "privileged")
	h := n.harness()
	h.Spec.Runtime = n.runtimeClass("runc")
	job := sandboxtest.Bash("echo ok")
	job.BeforeStart = func() {
		expect.Contains(t, n.Kubectl("get", "pods", "--output=jsonpath={.items[*].spec.runtimeClassName}"), h.Spec.Runtime)
	}
	h.Prints(t, job, "ok\n")
}

func TestPodThatCannotStartIsExplainedAndRemoved(t *testing.T) {
	registry := httptest.NewServer(http.NotFoundHandler())
	defer registry.Close()
	for name, c := range map[string]struct {
		level   string
		arrange func(*namespace, *sandbox.Spec)
		want    fault.Reason
		phrase  string
	}{
		"no node has room": {"privileged", func(n *namespace, spec *sandbox.Spec) {
			n.options.StartTimeout, spec.Memory = 15*time.Second, 1<<50
		}, fault.EngineUnavailable, "Insufficient memory"},
		"the registry lacks the image": {"privileged", func(n *namespace, spec *sandbox.Spec) {
			n.options.PullPolicy, spec.Image = "IfNotPresent", registry.Listener.Addr().String()+"/missing"
		}, fault.ImageMissing, "/missing"},
		"the init's image has no init": {"privileged", func(n *namespace, _ *sandbox.Spec) {
			n.options.InitImage = sandboxtest.Image
		}, fault.SandboxUnsupported, imageInit},
		"the node lacks the runtime": {"privileged", func(n *namespace, spec *sandbox.Spec) {
			n.options.StartTimeout, spec.Runtime = 30*time.Second, n.runtimeClass("absent")
		}, fault.EngineUnavailable, `no runtime for "absent"`},
		"the quota is used up": {"privileged", func(n *namespace, _ *sandbox.Spec) {
			n.Kubectl("create", "quota", "none", "--hard=pods=0")
			n.Kubectl("wait", "quota/none", "--for=jsonpath={.status.hard.pods}=0", "--timeout=5m")
		}, fault.EngineUnavailable, "exceeded quota"},
		"the namespace forbids NET_ADMIN": {"baseline", func(*namespace, *sandbox.Spec) {},
			fault.SandboxUnsupported, "enforce=privileged"},
		"the Role is for another namespace": {"privileged", func(n *namespace, _ *sandbox.Spec) {
			n.options.Namespace = "default"
		}, fault.SandboxUnsupported, "its Role"},
	} {
		t.Run(name, func(t *testing.T) {
			n, spec := newNamespace(t, c.level), sandboxtest.Spec()
			c.arrange(&n, &spec)
			_, err := n.backend().Start(t.Context(), spec)
			t.Log(err)
			expect.Refused(t, err, c.want, c.phrase)
			if left := n.pods(); len(left) > 0 {
				t.Errorf("pods are left: %v", left)
			}
		})
	}
}

func TestPodsGoWithTheirDaemonAndNoSooner(t *testing.T) {
	n := newNamespace(t, "privileged")
	n.options.Lease = 20 * time.Second
	live, dead := n.backend(), n.backend()
	start := func(b *Backend) *stream {
		container, err := b.Start(t.Context(), sandboxtest.Spec())
		expect.NoError(t, err)
		t.Cleanup(func() { _ = container.Remove(context.Background()) })
		return container.(*stream)
	}
	// The live daemon's lease is the older, so it outlasts its first deadline.
	spared, attached := start(live), start(dead)
	for _, memory := range []int64{256 << 20, 1 << 50} { // one is never attached, and one never scheduled
		spec := sandboxtest.Spec()
		spec.Memory = memory
		pod, err := dead.options.translate(spec)
		expect.NoError(t, err)
		dead.lease.current().adopt(pod)
		expect.NoError(t, dead.create(t.Context(), pod))
	}
	expect.NoError(t, live.Sweep(t.Context()))
	if pods := n.pods(); len(pods) != 4 {
		t.Fatalf("after another daemon's sweep, there are %v", pods)
	}

	// A daemon that dies does no more than this: its connections close, and its renewals stop.
	expect.NoError(t, attached.Close())
	if exit, err := attached.Wait(t.Context()); err != nil || exit.Code != 0 {
		t.Errorf("the init did not end with its stream: %+v, %v", exit, err)
	}
	dead.lease.stop()
	expect.Eventually(t, "only the live daemon's pod is left", func() bool { return slices.Equal(n.pods(), []string{spared.pod}) })
	live.lease.stop()
	expect.Eventually(t, "nothing is left with no daemon", func() bool { return n.Kubectl("get", "pods,jobs", "--output=name") == "" })

	// A daemon that was only cut off carries on.
	start(live)
}

func TestSweepRemovesOnlyPodsThatNothingStandsFor(t *testing.T) {
	n := newNamespace(t, "privileged")
	b := n.backend()
	container, err := b.Start(t.Context(), sandboxtest.Spec())
	expect.NoError(t, err)
	defer func() { _ = container.Remove(t.Context()) }()
	leftover, err := b.options.translate(sandboxtest.Spec())
	expect.NoError(t, err)
	b.lease.current().adopt(leftover)
	expect.NoError(t, errors.Join(b.create(t.Context(), leftover), b.Sweep(t.Context())))
	if pods := n.pods(); !slices.Equal(pods, []string{container.(*stream).pod}) {
		t.Errorf("%v are left", pods)
	}
}
