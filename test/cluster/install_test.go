package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/test/kit/buckettest"
	"github.com/skilld/skilld/test/kit/clustertest"
	"github.com/skilld/skilld/test/kit/expect"
)

const (
	namespace = "chart"
	sandbox   = namespace + "-sandbox"
	// serverName is the one name in the daemon's certificate.
	serverName = "skilld." + namespace + ".svc"
)

// The node has few cores to promise, hence the small requests.
const values = `
image: skilld:latest
imagePullPolicy: Never
sandbox: {image: skilld-runtime:latest}
database: {url: %q, secret: database}
blobs: {url: %q, secret: bucket}
key: {secret: key}
tls: {secret: tls}
mcp: {enabled: true}
console: {url: "https://` + serverName + `:7445"}
resources: {requests: {cpu: 10m}}
clusterTokens:
  rules: [{claims: {sub: "system:serviceaccount:` + namespace + `:agent"}, tenant: acme}]
config:
  skills_sh: {enabled: false}
  kubernetes: {cpu_request: 0.01}
  defaults: {memory: 256MiB}
  pool: {min: 1, max: 4}
  tenants: {acme: {sessions: true, packages: none}}
`

// release is the installed chart.
type release struct {
	valuesFile, certificate string
	// service is the Service's address, without a port.
	service string
}

func kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return clustertest.Run(t, "kubectl", append([]string{"-n", namespace}, args...)...)
}

// install puts two replicas in a namespace that admits only `restricted` pods.
func install(t *testing.T) *release {
	stores, dir := clustertest.StartStores(t), t.TempDir()
	r := &release{valuesFile: filepath.Join(dir, "values.yaml"), certificate: filepath.Join(dir, "tls.crt")}
	expect.NoError(t, os.WriteFile(r.valuesFile, fmt.Appendf(nil, values, stores.Database, stores.Blobs), 0o600))
	key := filepath.Join(dir, "tls.key")
	clustertest.Run(t, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", r.certificate,
		"-subj", "/CN=skilld", "-addext", "subjectAltName=DNS:"+serverName)

	kubectl(t, "create", "namespace", namespace)
	clustertest.RemoveAtEnd(t, namespace)
	kubectl(t, "label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
	kubectl(t, "create", "serviceaccount", "agent")
	kubectl(t, "create", "secret", "tls", "tls", "--cert", r.certificate, "--key", key)
	kubectl(t, "create", "secret", "generic", "key", "--from-literal", "key="+strings.Repeat("5a", 32))
	kubectl(t, "create", "secret", "generic", "database", "--from-literal", "password="+stores.Password)
	kubectl(t, "create", "secret", "generic", "bucket", "--from-literal", "AWS_ACCESS_KEY_ID="+buckettest.AccessKey,
		"--from-literal", "AWS_SECRET_ACCESS_KEY="+buckettest.SecretKey)
	r.helm(t, "install")
	r.service = kubectl(t, "get", "service", "skilld", "-o", "jsonpath={.spec.clusterIP}")
	return r
}

func (r *release) helm(t *testing.T, verb string, flags ...string) {
	t.Helper()
	clustertest.Run(t, "helm", append([]string{verb, "skilld", chart, "-n", namespace, "-f", r.valuesFile, "--wait"},
		flags...)...)
}

// replicas returns the names of the daemon's pods, with those that are stopping.
func replicas(t *testing.T) []string {
	t.Helper()
	return strings.Fields(kubectl(t, "get", "pods", "-o", "name"))
}

func addressOf(t *testing.T, pod string) string {
	t.Helper()
	return kubectl(t, "get", pod, "-o", "jsonpath={.status.podIP}")
}

func tokenOf(t *testing.T, account string) string {
	t.Helper()
	return kubectl(t, "create", "token", account, "--audience", "skilld")
}

// dial connects to the Service or to one replica, as a service account.
func (r *release) dial(t *testing.T, host, account string) *client.Client {
	t.Helper()
	caller, err := client.Dial(client.Options{
		Address: host + ":7443", Token: tokenOf(t, account), CAFile: r.certificate,
		DialOptions: []grpc.DialOption{grpc.WithAuthority(serverName)},
	})
	expect.NoError(t, err)
	t.Cleanup(func() { caller.Close() })
	return caller
}
