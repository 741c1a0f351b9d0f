package environment

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
)

// entry is the cached result of a build. It has no layer if the build added no files.
type entry struct {
	key           filetree.Hash
	tenant, image string
	manifest      filetree.Hash // zero without a layer
	bytes         int64
	packages      []string
	leftOut       []leftOut
	created       time.Time

	// Manager.mu guards these.
	users       int
	used, saved time.Time
}

// find returns the job's cached entry, or nil. The entry is held, which keeps it
// from collection, until the function from releaser is called.
func (m *Manager) find(job *job) *entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.findLocked(job)
}

func (m *Manager) findLocked(job *job) *entry {
	held := m.entries[job.key]
	if held != nil {
		held.users++
		held.used = time.Now()
	}
	return held
}

func (m *Manager) releaser(held *entry) func() {
	return sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		held.users--
	})
}

func (m *Manager) environment(e *entry, image string) sandbox.Environment {
	if e.manifest.IsZero() {
		return sandbox.Environment{Image: image}
	}
	return sandbox.Environment{Image: image, Dependencies: &sandbox.Dependencies{
		Digest: e.manifest,
		Tree:   func(context.Context) (filetree.Tree, func(), error) { return m.openLayer(e) },
	}}
}

// unpublished is the environment of an entry that is recorded, which keeps its
// files, but is not yet in the cache.
func (m *Manager) unpublished(e *entry) sandbox.Environment {
	environment := m.environment(e, e.image)
	environment.Dependencies.Tree = func(context.Context) (filetree.Tree, func(), error) {
		manifest, err := m.readManifest(e.manifest)
		return m.options.Blobs.Tree(manifest), func() {}, err
	}
	return environment
}

// openLayer takes a hold of its own, since the pool may read a layer after its run has ended.
func (m *Manager) openLayer(e *entry) (filetree.Tree, func(), error) {
	m.mu.Lock()
	if m.entries[e.key] != e && m.options.Leases == nil {
		m.mu.Unlock()
		return filetree.Tree{}, nil, collected()
	}
	e.users++
	m.mu.Unlock()
	release, err := m.leaseHeld(e)
	if err != nil {
		return filetree.Tree{}, nil, err
	}
	manifest, err := m.readManifest(e.manifest)
	if err != nil {
		release()
		return filetree.Tree{}, nil, err
	}
	return m.options.Blobs.Tree(manifest), release, nil
}

func (m *Manager) readManifest(hash filetree.Hash) (filetree.Manifest, error) {
	encoded, err := m.options.Blobs.ReadAll(hash)
	if err != nil {
		return nil, err
	}
	return filetree.Decode(encoded)
}

func (m *Manager) load(ctx context.Context) error {
	m.mu.Lock()
	before, recorded := maps.Clone(m.entries), map[filetree.Hash]*entry{}
	m.mu.Unlock()
	err := m.options.Records.Each(ctx, func(rows database.Rows) error {
		var (
			e                             entry
			key, manifest, packages, left []byte
			created, used                 int64
		)
		err := rows.Scan(&key, &e.tenant, &e.image, &manifest, &e.bytes, &packages, &left, &created, &used)
		if err != nil {
			return err
		}
		err = errors.Join(e.key.UnmarshalText(key),
			json.Unmarshal(packages, &e.packages), json.Unmarshal(left, &e.leftOut))
		if len(manifest) > 0 {
			err = errors.Join(err, e.manifest.UnmarshalText(manifest))
		}
		e.created, e.used, e.saved = time.Unix(0, created), time.Unix(0, used), time.Unix(0, used)
		recorded[e.key] = &e
		return err
	}, `SELECT key, tenant, image, manifest, bytes, packages, left_out, created, used FROM environments`)
	if err == nil {
		m.merge(before, recorded)
	}
	return err
}

func (m *Manager) save(ctx context.Context, e *entry, files *blob.Batch) error {
	packages, packagesErr := json.Marshal(e.packages)
	left, leftErr := json.Marshal(e.leftOut)
	if err := errors.Join(packagesErr, leftErr); err != nil {
		return err
	}
	manifest := ""
	if !e.manifest.IsZero() {
		manifest = e.manifest.String()
	}
	err := m.change(ctx, func(tx *database.Tx) error {
		_, err := tx.Exec(
			`INSERT INTO environments (key, tenant, image, manifest, bytes, packages, warnings, left_out, created, used)
		VALUES (?1, ?2, ?3, ?4, ?5, ?6, '[]', ?7, ?8, ?9) ON CONFLICT (key) DO UPDATE
		SET image = ?3, manifest = ?4, bytes = ?5, packages = ?6, left_out = ?7, created = ?8, used = ?9`,
			e.key.String(), e.tenant, e.image, manifest, e.bytes, string(packages), string(left),
			e.created.UnixNano(), e.used.UnixNano())
		return errors.Join(err, files.Check())
	})
	if err != nil {
		return fmt.Errorf("record environment: %w", err)
	}
	return nil
}

// saveUse writes the times of last use, which runs only note in memory.
func (m *Manager) saveUse(ctx context.Context) error {
	times := map[filetree.Hash]time.Time{}
	m.mu.Lock()
	for key, e := range m.entries {
		if e.used.After(e.saved) {
			times[key], e.saved = e.used, e.used
		}
	}
	m.mu.Unlock()
	if len(times) == 0 {
		return nil
	}
	return m.change(ctx, func(tx *database.Tx) error {
		for key, used := range times {
			const update = `UPDATE environments SET used = ?1 WHERE key = ?2 AND used < ?1`
			if _, err := tx.Exec(update, used.UnixNano(), key.String()); err != nil {
				return err
			}
		}
		return nil
	})
}
