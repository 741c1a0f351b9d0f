package console

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

func TestPagesShowAndCancelAnotherReplicasRun(t *testing.T) {
	key := filepath.Join(t.TempDir(), "key")
	expect.NoError(t, os.WriteFile(key, []byte(strings.Repeat("5a", 32)), 0o600))
	shared := daemontest.Options{Config: fmt.Sprintf(
		"store: {database: %q, blobs: %q, key_file: %q}\nreplicas: {drain_delay: 1ms}\n",
		postgrestest.NewDatabase(t), "file://"+t.TempDir(), key)}
	s, other := startSite(t, shared, "{default: {}}"), daemontest.Start(t, shared)
	ended := startSlowRun(t, other.Client)

	v := s.signIn(t, s.Client)
	// The page follows the daemons by itself.
	expect.Eventually(t, "the other replica to show its run", func() bool {
		return fmt.Sprint(v.Texts("tr:has(.badge.good) > :nth-child(4)")) == "[0 1]"
	})
	v.sees("Replicas", "On this replica")
	v.audit("overview-of-replicas")
	v.follow("Runs")
	v.follow("wait.sh")
	v.follow("Cancel run", "The run was cancelled")
	expect.Refused(t, <-ended, fault.Cancelled)
}
