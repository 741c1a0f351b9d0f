package store

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/workspace"
	"github.com/skilld/skilld/test/kit/expect"
)

type files = map[string]string

const plenty = 1 << 20

var roomy = workspace.Limits{Workspace: plenty, Tenant: plenty}

func idleFor(expiry time.Duration) func(string) time.Duration {
	return func(string) time.Duration { return expiry }
}

func (h *handle) put(name string, limits workspace.Limits, content files) error {
	_, err := h.workspaces.Put(h.t.Context(), tenant, name, limits, filetree.FromMap(content).Walk)
	return err
}

func (h *handle) read(name, path string) (string, error) {
	got, err := h.workspaces.Get(h.t.Context(), tenant, name, "")
	tree, release := got.Tree, got.Release
	if err != nil {
		return "", err
	}
	defer release()
	data, err := tree.ReadFile(path, plenty)
	return string(data), err
}

func (h *handle) usage() int64 {
	bytes, err := h.workspaces.Usage(tenant)
	expect.NoError(h.t, err)
	return bytes
}

func (h *handle) upload(storage int64, content string) error {
	upload := h.workspaces.NewUpload(tenant, "", storage)
	defer upload.End()
	if _, err := upload.Add(filetree.Entry{Size: int64(len(content))}, strings.NewReader(content)); err != nil {
		return err
	}
	return upload.Commit(h.t.Context())
}

func TestRacingCommitsToOneWorkspaceLoseNone(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		const runs = 12
		expect.NoError(t, a.put("w", roomy, files{"marks": ""}))
		race(a, b, runs, func(h *handle, _ int) error {
			writer, err := h.workspaces.Begin(t.Context(), tenant, "w", roomy)
			if err != nil {
				return err
			}
			defer writer.End()
			marks, readErr := h.read("w", "marks")
			addErr := filetree.FromMap(files{"marks": marks + "x"}).Walk(writer.Add)
			_, err = writer.Commit(t.Context(), nil)
			return errors.Join(readErr, addErr, err)
		})
		for _, h := range []*handle{a, b} {
			if marks, err := h.read("w", "marks"); len(marks) != runs {
				t.Errorf("got %q, %v", marks, err)
			}
		}
	})
}

func TestWorkspaceMadeAgainIsNotReadFromTheCache(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		expect.NoError(t, errors.Join(a.put("w", roomy, files{"file": "old"}), b.workspaces.Remove(t.Context(), tenant, "w")))
		_, err := a.read("w", "file")
		expect.Refused(t, err, fault.WorkspaceNotFound)
		expect.NoError(t, b.put("w", roomy, files{"file": "newer"}))
		infos, listErr := a.workspaces.List(t.Context(), tenant)
		if got, err := a.read("w", "file"); got != "newer" || len(infos) != 1 || infos[0].Bytes != 5 {
			t.Errorf("read %q, %v; listed %+v, %v", got, err, infos, listErr)
		}
	})
}

func TestLockHoldsOffTheOtherHandleUntilItsOwnerCloses(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		expect.NoError(t, a.put("w", roomy, files{"file": "kept"}))
		_, err := a.workspaces.Begin(t.Context(), tenant, "w", roomy)
		expect.NoError(t, err)
		ctx, cancel := context.WithTimeoutCause(t.Context(), 300*time.Millisecond, fault.DeadlineExceeded)
		defer cancel()
		if err := b.workspaces.Remove(ctx, tenant, "w"); !errors.Is(err, fault.DeadlineExceeded) {
			t.Errorf("got %v, want %s", err, fault.DeadlineExceeded)
		}
		_, expiryErr := b.workspaces.Collect(t.Context(), idleFor(time.Nanosecond))
		_, err = b.read("w", "file")
		expect.NoError(t, errors.Join(expiryErr, err, a.folder.Close(), b.workspaces.Remove(t.Context(), tenant, "w")))
	})
}

func TestWriterThatLostItsLockOverwritesNothing(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		writer, err := a.workspaces.Begin(t.Context(), tenant, "w", roomy)
		expect.NoError(t, err)
		defer writer.End()
		expect.NoError(t, filetree.FromMap(files{"file": "stale"}).Walk(writer.Add))
		_, err = b.folder.Leases.Exec(t.Context(), `DELETE FROM leases WHERE owner = ?`, a.folder.Leases.Owner)
		expect.NoError(t, errors.Join(err, b.put("w", roomy, files{"file": "fresh"})))
		_, commitErr := writer.Commit(t.Context(), nil)
		if got, err := b.read("w", "file"); got != "fresh" || commitErr == nil {
			t.Errorf("read %q, %v, after a commit that gave %v", got, err, commitErr)
		}
	})
}

func TestUncommittedBytesCountAndSurviveOnBothHandles(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		limits := workspace.Limits{Workspace: 10, Tenant: 10}
		expect.NoError(t, errors.Join(b.put("garbage", limits, files{"file": "1234567890"}), b.workspaces.Remove(t.Context(), tenant, "garbage")))
		writer, err := a.workspaces.Begin(t.Context(), tenant, "w", limits)
		expect.NoError(t, err)
		defer writer.End()
		// A run may write twice its quota. The blob is there already, so only a lease keeps it.
		for range 2 {
			expect.NoError(t, filetree.FromMap(files{"file": "1234567890"}).Walk(writer.Add))
		}
		expect.Refused(t, b.put("other", limits, files{"file": "1"}), fault.QuotaExceeded)
		expect.NoError(t, b.collect())
		_, commitErr := writer.Commit(t.Context(), nil)
		_, err = b.read("w", "file")
		expect.NoError(t, errors.Join(commitErr, err))
	})
}

func TestContentCacheKeepsOneBoundForBothHandles(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, a, b *handle) {
		first := filetree.FromMap(files{"file": "first"}).Manifest
		expect.NoError(t, a.upload(9, "first"))
		_, release, err := b.workspaces.Tree(t.Context(), tenant, "", first)
		expect.NoError(t, err)
		release()
		expect.NoError(t, b.upload(9, "later"))
		_, _, err = a.workspaces.Tree(t.Context(), tenant, "", first)
		expect.Refused(t, err, fault.ContentNotFound)
	})
}
