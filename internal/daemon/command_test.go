package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/skilld/skilld/test/kit/expect"
)

func TestSecondSignalEndsAStopThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals, hang := make(chan os.Signal, 2), make(chan error)
		defer close(hang)
		signals <- syscall.SIGHUP
		time.AfterFunc(time.Minute, func() { signals <- syscall.SIGTERM })
		began := time.Now()
		var grace time.Duration
		err := awaitStop(func() error { return <-hang }, signals, func() { grace = time.Since(began) })
		if err == nil || grace != time.Minute || time.Since(began) != time.Minute+forcedStopWait {
			t.Errorf("got %v after %v, with a grace of %v", err, time.Since(began), grace)
		}
	})
}

func TestCheckRefusesACAFileThatAStartWould(t *testing.T) {
	for _, section := range []string{"fetch", "network"} {
		dir := t.TempDir()
		file := filepath.Join(dir, "skilld.yaml")
		expect.NoError(t, os.WriteFile(filepath.Join(dir, "ca.pem"), []byte("not PEM"), 0o600))
		expect.NoError(t, os.WriteFile(file, []byte(section+": {ca_file: ca.pem}"), 0o600))
		command := Command()
		command.SetArgs([]string{"check", "--config", file, "--data-dir", dir})
		if err := command.Execute(); err == nil || !strings.Contains(err.Error(), "holds no certificate") {
			t.Errorf("%s.ca_file: got %v", section, err)
		}
	}
}
