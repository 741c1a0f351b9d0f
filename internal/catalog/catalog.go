// Package catalog owns what tenants do with skills short of running them:
// installing, reviewing and updating them, serving folders, and finding and
// loading them. It applies the tenant's policy to each.
//
// A tenant sees its own and the shared skills as one view (view.go), in which
// names are looked up (lookup.go) and versions are pinned and read (load.go,
// contents.go). New versions come from install.go, upload.go, update.go and
// folders.go, and the first three end in commit.go. history.go has removal,
// rollback and review, and search.go and index.go have search, to which embed.go and
// vectors.go add meaning. diff.go shows a reviewer what changed, and digest.go expands short digests.
package catalog

import (
	"context"
	"sync"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/catalog/embedding"
	"github.com/skilld/skilld/internal/catalog/skillsh"
	"github.com/skilld/skilld/internal/catalog/source"
	"github.com/skilld/skilld/internal/plumbing/cache"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/skillstore"
)

// Options are a catalog's parts. All but Remote and Embeddings are required.
type Options struct {
	Store *skillstore.Store
	// Policy is asked at each use, so that a reload applies.
	Policy  func() *policy.Policy
	Fetcher *source.Fetcher
	// Remote is nil when skills.sh is turned off.
	Remote *skillsh.Client
	// Embeddings is nil when no endpoint is configured.
	Embeddings *embedding.Client
	Vectors    *embedding.Store
	// Admit is asked before each fetch and upload, and by a search that has waited for Embeddings.
	Admit admission.Admit
	// TempDir holds uploads while they arrive.
	TempDir string
	// Shared means that other replicas change the store too. See NoticeChanges.
	Shared bool
	Log    *zap.Logger
}

// Catalog is safe for concurrent use.
type Catalog struct {
	store   *skillstore.Store
	policy  func() *policy.Policy
	fetcher *source.Fetcher
	remote  *skillsh.Client
	admit   admission.Admit
	tempDir string
	shared  bool
	log     *zap.Logger

	embeddings    *embedding.Client
	storedVectors *embedding.Store
	vectors       vectors

	contents     *cache.Cache[cacheKey, *Contents]
	instructions *cache.Cache[cacheKey, string]
	indexes      searchIndexes
	watchers     watchers
	folders      folders

	stop    context.CancelFunc
	polling sync.WaitGroup
}

// Action says what an install did with a skill.
type Action string

// The actions. A preview has none.
const (
	Installed     Action = "installed"
	Updated       Action = "updated"
	Unchanged     Action = "unchanged"
	PendingReview Action = "pending review"
)

// Skill is one version as a tenant sees it.
type Skill struct {
	skillstore.Version
	Shared  bool
	Pending bool
	Action  Action
}

// Problem says why one skill was passed over while a call went on with the others.
type Problem struct {
	Skill string
	Err   error
}

// New reads the served folders before it returns, and watches them until Close.
func New(ctx context.Context, options Options) (*Catalog, error) {
	c := &Catalog{
		store: options.Store, policy: options.Policy, fetcher: options.Fetcher, remote: options.Remote,
		admit: options.Admit, tempDir: options.TempDir, shared: options.Shared, log: options.Log,
		embeddings: options.Embeddings, storedVectors: options.Vectors,
		vectors:      vectors{bySet: map[*skillstore.Set]setVectors{}},
		contents:     cache.New[cacheKey](contentsCacheBytes, (*Contents).weight),
		instructions: cache.New[cacheKey](instructionsCacheBytes, weighText),
		indexes:      searchIndexes{bySet: map[*skillstore.Set]*searchIndex{}},
		watchers:     watchers{all: map[chan struct{}]*watcher{}},
		folders:      folders{seen: map[string]uint64{}},
	}
	if err := c.Reload(ctx); err != nil {
		return nil, err
	}
	var lifetime context.Context
	lifetime, c.stop = context.WithCancel(context.Background())
	c.polling.Go(func() { c.poll(lifetime) })
	if c.embeddings != nil {
		c.polling.Go(func() { c.embedSkills(lifetime) })
	}
	return c, nil
}

// Close stops watching the served folders, and embedding skills.
func (c *Catalog) Close() {
	c.stop()
	c.polling.Wait()
}

// callersNumber checks a number that a caller may leave out. It returns usual for zero, and caps the rest
// at most.
func callersNumber[N int | int64](name string, value, usual, most N) (N, error) {
	switch {
	case value < 0:
		return 0, fault.New(fault.InvalidArgument, "the %s is negative: give a positive one, or leave it out", name)
	case value == 0:
		return usual, nil
	default:
		return min(value, most), nil
	}
}
