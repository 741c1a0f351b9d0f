package sandboxtest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/test/kit/expect"
)

// role is all that the manual says the daemon needs.
const role = `{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: skilld}, rules: [
  {apiGroups: [""], resources: [pods], verbs: [create, list, watch, delete]},
  {apiGroups: [""], resources: [pods/exec], verbs: [create, get]},
  {apiGroups: [""], resources: [events], verbs: [list]},
  {apiGroups: [batch], resources: [jobs], verbs: [create, patch, delete]}]}`

// Namespace is one test's part of the cluster of `make test-cluster`.
type Namespace struct {
	Name string
	// Kubeconfig is that of an account which has only the daemon's Role, in this namespace.
	Kubeconfig string
	InitImage  string

	t     testing.TB
	admin string
}

// NewNamespace returns one that enforces a Pod Security level. With no cluster it skips the test, also
// in CI, which starts none.
func NewNamespace(t testing.TB, securityLevel string) Namespace {
	t.Helper()
	n := Namespace{
		Name: "test-" + strings.ToLower(rand.Text()[:12]), InitImage: cmp.Or(os.Getenv("SKILLD_TEST_INIT_IMAGE"), "skilld:latest"),
		t: t, admin: os.Getenv("SKILLD_TEST_KUBECONFIG"),
	}
	if n.admin == "" {
		t.Skip("this test needs a cluster: run `make test-cluster`")
	}
	n.Kubectl("create", "namespace", n.Name)
	t.Cleanup(func() { n.Kubectl("delete", "namespace", n.Name, "--wait=false") })
	n.Kubectl("label", "namespace", n.Name, "pod-security.kubernetes.io/enforce="+securityLevel)
	n.Apply(role)
	n.Kubectl("create", "serviceaccount", "skilld")
	n.Kubectl("create", "rolebinding", "skilld", "--role=skilld", "--serviceaccount="+n.Name+":skilld")
	expect.Eventually(t, "pods may be made", func() bool { return n.Command("get", "serviceaccount", "default").Run() == nil })

	cluster := n.Kubectl("config", "view", "--minify", "--flatten", "--output=jsonpath={.clusters[0].cluster}")
	n.Kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	expect.NoError(t, os.WriteFile(n.Kubeconfig, fmt.Appendf(nil, `current-context: c
contexts: [{name: c, context: {cluster: c, user: u, namespace: %s}}]
clusters: [{name: c, cluster: %s}]
users: [{name: u, user: {token: %s}}]`, n.Name, cluster, n.Kubectl("create", "token", "skilld", "--duration=2h")), 0o600))
	return n
}

// Config returns the settings with which a daemon runs its scripts there. The node has few CPUs to reserve.
func (n Namespace) Config() string {
	return fmt.Sprintf("backend: kubernetes\nimage: %s\n"+
		"kubernetes: {kubeconfig: %q, init_image: %q, image_pull_policy: Never, cpu_request: 0.01}\n", Image, n.Kubeconfig, n.InitImage)
}

// Command returns a kubectl for the namespace, with every right.
func (n Namespace) Command(args ...string) *exec.Cmd {
	return exec.Command("kubectl", append([]string{"--kubeconfig", n.admin, "--namespace", n.Name}, args...)...)
}

// Kubectl returns the output of a Command, which must succeed.
func (n Namespace) Kubectl(args ...string) string {
	n.t.Helper()
	return n.run(n.Command(args...))
}

// Apply makes the object that a line of YAML describes.
func (n Namespace) Apply(object string) {
	n.t.Helper()
	command := n.Command("apply", "--filename=-")
	command.Stdin = strings.NewReader("---\n" + object)
	n.run(command)
}

func (n Namespace) run(command *exec.Cmd) string {
	n.t.Helper()
	var stderr strings.Builder
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		n.t.Fatalf("%v: %v: %s", command.Args, err, &stderr)
	}
	return strings.TrimSpace(string(output))
}
