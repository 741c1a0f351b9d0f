// Package clustertest serves tests that run on the network of the cluster that scripts/cluster starts.
package clustertest

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/skilld/skilld/test/kit/buckettest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
	"github.com/skilld/skilld/test/kit/sandboxtest"
)

// node is where pods reach the test.
const node = "10.244.0.1"

// Need skips a test outside the cluster, also in CI, which starts none.
func Need(t testing.TB) {
	t.Helper()
	if os.Getenv("SKILLD_TEST_KUBECONFIG") == "" {
		t.Skip("this test needs a cluster: run `make test-cluster`")
	}
	t.Setenv("KUBECONFIG", os.Getenv("SKILLD_TEST_KUBECONFIG"))
}

// Try runs a program with an input, and returns its output. Its error has what the program complained of.
func Try(input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*expect.Timeout)
	defer cancel()
	var complaint bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stdin, command.Stderr = strings.NewReader(input), &complaint
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", command, err, &complaint)
	}
	return strings.TrimSpace(string(output)), err
}

// Run returns the output of a program, which must succeed.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	output, err := Try("", program, args...)
	expect.NoError(t, err)
	return output
}

// RemoveAtEnd removes the release "skilld" and its namespace after the test. If that failed, it shows their state.
func RemoveAtEnd(t testing.TB, namespace string) {
	t.Cleanup(func() {
		if t.Failed() {
			events, _ := Try("", "kubectl", "get", "events", "--all-namespaces", "--field-selector", "type=Warning")
			logs, _ := Try("", "kubectl", "-n", namespace, "logs", "-l", "app.kubernetes.io/name=skilld", "--tail", "30")
			t.Logf("%s\n%s", events, logs)
		}
		Run(t, "helm", "uninstall", "skilld", "-n", namespace, "--ignore-not-found")
		Run(t, "kubectl", "delete", "namespace", namespace, namespace+"-sandbox", "--ignore-not-found")
	})
}

// Stores is a database and a bucket that pods can reach.
type Stores struct {
	// Database has no password in it. The bucket's credentials are those of buckettest.
	Database, Password, Blobs string
}

// StartStores starts PostgreSQL and SeaweedFS, until the test ends.
func StartStores(t testing.TB) Stores {
	t.Helper()
	database, err := url.Parse(postgrestest.Start(t).NewDatabase(t))
	expect.NoError(t, err)
	password, _ := database.User.Password()
	database.User, database.Host = url.User(database.User.Username()), expose(t, database.Host)
	bucket := buckettest.Start(t)
	blobs := strings.Replace(bucket.NewURL(), bucket.Address, expose(t, bucket.Address), 1)
	return Stores{Database: database.String(), Password: password, Blobs: blobs}
}

// expose returns an address on the node that leads to one on loopback.
func expose(t testing.TB, address string) string {
	listener, err := net.Listen("tcp", node+":0")
	expect.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var relays sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		listener.Close()
		relays.Wait()
	})
	relays.Go(func() {
		for pod, err := listener.Accept(); err == nil; pod, err = listener.Accept() {
			relays.Go(func() { sandboxtest.Relay(ctx, pod, "tcp", address) })
		}
	})
	return listener.Addr().String()
}
