// Package environment owns what a skill's scripts need beyond the base image: it
// reads what the skill declares and uses, installs that once in a sandbox, keeps
// the result as a layer, and says what a skill still lacks.
//
// Declarations and installers' output are untrusted. No installer and no code
// of a package ever runs on the host.
package environment

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/egress"
	"github.com/skilld/skilld/internal/egress/packages"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	defaultMaxBytes = 10 << 30
	defaultTimeout  = 10 * time.Minute
	// maxBackground leaves most of a tenant's builds to those that a run waits for.
	maxBackground = 4
)

// DefaultMemory is what a zero Settings.Memory means.
const DefaultMemory = 4 << 30

// Settings are the operator's choices. A zero limit means its default.
type Settings struct {
	// CAFile names PEM certificates that npm's install scripts trust beside the image's.
	CAFile string
	// MaxBytes bounds all environments together.
	MaxBytes int64
	// Timeout and Memory bound each installer. Half of Memory is its disk.
	Timeout time.Duration
	Memory  int64
}

// Options are a Manager's parts. All but Leases are required.
type Options struct {
	Backend sandbox.Backend
	Pool    *sandbox.Pool
	Records *database.DB
	Blobs   *blob.Store
	// Leases is nil unless other replicas share the records.
	Leases *database.Leases
	// Settings is asked at each use, so that a reloaded configuration applies.
	Settings func() Settings
	View     *packages.View
	// Gateway opens one build's way to the hosts that install scripts may reach.
	Gateway func() *egress.Gateway
	// Admit is asked before each container is started.
	Admit  admission.Admit
	Logger *zap.Logger
}

// Manager resolves, builds and collects environments. It is safe for concurrent use.
type Manager struct {
	options Options
	// collecting is a semaphore that lets one collection or check run at a time.
	collecting chan struct{}

	// loading is a semaphore that guards loaded, the revision that entries has caught up with.
	loading chan struct{}
	loaded  int64

	// Builds outlive their callers, and end with this context.
	life    context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup

	declared       memo[filetree.Hash, *declarations] // by the skill's digest
	inventories    memo[string, *inventory]           // by the image's id
	defaultIndexes memo[needs.Ecosystem, string]

	mu         sync.Mutex
	entries    map[filetree.Hash]*entry
	flights    map[filetree.Hash]*flight
	failures   map[filetree.Hash]failure
	imageIDs   map[string]imageID
	background map[string]int // by tenant
	// departed has the entries that a replica has evicted, and that this one's engine may still have.
	departed []*entry
}

// New loads the environments that earlier runs of the daemon built.
func New(ctx context.Context, options Options) (*Manager, error) {
	m := &Manager{
		options:    options,
		collecting: make(chan struct{}, 1),
		loading:    make(chan struct{}, 1),
		entries:    map[filetree.Hash]*entry{},
		flights:    map[filetree.Hash]*flight{},
		failures:   map[filetree.Hash]failure{},
		imageIDs:   map[string]imageID{},
		background: map[string]int{},
	}
	if err := m.load(ctx); err != nil {
		return nil, fmt.Errorf("load environments: %w", err)
	}
	m.life, m.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	return m, nil
}

// Close ends the builds in progress and waits for them. Call it before closing
// the pool and the database.
func (m *Manager) Close() error {
	m.mu.Lock()
	m.stop(fault.New(fault.ShuttingDown, "the daemon is stopping: try again once it is back"))
	m.mu.Unlock()
	m.workers.Wait()
	return m.saveUse(context.WithoutCancel(m.life))
}

// Go runs work that no caller waits for, unless the tenant has much of it
// already. Close ends its context and waits for it.
func (m *Manager) Go(tenant string, work func(context.Context)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.life.Err() != nil || m.background[tenant] == maxBackground {
		return
	}
	m.background[tenant]++
	m.workers.Go(func() {
		work(m.life)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.background[tenant]--
	})
}

func (m *Manager) settings() Settings {
	settings := m.options.Settings()
	settings.MaxBytes = cmp.Or(settings.MaxBytes, defaultMaxBytes)
	settings.Timeout = cmp.Or(settings.Timeout, defaultTimeout)
	settings.Memory = cmp.Or(settings.Memory, DefaultMemory)
	return settings
}

// scan reads a whole skill once its tenant has a slot for that.
func scan[T any](ctx context.Context, m *Manager, tenant string, read func() (T, error)) (found T, err error) {
	release, err := m.options.Admit(ctx, admission.Work{Tenant: tenant, Kind: admission.Scan})
	if err != nil {
		return found, err
	}
	defer release()
	return read()
}

// acquire waits for room in a semaphore.
func acquire(ctx context.Context, semaphore chan struct{}) (done func(), err error) {
	select {
	case semaphore <- struct{}{}:
		return func() { <-semaphore }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
