package workspace

import (
	"context"
	"io"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/blob"
)

// Upload adds files to a tenant's cache as one step, for one user. It is for one goroutine at a time.
type Upload struct {
	store   *Store
	tenant  string
	user    string
	storage int64
	batch   *blob.Batch
	// staging is nil until the first file, since most runs upload none.
	staging *staging
	sizes   map[filetree.Hash]int64
}

// NewUpload begins an upload, which the caller must End. The cache may take what
// the tenant's skills and workspaces leave of its storage, and keeps to that by
// dropping what was least recently used.
func (s *Store) NewUpload(tenant, user string, storage int64) *Upload {
	return &Upload{
		store:   s,
		tenant:  tenant,
		user:    user,
		storage: storage,
		batch:   s.blobs.NewBatch(),
		sizes:   map[filetree.Hash]int64{},
	}
}

// Add stages a file, and returns the entry with its hash, which is checked if
// it was set. The path serves only in messages, and other kinds pass through.
func (u *Upload) Add(entry filetree.Entry, content io.Reader) (filetree.Entry, error) {
	if entry.Kind != filetree.File {
		return entry, nil
	}
	if len(u.sizes) == maxEntries {
		return filetree.Entry{}, tooManyEntries()
	}
	if entry.Size < 0 {
		return filetree.Entry{}, fault.New(fault.InvalidArgument, "file %.200q has a negative size", entry.Path)
	}
	if err := u.reserve(entry.Size); err != nil {
		return filetree.Entry{}, err
	}
	entry, err := u.batch.PutEntry(entry, content)
	if err == nil {
		u.sizes[entry.Hash] = entry.Size
	}
	return entry, err
}

func (u *Upload) reserve(size int64) error {
	if u.staging == nil {
		used, err := u.store.Usage(u.tenant)
		if err != nil {
			return err
		}
		limit := max(u.storage-used, 0)
		u.staging = &staging{
			share:       u.store.leases.New("uploading/" + u.tenant),
			maxBytes:    limit,
			maxTogether: doubled(limit),
			refusal: exceeded("content", limit,
				"the files total more than the %d bytes that the tenant may cache: leave out what is not needed",
				limit),
		}
	}
	return u.staging.reserve(size)
}

// Commit makes the files that were added durable and known to the cache.
func (u *Upload) Commit(ctx context.Context) error {
	if len(u.sizes) == 0 {
		return nil
	}
	if err := u.batch.Commit(); err != nil {
		return err
	}
	now, added := time.Now().UnixNano(), make(map[contentKey]cachedContent, len(u.sizes))
	for hash, size := range u.sizes {
		added[contentKey{u.user, hash}] = cachedContent{size: size, used: now}
	}
	plan := func(cache *contentCache) (map[contentKey]cachedContent, []contentKey) {
		return added, cache.evictions(added, u.staging.maxBytes)
	}
	return u.store.changeContents(ctx, u.tenant, u.batch, plan)
}

// End drops what was not committed.
func (u *Upload) End() {
	u.batch.Release()
	if u.staging != nil {
		u.staging.share.Release()
		u.staging = nil
	}
	clear(u.sizes)
}
