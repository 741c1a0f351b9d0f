package catalog

import (
	"context"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/catalog/embedding"
	"github.com/skilld/skilld/internal/catalog/search"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/internal/skillstore"
)

// searchIndexes holds a search index for each set that was ever searched. An index
// catches up with its set when a search needs it, so start-up and installs
// do not pay for it, nor does a tenant that never searches.
type searchIndexes struct {
	mu    sync.Mutex
	bySet map[*skillstore.Set]*searchIndex
}

// searchIndex is that of one set.
type searchIndex struct {
	search.Index
	// reached is the last snapshot that was indexed whole.
	reached atomic.Pointer[skillstore.Snapshot]
	// updating is a lock whose wait can be cancelled. It guards versions, which has what was indexed under each key.
	updating chan struct{}
	versions map[string]*skillstore.Version
}

func (x *searchIndexes) of(set *skillstore.Set) *searchIndex {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.bySet[set] == nil {
		x.bySet[set] = &searchIndex{updating: make(chan struct{}, 1), versions: map[string]*skillstore.Version{}}
	}
	return x.bySet[set]
}

// rankRequest asks for the skills that a model may see and that match a text.
type rankRequest struct {
	tenant, text string
	limit        int
	// release gives back the call's slot.
	release func()
}

// rank returns the best skills first. The warning says why meaning was left out, if it was.
func (c *Catalog) rank(
	ctx context.Context, v view, request rankRequest,
) (ranked []*skillstore.Version, warning, err error) {
	query := search.Query{Text: request.text, Limit: request.limit}
	if c.vectors.anyIn(v) {
		// Slots are as few as cores, so a call gives its own back while it waits for the endpoint.
		released := false
		var meaning embedding.Vector
		meaning, warning = c.embeddings.Query(ctx, request.tenant, request.text, func() {
			released = true
			request.release()
		})
		if released {
			release, err := c.admit(ctx, admission.Work{Tenant: request.tenant, Kind: admission.Scan})
			if err != nil {
				return nil, nil, err
			}
			defer release()
		}
		if warning == nil {
			query.Similarity, warning = c.vectors.similarity(v, meaning)
		}
	}
	ranked, err = c.searchView(ctx, v, query)
	return ranked, warning, err
}

func (c *Catalog) searchView(ctx context.Context, v view, query search.Query) ([]*skillstore.Version, error) {
	searched := make([]*search.Index, len(v))
	for i, set := range v {
		x := c.indexes.of(set.Set)
		if err := c.catchUp(ctx, x, set.Set); err != nil {
			return nil, err
		}
		searched[i] = &x.Index
	}
	hits, err := search.Search(ctx, query, searched...)
	if err != nil {
		return nil, err
	}
	var ranked []*skillstore.Version
	for _, hit := range hits {
		// The set may have changed since the index caught up.
		if current := v[hit.Index].Get(skill.Key(hit.Name)).Current(); current != nil && !current.HiddenFromModel {
			ranked = append(ranked, current)
		}
	}
	return ranked, nil
}

// catchUp brings an index up to date with its set. It keeps what it has done when
// it is cancelled, so the next call goes on from there.
func (c *Catalog) catchUp(ctx context.Context, x *searchIndex, set *skillstore.Set) error {
	if x.reached.Load() == set.Snapshot() {
		return nil
	}
	select {
	case x.updating <- struct{}{}:
		defer func() { <-x.updating }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	snapshot := set.Snapshot()
	for key, version := range x.versions {
		if snapshot.Get(key).Current() == nil {
			x.Delete(version.Name)
			delete(x.versions, key)
		}
	}
	for _, entry := range snapshot.Entries {
		current, indexed := entry.Current(), x.versions[entry.Key]
		if current == nil {
			continue
		}
		if indexed == nil || indexed.Digest != current.Digest || indexed.Name != current.Name {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			x.Put(search.Document{
				Name:        current.Name,
				Description: summary(current),
				Body:        c.body(current),
				Hidden:      current.HiddenFromModel,
			})
		}
		x.versions[entry.Key] = current
	}
	x.reached.Store(snapshot)
	return nil
}

// body returns a version's instructions, or nothing if they cannot be read, so that
// one damaged skill does not stop every search.
func (c *Catalog) body(version *skillstore.Version) string {
	release, err := c.store.Hold(version.Digest)
	if err != nil {
		return ""
	}
	defer release()
	_, _, doc, err := c.read(version)
	if err != nil {
		c.log.Warn("skill is indexed without its instructions", zap.String("skill", version.Name), zap.Error(err))
		return ""
	}
	return doc.Body
}

func summary(version *skillstore.Version) string {
	return (&skill.Document{Description: version.Description, WhenToUse: version.WhenToUse}).Summary()
}
