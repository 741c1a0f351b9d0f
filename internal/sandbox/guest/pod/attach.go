package pod

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/guest"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

const (
	dialPause = 10 * time.Millisecond
	// waitingThreads is enough for a process that only waits.
	waitingThreads = 5
)

// hold waits until the init has ended, so that the pod ends with it.
func hold() error {
	init, err := dialInit()
	if err == nil {
		err = greet(init, nil)
	}
	if err == nil {
		awaitByte(init)
	}
	return err
}

// attach gives this process's stdio to the init. It then stays, since a runtime ends an exec's
// streams with its process.
func attach(options []string) error {
	init, err := dialInit()
	if err != nil {
		return err
	}
	if slices.Contains(options, protocol.WithDependencies) {
		// The daemon sends nothing more until it has seen Ready, so this cannot read too far.
		if err := receiveDependencies(bufio.NewReaderSize(os.Stdin, 64<<10)); err != nil {
			return fmt.Errorf("store the skill's dependencies on the node: %w", err)
		}
	}
	if err := greet(init, unix.UnixRights(unix.Stdin, unix.Stdout, unix.Stderr)); err != nil {
		return err
	}
	if !awaitByte(init) {
		return errors.New("the init ended as it started")
	}
	if slices.Contains(options, protocol.CheckPids) {
		if err := checkPidsLimited(); err != nil {
			return err
		}
	}
	if err := protocol.Send(os.Stdout, &protocol.Ready{}); err != nil {
		return err
	}
	if _, err := unix.Write(init, []byte{0}); err != nil {
		return err
	}
	awaitByte(init)
	return nil
}

// dialInit waits for the init to listen, since the containers start side by side.
func dialInit() (int, error) {
	conn, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	for began := time.Now(); err == nil; time.Sleep(dialPause) {
		switch failure := unix.Connect(conn, initAddress()); {
		case failure == nil:
			return conn, nil
		case !errors.Is(failure, unix.ECONNREFUSED) || time.Since(began) > meetTimeout:
			err = failure
		}
	}
	return 0, fmt.Errorf("reach the init: %w", err)
}

// greet sends the init its one message. From then on, a script may use up the pod's pids, so this
// process first makes sure that it will need no new thread.
func greet(init int, rights []byte) error {
	runtime.GOMAXPROCS(1)
	debug.FreeOSMemory()
	debug.SetGCPercent(-1)
	guest.ReserveThreads(waitingThreads)
	return unix.Sendmsg(init, []byte{0}, rights, nil, unix.MSG_NOSIGNAL)
}

// awaitByte reports false once the other side has ended.
func awaitByte(conn int) bool {
	for {
		if n, err := unix.Read(conn, make([]byte, 1)); !errors.Is(err, unix.EINTR) {
			return n == 1
		}
	}
}

// receiveDependencies fills two volumes that the script's container has read-only.
func receiveDependencies(from io.Reader) error {
	root, err := os.OpenRoot(protocol.DependenciesDir)
	if err != nil {
		return err
	}
	defer root.Close()
	for {
		message, err := protocol.Receive(from, protocol.MaxFromDaemon)
		switch message := message.(type) {
		case *protocol.Sync:
			return linkModules()
		case *protocol.Entry:
			err = put(root, message.Entry, from)
		case nil:
		default:
			err = protocol.Unexpected(message)
		}
		if err != nil {
			return err
		}
	}
}

func put(root *os.Root, entry filetree.Entry, content io.Reader) error {
	if err := root.MkdirAll(path.Dir(entry.Path), 0o755); err != nil {
		return err
	}
	switch entry.Kind {
	case filetree.Dir:
		return root.MkdirAll(entry.Path, 0o755)
	case filetree.Link:
		return root.Symlink(entry.Target, entry.Path)
	}
	file, err := root.OpenFile(entry.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, entry.Mode|0o644)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, content, entry.Size)
	// The files of an image's layer have this time, and compiled files may have been made to match.
	return errors.Join(err, file.Close(), root.Chtimes(entry.Path, time.Unix(0, 0), time.Unix(0, 0)))
}

// linkModules makes ModulesDir lead to the npm packages. It is a mount point, and so cannot be a link
// itself. With a second mount of the same files, Node would load a package twice.
func linkModules() error {
	const modules = protocol.DependenciesDir + protocol.ModulesDir
	entries, _ := os.ReadDir(modules) // a skill may have none
	for _, entry := range entries {
		if err := os.Symlink(path.Join(modules, entry.Name()), path.Join(protocol.ModulesDir, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}
