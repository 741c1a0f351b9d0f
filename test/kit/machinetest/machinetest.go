// Package machinetest owns what tests ask of the machine that they run on: its programs, the
// checkout, and a network that ends at loopback.
package machinetest

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Need does nothing if lacking is nil. Otherwise it skips the test, or fails it if CI is set.
func Need(t testing.TB, lacking error) {
	t.Helper()
	if lacking == nil {
		return
	}
	if os.Getenv("CI") != "" {
		t.Fatal(lacking)
	}
	t.Skip(lacking)
}

var firstEnv = os.Environ()

// Build returns a command that compiles. It has the variables that the tests began with, since a
// test that moves HOME or XDG_CACHE_HOME would also move Go's cache, and compile everything anew.
func Build(program string, args ...string) *exec.Cmd {
	command := exec.Command(program, args...)
	command.Env = firstEnv
	return command
}

// Checkout returns the folder that has go.mod.
func Checkout() (string, error) {
	printed, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(printed))), nil
}

// LoopbackOnly is a resolver and a dialer for the product under test.
type LoopbackOnly struct{}

// LookupNetIP finds no name.
func (LoopbackOnly) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
}

// DialContext refuses any address but loopback.
func (LoopbackOnly) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if target, err := netip.ParseAddrPort(address); err != nil || !target.Addr().IsLoopback() {
		return nil, fmt.Errorf("tests dial loopback only, not %s", address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}
