// Package runner owns the life of one run: it pins the skill, resolves the
// policy and the environment, waits for a slot, hands the job to a container, and
// commits and records the result. A script runs at most once.
//
// runner.go has those steps in order, from a Request to a Result (request.go). The other files:
//
//   - The command line: program.go, aliases.go.
//   - The image and packages: image.go, environment.go, owncode.go, installers.go.
//   - The files: inputs.go, files.go, and locked*.go for a run with network or secrets.
//   - The container: container.go, or session.go for a session's.
//   - The network: credentials.go, and uses.go for the record of their uses.
//   - What comes back: output.go, clip.go, secrets.go, and report.go for the notices.
//   - The run's record: record.go, details.go, lacks.go.
//   - Calls that take the first steps and run nothing: examine.go, ahead.go.
package runner

import (
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/egress"
	"github.com/skilld/skilld/internal/egress/credential"
	"github.com/skilld/skilld/internal/egress/packages"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/cache"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/replica"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/run/environment"
	"github.com/skilld/skilld/internal/run/fullimage"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/run/session"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/sandbox/protocol"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/internal/store/secret"
	"github.com/skilld/skilld/internal/store/workspace"
)

const (
	// These bound the entries of Runner.installedPaths and Runner.missedPrograms.
	cachedInstalledPaths = 64
	rememberedMisses     = 1024

	// silentWait is how long a run waits before it says for what.
	silentWait = 2 * time.Second
)

// Parts are what a Runner works with. All but Full are required.
type Parts struct {
	// Policy, Gateway and Roots are asked for each run, so that a reload applies. Gateway adds the guard
	// and the limits to its options. Roots verify the servers that get credentials.
	Policy  func() *policy.Policy
	Gateway func(egress.Options) *egress.Gateway
	Roots   func() *x509.CertPool
	// HostMemory returns the most that one container can get.
	HostMemory func() int64
	// Image is for the skills that policy gives no other.
	Image string
	// Full replaces that image for the code that needs large programs. Nil means never.
	Full *fullimage.Provider

	// Pin is the catalog's. It finds a version, and keeps its files until release is called.
	Pin func(
		ctx context.Context, tenant, name string, digest filetree.Hash,
	) (_ *catalog.Pinned, release func(), _ error)

	Environments *environment.Manager
	View         *packages.View
	Admit        admission.Admit
	Pool         *sandbox.Pool
	Workspaces   *workspace.Store
	Sessions     *session.Manager
	Secrets      *secret.Store
	Runs         *runs.Store
	Audit        *audit.Log
	Log          *zap.Logger
	// Replicas is nil for a daemon that has none.
	Replicas *replica.Group
	// Ended is told of each run that has a record. After an error, the result is incomplete.
	Ended func(context.Context, *audit.Record, *Result)
}

// Runner runs scripts. It is safe for concurrent use.
type Runner struct {
	parts  Parts
	issuer credential.Issuer
	// copies caches runnableCopy for the versions that ran lately.
	copies *cache.Cache[filetree.Hash, filetree.Tree]
	// installedPaths caches script.InstalledPaths likewise.
	installedPaths *lru.Cache[filetree.Hash, []string]
	// missedPrograms has the versions whose run failed for lack of a program of the full image, which
	// reading their code had not shown. Their later runs ask for that image.
	missedPrograms *lru.Cache[tenantVersion, string]
}

// New returns a runner.
func New(parts Parts) (*Runner, error) {
	copies := cache.New[filetree.Hash](cachedCopyBytes, weighCopy)
	installedPaths, err := lru.New[filetree.Hash, []string](cachedInstalledPaths)
	if err != nil {
		return nil, err
	}
	missedPrograms, err := lru.New[tenantVersion, string](rememberedMisses)
	missedTopic.Serve(parts.Replicas, func(_ context.Context, told missed) (struct{}, error) {
		missedPrograms.Add(tenantVersion{told.Tenant, told.Digest}, told.Program)
		return struct{}{}, nil
	})
	return &Runner{
		parts: parts, issuer: credential.NewIssuer(),
		copies: copies, installedPaths: installedPaths, missedPrograms: missedPrograms,
	}, err
}

// run is the state of one run, in the order in which it is filled in.
type run struct {
	Request
	runner *Runner
	parts  *Parts
	record *runs.Run

	tenant *policy.Tenant
	// workspace is a stored name.
	workspace string
	// skill is empty for the caller's own code that names none.
	skill       catalog.Pinned
	policy      policy.Effective
	skillCopy   filetree.Tree
	arranged    filetree.Tree // skillCopy as the container has it
	argv        []string
	aliases     []string
	image       imageChoice
	environment environment.Resolved
	needs       *needs.List
	inputs      []filetree.Tree
	// turn is nil unless the run's container is a session's.
	turn *session.Turn
	// writer is nil unless the run changes a workspace.
	writer      *workspace.Writer
	snapshot    workspace.Snapshot
	secrets     secrets
	credentials credentials
	// screen is nil unless the run is locked.
	screen *screen

	// lastStdout and lastStderr are the masked ends of the output.
	lastStdout, lastStderr []byte

	started bool
	// skippedContent means that a file with content was left out for a secret in its name.
	// It may be the target of a move, whose source must then not be deleted.
	skippedContent bool
	skipped        protocol.SkipList
	result         Result
	phaseStart     time.Time
	releases       []func()
}

// Run runs one script. A script that fails is a result; an error means that
// skilld refused or broke.
func (r *Runner) Run(ctx context.Context, request Request) (*Result, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	began := time.Now()
	current := &run{Request: request, runner: r, parts: &r.parts, phaseStart: began}
	defer current.release()

	// The version and policy are found first, so that a crash leaves them in the record.
	err := current.resolve(ctx)
	request.Resolved()
	if err != nil {
		return r.replayOrRefuse(ctx, &request, err)
	}
	attempt := runs.Attempt{Record: current.describe(), Fingerprint: request.Fingerprint, Cancel: cancel}
	record, earlier, err := r.parts.Runs.Begin(ctx, attempt)
	if err != nil {
		return nil, err
	}
	if earlier != nil {
		return r.replay(earlier)
	}
	current.record, current.result.ID = record, record.ID
	request.Recorded(record.ID)

	err = current.execute(ctx, cancel)
	current.release()
	current.result.Timings.Total = time.Since(began)
	return current.finish(ctx, err)
}

// resolve makes the decisions that take no waiting.
func (r *run) resolve(ctx context.Context) (err error) {
	if err := r.validate(); err != nil {
		return err
	}
	rules := r.parts.Policy()
	if r.tenant, err = rules.Tenant(r.Caller.Tenant); err != nil {
		return err
	}
	if r.Workspace != "" {
		if r.workspace, err = workspace.StoredName(r.Caller.User, r.Workspace); err != nil {
			return err
		}
	}
	r.skill.Contents = &catalog.Contents{}
	if r.Skill != "" {
		pinned, release, err := r.parts.Pin(ctx, r.tenant.Name, r.Skill, r.Digest)
		if err != nil {
			return err
		}
		r.onEnd(release)
		r.skill = *pinned
		r.result.Skill, r.result.Digest = pinned.Name, pinned.Digest
	}

	r.policy, err = rules.Resolve(policy.Request{
		Tenant: r.tenant.Name, Origin: r.skill.Origin, Digest: r.skill.Digest,
		Limits: r.Limits, Env: slices.Sorted(maps.Keys(r.Env)), NoNetwork: r.NoNetwork,
		OwnCode: r.Program.isOwnCode(), SharedWorkspace: r.Workspace != "", Session: r.Session != "",
	})
	if err != nil {
		return err
	}
	r.result.Limits = r.policy.Limits
	return r.chooseProgram(ctx)
}

// execute takes a resolved run through everything that may wait, up to the commit of its changes.
func (r *run) execute(ctx context.Context, cancel context.CancelCauseFunc) (err error) {
	timings := &r.result.Timings
	r.secrets.pairs, r.secrets.mask, err = r.parts.Secrets.ForRun(r.tenant.Name, r.policy.Secrets)
	if err != nil {
		return err
	}
	if err := r.openInputs(ctx); err != nil {
		return err
	}
	timings.Resolve = r.endPhase()
	if err := r.enterSession(ctx, cancel); err != nil {
		return err
	}
	timings.Queue = r.endPhase()
	if err := r.findCredentials(); err != nil {
		return err
	}
	if err := r.findEnvironment(ctx); err != nil {
		return err
	}
	if err := r.fitSession(ctx); err != nil {
		return err
	}
	timings.Resolve += r.endPhase()

	// The workspace is locked first, so that the wait for it holds no slot.
	if err := r.openWorkspace(ctx); err != nil {
		return err
	}
	if err := r.chooseWorkspaceFile(); err != nil {
		return err
	}
	if err := r.findAliases(ctx); err != nil {
		return err
	}
	if err := r.screenFolder(); err != nil {
		return err
	}
	waited := r.explainWait("waiting in the queue: the host or the tenant is running all that it may")
	work := admission.Work{Tenant: r.tenant.Name, Kind: admission.Run, Memory: r.policy.Limits.Memory}
	if r.turn != nil && r.turn.HoldsMemory() {
		work.Memory = 0
	}
	releaseSlot, err := r.parts.Admit(ctx, work)
	waited()
	if err != nil {
		return err
	}
	r.onEnd(releaseSlot)
	timings.Queue += r.endPhase()

	run, err := r.takeContainer(ctx)
	if err != nil {
		return err
	}
	timings.Container = r.endPhase()
	err = run()
	timings.Collect = max(r.endPhase()-timings.Setup-timings.Script, 0)
	return err
}

// explainWait tells the caller what the run waits for, if that lasts. The
// function that it returns ends the wait, after which nothing more is told.
func (r *run) explainWait(message string) (waited func()) {
	if r.Progress == nil {
		return func() {}
	}
	told := make(chan struct{})
	timer := time.AfterFunc(silentWait, func() {
		defer close(told)
		r.Progress(message)
	})
	return func() {
		if !timer.Stop() {
			<-told
		}
	}
}

func (r *run) markStarted() {
	r.started = true
	// The script need not wait until it is listed as running, unless the caller is told that it starts.
	var listing sync.WaitGroup
	listing.Go(r.record.Start)
	r.onEnd(listing.Wait)
	if r.Starting != nil {
		listing.Wait()
		r.Starting()
	}
}

// endPhase returns the time since the last phase ended.
func (r *run) endPhase() time.Duration {
	previous := r.phaseStart
	r.phaseStart = time.Now()
	return r.phaseStart.Sub(previous)
}

func (r *run) notice(format string, args ...any) {
	r.result.Notices = append(r.result.Notices, fmt.Sprintf(format, args...))
}

// onEnd has release called when the run ends, in reverse order.
func (r *run) onEnd(release func()) { r.releases = append(r.releases, release) }

func (r *run) release() {
	for _, release := range slices.Backward(r.releases) {
		release()
	}
	r.releases = nil
}
