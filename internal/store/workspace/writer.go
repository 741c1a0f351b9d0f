package workspace

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	maxWaiters = 128
	maxWait    = 15 * time.Minute
)

// Writer holds a workspace's lock, which is the sole right to change it, and stages the files of
// one commit. A run takes its Snapshot once it has its Writer, so that it starts from all earlier
// writes.
type Writer struct {
	store *Store
	// base is the workspace as it was when the lock was taken.
	base   record
	limits Limits
	unlock func()

	mu      sync.Mutex
	ended   bool
	batch   *blob.Batch
	added   []filetree.Entry
	removed []string
	staging staging
	// failed is Add's first error. A commit without that entry would be half a change.
	failed error
}

// Begin waits for a workspace's lock, in order of arrival. The caller must End the writer.
func (s *Store) Begin(ctx context.Context, tenant, name string, limits Limits) (*Writer, error) {
	unlock, err := s.awaitLock(ctx, tenant, name)
	if err != nil {
		return nil, err
	}
	found, findErr := find(s.db.Latest(), tenant, name)
	used, err := readStorage(s.db.Latest(), tenant)
	if err = cmp.Or(findErr, err); err != nil {
		unlock()
		return nil, err
	}
	// These bounds are loose, and the commit makes the exact check. A run may write each path twice,
	// as an input and as a change, and a workspace that is over its quota must be able to shrink.
	room := staging{
		share:       s.leases.New("changing/" + tenant),
		maxBytes:    doubled(max(limits.Workspace, found.bytes)),
		maxTogether: doubled(max(limits.Tenant-used.skills, used.workspaces)),
		refusal:     overQuota(name, limits.Workspace),
	}
	return &Writer{store: s, base: found, limits: limits, unlock: unlock, batch: s.blobs.NewBatch(), staging: room}, nil
}

func lockName(tenant, name string) string { return "workspace/" + tenant + "/" + name }

func (s *Store) awaitLock(ctx context.Context, tenant, name string) (unlock func(), err error) {
	if err := checkStoredName(name); err != nil {
		return nil, err
	}
	tooLong := fault.New(fault.QueueTimeout,
		"other calls kept workspace %q busy: try again later, or use another workspace", ShortName(name)).Retry(time.Second)
	ctx, cancel := context.WithTimeoutCause(ctx, maxWait, tooLong)
	defer cancel()
	unlock, err = s.leases.Lock(ctx, lockName(tenant, name), maxWaiters)
	if errors.Is(err, database.ErrContended) {
		return nil, fault.New(fault.QueueFull,
			"%d calls already wait for workspace %q: try again later, or use another workspace", maxWaiters, ShortName(name)).
			Retry(time.Second)
	}
	return unlock, err
}

// Add stages an untrusted entry, and is a filetree.Visit. A file's hash is
// checked if it is set. An entry wins over whatever it clashes with, earlier
// ones included. After one error, Add and Commit keep returning it.
func (w *Writer) Add(entry filetree.Entry, content io.Reader) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed != nil {
		return w.failed
	}
	if entry, w.failed = w.staging.add(w.batch, entry, content); w.failed == nil {
		w.added = append(w.added, entry)
	}
	return w.failed
}

// Remove has the commit begin by removing clean paths and all beneath them, where they exist.
func (w *Writer) Remove(paths []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.removed = append(w.removed, paths...)
}

// Commit applies the added entries and then removes exactly the deleted paths,
// as one durable step that creates the workspace if need be. On an error the
// workspace is as it was. A writer commits once.
func (w *Writer) Commit(ctx context.Context, deleted []string) (Info, error) {
	return w.commit(ctx, func(_ bool, before filetree.Manifest) (filetree.Manifest, error) {
		if len(w.removed) > 0 {
			gone := w.removed
			for _, name := range w.removed {
				gone = appendPaths(gone, before.Under(name))
			}
			before = before.Apply(nil, gone)
		}
		after := overlay(before, w.added)
		if len(deleted) > 0 {
			after = after.Apply(nil, deleted)
		}
		return after, nil
	})
}

func (w *Writer) commit(ctx context.Context, edit editFunc) (Info, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed != nil {
		return Info{}, w.failed
	}
	w.failed = errWriterEnded
	if err := w.batch.Commit(); err != nil {
		return Info{}, err
	}
	return w.store.commit(ctx, w.base, w.batch, w.limits, edit)
}

// End drops what was not committed and gives up the lock. It may be called
// more than once.
func (w *Writer) End() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return
	}
	w.ended, w.failed = true, errWriterEnded
	w.batch.Release()
	w.staging.share.Release()
	if found, err := find(w.store.db.Latest(), w.base.tenant, w.base.name); err == nil {
		w.store.noteUse(context.Background(), &found)
	}
	w.unlock()
}

// Put adds or replaces entries as one step, creating the workspace if need be.
// Unlike a run, it will not replace a folder that has contents, nor put an
// entry beneath a file or link.
func (s *Store) Put(ctx context.Context, tenant, name string, limits Limits, entries filetree.Walk) (Info, error) {
	writer, err := s.Begin(ctx, tenant, name, limits)
	if err != nil {
		return Info{}, err
	}
	defer writer.End()
	if err := entries(writer.Add); err != nil {
		return Info{}, err
	}
	return writer.commit(ctx, func(_ bool, before filetree.Manifest) (filetree.Manifest, error) {
		return insert(before, writer.added)
	})
}

// RemoveFiles removes entries and all beneath them as one step. Each must exist.
func (s *Store) RemoveFiles(ctx context.Context, tenant, name string, paths []string) (Info, error) {
	writer, err := s.Begin(ctx, tenant, name, Limits{})
	if err != nil {
		return Info{}, err
	}
	defer writer.End()
	return writer.commit(ctx, func(exists bool, before filetree.Manifest) (filetree.Manifest, error) {
		if !exists {
			return nil, notFound(name)
		}
		return prune(before, paths)
	})
}

// Remove removes a workspace once it has the lock. Its snapshots stay readable.
func (s *Store) Remove(ctx context.Context, tenant, name string) error {
	unlock, err := s.awaitLock(ctx, tenant, name)
	if err != nil {
		return err
	}
	defer unlock()
	return s.remove(ctx, tenant, name)
}
