package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/internal/skillstore"
)

// Review is a version that waits for an operator.
type Review struct {
	Tenant string
	Skill  Skill
}

// Key orders reviews as Reviews does: a space sorts before all that a tenant's name may hold.
func (r Review) Key() string { return r.Tenant + " " + skill.Key(r.Skill.Name) }

// History returns a skill's versions: the one that waits for review, if any,
// then the current one, then the others from the most recently current.
func (c *Catalog) History(tenant, name string) ([]Skill, error) {
	matches, err := c.lookUp(tenant, name)
	if err != nil {
		return nil, err
	}
	found := matches[0]
	var versions []Skill
	for version := range found.Versions() {
		if version != found.Pending || !found.foreign {
			versions = append(versions, found.skill(version))
		}
	}
	return versions, nil
}

// Remove removes an installed skill with all its versions, and returns the one
// that was current. Runs that have pinned one go on.
func (c *Catalog) Remove(ctx context.Context, tenant, name string) (Skill, error) {
	return c.edit(ctx, tenant, name, func(record *skillstore.Record) (*skillstore.Record, *skillstore.Version, error) {
		return nil, record.Head(), nil
	})
}

// RemoveTenant removes all the skills of a tenant that the policy no longer has.
func (c *Catalog) RemoveTenant(ctx context.Context, tenant string) error {
	c.folders.mu.Lock()
	defer c.folders.mu.Unlock()
	delete(c.folders.seen, tenant)
	sets, err := c.store.Sets(tenant)
	if err != nil {
		return err
	}
	for _, set := range []*skillstore.Set{sets.Installed, sets.Served} {
		entries := set.Snapshot().Entries
		err = errors.Join(err, set.Update(ctx, nil, func(tx *skillstore.Tx) error {
			for _, entry := range entries {
				tx.Put(entry.Key, nil)
			}
			return nil
		}))
	}
	return err
}

// Rollback makes an approved version the current one: that with the digest or,
// if it is zero, the one that was current before.
func (c *Catalog) Rollback(ctx context.Context, tenant, name string, digest filetree.Hash) (Skill, error) {
	return c.edit(ctx, tenant, name, func(record *skillstore.Record) (*skillstore.Record, *skillstore.Version, error) {
		target := record.Approved(digest)
		switch {
		case digest.IsZero() && len(record.History) > 1:
			target = &record.History[1]
		case record.Pending != nil && (record.Pending.Digest == digest || record.Current() == nil):
			return nil, nil, reviewPending(record.Pending)
		case digest.IsZero():
			return nil, nil, fault.New(fault.VersionNotFound,
				"skill %q has no earlier version to go back to: install the one that you want", record.Head().Name)
		case target == nil:
			return nil, nil, noVersion(record, digest)
		}
		return record.WithCurrent(*target), target, nil
	})
}

// Reviews lists the versions that wait for review, for one tenant or, if that is empty, for all.
func (c *Catalog) Reviews(ctx context.Context, tenant string) ([]Review, error) {
	all, err := c.store.All(ctx)
	var reviews []Review
	for _, owner := range slices.Sorted(maps.Keys(all)) {
		if tenant != "" && owner != tenant {
			continue
		}
		own := visibleSet{Set: all[owner].Installed, shared: owner == policy.SharedOwner}
		for _, entry := range own.Snapshot().Entries {
			if entry.Pending != nil {
				reviews = append(reviews, Review{owner, match{own, entry}.skill(entry.Pending)})
			}
		}
	}
	return reviews, err
}

// Approve makes the version that waits for review the current one, if it has
// the digest. Approving the current version again changes nothing.
func (c *Catalog) Approve(ctx context.Context, tenant, name string, digest filetree.Hash) (Skill, error) {
	return c.edit(ctx, tenant, name, func(record *skillstore.Record) (*skillstore.Record, *skillstore.Version, error) {
		if current := record.Current(); current != nil && current.Digest == digest {
			return record, current, nil
		}
		if err := checkPending(record, digest); err != nil {
			return nil, nil, err
		}
		approved := record.WithCurrent(*record.Pending).WithPending(nil)
		return approved, approved.Current(), nil
	})
}

// Reject drops the version that waits for review, if it has the digest.
func (c *Catalog) Reject(ctx context.Context, tenant, name string, digest filetree.Hash) error {
	_, err := c.edit(ctx, tenant, name, func(record *skillstore.Record) (*skillstore.Record, *skillstore.Version, error) {
		return record.WithPending(nil), record.Pending, checkPending(record, digest)
	})
	return err
}

func checkPending(record *skillstore.Record, digest filetree.Hash) error {
	switch {
	case digest.IsZero():
		return fault.New(fault.InvalidArgument,
			"a review needs the digest of the version that was inspected: `skillctl inspect` shows it")
	case record.Pending == nil:
		return fault.New(fault.VersionNotFound,
			"no version of skill %q waits for review: list the reviews to see which do", record.Head().Name)
	case record.Pending.Digest != digest:
		return fault.New(fault.VersionNotFound,
			"the version of skill %q that waits for review is %s, not %s: inspect that one",
			record.Head().Name, record.Pending.Digest, digest)
	}
	return nil
}

// edit replaces the record of a skill that the tenant installed, and returns
// the version that change reports.
func (c *Catalog) edit(ctx context.Context, tenant, name string,
	change func(*skillstore.Record) (next *skillstore.Record, reported *skillstore.Version, err error),
) (Skill, error) {
	found, err := c.lookUpInstalled(tenant, name)
	if err != nil {
		return Skill{}, err
	}
	var result Skill
	err = found.Update(ctx, nil, func(tx *skillstore.Tx) error {
		if found.Record = tx.Get(found.Key); found.Record == nil {
			return removedMeanwhile(name)
		}
		next, reported, err := change(found.Record)
		if err == nil {
			tx.Put(found.Key, next)
			result = found.skill(reported)
		}
		return err
	})
	if err != nil {
		return Skill{}, err
	}
	c.watchers.notify(tenant)
	return result, nil
}

func removedMeanwhile(name string) error {
	return fault.New(fault.SkillNotFound,
		"skill %.80q was removed or replaced during this call: list the skills to see what there is", name)
}
