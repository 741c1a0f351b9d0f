package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

const (
	// maxForwarded bounds the connections at once. Later ones wait in the listener's backlog. It is
	// below the daemon's bound for a session, which refuses, and which the reading of files shares.
	maxForwarded = 32
	// forwardDialTimeout bounds the wait for a daemon that does not answer.
	forwardDialTimeout = 30 * time.Second
	// forwardDrainTimeout is how long a program has to close its side, once the port has closed its own.
	forwardDrainTimeout = 5 * time.Second
	// repeatedNoticeGap keeps a page that reconnects in a loop from filling the terminal.
	repeatedNoticeGap = 10 * time.Second
)

func (a *app) forwardCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "forward NAME [LOCAL:]PORT",
		Short: "Open a session's port on this host's loopback",
		Long: `Open a session's TCP port on 127.0.0.1, until interrupted, and print the address.
The local port is LOCAL, or any if that is 0. By default it is PORT, if that is
free. Every user of this host can connect to it.

The server in the session may start later, or restart.`,
		Example: `  skillctl session forward site 5173
  skillctl session forward site 8080:5173`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.complete(a.sessionNames),
		RunE:              a.call(a.forwardPort),
	}
}

func (a *app) forwardPort(ctx context.Context, args []string) error {
	local, port, chosen, err := parsePorts(args[1])
	if err != nil {
		return err
	}
	// A wrong name is then an error now, and not at the first connection.
	if _, err := a.daemon.Sessions.ListProcesses(ctx, &skilldv1.ListProcessesRequest{Session: args[0]}); err != nil {
		return err
	}
	listener, err := listenOnLoopback(local)
	if err != nil && !chosen {
		a.noticef("taking another port: %v", err)
		listener, err = listenOnLoopback(0)
	}
	if err != nil {
		return fmt.Errorf("%w: choose another local port, or 0 for any", err)
	}
	defer listener.Close()
	address := listener.Addr().String()
	if a.json {
		err = a.printJSON(map[string]any{"address": address, "session": args[0], "port": port})
	} else {
		a.printf("%s", address)
		a.noticef("forwarding to port %d of the session %s, until interrupted", port, args[0])
	}
	if err != nil {
		return err
	}
	return (&forwarder{app: a, session: args[0], port: port}).serve(ctx, listener)
}

// parsePorts reads PORT or LOCAL:PORT. chosen says that LOCAL was given.
func parsePorts(text string) (local, port uint16, chosen bool, err error) {
	localText, portText, chosen := strings.Cut(text, ":")
	if !chosen {
		portText = localText
	}
	first, localErr := strconv.ParseUint(localText, 10, 16)
	second, portErr := strconv.ParseUint(portText, 10, 16)
	if localErr != nil || portErr != nil || second == 0 {
		return 0, 0, false, usagef("%q is no port: write PORT or LOCAL:PORT, from 1 to 65535", text)
	}
	return uint16(first), uint16(second), chosen, nil
}

func listenOnLoopback(port uint16) (*net.TCPListener, error) {
	return net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
}

// forwarder carries a listener's connections to one port of a session.
type forwarder struct {
	app     *app
	session string
	port    uint16

	// mu guards the app's output too.
	mu         sync.Mutex
	lastNotice string
	noticedAt  time.Time
}

// serve returns once ctx has ended, and every connection with it.
func (f *forwarder) serve(ctx context.Context, listener *net.TCPListener) error {
	var connections sync.WaitGroup
	defer connections.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { listener.Close() })
	slots := make(chan struct{}, maxForwarded)
	for {
		local, err := listener.AcceptTCP()
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		if len(slots) == maxForwarded {
			f.notice(fmt.Sprintf("%d connections are open, so new ones wait", maxForwarded))
		}
		slots <- struct{}{}
		connections.Go(func() {
			defer func() { <-slots }()
			defer local.Close()
			if err := f.carry(ctx, local); err != nil {
				// A reset keeps the program from taking a cut answer for a whole one.
				_ = local.SetLinger(0)
				// A local program that hangs up is nothing to report.
				if failure, ok := errors.AsType[*fault.Error](err); ok && ctx.Err() == nil {
					f.notice("a connection failed: " + withReason(failure))
				}
			}
		})
	}
}

// carry copies both ways until the port has ended its side.
func (f *forwarder) carry(ctx context.Context, local *net.TCPConn) error {
	attempt, cancel := context.WithTimeout(ctx, forwardDialTimeout)
	defer cancel()
	remote, err := f.app.daemon.DialPort(attempt, f.session, f.port)
	if err != nil {
		return err
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	defer remote.Close()
	abort := func() {
		_ = local.SetLinger(0)
		local.Close()
		remote.Close()
	}
	defer context.AfterFunc(ctx, abort)()
	sending.Go(func() {
		// Only the local side fails with a system's error. The stream's failure shows in the other direction.
		if _, err := io.Copy(remote, local); errors.As(err, new(syscall.Errno)) {
			abort()
		}
		_ = remote.CloseWrite()
		// To close with bytes unread would reset the connection, and lose the end of the answer.
		_, _ = io.Copy(io.Discard, local)
	})
	if _, err = io.Copy(local, remote); err != nil {
		abort()
		return err
	}
	_ = local.CloseWrite()
	return local.SetReadDeadline(time.Now().Add(forwardDrainTimeout))
}

func (f *forwarder) notice(text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if text != f.lastNotice || time.Since(f.noticedAt) > repeatedNoticeGap {
		f.lastNotice, f.noticedAt = text, time.Now()
		f.app.noticef("%s", text)
	}
}
