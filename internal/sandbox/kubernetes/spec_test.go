package kubernetes

import (
	"encoding/json"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/sandboxtest"
)

const (
	inSpec    = "the pod's spec says it"
	byInit    = "package guest/pod applies it"
	byRuntime = "every pod has it"
)

// classified says what becomes of each setting of the hardening table. Anything but the three
// constants is the phrase with which the manual admits that a pod lacks it.
var classified = map[string]string{
	"ociVersion": byRuntime, "hostname": inSpec, "root.path": byRuntime, "root.readonly": inSpec,
	"process.args": inSpec, "process.cwd": inSpec, "process.user.uid": inSpec, "process.user.gid": inSpec,
	"process.capabilities": inSpec, "process.noNewPrivileges": inSpec, "process.rlimits": byInit,

	"mounts.rw": inSpec, "mounts.exec": byRuntime, "mounts.size": inSpec,
	"mounts.mode": byInit, "mounts.uid": byInit, "mounts.gid": byInit,
	"mounts.strictatime": byInit, // it compares a file's content where the times cannot tell
	"mounts.nosuid":      "`nosuid`", "mounts.nodev": "`nodev`", "mounts.nr_inodes": "number of files",

	"linux.namespaces": byRuntime, "linux.sysctl.net.ipv4.ip_unprivileged_port_start": inSpec, "linux.seccomp": byInit,
	"linux.resources.memory.limit": inSpec, "linux.resources.memory.swap": inSpec,
	"linux.resources.cpu.period": inSpec, "linux.resources.cpu.quota": inSpec,
	"linux.resources.pids.limit": "`podPidsLimit`", "linux.maskedPaths": "`/proc/kallsyms`", "linux.readonlyPaths": byRuntime,
}

func TestEveryHardeningSettingIsClassified(t *testing.T) {
	hardened, err := sandbox.Harden(sandboxtest.Spec(), sandbox.Info{})
	expect.NoError(t, err)
	settings := map[string]bool{}
	for _, mount := range hardened.Mounts {
		for _, option := range mount.Options {
			name, _, _ := strings.Cut(option, "=")
			settings["mounts."+name] = true
		}
	}
	hardened.Mounts = nil
	var visit func(path string, value any)
	visit = func(path string, value any) {
		fields, _ := value.(map[string]any)
		if len(fields) == 0 || path == ".linux.seccomp" {
			settings[path[1:]] = true
			return
		}
		for name, field := range fields {
			visit(path+"."+name, field)
		}
	}
	var table any
	encoded, err := json.Marshal(hardened)
	expect.NoError(t, err)
	expect.NoError(t, json.Unmarshal(encoded, &table))
	visit("", table)
	if got, want := slices.Sorted(maps.Keys(settings)), slices.Sorted(maps.Keys(classified)); !slices.Equal(got, want) {
		t.Errorf("the table has\n%q\nbut these are classified:\n%q", got, want)
	}

	manual, err := os.ReadFile("../../../docs/installing.md")
	expect.NoError(t, err)
	for setting, fate := range classified {
		if fate != inSpec && fate != byInit && fate != byRuntime && !strings.Contains(string(manual), fate) {
			t.Errorf("a pod lacks %s, and the manual does not mention %s", setting, fate)
		}
	}
}

func TestPodHasTheSpecsSizeAndTheOperatorsPlacement(t *testing.T) {
	options := Options{
		InitImage: "init", CPURequest: 0.1, PullSecrets: []string{"registry"},
		NodeSelector: map[string]string{"pool": "scripts"}, Tolerate: []string{"untrusted"},
	}
	spec := sandboxtest.Spec()
	spec.CPUs, spec.Disk = 1.5, 100_000_000
	pod, err := options.translate(spec)
	expect.NoError(t, err)
	encoded, err := json.Marshal(pod.Spec)
	expect.NoError(t, err)
	expect.Contains(t, string(encoded),
		`"limits":{"cpu":"1500m","memory":"256Mi"},"requests":{"cpu":"100m","memory":"256Mi"}`,
		`{"name":"workspace","emptyDir":{"medium":"Memory","sizeLimit":"97664Ki"}}`,
		`"nodeSelector":{"kubernetes.io/os":"linux","pool":"scripts"}`,
		`"tolerations":[{"key":"untrusted","operator":"Exists"}]`, `"imagePullSecrets":[{"name":"registry"}]`)
}

func TestWhatAdmissionAddsIsNoticed(t *testing.T) {
	sent, err := Options{}.translate(sandboxtest.Spec())
	expect.NoError(t, err)
	for i, alter := range []func(*core.PodSpec){
		func(pod *core.PodSpec) { pod.Containers = append(pod.Containers, core.Container{}) },
		func(pod *core.PodSpec) { pod.InitContainers = append(pod.InitContainers, core.Container{}) },
		func(pod *core.PodSpec) { pod.Volumes = append(pod.Volumes, core.Volume{}) },
		func(pod *core.PodSpec) { pod.HostNetwork = true },
		func(pod *core.PodSpec) { pod.ShareProcessNamespace = new(true) },
	} {
		stored := sent.Spec.DeepCopy()
		if alter(stored); alteration(&sent.Spec, stored) == "" {
			t.Errorf("change %d went unnoticed", i)
		}
	}
}

func TestClusterThatIsAwayIsNoReasonNotToStart(t *testing.T) {
	file := filepath.Join(t.TempDir(), "kubeconfig")
	_, err := New(Options{InitImage: "init", Kubeconfig: file})
	expect.Refused(t, err, fault.InvalidConfig, "kubernetes.kubeconfig")

	server := httptest.NewServer(nil)
	server.Close()
	kubeconfig := "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n" +
		"clusters: [{name: c, cluster: {server: '" + server.URL + "'}}]"
	expect.NoError(t, os.WriteFile(file, []byte(kubeconfig), 0o600))
	b, err := New(Options{InitImage: "init", Kubeconfig: file})
	expect.NoError(t, err)
	defer b.Close()
	_, err = b.Check(t.Context())
	expect.Refused(t, err, fault.EngineUnavailable, server.URL)
	_, err = b.Start(t.Context(), sandboxtest.Spec())
	expect.Refused(t, err, fault.EngineUnavailable, server.URL)
}
