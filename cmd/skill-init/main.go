//go:build linux

// Command skill-init is the first process of a skilld container. The daemon
// adds it to an image and talks to it over stdin and stdout; nobody runs it by hand.
package main

import (
	"fmt"
	"os"

	"github.com/skilld/skilld/internal/sandbox/guest"
	"github.com/skilld/skilld/internal/sandbox/guest/pod"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "skill-init:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) > 0 {
		return pod.Main(args[0], args[1:])
	}
	return guest.Main(nil)
}
