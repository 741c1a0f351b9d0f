package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/skilld/skilld/internal/catalog/embedding"
	"github.com/skilld/skilld/internal/catalog/search"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/internal/skillstore"
)

// errOtherModel is a warning. Some servers ignore the model's name, so nothing else shows the change.
var errOtherModel = errors.New("the endpoint's model is not the one that embedded them, " +
	"so the operator must change embeddings.model")

// vectors holds the meaning of each set's skills, by name, as far as embed.go has come.
// A set's map is replaced and never changed, so a search reads it with no lock.
type vectors struct {
	mu    sync.Mutex
	bySet map[*skillstore.Set]setVectors
}

type setVectors map[string]versionVector

type versionVector struct {
	digest filetree.Hash
	embedding.Vector
}

func (x *vectors) of(set *skillstore.Set) setVectors {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.bySet[set]
}

func (x *vectors) replace(set *skillstore.Set, with setVectors) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.bySet[set] = with
}

// add is for the one goroutine that changes the vectors.
func (x *vectors) add(set *skillstore.Set, versions []*skillstore.Version, added []embedding.Vector) {
	all := maps.Clone(x.of(set))
	for i, version := range versions {
		all[version.Name] = versionVector{version.Digest, added[i]}
	}
	x.replace(set, all)
}

func (x *vectors) anyIn(v view) bool {
	return slices.ContainsFunc(v, func(set visibleSet) bool { return len(x.of(set.Set)) > 0 })
}

// similarity compares the skills of a view with a query.
func (x *vectors) similarity(v view, query embedding.Vector) (search.Similarity, error) {
	if query.Dimensions() == 0 {
		return nil, nil
	}
	sets := make([]setVectors, len(v))
	for i, set := range v {
		sets[i] = x.of(set.Set)
		for _, vector := range sets[i] {
			if vector.Dimensions() != query.Dimensions() {
				return nil, errOtherModel
			}
		}
	}
	return func(index int, name string) (float32, bool) { return sets[index][name].Cosine(query) }, nil
}

func (c *Catalog) vectorKey(owner string, version *skillstore.Version) embedding.Key {
	return embedding.Key{
		Tenant: owner, Model: c.embeddings.Model(), Digest: version.Digest.String(), Name: version.Name,
	}
}

// CollectVectors removes the stored vectors of other models, and of versions that are
// not current. If one becomes current meanwhile, it is only embedded again.
func (c *Catalog) CollectVectors(ctx context.Context) error {
	keys, err := c.storedVectors.Keys(ctx)
	if err != nil || len(keys) == 0 {
		return err
	}
	owners, err := c.store.All(ctx)
	if err != nil {
		return err
	}
	isUsed := func(key embedding.Key) bool {
		sets := owners[key.Tenant]
		isIn := func(set *skillstore.Set) bool {
			current := set.Get(skill.Key(key.Name)).Current()
			return current != nil && c.vectorKey(key.Tenant, current) == key
		}
		return c.embeddings != nil && sets != nil && (isIn(sets.Served) || isIn(sets.Installed))
	}
	return c.storedVectors.Delete(ctx, slices.DeleteFunc(keys, isUsed))
}
