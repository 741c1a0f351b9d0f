package cluster

import (
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/test/kit/clustertest"
	"github.com/skilld/skilld/test/kit/expect"
)

const chart = "../../packaging/helm/skilld"

// render returns the chart's objects for the least values that it takes, and then these.
func render(values string) (string, error) {
	const least = `{image: a, sandbox: {image: b}, database: {url: "postgres://c@d/e"}, blobs: {url: "s3://f"},
  key: {secret: g}, tls: {secret: h}}`
	return clustertest.Try(least, "helm", "template", "skilld", chart, "-n", "default", "-f", "-", "--set-json", values)
}

func TestBadValuesAreExplained(t *testing.T) {
	clustertest.Need(t)
	refuses := func(_ string, err error) string {
		t.Helper()
		if err == nil {
			t.Fatal("the values were accepted")
		}
		_, complaint, _ := strings.Cut(err.Error(), "\n") // The first line has the command.
		return complaint
	}
	expect.Contains(t, refuses(clustertest.Try("", "helm", "template", chart)),
		"  image: ", "sandbox.image: ", "database.url: ", "blobs.url: ", "key.secret: ", "tls: ")
	for values, want := range map[string]string{
		`replicaCount=3`: "replicaCount",
		`replicas="two"`: "want integer",
		`database.url="postgres://c:hunter2@d/e"`:          "move the password",
		`database.url="postgres://c@d/e?password=hunter2"`: "move the password",
		`tls.terminatedByProxy=true`:                       "tls: either",
		`sandbox.namespace="default"`:                      "sandbox.namespace: ",
		`autoscaling.minReplicas=11`:                       "autoscaling.minReplicas: ",
		`config.backend="docker"`:                          "config.backend: remove it",
		`config.store.blobs="s3://other"`:                  "config.store.blobs: remove it",
		`config.oidc={"issuer": "https://id.example"}`:     "config.oidc: ",
	} {
		complaint := refuses(render(values))
		if !strings.Contains(complaint, want) || strings.Contains(complaint, "hunter2") {
			t.Errorf("for %s, want %q and no password in:\n%s", values, want, complaint)
		}
	}
}

// The release of TestRelease leaves these values alone.
func TestTheAPIServerAcceptsEveryOption(t *testing.T) {
	clustertest.Need(t)
	objects, err := render(`{
		"tls": {"secret": "", "terminatedByProxy": true}, "imagePullSecrets": ["registry"],
		"sandbox": {"namespace": "kube-public", "createNamespace": false, "fullImage": "full", "quota": {"pods": 500}},
		"autoscaling": {"enabled": true}, "disruptionBudget": {"maxUnavailable": "25%"},
		"service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
		"networkPolicy": {"callers": [{"namespaceSelector": {}}], "egress": [{"ports": [{"port": 443}]}]},
		"serviceAccountAnnotations": {"a": "b"}, "podAnnotations": {"a": "b"}, "podLabels": {"a": "b"},
		"nodeSelector": {"a": "b"}, "tolerations": [{"operator": "Exists"}], "priorityClassName": "high",
		"affinity": {"nodeAffinity": {}}, "env": [{"name": "A", "value": "b"}],
		"volumes": [{"name": "ca", "configMap": {"name": "ca"}}], "volumeMounts": [{"name": "ca", "mountPath": "/ca"}]}`)
	expect.NoError(t, err)
	expect.Contains(t, objects, "terminated_by_proxy: true", "full_image: full", "priorityClassName", `"mountPath":"/ca"`)
	made, err := clustertest.Try(objects, "kubectl", "create", "--dry-run=server", "-f", "-", "-o", "name")
	expect.NoError(t, err)
	for _, want := range []string{"horizontalpodautoscaler.autoscaling/skilld", "resourcequota/skilld"} {
		if !slices.Contains(strings.Fields(made), want) {
			t.Errorf("%s is not among:\n%s", want, made)
		}
	}
}
