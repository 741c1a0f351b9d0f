package pod

import (
	"errors"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestEveryDeniedCallHasANumber(t *testing.T) {
	if _, err := buildFilter(); err != nil {
		t.Error(err)
	}
}

func TestOnlyLoopbackIsLeft(t *testing.T) {
	// The thread stays locked, so it ends with the test, and its network namespace with it.
	runtime.LockOSThread()
	_, err := exec.LookPath("ip")
	if err := errors.Join(err, unix.Unshare(unix.CLONE_NEWNET)); err != nil {
		t.Skipf("this test needs root and iproute2: %v", err)
	}
	setUp := exec.Command("ip", "-batch", "-")
	setUp.Stdin = strings.NewReader(`link set lo up
		link add eth0 type veth peer name net1
		link set eth0 up
		address add 192.0.2.2/24 dev eth0
		route add default via 192.0.2.1 table 7`)
	if output, err := setUp.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if checkNoNetwork() == nil {
		t.Error("the interfaces went unnoticed")
	}
	if err := removeNetwork(); err != nil {
		t.Fatal(err)
	}
	left, err := exec.Command("sh", "-c", "ip -oneline link show up; ip route show table all").CombinedOutput()
	for line := range strings.Lines(string(left)) {
		if !strings.Contains(line, " lo") {
			t.Errorf("this is left: %s", line)
		}
	}
	if err != nil || len(left) == 0 {
		t.Errorf("loopback is gone too: %v", err)
	}
}
