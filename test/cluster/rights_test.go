package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/skilld/skilld/test/kit/clustertest"
	"github.com/skilld/skilld/test/kit/expect"
)

const asDaemon = "--as=system:serviceaccount:" + namespace + ":skilld"

func givesNoOtherRights(t *testing.T) {
	for _, where := range []string{namespace, "kube-system", sandbox} {
		rights := func(as string) string { return kubectl(t, "-n", where, "auth", "can-i", "--list", as) }
		daemons, anyones := rights(asDaemon), rights("--as=system:serviceaccount:"+namespace+":agent")
		if more := daemons != anyones; more != (where == sandbox) || strings.Contains(daemons, "secrets") {
			t.Errorf("in %s the daemon may:\n%s\nand any account:\n%s", where, daemons, anyones)
		}
	}
}

// Each case is a real pod of the daemon's with one change. They are dry runs, so none is ever started.
func admitsNoStrongerPod(t *testing.T) {
	spec := kubectl(t, "-n", sandbox, "get", "pods", "-o", "jsonpath={.items[0].spec}")
	pod := `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": ` + spec + `}`
	create := func(path, value string) error {
		changed, err := clustertest.Try(pod, "kubectl", "patch", "--local", "-f", "-", "-o", "json", "--type", "json",
			"--patch", fmt.Sprintf(`[{"op": "add", "path": "/spec/%s", "value": %s}]`, path, value))
		expect.NoError(t, err)
		_, err = clustertest.Try(changed, "kubectl", "-n", sandbox, asDaemon, "create", "--dry-run=server", "-f", "-")
		return err
	}
	expect.NoError(t, create("hostname", `"harmless"`))
	const script, prepare = "containers/0/", "initContainers/0/"
	for _, c := range []struct{ path, value, want string }{
		{"hostPID", `true`, "share no namespace"},
		{script + "ports", `[{"containerPort": 80, "hostPort": 80}]`, "share no namespace"},
		{"volumes/-", `{"name": "node", "hostPath": {"path": "/srv"}}`, "only emptyDir"},
		{"automountServiceAccountToken", `true`, "only emptyDir"},
		{script + "envFrom", `[{"secretRef": {"name": "registry"}}]`, "no Secret"},
		{script + "env", `[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "registry", "key": "a"}}}]`, "no Secret"},
		{script + "livenessProbe", `{"tcpSocket": {"port": 80}}`, "no probe"},
		{script + "securityContext/allowPrivilegeEscalation", `true`, "gain privileges"},
		{prepare + "securityContext", `{"privileged": true}`, "gain privileges"},
		{script + "securityContext/seccompProfile", `{"type": "Unconfined"}`, "may not loosen"},
		{"securityContext/appArmorProfile", `{"type": "Unconfined"}`, "may not loosen"},
		{"securityContext/seLinuxOptions", `{"type": "spc_t"}`, "may not loosen"},
		{"securityContext/sysctls", `[{"name": "kernel.msgmax", "value": "1"}]`, "no sysctl"},
		{script + "securityContext/runAsNonRoot", `false`, "only an init container"},
		{script + "securityContext/capabilities/add", `["NET_ADMIN"]`, "only an init container"},
		{prepare + "securityContext/capabilities/add", `["SYS_PTRACE"]`, "adds only"},
		{prepare + "restartPolicy", `"Always"`, "which ends"},
	} {
		if err := create(c.path, c.value); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %s: got %v, want %q", c.path, c.value, err, c.want)
		}
	}
}
