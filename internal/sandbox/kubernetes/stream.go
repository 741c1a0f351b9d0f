package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/internal/plumbing/keep"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// maxStderr bounds what is kept of the init's stderr.
const maxStderr = 2048

// stream is a running pod and the exec whose stdio its init has.
type stream struct {
	backend    *Backend
	pod, image string
	stdin      *io.PipeWriter
	stdout     *io.PipeReader
	cancel     context.CancelFunc
	// err is why the exec ended, once ended is closed.
	ended chan struct{}
	err   error

	mu     sync.Mutex
	stderr keep.Head
}

// executor prefers a WebSocket, whose pings notice a dead connection, as kubectl does.
func (c *client) executor(pod string, command []string) (remotecommand.Executor, error) {
	options := &core.PodExecOptions{Container: streamName, Command: command, Stdin: true, Stdout: true, Stderr: true}
	address := c.core.Post().Namespace(c.namespace).Resource("pods").Name(pod).SubResource("exec").
		VersionedParams(options, c.parameters).URL()
	webSocket, webSocketErr := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, address.String())
	spdy, err := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, address)
	if err := errors.Join(webSocketErr, err); err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(webSocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}

// openStream begins an exec. The caller must end it.
func (b *Backend) openStream(pod, image string, command []string) (*stream, error) {
	executor, err := b.client.executor(pod, command)
	if err != nil {
		return nil, b.client.failed("exec in a pod", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	remoteIn, stdin := io.Pipe()
	stdout, remoteOut := io.Pipe()
	s := &stream{
		backend: b, pod: pod, image: image, stdin: stdin, stdout: stdout, cancel: cancel,
		ended: make(chan struct{}), stderr: keep.Head{Limit: maxStderr},
	}
	go func() {
		defer close(s.ended)
		s.err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{
			Stdin: remoteIn, Stdout: remoteOut, Stderr: iofunc.Writer(s.keepStderr),
		})
		_, _ = remoteIn.Close(), remoteOut.Close()
	}()
	return s, nil
}

func (s *stream) keepStderr(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stderr.Write(p)
}

func (s *stream) said() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.stderr.Bytes())
}

// awaitAttached returns an error unless the init has confined itself and taken the stream.
func (s *stream) awaitAttached(node string) error {
	limit := s.backend.options.StartTimeout
	overdue := time.AfterFunc(limit, func() { _ = s.Close() })
	_, err := protocol.Expect[*protocol.Ready](s)
	if !overdue.Stop() {
		return fault.New(fault.EngineUnavailable,
			"the pod on node %s did not answer an exec within %v: check that the API server reaches the node", node, limit)
	}
	if err == nil {
		return nil
	}
	s.end()
	if why, _, _ := strings.Cut(s.said(), "\n"); why != "" {
		return fault.New(fault.SandboxUnsupported, "no script may run in a pod of image %s on node %s: %.500s",
			s.image, node, strings.TrimPrefix(why, "skill-init: "))
	}
	return s.backend.client.failed("exec in a pod", cmp.Or(s.err, err))
}

func (s *stream) Read(p []byte) (int, error) { return s.stdout.Read(p) }

func (s *stream) Write(p []byte) (int, error) { return s.stdin.Write(p) }

func (s *stream) Close() error {
	s.cancel()
	return errors.Join(s.stdin.Close(), s.stdout.Close())
}

// end closes the stream, and waits for its goroutine.
func (s *stream) end() {
	_ = s.Close() // closing a pipe cannot fail
	<-s.ended
}

func (s *stream) Revision() string { return s.image }

func (s *stream) Wait(ctx context.Context) (sandbox.Exit, error) {
	exit, err := s.backend.client.awaitExit(ctx, s.pod)
	exit.Stderr = s.said()
	return exit, err
}

func (s *stream) Remove(ctx context.Context) error {
	s.end()
	return s.backend.remove(ctx, s.pod)
}
