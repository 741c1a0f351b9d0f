package workspace

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	contentLifetime = 24 * time.Hour
	// contentsRevision counts the changes to a tenant's rows of contents.
	contentsRevision database.Counter = "contents_revision"
)

// contentCache is a copy of one tenant's rows in the table contents. Each use renews a content's
// lifetime, but only in this copy until the next Collect saves it. A renewal that is lost costs one
// more upload at worst.
type contentCache struct {
	mu       sync.Mutex
	revision int64
	items    map[contentKey]cachedContent // nil until loaded
}

// contentKey names a row. Each of a tenant's users has its own rows, and its callers that are not
// confined have those of the user "". So a hash tells nobody what another has sent.
type contentKey struct {
	user string
	hash filetree.Hash
}

// cachedContent is one row. Its time of last use is in Unix nanoseconds, and renewed means that
// this is not saved yet.
type cachedContent struct {
	size, used int64
	renewed    bool
}

// lockContents returns a tenant's cache, whose mu the caller must unlock.
func (s *Store) lockContents(tenant string) *contentCache {
	s.mu.Lock()
	if s.contents[tenant] == nil {
		s.contents[tenant] = &contentCache{}
	}
	cache := s.contents[tenant]
	s.mu.Unlock()
	cache.mu.Lock()
	return cache
}

func (c *contentCache) isCurrent(from database.Querier, tenant string) (bool, error) {
	revision, err := contentsRevision.Get(from, tenant)
	return err == nil && c.items != nil && revision == c.revision, err
}

// reloadIfStale reads the rows again if their revision has changed. It keeps unsaved renewals.
func (c *contentCache) reloadIfStale(tx *database.Tx, tenant string) error {
	revision, err := contentsRevision.Get(tx, tenant)
	if err != nil || (c.items != nil && revision == c.revision) {
		return err
	}
	items := map[contentKey]cachedContent{}
	err = tx.Each(func(rows database.Rows) error {
		var (
			user   string
			hash   storedHash
			stored cachedContent
		)
		err := rows.Scan(&user, &hash, &stored.size, &stored.used)
		key := contentKey{user, hash.Hash}
		if known := c.items[key]; known.used > stored.used {
			stored = known
		}
		items[key] = stored
		return err
	}, `SELECT end_user, hash, size, used FROM contents WHERE tenant = ?`, tenant)
	if err == nil {
		c.items, c.revision = items, revision
	}
	return err
}

// withContents calls use with a tenant's cache, locked and up to date.
func (s *Store) withContents(ctx context.Context, tenant string, use func(*contentCache) error) error {
	cache := s.lockContents(tenant)
	defer cache.mu.Unlock()
	current, err := cache.isCurrent(s.db.Latest(), tenant)
	if !current && err == nil {
		err = s.db.Read(ctx, func(tx *database.Tx) error { return cache.reloadIfStale(tx, tenant) })
	}
	if err != nil {
		return fmt.Errorf("load cached contents: %w", err)
	}
	return use(cache)
}

func (c *contentCache) renew(key contentKey, now time.Time) (size int64, ok bool) {
	found, ok := c.items[key]
	if !ok || found.expired(now) {
		return 0, false
	}
	c.items[key] = cachedContent{size: found.size, used: now.UnixNano(), renewed: true}
	return found.size, true
}

func (i cachedContent) expired(now time.Time) bool {
	return now.Sub(time.Unix(0, i.used)) > contentLifetime
}

// Missing returns, once each, the hashes that the cache lacks for a user, and
// renews the others. What other users and tenants have makes no difference.
func (s *Store) Missing(ctx context.Context, tenant, user string, hashes []filetree.Hash) ([]filetree.Hash, error) {
	var missing []filetree.Hash
	err := s.withContents(ctx, tenant, func(cache *contentCache) error {
		now, listed := time.Now(), map[filetree.Hash]bool{}
		for _, hash := range hashes {
			if _, ok := cache.renew(contentKey{user, hash}, now); !ok && !listed[hash] {
				missing, listed[hash] = append(missing, hash), true
			}
		}
		return nil
	})
	return missing, err
}

// Tree returns a tree whose files come from the tenant's cache, and holds them
// until release. A file whose hash and size the user has not sent is
// fault.ContentNotFound.
func (s *Store) Tree(
	ctx context.Context, tenant, user string, manifest filetree.Manifest,
) (tree filetree.Tree, release func(), err error) {
	// The hold comes first, so that what the cache is then found to have cannot be collected.
	if release, err = s.blobs.Hold(manifest); err != nil {
		return filetree.Tree{}, nil, err
	}
	err = s.withContents(ctx, tenant, func(cache *contentCache) error {
		now := time.Now()
		for _, entry := range manifest {
			if entry.Kind != filetree.File {
				continue
			}
			if size, ok := cache.renew(contentKey{user, entry.Hash}, now); !ok || size != entry.Size {
				return fault.New(fault.ContentNotFound,
					"the daemon has no content %s of %d bytes, or no longer: upload it again", entry.Hash, entry.Size).
					With("path", entry.Path)
			}
		}
		return nil
	})
	if err != nil {
		release()
		return filetree.Tree{}, nil, err
	}
	return s.blobs.Tree(manifest), release, nil
}

// evictions returns the least recently used items that must go to make room.
func (c *contentCache) evictions(added map[contentKey]cachedContent, limit int64) []contentKey {
	var (
		bytes  int64
		others []contentKey
	)
	for _, content := range added {
		bytes += content.size
	}
	for key, kept := range c.items {
		if _, again := added[key]; !again {
			bytes += kept.size
			others = append(others, key)
		}
	}
	fits := func(evicted int) bool { return bytes <= limit && len(added)+len(others)-evicted <= maxEntries }
	if fits(0) {
		return nil
	}
	slices.SortFunc(others, func(a, b contentKey) int { return cmp.Compare(c.items[a].used, c.items[b].used) })
	evicted := 0
	for ; evicted < len(others) && !fits(evicted); evicted++ {
		bytes -= c.items[others[evicted]].size
	}
	return others[:evicted]
}

// contentPlan looks at a tenant's cache, and returns the rows to set and to remove.
type contentPlan func(*contentCache) (set map[contentKey]cachedContent, gone []contentKey)

// changeContents makes a plan and carries it out, in one transaction. The batch has the blobs that
// are new, and may be nil.
func (s *Store) changeContents(ctx context.Context, tenant string, batch *blob.Batch, plan contentPlan) error {
	// Loading the cache first keeps that slow part out of the transaction.
	return s.withContents(ctx, tenant, func(cache *contentCache) error {
		var (
			set      map[contentKey]cachedContent
			gone     []contentKey
			revision int64
		)
		err := s.db.WriteFor(ctx, tenant, func(tx *database.Tx) (err error) {
			if err = cache.reloadIfStale(tx, tenant); err == nil && batch != nil {
				err = batch.Check()
			}
			if err != nil {
				return err
			}
			set, gone = plan(cache)
			revision, err = writeContents(tx, tenant, set, gone)
			return err
		})
		if err != nil {
			return fmt.Errorf("save cached contents: %w", err)
		}
		for _, key := range gone {
			delete(cache.items, key)
		}
		maps.Copy(cache.items, set)
		cache.revision = revision
		return nil
	})
}

func writeContents(
	tx *database.Tx, tenant string, set map[contentKey]cachedContent, gone []contentKey,
) (revision int64, err error) {
	if len(set)+len(gone) == 0 {
		return contentsRevision.Get(tx, tenant)
	}
	err = database.ExecEach(tx, `DELETE FROM contents WHERE tenant = ? AND end_user = ? AND hash = ?`,
		gone, func(key contentKey) []any { return []any{tenant, key.user, key.hash[:]} })
	if err != nil {
		return 0, err
	}
	err = database.ExecEach(tx, `INSERT INTO contents (tenant, end_user, hash, size, used) VALUES (?1, ?2, ?3, ?4, ?5)
		ON CONFLICT (tenant, end_user, hash) DO UPDATE SET size = ?4, used = ?5`,
		slices.Collect(maps.Keys(set)),
		func(key contentKey) []any { return []any{tenant, key.user, key.hash[:], set[key].size, set[key].used} })
	if err != nil {
		return 0, err
	}
	return contentsRevision.Add(tx, tenant, +1)
}

// storedHash scans a hash column, of which NULL is the zero hash.
type storedHash struct{ filetree.Hash }

func (h *storedHash) Scan(value any) error {
	raw, _ := value.([]byte)
	if value != nil && copy(h.Hash[:], raw) != len(h.Hash) {
		return fault.New(fault.StoreCorrupt, "a stored hash is damaged: restore a backup")
	}
	return nil
}
