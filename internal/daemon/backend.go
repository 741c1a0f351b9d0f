package daemon

import (
	"context"
	"io"

	"github.com/skilld/skilld/images"
	"github.com/skilld/skilld/internal/run/fullimage"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/sandbox/docker"
	"github.com/skilld/skilld/internal/sandbox/kubernetes"
)

func (d *Daemon) openPool() (_ *sandbox.Pool, err error) {
	if d.started.Backend == "kubernetes" {
		d.backend, err = d.openKubernetes()
	} else {
		d.backend, err = openWithInit(d.options.InitPath, d.openBackend)
	}
	if err != nil {
		return nil, err
	}
	d.onClose(d.backend.Close)
	settings := d.started.Pool
	pool := sandbox.NewPool(d.backend, sandbox.PoolOptions{
		MaxWarm:     settings.Max,
		IdleTimeout: settings.Idle,
		Remote:      d.started.Backend == "kubernetes",
		Logger:      d.options.Log,
	})
	d.onClose(infallible(pool.Close))
	return pool, nil
}

// openBackend opens the Docker engine for either back end, since the OCI one reads its images.
func (d *Daemon) openBackend() (sandbox.Backend, error) {
	settings := d.started
	engine, err := docker.New(docker.Options{
		Host:     settings.Engine.DockerHost,
		InitPath: d.options.InitPath,
		Instance: d.folder.Instance,
		Logger:   d.options.Log,
	})
	if err != nil {
		return nil, err
	}
	if settings.Backend != "oci" {
		return engine, nil
	}
	return d.openOCI(engine)
}

// openKubernetes needs no skill-init on the daemon's machine, since pods get theirs from an image.
func (d *Daemon) openKubernetes() (sandbox.Backend, error) {
	k := d.started.Kubernetes
	return kubernetes.New(kubernetes.Options{
		Kubeconfig: k.Kubeconfig, Namespace: k.Namespace,
		InitImage: k.InitImage, PullPolicy: k.PullPolicy, PullSecrets: k.PullSecrets,
		NodeSelector: k.NodeSelector, Tolerate: k.Tolerate, CPURequest: k.CPURequest,
		StartTimeout: k.StartTimeout, Logger: d.options.Log,
	})
}

// openFullImage returns nil where the operator has chosen the image, since the
// full one would lack what that has.
func (d *Daemon) openFullImage() *fullimage.Provider {
	name, build := d.options.FullImage, d.options.BuildFullImage
	if d.started.Backend == "kubernetes" {
		name, build = d.started.Kubernetes.FullImage, nil // nothing can be built for a cluster's nodes
	} else if d.started.Image != "" {
		name = ""
	}
	if name == "" {
		return nil
	}
	options := fullimage.Options{Name: name, Revision: d.backend.Revision, Log: d.options.Log}
	if build != nil {
		options.Build = func(ctx context.Context, log io.Writer) error {
			return build(ctx, images.Options{Tag: name, DockerHost: d.started.Engine.DockerHost, Log: log})
		}
	}
	provider := fullimage.New(options)
	d.onClose(infallible(provider.Close))
	return provider
}
