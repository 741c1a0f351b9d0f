package config

import (
	"reflect"
	"testing"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestKubernetesNeedsItsImages(t *testing.T) {
	for _, text := range []string{"image: runtime", "kubernetes: {init_image: daemon}"} {
		_, err := load(t, text, Flags{Backend: "kubernetes"})
		expect.Refused(t, err, fault.InvalidConfig, "kubernetes.init_image")
	}
	got := mustLoad(t, `{backend: kubernetes, image: runtime, kubernetes: {init_image: daemon, image_pull_secrets: registry,
  node_selector: {example.com/pool: scripts, spot: true}, tolerate: [untrusted], cpu_request: 0.05, start_timeout: 1m,
  image_pull_policy: Never}}`)
	want := Kubernetes{
		InitImage: "daemon", PullSecrets: []string{"registry"}, Tolerate: []string{"untrusted"}, CPURequest: 0.05,
		NodeSelector: map[string]string{"example.com/pool": "scripts", "spot": "true"}, StartTimeout: time.Minute, PullPolicy: "Never",
	}
	if !reflect.DeepEqual(got.Kubernetes, want) {
		t.Errorf("got %+v", got.Kubernetes)
	}
}
