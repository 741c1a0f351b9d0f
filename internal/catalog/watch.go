package catalog

import (
	"sync"

	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/skillstore"
)

// watchers holds each subscription by its channel.
type watchers struct {
	mu  sync.Mutex
	all map[chan struct{}]*watcher
}

type watcher struct {
	tenant string
	// seen is what was installed at the last NoticeChanges.
	seen installed
}

// installed is a tenant's own installed skills and the shared ones, at one moment.
type installed [2]*skillstore.Snapshot

// installedFor returns nothing if the store cannot be read.
func (c *Catalog) installedFor(tenant string) (now installed, ok bool) {
	v, err := c.uncheckedView(tenant)
	if err != nil {
		return now, false
	}
	return installed{v.own().Snapshot(), v[len(v)-1].Snapshot()}, true
}

// NoticeChanges tells the watchers of what other replicas have installed or removed since the last call.
func (c *Catalog) NoticeChanges() {
	w := &c.watchers
	byTenant := map[string][]chan struct{}{}
	w.mu.Lock()
	for changed, watcher := range w.all {
		byTenant[watcher.tenant] = append(byTenant[watcher.tenant], changed)
	}
	w.mu.Unlock()
	for tenant, channels := range byTenant {
		now, ok := c.installedFor(tenant)
		if !ok {
			return
		}
		w.mu.Lock()
		for _, changed := range channels {
			if watcher := w.all[changed]; watcher != nil && watcher.seen != now {
				watcher.seen = now
				signal(changed)
			}
		}
		w.mu.Unlock()
	}
}

// Watch returns a channel that receives after the tenant's skills, or the
// shared ones, may have changed. Changes that come before the last was
// received are merged into it. The caller must call stop.
func (c *Catalog) Watch(tenant string) (changes <-chan struct{}, stop func()) {
	w := &c.watchers
	changed := make(chan struct{}, 1)
	var seen installed
	if c.shared {
		seen, _ = c.installedFor(tenant)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.all[changed] = &watcher{tenant, seen}
	return changed, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.all, changed)
	}
}

func (w *watchers) notify(owner string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for changed, watcher := range w.all {
		if watcher.tenant == owner || owner == policy.SharedOwner {
			signal(changed)
		}
	}
}

func signal(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}
