package oci

import (
	"fmt"
	"io"
	"os/exec"

	"golang.org/x/sys/unix"
)

// janitorScript waits for the end of its stdin, and then removes its arguments
// and their subfolders. A cgroup cannot be removed while it has a process. After
// a crash, a runtime that was under way may still make one.
//
// It ignores the signals that systemd sends to every process of a unit, both at
// a stop and when the main process has died.
const janitorScript = `trap '' TERM HUP INT
read -r _
for attempt in 1 2 3 4 5 6 7 8 9 10; do
	sleep 1
	left=
	for parent; do
		rmdir "$parent"/*/ "$parent"
		[ -d "$parent" ] && left=yes
	done
	[ "$left" ] || exit 0
done`

// janitor is a process that outlives a crashed daemon, to remove its cgroups.
// They are all that the kernel does not free by itself. If it is killed too,
// the next daemon's Sweep does its work.
type janitor struct {
	process *exec.Cmd
	// stdin is held open for as long as the daemon lives.
	stdin io.Closer
}

func startJanitor(parents []string) (*janitor, error) {
	process := exec.Command("/bin/sh", append([]string{"-c", janitorScript, "skilld-janitor"}, parents...)...)
	process.Env, process.Dir = []string{"PATH=/usr/bin:/bin"}, "/"
	process.SysProcAttr = &unix.SysProcAttr{Setsid: true}
	stdin, err := process.StdinPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the process that cleans up after a crash: %w", err)
	}
	return &janitor{process, stdin}, nil
}

// stop kills the janitor, which a daemon that stops cleanly does not need.
func (j *janitor) stop() {
	_, _ = j.process.Process.Kill(), j.process.Wait() // it may have been killed already
}
