package catalog

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/catalog/source"
	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/internal/skillstore"
)

// Served folders are polled, because notifications miss network file systems,
// a container's mounts and the targets of links. The pause grows with the time
// that a look takes, which keeps it near 1% of a core.
const (
	minPollPause    = time.Second
	maxPollPause    = 15 * time.Second
	pollPauseFactor = 100
)

type folders struct {
	mu sync.Mutex
	// seen has the fingerprint of each owner's folders when they were last served.
	seen map[string]uint64
	// termOver identifies the replica's term of membership in which seen was filled. A new term may have
	// lost the served skills' files, so all folders are then served again.
	termOver <-chan struct{}
}

// Reload serves the folders that the policy now names.
func (c *Catalog) Reload(ctx context.Context) error {
	_, err := c.serveChanged(ctx)
	return err
}

func (c *Catalog) poll(ctx context.Context) {
	for pause := minPollPause; !wait.Within(pause, ctx.Done()); {
		looking, err := c.serveChanged(ctx)
		pause = min(max(minPollPause, looking*pollPauseFactor), maxPollPause)
		if err != nil && ctx.Err() == nil {
			c.log.Warn("served folders could not be read again", zap.Error(err))
			pause = maxPollPause
		}
	}
}

// serveChanged serves again each owner's folders if they have changed. It returns
// how long it spent finding that out.
func (c *Catalog) serveChanged(ctx context.Context) (looking time.Duration, err error) {
	c.folders.mu.Lock()
	defer c.folders.mu.Unlock()
	term := c.store.Term()
	if term.Err() != nil {
		return 0, nil
	}
	if term.Done() != c.folders.termOver {
		c.folders.termOver = term.Done()
		clear(c.folders.seen)
	}
	for _, owner := range c.policy().Owners() {
		began := time.Now()
		now := fingerprint(owner.SkillsDirs)
		looking += time.Since(began)
		if seen, ok := c.folders.seen[owner.Name]; ok && seen == now {
			continue
		}
		if failed := c.serve(ctx, owner); failed != nil {
			err = errors.Join(err, failed)
		} else {
			c.folders.seen[owner.Name] = now
		}
	}
	return looking, err
}

// serve copies an owner's folders into the store, so that a pinned digest stays
// true whatever becomes of them. Of skills with one name, the first folder's wins.
func (c *Catalog) serve(ctx context.Context, owner *policy.Tenant) error {
	v, err := c.uncheckedView(owner.Name)
	if err != nil {
		return err
	}
	set := v.served()
	// What is left from an earlier term may have lost its files.
	_, kept := c.folders.seen[owner.Name]
	batch := c.store.NewBatch()
	defer batch.Release()
	wanted := map[string]skillstore.Version{}
	for _, dir := range owner.SkillsDirs {
		err := c.readFolder(ctx, dir, func(found candidate) error {
			key := skill.Key(found.Name)
			if _, taken := wanted[key]; taken {
				return nil
			}
			if !kept || set.Get(key).Approved(found.Digest) == nil {
				if err := batch.Add(found.tree); err != nil {
					return err
				}
			}
			wanted[key] = found.Version
			return nil
		})
		if err != nil {
			return err
		}
	}
	changed := false
	err = set.Update(ctx, batch, func(tx *skillstore.Tx) error {
		for _, entry := range set.Snapshot().Entries {
			if _, ok := wanted[entry.Key]; !ok {
				tx.Put(entry.Key, nil)
				changed = true
			}
		}
		for key, version := range wanted {
			if !kept {
				tx.Put(key, nil)
			}
			record, outcome := withVersion(tx.Get(key), version, false)
			tx.Put(key, record)
			changed = changed || outcome.Action != Unchanged
		}
		return nil
	})
	if err == nil && changed {
		c.watchers.notify(owner.Name)
	}
	return err
}

// readFolder gives each of a folder's skills to take. It logs what is wrong with the
// folder or a skill and goes on, since the operator may be in the middle of an edit.
func (c *Catalog) readFolder(ctx context.Context, dir string, take func(candidate) error) error {
	passOver := func(name string, err error) {
		c.log.Warn("not served", zap.String("folder", dir), zap.String("skill", name), zap.Error(err))
	}
	snapshot, err := source.FromFolder(ctx, dir)
	if err != nil {
		passOver("", err)
		return context.Cause(ctx)
	}
	defer snapshot.Close()
	if len(snapshot.Skills()) == 0 {
		return nil
	}
	chosen, err := snapshot.Select(source.Choice{All: true})
	if err != nil {
		return err
	}
	for _, found := range chosen {
		read, err := readOne(ctx, snapshot, found)
		if err == nil {
			if err = take(read); err != nil && !errors.Is(err, fault.DigestMismatch) {
				return err
			}
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			passOver(found.Name, err)
		}
	}
	return nil
}
