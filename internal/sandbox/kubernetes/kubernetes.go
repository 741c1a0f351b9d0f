// Package kubernetes is the sandbox back end whose containers are pods. It is the only package that
// knows Kubernetes' types, and needs no rights outside one namespace.
//
// spec.go translates the hardening table into a pod, and package guest/pod does the rest from inside.
// start.go makes a pod, status.go reads what becomes of it, and stream.go is the exec that carries its
// stream. lease.go has the cluster remove the pods of a daemon that has died. client.go makes the calls.
package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skilld/skilld/internal/sandbox"
)

// checkAge is how long Check trusts its last answer. Every tool call asks for the daemon's status.
const checkAge = 2 * time.Second

// Options configures a back end. Only InitImage is required.
type Options struct {
	// Kubeconfig is a file. Empty means the one that kubectl would use, or else the daemon's own pod's account.
	Kubeconfig string
	// Namespace gets the pods. Empty means the kubeconfig's, or the daemon's own pod's.
	Namespace string
	// InitImage has this release's skill-init in /usr/local/bin, as the daemon's image does.
	InitImage string
	// PullPolicy is IfNotPresent unless it is set.
	PullPolicy  string
	PullSecrets []string
	// NodeSelector and Tolerate, which lists the keys of taints, choose the nodes.
	NodeSelector map[string]string
	Tolerate     []string
	// CPURequest (0.1) is what the scheduler reserves for a pod, which mostly waits.
	CPURequest float64
	// StartTimeout (3 minutes) bounds the wait for a node and for images.
	StartTimeout time.Duration
	// Lease (1 minute) is how long the pods outlast their daemon.
	Lease  time.Duration
	Logger *zap.Logger
}

// Backend implements sandbox.Backend.
type Backend struct {
	options Options
	client  *client
	lease   *lease

	mu sync.Mutex
	// owned holds the names of the pods that Sweep must spare.
	owned map[string]bool
	// pidsChecked says when each node was last seen to limit a pod's processes.
	pidsChecked map[string]time.Time
	info        sandbox.Info
	checked     time.Time
}

var _ sandbox.Backend = (*Backend)(nil)

// New reads the kubeconfig, but does not call the cluster, which may come later.
func New(options Options) (*Backend, error) {
	if options.InitImage == "" {
		return nil, errors.New("the Kubernetes back end needs an image with the init")
	}
	options.PullPolicy = cmp.Or(options.PullPolicy, "IfNotPresent")
	options.CPURequest = cmp.Or(options.CPURequest, 0.1)
	options.StartTimeout = cmp.Or(options.StartTimeout, 3*time.Minute)
	options.Lease = cmp.Or(options.Lease, time.Minute)
	options.Logger = cmp.Or(options.Logger, zap.NewNop())
	client, err := newClient(options.Kubeconfig, options.Namespace)
	if err != nil {
		return nil, err
	}
	return &Backend{
		options: options, client: client, lease: startLease(client, options),
		owned: map[string]bool{}, pidsChecked: map[string]time.Time{},
	}, nil
}

// Check implements sandbox.Backend. Whether a node can enforce the limits shows only when a pod starts there.
func (b *Backend) Check(ctx context.Context) (sandbox.Info, error) {
	b.mu.Lock()
	info, fresh := b.info, time.Since(b.checked) < checkAge
	b.mu.Unlock()
	if fresh {
		return info, nil
	}
	version, err := b.client.version(ctx)
	if err != nil {
		return sandbox.Info{}, err
	}
	// A RuntimeClass belongs to no namespace, so a Role cannot list them.
	info = sandbox.Info{Version: version, RuntimesUnknown: true}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.info, b.checked = info, time.Now()
	return info, nil
}

// Revision implements sandbox.Backend. Only a node knows what an image's name stands for.
func (b *Backend) Revision(_ context.Context, image string) (string, error) { return image, nil }

// Discard implements sandbox.Backend. Nothing of an environment outlasts its pods.
func (b *Backend) Discard(context.Context, sandbox.Environment) error { return nil }

// Sweep implements sandbox.Backend. The pods of an earlier daemon go with that daemon's lease.
func (b *Backend) Sweep(ctx context.Context) error {
	held := b.lease.current()
	if held == nil {
		return nil
	}
	pods, err := b.client.listPods(ctx, meta.ListOptions{LabelSelector: ReplicaLabel + "=" + held.name})
	if err != nil {
		return err
	}
	for i := range pods.Items {
		name := pods.Items[i].Name
		b.mu.Lock()
		owned := b.owned[name]
		b.mu.Unlock()
		if !owned {
			err = errors.Join(err, b.remove(ctx, name))
		}
	}
	return err
}

// remove deletes a pod without waiting for its node. Its init has ended with its stream already.
func (b *Backend) remove(ctx context.Context, name string) error {
	b.mu.Lock()
	delete(b.owned, name)
	b.mu.Unlock()
	return b.client.remove(ctx, b.client.core, "pods", name)
}

// Close implements sandbox.Backend.
func (b *Backend) Close() error {
	b.lease.end()
	b.client.http.CloseIdleConnections()
	return nil
}
