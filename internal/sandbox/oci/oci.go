// Package oci is the sandbox back end that runs containers straight under runc or crun. It needs
// root, and an engine only to read images from.
//
// image.go, unpack.go, cache.go and names.go keep images unpacked on the disk. container.go starts
// a container: bundle.go writes its configuration, and mountthread.go mounts its root filesystem
// and starts the runtime of runtime.go. cgroup.go finds and ends containers by their cgroups,
// cgroupmounts.go decides who sees which, and janitor.go removes them after a crash.
package oci

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/sandbox"
)

// Images is where images come from. Its errors have a back end's reasons.
type Images interface {
	// InspectImage returns what a name stands for now, and that image's ENV.
	InspectImage(ctx context.Context, name string) (id string, env []string, err error)
	// ExportImage calls read with a tar archive of an image's files.
	ExportImage(ctx context.Context, id string, read func(archive io.Reader) error) error
	// Sweep removes what an interrupted export left.
	Sweep(ctx context.Context) error
	io.Closer
}

// Options configures a back end.
type Options struct {
	// Runc is the program to run; empty means crun on PATH, or else runc.
	Runc string
	// Dir is this back end's alone. It holds unpacked images, which can be made again.
	Dir string
	// InitPath is the skill-init program.
	InitPath string
	// Instance tells this daemon's cgroups from those of other daemons on the
	// host. It must be the same after a restart.
	Instance string
	// Images is closed with the back end, or when New fails.
	Images Images
	Logger *zap.Logger
}

// Backend implements sandbox.Backend.
type Backend struct {
	init        *sandbox.Init
	images      Images
	log         *zap.Logger
	runtime     *ociRuntime
	cgroups     cgroups
	janitor     *janitor
	cache       *treeCache
	names       *names
	mountThread *mountThread

	mu sync.Mutex
	// owned holds the names of the containers that Sweep must spare.
	owned map[string]bool
}

var _ sandbox.Backend = (*Backend)(nil)

// New refuses a host on which no container could be confined.
func New(options Options) (*Backend, error) {
	if options.Instance == "" {
		return nil, errors.New("the OCI back end needs an instance id")
	}
	b := &Backend{images: options.Images, log: cmp.Or(options.Logger, zap.NewNop()), owned: map[string]bool{}}
	if err := b.open(options); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Backend) open(options Options) (err error) {
	if os.Geteuid() != 0 {
		return unsupported("root's privileges: run skilld as root")
	}
	if b.init, err = sandbox.LoadInit(options.InitPath); err != nil {
		return err
	}
	if b.runtime, err = loadRuntime(options.Runc, loadedProfiles); err != nil {
		return err
	}
	if b.cgroups, err = findCgroups(cgroupRoot, options.Instance); err != nil {
		return err
	}
	if b.cache, err = openTreeCache(options.Dir); err != nil {
		return err
	}
	b.names = openNames(filepath.Join(options.Dir, namesFile))
	if b.mountThread, err = startMountThread(options.Dir, b.runtime.path, b.cgroups); err != nil {
		return unsupported(
			"the privileges to mount (%v): run skilld as root with all capabilities, outside any container",
			err).Because(err)
	}
	b.janitor, err = startJanitor(b.cgroups.parents())
	return err
}

// unsupported returns the fault for a host that lacks something. The format says what is lacking
// and, after a colon, the remedy.
func unsupported(format string, args ...any) *fault.Error {
	return fault.New(fault.SandboxUnsupported, "the OCI back end lacks "+format+", or use the docker back end", args...)
}

// Check implements sandbox.Backend. New has checked all that it needs.
func (b *Backend) Check(context.Context) (sandbox.Info, error) {
	return sandbox.Info{
		Version: b.runtime.version, Runtimes: []string{runtimeName},
		Architecture: runtime.GOARCH, CPUs: runtime.NumCPU(),
	}, nil
}

// Sweep implements sandbox.Backend. It also deletes outdated files.
func (b *Backend) Sweep(ctx context.Context) error {
	var failures error
	for _, name := range b.cgroups.containers() {
		b.mu.Lock()
		owned := b.owned[name]
		b.mu.Unlock()
		if !owned {
			failures = errors.Join(failures, b.cgroups.remove(ctx, name))
		}
	}
	b.cgroups.removeEarlierParents()
	if err := b.images.Sweep(ctx); err != nil {
		b.log.Debug("the images' engine was not swept", zap.Error(err))
	}
	return errors.Join(failures, b.dropOutdated())
}

// Close implements sandbox.Backend.
func (b *Backend) Close() (err error) {
	if b.janitor != nil {
		b.cgroups.removeParent()
		b.janitor.stop()
	}
	if b.mountThread != nil {
		err = b.mountThread.close()
	}
	return errors.Join(err, b.images.Close())
}
