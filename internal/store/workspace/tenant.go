package workspace

import (
	"context"
	"maps"
	"slices"
)

// RemoveTenant removes a tenant's workspaces and cached contents.
func (s *Store) RemoveTenant(ctx context.Context, tenant string) error {
	all, err := s.List(ctx, tenant)
	for i := 0; i < len(all) && err == nil; i++ {
		err = s.Remove(ctx, tenant, all[i].Name)
	}
	if err != nil {
		return err
	}
	return s.changeContents(ctx, tenant, nil, func(cache *contentCache) (map[contentKey]cachedContent, []contentKey) {
		return nil, slices.Collect(maps.Keys(cache.items))
	})
}
