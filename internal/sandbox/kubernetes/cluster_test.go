package kubernetes

import (
	"strings"
	"testing"

	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/sandboxtest"
)

// namespace is a test's part of the real cluster, and the options of its back ends.
type namespace struct {
	sandboxtest.Namespace
	t       *testing.T
	options Options
}

func newNamespace(t *testing.T, securityLevel string) namespace {
	t.Helper()
	n := sandboxtest.NewNamespace(t, securityLevel)
	return namespace{n, t, Options{Kubeconfig: n.Kubeconfig, InitImage: n.InitImage, PullPolicy: "Never", CPURequest: 0.01}}
}

// runtimeClass makes one, and returns its name.
func (n namespace) runtimeClass(handler string) string {
	n.Apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: " + n.Name + "}, handler: " + handler + "}")
	n.t.Cleanup(func() { n.Kubectl("delete", "runtimeclass", n.Name) })
	return n.Name
}

// pods returns the names of the pods that a daemon made.
func (n namespace) pods() []string {
	return strings.Fields(n.Kubectl("get", "pods", "--selector", ReplicaLabel, "--output=jsonpath={.items[*].metadata.name}"))
}

func (n namespace) backend() *Backend {
	n.t.Helper()
	b, err := New(n.options)
	expect.NoError(n.t, err)
	n.t.Cleanup(func() { _ = b.Close() })
	return b
}

func (n namespace) harness() sandboxtest.Harness { return sandboxtest.NewHarness(n.t, n.backend()) }
