// Package guest is the init: the first process in a container. It puts the files in place, runs one
// script or a session's commands, relays their stdio and connections, and reports each outcome and
// the changed files.
//
// guest.go serves the daemon's messages. folder.go and times.go write files, and changes.go finds
// what the script did to them. execute.go and launch.go run the script, meter.go measures it, and
// protect.go keeps it from harming the init. network.go, dns.go and socket.go relay its
// connections. For sessions, watch.go narrows the search for changes and mapped.go widens it,
// processes.go knows what runs, background.go keeps what that prints, and requests.go
// answers the daemon between commands.
//
// The package must link statically with cgo on or off, so it imports neither net nor os/user. Its
// goroutines end with the process, which also ends the container.
package guest

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// homeTemplate is the folder of an image that HOME starts as a copy of.
const homeTemplate = "/etc/skilld/home"

// guest is the state of one container.
type guest struct {
	mux       *protocol.Mux
	control   *bufio.Writer
	launcher  *launcher
	meter     *meter
	network   *network
	workspace *folder
	// session holds a session's files outside the workspace. It is nil in any other container.
	session   *folder
	processes *processes
	// removeLinks removes the last command's links from the workspace.
	removeLinks func()
}

// Main serves the daemon on stdin and stdout, and returns when that stream
// ends, whatever the script is doing. So no container outlives its daemon.
// If check is set, no script starts while it fails.
func Main(check func() error) error {
	// Anywhere else, ending "every other process" would end the user's own.
	if os.Getpid() != 1 {
		return errors.New("this program runs only as the first process of a skilld container")
	}
	g, err := newGuest()
	if err != nil {
		return err
	}
	ended := make(chan error, 2)
	go func() {
		g.mux.Serve(func(stream *protocol.Stream) { go g.serveRequest(stream) })
		ended <- g.mux.Err()
	}()
	go func() {
		// After a run the init stays, because the engine drops what a container
		// that has exited still had to say.
		if err := g.serve(check); err != nil {
			ended <- err
		}
	}()
	if err := <-ended; !errors.Is(err, protocol.ErrClosed) {
		return err
	}
	return nil
}

func newGuest() (*guest, error) {
	launcher := newLauncher()
	if err := protectInit(); err != nil {
		return nil, err
	}
	in, err := pollable(unix.Stdin)
	if err != nil {
		return nil, err
	}
	out, err := pollable(unix.Stdout)
	if err != nil {
		return nil, err
	}
	if err := makeHome(); err != nil {
		return nil, err
	}
	mux := protocol.NewMux(in, out, protocol.Init)
	network, err := startNetwork(mux)
	if err != nil {
		return nil, err
	}
	workspace, err := openFolder(protocol.WorkspaceDir)
	if err != nil {
		return nil, err
	}
	return &guest{
		mux: mux, control: bufio.NewWriterSize(mux.Control, 64<<10),
		launcher: launcher, meter: newMeter(), network: network, workspace: workspace,
		processes: newProcesses(), removeLinks: func() {},
	}, nil
}

func makeHome() error {
	err := os.Mkdir(protocol.HomeDir, 0o700)
	if err == nil {
		// An image needs no such folder, and a script can do without what is in it.
		_ = os.CopyFS(protocol.HomeDir, os.DirFS(homeTemplate))
	}
	return err
}

// pollable returns a copy of a descriptor whose reads and writes hold no thread while they wait.
func pollable(fd int) (*os.File, error) {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	if err == nil {
		err = unix.SetNonblock(own, true)
	}
	if err != nil {
		return nil, fmt.Errorf("take over descriptor %d: %w", fd, err)
	}
	return os.NewFile(uintptr(own), "stream"), nil
}

func (g *guest) reply(message protocol.Message) error {
	if err := protocol.Send(g.control, message); err != nil {
		return err
	}
	return g.control.Flush()
}

// serve carries out the daemon's messages, up to the end of a run that has no session.
func (g *guest) serve(check func() error) error {
	err := g.reply(&protocol.Hello{Banner: protocol.Banner})
	target := g.workspace
	for err == nil {
		var message protocol.Message
		if message, err = protocol.Receive(g.mux.Control, protocol.MaxFromDaemon); err != nil {
			break
		}
		var refusal error
		switch message := message.(type) {
		case *protocol.WarmUp:
			g.warmUp(message.Argv)
			err = g.reply(&protocol.Ready{})
		case *protocol.Sync:
			if refusal = g.finishTimes(); refusal == nil {
				err = g.reply(&protocol.Ready{})
			}
		case *protocol.Place:
			if target, refusal = g.folderAt(message.Dir); refusal == nil {
				target.beginCopy()
			}
		case *protocol.Remove:
			refusal = target.remove(message.Path)
		case *protocol.Entry:
			refusal = target.put(message.Entry, g.mux.Control)
		case *protocol.Start:
			if refusal = g.finishTimes(); refusal == nil && check != nil {
				refusal = check()
			}
			if refusal != nil {
				break
			}
			if err = g.run(message); message.Command == 0 {
				return err
			}
		default:
			err = protocol.Unexpected(message)
		}
		if refusal != nil {
			return g.refuse(refusal)
		}
	}
	return err
}

func (g *guest) folderAt(dir string) (_ *folder, err error) {
	switch dir {
	case protocol.WorkspaceDir:
		return g.workspace, nil
	case protocol.SessionDir:
		if g.session != nil {
			return g.session, nil
		}
		if g.session, err = openFolder(dir, protocol.SkillsDir[1:], protocol.TempDir[1:]); err != nil {
			return nil, err
		}
		// What the image put in HOME is no change of the session's.
		return g.session, g.session.sendChanges(io.Discard, math.MaxInt64)
	}
	return makeFolder(dir)
}

func (g *guest) finishTimes() error {
	if g.session == nil {
		return g.workspace.finishTimes()
	}
	return errors.Join(g.workspace.finishTimes(), g.session.finishTimes())
}

// refuse reports why no script will run, and reads on so that the daemon can
// finish sending and get to the answer.
func (g *guest) refuse(cause error) error {
	refusal := &protocol.Refused{NoSpace: errors.Is(cause, unix.ENOSPC), Why: shorten(cause.Error())}
	if err := g.reply(refusal); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, g.mux.Control)
	return err
}

// shorten cuts the middle out of a long text, so that it fits in a message.
func shorten(text string) string {
	const keep = 200
	if len(text) <= 2*keep {
		return text
	}
	return text[:keep] + "…" + text[len(text)-keep:]
}

// run runs the script, and sends its exit, its changes and the end of its output.
func (g *guest) run(start *protocol.Start) error {
	stdout, stderr, inSession := g.mux.Stdout, g.mux.Stderr, start.Command != 0
	if inSession {
		if _, err := g.folderAt(protocol.SessionDir); err != nil {
			return err
		}
		g.workspace.watchIfLarge()
		g.session.watchIfLarge()
		_ = makeHome() // `rm -rf /tmp/*` takes it away
	}
	exit, outputSent := g.runLinked(start, stdio{g.mux.Stdin, stdout, stderr})
	if err := protocol.Send(g.control, &exit); err != nil {
		return err
	}
	// The daemon's deadline runs until it has the Exit, so send that now if slow work follows.
	// Otherwise it goes out in one write with the messages below.
	collect := start.Collect && !g.workspace.untouchedAndEmpty()
	if collect || start.Network || inSession {
		if err := g.control.Flush(); err != nil {
			return err
		}
	}
	if !inSession {
		g.network.drain()
	} else {
		mapped := g.processes.mappedFiles()
		g.workspace.noteMapped(mapped)
		g.session.noteMapped(mapped)
	}
	if collect {
		// The daemon may hold the changes back until it has seen the output end.
		go func() {
			<-outputSent
			_, _ = stdout.CloseWrite(), stderr.CloseWrite() // they fail only when it has gone
		}()
		if err := g.workspace.sendChanges(g.control, start.CollectBytes); err != nil {
			return err
		}
	}
	if err := protocol.Send(g.control, &protocol.Collected{}); err != nil {
		return err
	}
	if inSession {
		if err := g.reportSession(start.CollectBytes); err != nil {
			return err
		}
	}
	if !wait.Within(10*time.Millisecond, outputSent) {
		if err := g.control.Flush(); err != nil {
			return err
		}
		<-outputSent
	}
	if inSession {
		g.mux.RenewStdio()
	}
	return g.reply(&protocol.Done{})
}

// runLinked runs the script with its network and its links.
func (g *guest) runLinked(start *protocol.Start, streams stdio) (protocol.Exit, <-chan struct{}) {
	if start.Command != 0 && len(start.Argv) == 0 {
		done := make(chan struct{})
		close(done)
		return protocol.Exit{}, done
	}
	g.network.begin(start.Network)
	g.removeLinks()
	g.removeLinks = g.workspace.makeLinks(cmp.Or(start.Dir, protocol.WorkspaceDir), start.Links)
	began, inodes := time.Now(), g.meter.inodesOutside()
	exit, outputSent := g.execute(start, streams)
	if start.Command == 0 && g.meter.inodesOutside() != inodes {
		exit.Unkept = filesSince(began, protocol.TempDir, protocol.SkillsDir)
	}
	return exit, outputSent
}

// reportSession sends the changes outside the workspace, and what still runs.
func (g *guest) reportSession(maxBytes int64) error {
	if err := g.session.sendChanges(g.control, maxBytes); err != nil {
		return err
	}
	return errors.Join(protocol.Send(g.control, &protocol.Collected{}), protocol.Send(g.control, g.state()))
}
