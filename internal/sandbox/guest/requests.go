package guest

import (
	"bufio"
	"io"
	"path"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// serveRequest answers the one request on a stream that the daemon opened. Sending fails only when
// the daemon has closed the stream, so errors have nowhere to go.
func (g *guest) serveRequest(stream *protocol.Stream) {
	defer stream.Close()
	request, _ := protocol.Receive(stream, protocol.MaxFromDaemon)
	var answer protocol.Message
	switch request := request.(type) {
	case *protocol.Inspect:
		answer = g.state()
	case *protocol.Interrupt:
		g.processes.interrupt(request.Command)
		answer = &protocol.Ready{}
	case *protocol.Pause:
		g.processes.pause(request.Paused)
		answer = g.state()
	case *protocol.Kill:
		if answer = (&protocol.Refused{}); g.processes.killTree(request.PID) {
			answer = g.state()
		}
	case *protocol.Dial:
		answer = forward(stream, request.Port)
	case *protocol.Read:
		answer = sendFile(stream, request)
	}
	if answer != nil {
		_ = protocol.Send(stream, answer)
	}
}

// forward carries a connection to a port, or returns a refusal.
func forward(stream *protocol.Stream, port uint16) protocol.Message {
	conn, err := dial(port)
	if err != nil {
		return &protocol.Refused{Why: err.Error()}
	}
	defer conn.Close()
	if protocol.Send(stream, &protocol.Ready{}) != nil {
		return nil
	}
	// The server may neither read nor answer, so the daemon's giving up must end the connection.
	// Resetting it frees what the server has not read.
	go func() {
		<-stream.Abandoned()
		conn.resetOnClose(true)
		_ = conn.Close()
	}()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		protocol.Pump(stream, conn)
	}()
	if protocol.Pump(conn, stream) {
		<-sent
	}
	return nil
}

// sendFile sends an entry with its bytes or its children, or returns a refusal.
func sendFile(stream *protocol.Stream, request *protocol.Read) protocol.Message {
	root, err := openFolder("/")
	if err != nil {
		return &protocol.Refused{Why: err.Error()}
	}
	defer unix.Close(root.fd)
	entry, why := root.describe(request.Path[1:], &unix.Stat_t{})
	if why != "" {
		return &protocol.Refused{Why: why}
	}
	out := bufio.NewWriter(stream)
	defer out.Flush()
	if entry.Kind == filetree.File {
		file, err := root.open(entry.Path)
		if err != nil {
			return &protocol.Refused{Why: whyUnreadable}
		}
		defer file.Close()
		start, length := request.Span(entry.Size)
		_, _ = unix.Seek(int(file), start, io.SeekStart)
		_ = protocol.Send(out, &protocol.Entry{Entry: entry})
		_, _ = filetree.Copy(out, io.LimitReader(padded(file), length))
		return nil
	}
	_ = protocol.Send(out, &protocol.Entry{Entry: entry})
	names, _ := root.listNames(entry.Path) // a link has none
	for _, name := range names[:min(len(names), protocol.MaxChildren)] {
		if child, why := root.describe(path.Join(entry.Path, name), &unix.Stat_t{}); why == "" {
			_ = protocol.Send(out, &protocol.Entry{Entry: child})
		}
	}
	return &protocol.Done{}
}
