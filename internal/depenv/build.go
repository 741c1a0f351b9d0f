package depenv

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
	"github.com/skilld/skilld/internal/blobstore"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/keep"
	"github.com/skilld/skilld/internal/sandbox"
)

const (
	maxLayerEntries   = 200_000
	maxListedPackages = 5000
	buildPids         = 512
	probeMemory       = 512 << 20
	probeTimeout      = 2 * time.Minute
	maxProbeOutput    = 1 << 20
)

// survey asks the image what it lacks. It returns the kinds of package to
// install, and a warning for each kind that cannot be.
func (m *Manager) survey(ctx context.Context, job *job) (lacking []ecosystem, warnings []string, err error) {
	for _, kind := range job.ecosystems() {
		exitCode, output, err := m.probe(ctx, job.tenant, sandbox.Environment{Image: job.image}, job.runtime, kind.probe(job))
		if err != nil {
			return nil, nil, err
		}
		switch verdict := kind.judge(job, exitCode, output); {
		case verdict == met:
		case verdict == noInstaller:
			warnings = append(warnings, fmt.Sprintf("the skill's %s packages are neither checked nor installed, because the image has no %s", kind.title, kind.tool))
		case kind.index == "":
			warnings = append(warnings, fmt.Sprintf("the skill needs %s packages that the image lacks, and runs without them: set %s in the daemon's configuration to install them", kind.title, kind.setting))
		default:
			lacking = append(lacking, kind)
		}
	}
	return lacking, warnings, nil
}

// build installs what the image lacks, and records the answer.
func (m *Manager) build(ctx context.Context, job *job, say Progress) (*entry, error) {
	lacking, warnings, err := m.survey(ctx, job)
	if err != nil {
		return nil, err
	}
	built := &entry{key: job.key, tenant: job.tenant, image: job.image, warnings: warnings}
	batch := m.options.Blobs.NewBatch()
	defer batch.Release()
	if len(lacking) > 0 {
		if err := m.buildLayer(ctx, job, lacking, batch, built, say); err != nil {
			return nil, err
		}
	}
	built.created = time.Now()
	built.used, built.saved = built.created, built.created
	if err := m.save(ctx, built); err != nil {
		return nil, err
	}
	if !built.manifest.IsZero() {
		say("adding them to the image")
		// The build is recorded and sound. A run that needs the image tries again.
		if err := m.tryOut(ctx, m.unpublished(built), job.runtime); err != nil && ctx.Err() == nil {
			m.options.Logger.Warn("built dependencies were not added to the image", zap.String("image", job.image), zap.Error(err))
		}
	}
	return built, nil
}

// tryOut starts one container of an environment. The back end copies the init
// and the layer for the first, which a run would do while it holds a slot.
func (m *Manager) tryOut(ctx context.Context, environment sandbox.Environment, runtime string) error {
	container, err := m.options.Backend.Start(ctx, specFor(environment, runtime, probeMemory))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
	defer cancel()
	return errors.Join(container.Close(), container.Remove(ctx))
}

func specFor(environment sandbox.Environment, runtime string, memory int64) sandbox.Spec {
	return sandbox.Spec{Environment: environment, Runtime: runtime, Memory: memory, Disk: memory / 2, Pids: buildPids, CPUs: 1}
}

func (m *Manager) buildLayer(ctx context.Context, job *job, kinds []ecosystem, batch *blobstore.Batch, built *entry, say Progress) error {
	if len(m.buildTurns) == cap(m.buildTurns) {
		say("waiting for other dependency builds")
	}
	done, err := takeTurn(ctx, m.buildTurns)
	if err != nil {
		return err
	}
	defer done()
	if file := job.settings.CAFile; file != "" {
		if job.certificates, err = os.ReadFile(file); err != nil {
			return fault.New(fault.BuildFailed, "the certificates for the package indexes cannot be read: have the operator check dependencies.ca_file").Because(err)
		}
	}
	network, closeNetwork := m.options.Network(job.tenant)
	defer closeNetwork()

	layer := layerWriter{batch: batch, limits: filetree.Limits{Entries: maxLayerEntries, Bytes: job.settings.Memory}}
	for _, kind := range kinds {
		say(fmt.Sprintf("installing %s packages with %s", kind.title, kind.tool))
		install := kind.install(job)
		install.Network, install.Changed = network, layer.visitor(kind.owns)
		if err := m.install(ctx, job, kind, install, say); err != nil {
			return err
		}
	}

	manifest, err := filetree.NewManifest(layer.entries, layer.limits)
	if err != nil || len(manifest) == 0 {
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
	for _, kind := range kinds {
		built.packages = append(built.packages, sortedSet(kind.installed(m.options.Blobs.Tree(manifest)))...)
	}
	built.packages = slices.Clip(built.packages[:min(len(built.packages), maxListedPackages)])
	return nil
}

func (m *Manager) install(ctx context.Context, job *job, kind ecosystem, install sandbox.Job, say Progress) error {
	log := &installerLog{say: say}
	install.Stdout, install.Stderr, install.Timeout = log, log, job.settings.Timeout
	result, err := m.run(ctx, job.tenant, specFor(sandbox.Environment{Image: job.image}, job.runtime, job.settings.Memory), install)
	if err != nil {
		return err
	}
	var why string
	switch {
	case result.Outcome == sandbox.TimedOut:
		why = fmt.Sprintf("it took over %v: raise dependencies.build_timeout", job.settings.Timeout)
	case result.Outcome == sandbox.OutOfMemory || result.ChangesLost || (result.ExitCode != 0 && slices.Contains(result.LimitsHit, sandbox.LimitDisk)):
		why = "it ran out of memory or disk: raise dependencies.build_memory, which counts up to half of capacity.memory"
	case result.StartError != "":
		why = fmt.Sprintf("it could not start (%.200s): use an image that has it", result.StartError)
	case result.ExitCode != 0:
		why = fmt.Sprintf("it exited with %d: mend the skill's requirements, or check %s", result.ExitCode, kind.setting)
	default:
		return nil
	}
	return fault.New(fault.BuildFailed, "%s could not install the skill's %s packages: %s%s", kind.tool, kind.title, why, log.lastLines()).With("installer", kind.tool)
}

// probe runs one of skilld's own programs with no network, and returns what it printed.
func (m *Manager) probe(ctx context.Context, tenant string, environment sandbox.Environment, runtime string, probe sandbox.Job) (exitCode int, output string, err error) {
	done, err := takeTurn(ctx, m.probeTurns)
	if err != nil {
		return 0, "", err
	}
	defer done()
	printed := &keep.Head{Limit: maxProbeOutput}
	probe.Stdout, probe.Stderr, probe.Timeout = printed, printed, probeTimeout
	result, err := m.run(ctx, tenant, specFor(environment, runtime, probeMemory), probe)
	if err != nil {
		return 0, "", err
	}
	if result.Outcome != sandbox.Exited {
		return 0, "", fault.New(fault.BuildFailed, "checking what image %s holds ended as %v: try again, or check the image", environment.Image, result.Outcome)
	}
	return result.ExitCode, string(printed.Bytes()), nil
}

func (m *Manager) run(ctx context.Context, tenant string, spec sandbox.Spec, job sandbox.Job) (sandbox.Result, error) {
	release, err := m.options.Reserve(ctx, tenant, spec.Memory)
	if err != nil {
		return sandbox.Result{}, err
	}
	defer release()
	box, err := m.options.Pool.Take(ctx, spec, "")
	if err != nil {
		return sandbox.Result{}, err
	}
	result, err := box.Run(ctx, job)
	if fault.ReasonOf(err) == fault.RunLost {
		// RunLost would tell the caller that their script may have run.
		err = fault.New(fault.EngineUnavailable, "the container that prepared the skill's dependencies was lost: try again").Because(err)
	}
	return result, err
}

// layerWriter stores what installers leave in their working folder.
type layerWriter struct {
	batch   *blobstore.Batch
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
			return fault.New(fault.BuildFailed, "the skill's dependencies are too large (%v): put them in an image instead", err)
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
