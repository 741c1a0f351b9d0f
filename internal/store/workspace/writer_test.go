package workspace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/test/kit/databasetest"
)

// appendMark is a run that reads a file and writes it back one byte longer.
func (h *host) appendMark(ctx context.Context) error {
	writer, err := h.Begin(ctx, "acme", "w", roomy)
	if err != nil {
		return err
	}
	defer writer.End()
	snapshot, err := h.Snapshot(ctx, "acme", "w")
	if err != nil {
		return err
	}
	defer snapshot.Release()
	marks, err := snapshot.Tree.ReadFile("marks", 1<<20)
	if err != nil {
		return err
	}
	if err := filetree.FromMap(files{"marks": string(marks) + "x"}).Walk(writer.Add); err != nil {
		return err
	}
	_, err = writer.Commit(ctx, nil)
	return err
}

func TestRunsLoseNoWritesBesideCollectionAndBackups(t *testing.T) {
	databasetest.NeedsSQLite(t)
	h := newHost(t)
	must(t, h.put("acme", "w", roomy, files{"marks": ""}))
	var runs, chores sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	chores.Go(func() {
		for ctx.Err() == nil {
			if _, err := h.Collect(t.Context(), never); err != nil {
				t.Error(err)
			}
		}
	})
	for range 6 {
		runs.Go(func() {
			for range 15 {
				if err := h.appendMark(t.Context()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	backups := t.TempDir()
	for i := range 4 {
		dir := fmt.Sprint(backups, "/", i)
		_, err := h.folder.Backup(t.Context(), dir)
		must(t, err)
		restored := openHost(t, dir)
		if problems, err := restored.Verify(t.Context()); err != nil || len(problems) > 0 || len(restored.list("acme")) != 1 {
			t.Errorf("backup %d: %v, %v", i, problems, err)
		}
	}
	runs.Wait()
	stop()
	chores.Wait()
	h.want("acme", "w", files{"marks": strings.Repeat("x", 90)})
}

func TestWaitersAreServedInOrderAndBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t)
		holder, err := h.Begin(t.Context(), "acme", "w", roomy)
		must(t, err)
		var (
			served  []int
			waiters sync.WaitGroup
		)
		for i := range maxWaiters {
			waiters.Go(func() {
				if writer, err := h.Begin(t.Context(), "acme", "w", roomy); err == nil {
					served = append(served, i)
					writer.End()
				}
			})
			synctest.Wait()
		}
		refused(t, h.put("acme", "w", roomy, nil), fault.QueueFull)
		// Neither a reader nor another workspace waits.
		snapshot, err := h.Snapshot(t.Context(), "acme", "w")
		must(t, errors.Join(err, h.put("acme", "other", roomy, nil)))
		snapshot.Release()
		holder.End()
		holder.End()
		waiters.Wait()
		if len(served) != maxWaiters || !slices.IsSorted(served) {
			t.Errorf("served %v", served)
		}
	})
}

func TestWaitEndsWithTheCallerOrInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t)
		holder, err := h.Begin(t.Context(), "acme", "w", roomy)
		must(t, err)
		ctx, cancel := context.WithTimeoutCause(t.Context(), maxWait/2, fault.New(fault.Cancelled, "gone"))
		defer cancel()
		refused(t, h.Remove(ctx, "acme", "w"), fault.Cancelled)
		refused(t, h.put("acme", "w", roomy, nil), fault.QueueTimeout)
		holder.End()
		must(t, h.put("acme", "w", roomy, nil))
		h.wantNoLeases()
	})
}
