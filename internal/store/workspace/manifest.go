package workspace

import (
	"container/list"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	manifestCacheBytes = 64 << 20
	// entryMemory is the size of a filetree.Entry, without its texts.
	entryMemory = 104
)

// load returns a workspace's last commit: its record, and the entries that go with it.
func (s *Store) load(ctx context.Context, tenant, name string) (record, filetree.Manifest, error) {
	found, err := find(s.db.Latest(), tenant, name)
	if manifest, ok := s.cached(found.commitID); ok || err != nil {
		return found, manifest, err
	}
	// The lock makes this handle's calls that arrive together read the entries once, and share the copy.
	unlock, err := s.leases.Lock(ctx, fmt.Sprint("load/", s.leases.Owner, "/", found.id), database.AnyWaiters)
	if err != nil {
		return record{}, nil, err
	}
	defer unlock()
	var manifest filetree.Manifest
	err = s.db.Read(ctx, func(tx *database.Tx) (err error) {
		if found, err = find(tx, tenant, name); err != nil {
			return err
		}
		var ok bool
		if manifest, ok = s.cached(found.commitID); ok {
			return nil
		}
		if manifest, err = readEntries(tx, found); err == nil {
			s.cache(found.commitID, manifest, nameBytes(manifest))
		}
		return err
	})
	if err != nil {
		return record{}, nil, fmt.Errorf("load workspace %s: %w", name, err)
	}
	return found, manifest, nil
}

func readEntries(tx *database.Tx, of record) (filetree.Manifest, error) {
	manifest := make(filetree.Manifest, 0, of.entries)
	err := tx.Each(func(rows database.Rows) error {
		var (
			entry filetree.Entry
			hash  storedHash
		)
		err := rows.Scan(&entry.Path, &entry.Kind, &entry.Mode, &entry.Size, &hash, &entry.Target, &entry.Modified)
		entry.Hash = hash.Hash
		manifest = append(manifest, entry)
		return err
	}, `SELECT path, kind, mode, size, hash, target, modified FROM workspace_entries
		WHERE workspace = ?`, of.id)
	slices.SortFunc(manifest, func(a, b filetree.Entry) int { return strings.Compare(a.Path, b.Path) })
	return manifest, err
}

func (s *Store) cached(wanted commitID) (filetree.Manifest, bool) {
	if wanted.id == 0 {
		return nil, true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.manifests.get(wanted)
}

func (s *Store) cache(of commitID, manifest filetree.Manifest, nameBytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.manifests.put(of, manifest, nameBytes)
}

func nameBytes(manifest filetree.Manifest) (total int) {
	for i := range manifest {
		total += len(manifest[i].Path) + len(manifest[i].Target)
	}
	return total
}

// manifestCache keeps one manifest of each recently used workspace, within manifestCacheBytes.
type manifestCache struct {
	recent list.List // of *cachedManifest, the latest first
	index  map[int64]*list.Element
	bytes  int
}

type cachedManifest struct {
	commitID
	manifest filetree.Manifest
	bytes    int
	used     time.Time
}

func (c *manifestCache) get(wanted commitID) (filetree.Manifest, bool) {
	element, ok := c.index[wanted.id]
	if !ok {
		return nil, false
	}
	cached := element.Value.(*cachedManifest)
	if cached.commitID != wanted {
		return nil, false
	}
	c.recent.MoveToFront(element)
	cached.used = time.Now()
	return cached.manifest, true
}

func (c *manifestCache) put(of commitID, manifest filetree.Manifest, nameBytes int) {
	if c.index == nil {
		c.index = map[int64]*list.Element{}
	}
	c.drop(of.id)
	cached := &cachedManifest{of, manifest, (len(manifest)+1)*entryMemory + nameBytes, time.Now()}
	c.index[of.id] = c.recent.PushFront(cached)
	c.bytes += cached.bytes
	for c.bytes > manifestCacheBytes {
		c.drop(c.oldest().id)
	}
}

func (c *manifestCache) oldest() *cachedManifest { return c.recent.Back().Value.(*cachedManifest) }

func (c *manifestCache) dropIdle(idle time.Duration) {
	for c.recent.Len() > 0 && time.Since(c.oldest().used) > idle {
		c.drop(c.oldest().id)
	}
}

func (c *manifestCache) drop(id int64) {
	if element, ok := c.index[id]; ok {
		c.bytes -= c.recent.Remove(element).(*cachedManifest).bytes
		delete(c.index, id)
	}
}
