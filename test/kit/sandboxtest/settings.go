package sandboxtest

import (
	"os/exec"
	"testing"

	"github.com/skilld/skilld/test/kit/machinetest"
)

// OwnDockerSettings gives a test the docker command with no settings, and a folder for its contexts.
func OwnDockerSettings(t testing.TB) {
	t.Helper()
	_, err := exec.LookPath("docker")
	machinetest.Need(t, err)
	for _, name := range []string{"HOST", "CONTEXT", "TLS", "TLS_VERIFY", "CERT_PATH"} {
		t.Setenv("DOCKER_"+name, "")
	}
	t.Setenv("DOCKER_CONFIG", t.TempDir())
}
