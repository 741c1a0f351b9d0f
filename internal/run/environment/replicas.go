package environment

import (
	"context"
	"errors"
	"maps"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/database"
)

// revision counts the changes to the table of environments, and belongs to no tenant. With replicas,
// a manager reads the table again when it has moved.
const revision database.Counter = "environments_revision"

// layerLeases is the resource on which each replica leases the manifests that it is using.
const layerLeases = "environments/layers"

var errCollected = errors.New("environment collected")

func collected() error {
	return fault.New(fault.ImageMissing, "the skill's dependencies have been collected: run it again to rebuild them").
		Because(errCollected)
}

// change commits a change to the table.
func (m *Manager) change(ctx context.Context, change func(*database.Tx) error) error {
	return m.options.Records.WriteFor(ctx, string(revision), func(tx *database.Tx) error {
		if err := change(tx); err != nil {
			return err
		}
		_, err := revision.Add(tx, "", +1)
		return err
	})
}

// refresh takes in what other replicas have changed.
func (m *Manager) refresh(ctx context.Context) error {
	if m.options.Leases == nil {
		return nil
	}
	latest, err := revision.Get(m.options.Records.Latest(), "")
	if err != nil {
		return err
	}
	done, err := acquire(ctx, m.loading)
	if err != nil {
		return err
	}
	defer done()
	if m.loaded < latest {
		if err = m.load(ctx); err == nil {
			m.loaded = latest
		}
	}
	return err
}

// merge brings the cache in line with the records, and keeps the holds on each entry that stays.
// before is the cache as it was when the records were read: an entry that was added since is kept.
func (m *Manager) merge(before, recorded map[filetree.Hash]*entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.entries, func(key filetree.Hash, known *entry) bool {
		gone := before[key] == known && !known.is(recorded[key])
		if gone {
			m.departed = append(m.departed, known)
		}
		return gone
	})
	for key, e := range recorded {
		if known := m.entries[key]; known == nil {
			m.entries[key] = e
		} else if known.is(e) && e.used.After(known.used) {
			known.used, known.saved = e.used, e.used
		}
	}
}

// is reports whether two entries are of the same build.
func (e *entry) is(other *entry) bool {
	return other != nil && e.created.UnixNano() == other.created.UnixNano()
}

// leaseHeld keeps other replicas from collecting an entry that the caller holds. It fails with
// errCollected if one has done so already. After any error the caller's hold has ended.
func (m *Manager) leaseHeld(e *entry) (release func(), err error) {
	endHold := m.releaser(e)
	if m.options.Leases == nil || e.manifest.IsZero() {
		return endHold, nil
	}
	// The lease is taken before the record is checked, and a sweep reads them in the other order.
	endLease, err := m.options.Leases.Take(layerLeases, e.manifest[:])
	release = func() {
		endLease()
		endHold()
	}
	recorded := false
	if err == nil {
		recorded, err = database.Exists(m.options.Records.Latest(),
			`SELECT 1 FROM environments WHERE key = ? AND manifest = ?`, e.key.String(), e.manifest.String())
	}
	if recorded {
		return release, nil
	}
	if release(); err != nil {
		return nil, err
	}
	m.merge(map[filetree.Hash]*entry{e.key: e}, nil)
	return nil, collected()
}

// discardDeparted removes from this replica's engine what any replica has evicted.
func (m *Manager) discardDeparted(ctx context.Context) {
	m.mu.Lock()
	departed := m.departed
	m.departed = nil
	m.mu.Unlock()
	for _, e := range departed {
		m.discardOrPostpone(ctx, e)
	}
}

// discardOrPostpone leaves a layer to the next collection if it cannot be removed now, as while
// another replica on the same engine has a container of it.
func (m *Manager) discardOrPostpone(ctx context.Context, e *entry) {
	if err := m.discard(ctx, e); err != nil {
		m.options.Logger.Info("evicted dependencies stay in the engine for now", zap.Error(err))
		m.mu.Lock()
		defer m.mu.Unlock()
		m.departed = append(m.departed, e)
	}
}

// leased returns the manifests that any replica is using.
func (m *Manager) leased() (map[filetree.Hash]bool, error) {
	if m.options.Leases == nil {
		return map[filetree.Hash]bool{}, nil
	}
	all, err := m.options.Leases.Data(layerLeases)
	manifests := map[filetree.Hash]bool{}
	for _, hash := range all {
		manifests[filetree.Hash(hash)] = true
	}
	return manifests, err
}

// buildOnce is build, unless another replica has built the same by the time that this one may.
func (m *Manager) buildOnce(ctx context.Context, job *job, say Progress) (*entry, error) {
	if m.options.Leases == nil {
		return m.build(ctx, job, say)
	}
	resource := "environments/builds/" + job.key.Hex()
	unlock, err := m.options.Leases.Lock(ctx, resource, 0)
	if errors.Is(err, database.ErrContended) {
		say("waiting for another replica's build of the same dependencies")
		unlock, err = m.options.Leases.Lock(ctx, resource, database.AnyWaiters)
	}
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := m.refresh(ctx); err != nil {
		return nil, err
	}
	if built := m.find(job); built != nil {
		m.releaser(built)()
		return built, nil
	}
	return m.build(ctx, job, say)
}
