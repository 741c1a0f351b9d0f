// Package pod is what skill-init does in a Kubernetes pod, to give a script what a container engine
// would have given it. A pod has three containers:
//
//   - prepare, which runs first and alone. It takes the network away (network.go) and sets up the
//     volumes (prepare.go).
//   - script, whose first process is the init. It confines itself further (serve.go, seccomp.go).
//   - stream, where the daemon's exec runs (attach.go, pids.go). The kubelet logs a container's stdout,
//     but not an exec's, so the exec hands its stdio to the init. In a container of its own, it is
//     beyond the script's signals and memory limit.
//
// Like package guest, it imports neither net nor os/user.
package pod

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// meetTimeout is how long the init and the stream's container wait for each other.
const meetTimeout = 2 * time.Minute

// initAddress is where the init listens until it has the stream. The containers share no
// writable folder, but they do share abstract sockets.
func initAddress() unix.Sockaddr { return &unix.SockaddrUnix{Name: "@skilld-init"} }

// Main carries out one of the commands that package protocol names.
func Main(command string, args []string) error {
	// A pod on the node's network has the node's name. There, prepare would cut the node off.
	name, _ := os.Hostname()
	if name != protocol.Hostname || os.Getpid() != 1 && command != protocol.PodAttach {
		return errors.New("this program runs only in a container or pod of skilld's")
	}
	switch command {
	case protocol.PodPrepare:
		return prepare(args)
	case protocol.PodServe:
		return serve(args)
	case protocol.PodHold:
		return hold()
	case protocol.PodAttach:
		return attach(args)
	}
	return fmt.Errorf("there is no command %q", command)
}

// eachSetting calls apply for arguments of the form NAME=NUMBER.
func eachSetting(args []string, base int, apply func(name string, value uint32) error) error {
	for _, arg := range args {
		name, digits, _ := strings.Cut(arg, "=")
		value, err := strconv.ParseUint(digits, base, 32)
		if err == nil {
			err = apply(name, uint32(value))
		}
		if err != nil {
			return fmt.Errorf("set %s: %w", arg, err)
		}
	}
	return nil
}
