package faults

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/expect"
)

// keyedDaemon returns a daemon with a fixture's store, and a way to replace its key; "" removes one.
func keyedDaemon(t *testing.T, format int) (_ *daemon, useKeys func(current, old string)) {
	d := newDaemon(t, "docker", populatedConfig)
	archive, _ := fixture(format)
	d.restore(archive)
	return d, func(current, old string) {
		config := populatedConfig + "store:\n"
		for name, digit := range map[string]string{"key_file": current, "old_key_file": old} {
			if digit != "" {
				expect.NoError(t, os.WriteFile(d.Path(name), []byte(strings.Repeat(digit, 64)+"\n"), 0o600))
				config += fmt.Sprintf("  %s: %[1]s\n", name)
			}
		}
		d.Config = config
	}
}

func (d *daemon) knowsPassword() {
	d.t.Helper()
	acme := d.Dial(client.Options{Tenant: "acme"})
	daemontest.Prints(d.t, acme, eval(`[ "$PASSWORD" = 'not a real password' ] && echo known`), "known\n")
}

func TestSecretsOfReleasedFormatsAreEncryptedInStoreAndBackup(t *testing.T) {
	t.Parallel()
	const password = "not a real password"
	for _, format := range []int{1, 2} {
		d, useKeys := keyedDaemon(t, format)
		if !databasetest.Holds(t, d.DataDir, password) {
			t.Fatal("the fixture has no secret in the clear")
		}
		useKeys("a", "")
		d.Start()
		d.knowsPassword()
		d.verify()
		d.skillctl(0, "admin", "backup", d.Path("backup.tar"))
		backup, err := os.ReadFile(d.Path("backup.tar"))
		expect.NoError(t, err)
		for _, text := range []string{password, strings.Repeat("a", 64), strings.Repeat("\xaa", 32)} {
			if databasetest.Holds(t, d.DataDir, text) || strings.Contains(string(backup), text) {
				t.Errorf("format %d: the store or its backup holds %q", format, text)
			}
		}
		if status := d.skillctl(0, "status"); strings.Contains(status, "in the clear") {
			t.Error(status)
		}
		d.stopsCleanly()
	}
}

func TestKeyIsSetRotatedAndLost(t *testing.T) {
	t.Parallel()
	d, useKeys := keyedDaemon(t, 2)
	d.Start()
	expect.Contains(t, d.skillctl(0, "status"), "stored in the clear")
	d.stopsCleanly()
	useKeys("a", "")
	d.Start()
	d.Kill()

	useKeys("", "")
	d.refusesToStart("there is no key", "store.key_file")
	useKeys("b", "")
	d.refusesToStart("the wrong key", "store.old_key_file")
	useKeys("b", "a")
	d.Start()
	d.Kill()
	useKeys("b", "")
	d.Start()
	d.knowsPassword()
	d.Stop()

	useKeys("c", "")
	d.refusesToStart("drop-lost-secrets")
	drop := func(flags ...string) string {
		args := append([]string{"drop-lost-secrets", "--config", d.Path("skilld.yaml"), "--data-dir", d.DataDir}, flags...)
		output, err := exec.Command(filepath.Join(daemontest.Programs(t), "skilld"), args...).CombinedOutput()
		expect.NoError(t, err)
		return string(output)
	}
	expect.Contains(t, drop(), "PASSWORD of tenant acme", "nothing was removed")
	d.refusesToStart("drop-lost-secrets")
	expect.Contains(t, drop("--yes"), "were removed")
	d.Start()
	d.verify()
	d.stopsCleanly()
}
