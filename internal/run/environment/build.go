package environment

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/keep"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/store/blob"
)

const (
	maxLayerEntries   = 200_000
	maxListedPackages = 5000
	buildPids         = 512
	probeMemory       = 512 << 20
	probeTimeout      = 2 * time.Minute
	// silentWait is how long a build waits for its slot before it says so.
	silentWait     = time.Second
	maxProbeOutput = 4 << 20
)

// build installs what the image lacks, and records the result in the database.
func (m *Manager) build(ctx context.Context, job *job, say Progress) (*entry, error) {
	built := &entry{key: job.key, tenant: job.tenant, image: job.image}
	batch := m.options.Blobs.NewBatch()
	defer batch.Release()
	if err := m.buildLayer(ctx, job, batch, built, say); err != nil {
		return nil, err
	}
	built.created = time.Now()
	built.used, built.saved = built.created, built.created
	if err := m.save(ctx, built, batch); err != nil {
		return nil, err
	}
	if !built.manifest.IsZero() {
		say("adding them to the image")
		// The build is recorded and sound. A run that needs the image tries again.
		if err := m.tryOut(ctx, job.tenant, m.unpublished(built), job.runtime); err != nil && ctx.Err() == nil {
			m.options.Logger.Warn("built dependencies were not added to the image",
				zap.String("image", job.image), zap.Error(err))
		}
	}
	return built, nil
}

// tryOut starts and removes one container of an environment. The back end copies the init
// and the layer when it starts the first, and a run should not hold its slot for that.
func (m *Manager) tryOut(ctx context.Context, tenant string, environment sandbox.Environment, runtime string) error {
	release, err := m.admitProbe(ctx, tenant)
	if err != nil {
		return err
	}
	defer release()
	container, err := m.options.Backend.Start(ctx, specFor(environment, runtime, probeMemory))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
	defer cancel()
	return errors.Join(container.Close(), container.Remove(ctx))
}

func specFor(environment sandbox.Environment, runtime string, memory int64) sandbox.Spec {
	size := sandbox.Size{Memory: memory, Disk: memory / 2, Pids: buildPids, CPUs: 1}
	return sandbox.Spec{Environment: environment, Size: size, Runtime: runtime}
}

func (m *Manager) buildLayer(ctx context.Context, job *job, batch *blob.Batch, built *entry, say Progress) error {
	for _, kind := range job.ecosystems() {
		m.options.View.Locate(ctx, job.tenant, kind.name)
	}
	work := admission.Work{Tenant: job.tenant, Kind: admission.Build, Memory: job.settings.Memory}
	waiting := time.AfterFunc(silentWait, func() { say("waiting for other dependency builds") })
	release, err := m.options.Admit(ctx, work)
	waiting.Stop()
	if err != nil {
		return err
	}
	defer release()
	if file := job.settings.CAFile; file != "" {
		if job.certificates, err = os.ReadFile(file); err != nil {
			return fault.New(fault.BuildFailed, "the certificates for the package indexes cannot be read: "+
				"have the operator check dependencies.ca_file").Because(err)
		}
	}
	layer := layerWriter{batch: batch, limits: filetree.Limits{Entries: maxLayerEntries, Bytes: job.settings.Memory}}
	for _, kind := range job.ecosystems() {
		say(fmt.Sprintf("installing %s packages", kind.title))
		left, err := m.installOrCompile(ctx, job, kind, &layer, say)
		if err != nil {
			return err
		}
		built.leftOut = append(built.leftOut, left...)
	}

	manifest, err := filetree.NewManifest(layer.entries, layer.limits)
	// An installer that adds nothing still leaves folders and its lock.
	if err != nil || manifest.Bytes() == 0 {
		return err
	}
	say(fmt.Sprintf("storing %d files", len(manifest)))
	if built.manifest, _, err = batch.Put(bytes.NewReader(manifest.Encode())); err != nil {
		return err
	}
	if err := batch.Commit(); err != nil {
		return err
	}
	built.bytes = manifest.Bytes()
	for _, kind := range job.ecosystems() {
		built.packages = append(built.packages, sortedSet(kind.installed(m.options.Blobs.Tree(manifest)))...)
	}
	built.packages = slices.Clip(built.packages[:min(len(built.packages), maxListedPackages)])
	return nil
}

// installOrCompile runs an installer, and runs it again on the image with a
// compiler if a package needs one. What it leaves there works on the job's own image.
func (m *Manager) installOrCompile(
	ctx context.Context, job *job, kind *ecosystem, layer *layerWriter, say Progress,
) ([]leftOut, error) {
	before := *layer
	left, err := m.install(ctx, job, kind, layer.visitor(kind.owns), say)
	needsCompiler := slices.ContainsFunc(left, func(l leftOut) bool { return l.fromSource })
	if err != nil || !needsCompiler || job.compilerImage == "" || job.compilerImage == job.image {
		return left, err
	}
	if _, err := m.imageID(ctx, job.compilerImage); err != nil {
		for i := range left {
			if left[i].fromSource {
				left[i].Why += "; the full image has a compiler, and `skilld image build --full` builds it"
			}
		}
		return left, nil //nolint:nilerr // The other packages are installed.
	}

	say("installing them again on the full image, which has a compiler")
	compiling := *job
	compiling.image = job.compilerImage
	before.entries = slices.Clip(before.entries)
	stillLeft, err := m.install(ctx, &compiling, kind, before.visitor(kind.owns), say)
	if errors.Is(err, fault.BuildFailed) {
		return left, nil // the first attempt is sound
	}
	*layer = before
	return stillLeft, err
}

// probe runs one of skilld's own programs with no network, and returns what it printed.
func (m *Manager) probe(
	ctx context.Context, tenant string, environment sandbox.Environment, runtime string, probe sandbox.Job,
) (string, error) {
	release, err := m.admitProbe(ctx, tenant)
	if err != nil {
		return "", err
	}
	defer release()
	printed := &keep.Head{Limit: maxProbeOutput}
	probe.Stdout, probe.Timeout = printed, probeTimeout
	result, err := m.run(ctx, specFor(environment, runtime, probeMemory), probe)
	if err != nil {
		return "", err
	}
	if result.Outcome != sandbox.Exited {
		return "", fault.New(fault.BuildFailed, "checking what image %s holds ended as %v: try again, or check the image",
			environment.Image, result.Outcome)
	}
	return string(printed.Bytes()), nil
}

func (m *Manager) admitProbe(ctx context.Context, tenant string) (release func(), err error) {
	return m.options.Admit(ctx, admission.Work{Tenant: tenant, Kind: admission.Probe, Memory: probeMemory})
}

// run runs a job in a new container, which the caller has had admitted.
func (m *Manager) run(ctx context.Context, spec sandbox.Spec, job sandbox.Job) (sandbox.Result, error) {
	reserved, err := m.options.Pool.Take(ctx, spec, "")
	if err != nil {
		return sandbox.Result{}, err
	}
	result, err := reserved.Run(ctx, job)
	if fault.ReasonOf(err) == fault.RunLost {
		// RunLost would tell the caller that their script may have run.
		err = fault.New(fault.EngineUnavailable,
			"the container that prepared the skill's dependencies was lost: try again").Because(err)
	}
	return result, err
}

// layerWriter stores what installers leave in their working folder.
type layerWriter struct {
	batch   *blob.Batch
	limits  filetree.Limits
	entries []filetree.Entry
	bytes   int64
}

func (w *layerWriter) visitor(owns func(name string) bool) filetree.Visit {
	return func(entry filetree.Entry, content io.Reader) error {
		if !owns(entry.Path) {
			return nil
		}
		w.bytes += entry.Size
		if err := w.limits.Check(len(w.entries)+1, w.bytes); err != nil {
			return fault.New(fault.BuildFailed,
				"the skill's dependencies are too large (%v): put them in an image instead", err)
		}
		// The layer belongs to root, and the script's user must be able to read it.
		switch {
		case entry.Kind == filetree.Link:
		case entry.Kind == filetree.Dir || entry.Mode&0o111 != 0:
			entry.Mode = 0o755
		default:
			entry.Mode = 0o644
		}
		entry, err := w.batch.PutEntry(entry, content)
		w.entries = append(w.entries, entry)
		return err
	}
}
