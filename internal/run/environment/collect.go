package environment

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
)

const maxEntries = 10_000

// Stats describes the cache and its builds.
type Stats struct {
	// Environments and Bytes count the layers that were built.
	Environments int
	Bytes        int64
	// Building counts the builds that run or wait.
	Building int
}

// Stats returns the present figures.
func (m *Manager) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := Stats{Building: len(m.flights)}
	for _, e := range m.entries {
		if !e.manifest.IsZero() {
			stats.Environments++
			stats.Bytes += e.bytes
		}
	}
	return stats
}

// Collect removes the least recently used environments until the rest fit the
// size limit, and then the files that none names. It spares those in use, and
// the most recent. Each build does the same when it ends.
func (m *Manager) Collect(ctx context.Context) (freed blob.Usage, err error) {
	return m.collect(ctx, true)
}

func (m *Manager) collect(ctx context.Context, alwaysSweep bool) (blob.Usage, error) {
	done, err := acquire(ctx, m.collecting)
	if err != nil {
		return blob.Usage{}, err
	}
	defer done()
	leased, err := m.leased()
	if err = errors.Join(err, m.refresh(ctx)); err != nil {
		return blob.Usage{}, err
	}
	m.discardDeparted(ctx)
	victims := m.evict(m.settings().MaxBytes, leased)
	err = errors.Join(m.forget(ctx, victims), m.saveUse(ctx))
	if err != nil || (len(victims) == 0 && !alwaysSweep) {
		return blob.Usage{}, err
	}
	return m.options.Blobs.Sweep(ctx, m.live(ctx))
}

// evict takes entries out of the cache, so that no run can find them. For each limit,
// bytes and then entries, the tenant that uses the most loses its least recently used entry first.
func (m *Manager) evict(maxBytes int64, leased map[filetree.Hash]bool) (victims []*entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	oldestFirst := slices.SortedFunc(maps.Values(m.entries), func(a, b *entry) int { return a.used.Compare(b.used) })
	var newest *entry
	for _, e := range oldestFirst {
		if e.bytes > 0 {
			newest = e
		}
	}
	shrink := func(limit int64, weigh func(*entry) int64) {
		var total int64
		held, unused := map[string]int64{}, map[string][]*entry{}
		for _, e := range oldestFirst {
			if m.entries[e.key] != e {
				continue
			}
			total += weigh(e)
			held[e.tenant] += weigh(e)
			if weigh(e) > 0 && e.users == 0 && !leased[e.manifest] && e != newest {
				unused[e.tenant] = append(unused[e.tenant], e)
			}
		}
		for total > limit && len(unused) > 0 {
			tenants := slices.Collect(maps.Keys(unused))
			largest := slices.MaxFunc(tenants, func(a, b string) int { return cmp.Compare(held[a], held[b]) })
			victim := unused[largest][0]
			if unused[largest] = unused[largest][1:]; len(unused[largest]) == 0 {
				delete(unused, largest)
			}
			total -= weigh(victim)
			held[largest] -= weigh(victim)
			delete(m.entries, victim.key)
			victims = append(victims, victim)
		}
	}
	shrink(maxBytes, func(e *entry) int64 { return e.bytes })
	shrink(maxEntries, func(*entry) int64 { return 1 })
	return victims
}

// forget removes evicted entries from the engine and then from the records, so
// that a crash leaves no image which nothing names. One that cannot be removed
// goes back into the cache.
func (m *Manager) forget(ctx context.Context, victims []*entry) (failures error) {
	for _, e := range victims {
		var err error
		if m.options.Leases == nil {
			err = m.discard(ctx, e)
		} else {
			m.discardOrPostpone(ctx, e)
		}
		if err == nil {
			err = m.change(ctx, func(tx *database.Tx) error {
				// A new build may have taken the key meanwhile.
				_, err := tx.Exec(`DELETE FROM environments WHERE key = ? AND created = ?`,
					e.key.String(), e.created.UnixNano())
				return err
			})
		}
		if err != nil {
			m.mu.Lock()
			if _, taken := m.entries[e.key]; !taken {
				m.entries[e.key] = e
			}
			m.mu.Unlock()
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

// discard removes an entry's layer from the engine, unless another entry has it too.
func (m *Manager) discard(ctx context.Context, e *entry) error {
	if e.manifest.IsZero() || m.hasLayer(e.manifest) {
		return nil
	}
	return m.options.Pool.Discard(ctx, m.environment(e, e.image))
}

// drop removes an entry so that it is built anew, unless a run is using it.
func (m *Manager) drop(ctx context.Context, e *entry) error {
	m.mu.Lock()
	if e.users > 0 || m.entries[e.key] != e {
		m.mu.Unlock()
		return nil
	}
	delete(m.entries, e.key)
	m.mu.Unlock()
	return m.forget(ctx, []*entry{e})
}

// hasLayer reports whether a cached entry, perhaps another tenant's, has these very files.
func (m *Manager) hasLayer(manifest filetree.Hash) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.entries {
		if e.manifest == manifest {
			return true
		}
	}
	return false
}

func (m *Manager) live(ctx context.Context) blob.Live {
	return func(keep func(filetree.Hash)) error {
		var manifests []filetree.Hash
		err := m.options.Records.Each(ctx, func(rows database.Rows) error {
			var text string
			if err := rows.Scan(&text); err != nil {
				return err
			}
			hash, err := filetree.ParseHash(text)
			manifests = append(manifests, hash)
			return err
		}, `SELECT DISTINCT manifest FROM environments WHERE manifest != ''`)
		if err != nil {
			return err
		}
		leased, err := m.leased()
		for _, hash := range slices.AppendSeq(manifests, maps.Keys(leased)) {
			if err == nil {
				err = m.eachBlob(hash, keep)
			}
		}
		return err
	}
}

// eachBlob visits a manifest's own blob and its files'. A damaged manifest
// makes its files useless, so it is no error that they cannot be listed.
func (m *Manager) eachBlob(hash filetree.Hash, visit func(filetree.Hash)) error {
	visit(hash)
	manifest, err := m.readManifest(hash)
	if err != nil && !errors.Is(err, fault.StoreCorrupt) {
		return err
	}
	for _, file := range manifest {
		if file.Kind == filetree.File {
			visit(file.Hash)
		}
	}
	return nil
}

// Verify checks every environment's files. It drops each damaged environment
// that is not in use, so that the next run builds it anew.
func (m *Manager) Verify(ctx context.Context) (blob.Report, error) {
	done, err := acquire(ctx, m.collecting)
	if err != nil {
		return blob.Report{}, err
	}
	defer done()
	report, err := m.options.Blobs.Verify(ctx, m.live(ctx))
	if err != nil || len(report.Bad) == 0 {
		return report, err
	}
	err = m.refresh(ctx)
	m.mu.Lock()
	entries := slices.Collect(maps.Values(m.entries))
	m.mu.Unlock()
	var victims []*entry
	for _, e := range entries {
		damaged := false
		check := func(hash filetree.Hash) { damaged = damaged || report.Bad[hash] != "" }
		if !e.manifest.IsZero() {
			err = errors.Join(err, m.eachBlob(e.manifest, check))
		}
		m.mu.Lock()
		if damaged && e.users == 0 {
			delete(m.entries, e.key)
			victims = append(victims, e)
		}
		m.mu.Unlock()
	}
	return report, errors.Join(err, m.forget(ctx, victims))
}
