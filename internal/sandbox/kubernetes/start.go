package kubernetes

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// pidsCheckAge is how long a node is trusted to limit processes. The check takes up to a second of CPU.
const pidsCheckAge = 10 * time.Minute

// Start implements sandbox.Backend.
func (b *Backend) Start(ctx context.Context, spec sandbox.Spec) (sandbox.Container, error) {
	pod, err := b.options.translate(spec)
	if err != nil {
		return nil, err
	}
	return b.start(ctx, pod, spec)
}

func (b *Backend) start(ctx context.Context, pod *core.Pod, spec sandbox.Spec) (_ sandbox.Container, err error) {
	owner, err := b.lease.forPod(ctx)
	if err != nil {
		return nil, err
	}
	// The name is recorded first, so that a concurrent Sweep never takes the pod for a leftover.
	owner.adopt(pod)
	b.mu.Lock()
	b.owned[pod.Name] = true
	b.mu.Unlock()
	defer func() {
		if err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
			defer cancel()
			_ = b.remove(ctx, pod.Name) // or else Sweep does it
		}
	}()
	if err := b.create(ctx, pod); err != nil {
		return nil, err
	}
	node, err := b.awaitRunning(ctx, pod.Name)
	if err != nil {
		return nil, err
	}
	return b.attach(ctx, pod.Name, node, spec)
}

func (b *Backend) create(ctx context.Context, pod *core.Pod) error {
	// The API server carries on with a cancelled call, and would leave a pod behind.
	var stored core.Pod
	request := b.client.core.Post().Resource("pods").Body(pod)
	if err := b.client.do(context.WithoutCancel(ctx), "create a pod", request, &stored); err != nil {
		return err
	}
	if added := alteration(&pod.Spec, &stored.Spec); added != "" {
		return fault.New(fault.SandboxUnsupported,
			"the cluster adds %s to each script's pod, where the script could use it: "+
				"turn off injection, such as a service mesh's, for namespace %s", added, b.client.namespace)
	}
	return nil
}

// attach opens a running pod's stream, and returns once its init is confined.
func (b *Backend) attach(ctx context.Context, name, node string, spec sandbox.Spec) (sandbox.Container, error) {
	command := []string{imageInit, protocol.PodAttach}
	if spec.Dependencies != nil {
		command = append(command, protocol.WithDependencies)
	}
	b.mu.Lock()
	maps.DeleteFunc(b.pidsChecked, func(_ string, at time.Time) bool { return time.Since(at) > pidsCheckAge })
	// Under a runtime with a kernel of its own, a script's processes are not the node's.
	checkPids := spec.Runtime == "" && b.pidsChecked[node].IsZero()
	b.mu.Unlock()
	if checkPids {
		command = append(command, protocol.CheckPids)
	}
	s, err := b.openStream(name, spec.Image, command)
	if err != nil {
		return nil, err
	}
	stopWatching := context.AfterFunc(ctx, func() { _ = s.Close() })
	defer stopWatching()
	if spec.Dependencies != nil {
		err = sendDependencies(ctx, s, spec.Dependencies)
	}
	// If the exec has ended, it says why.
	if err == nil || errors.Is(err, io.ErrClosedPipe) {
		err = s.awaitAttached(node)
	}
	if err != nil {
		s.end()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, err
	}
	if checkPids {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.pidsChecked[node] = time.Now()
	}
	return s, nil
}

// sendDependencies fills the volume that stands in for a layer. The pool does that ahead of a run.
func sendDependencies(ctx context.Context, to io.Writer, dependencies *sandbox.Dependencies) error {
	tree, release, err := dependencies.Tree(ctx)
	if err != nil {
		return fmt.Errorf("open dependencies %s: %w", dependencies.Digest, err)
	}
	defer release()
	buffered := bufio.NewWriterSize(to, 64<<10)
	err = tree.Walk(func(entry filetree.Entry, content io.Reader) error {
		return protocol.SendEntry(buffered, entry, content)
	})
	if err != nil {
		return err
	}
	return errors.Join(protocol.Send(buffered, &protocol.Sync{}), buffered.Flush())
}
