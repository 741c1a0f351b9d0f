package workspace

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

func (h *host) upload(tenant string, limit int64, contents ...string) error {
	upload := h.NewUpload(tenant, "", limit)
	defer upload.End()
	for _, content := range contents {
		if _, err := upload.Add(filetree.Entry{Size: int64(len(content))}, strings.NewReader(content)); err != nil {
			return err
		}
	}
	return upload.Commit(h.t.Context())
}

func hashes(contents []string) (all []filetree.Hash) {
	for _, content := range contents {
		all = append(all, filetree.HashOf([]byte(content)))
	}
	return all
}

func (h *host) wantMissing(tenant string, asked []string, want ...string) {
	h.t.Helper()
	if got, err := h.Missing(h.t.Context(), tenant, "", hashes(asked)); err != nil || !slices.Equal(got, hashes(want)) {
		h.t.Errorf("%d of %q are missing, want %q: %v", len(got), asked, want, err)
	}
}

func TestUploadedContentMakesATreeAfterARestart(t *testing.T) {
	h := newHost(t)
	h.wantMissing("acme", []string{"one", "", "one"}, "one", "")
	must(t, h.upload("acme", 10, "one", ""))
	h.restart()
	h.wantMissing("acme", []string{"one", "", "two"}, "two")
	want := files{"a": "one", "b/c": "one", "empty": ""}
	tree, release, err := h.Tree(t.Context(), "acme", "", filetree.FromMap(want).Manifest)
	must(t, err)
	defer release()
	// The hold keeps a file that is evicted meanwhile.
	must(t, h.upload("acme", 10, "1234567890"))
	h.wantFreed(never, 0)
	if got := read(t, tree); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestKnowingAHashGrantsNothing(t *testing.T) {
	h := newHost(t)
	must(t, h.upload("acme", 10, "private"))
	manifest := filetree.FromMap(files{"a": "private"}).Manifest

	upload := h.NewUpload("other", "", 10)
	defer upload.End()
	_, err := upload.Add(manifest[0], strings.NewReader("guessed"))
	refused(t, err, fault.DigestMismatch)
	must(t, upload.Commit(t.Context()))
	_, err = h.Put(t.Context(), "other", "w", roomy, func(add filetree.Visit) error { return add(manifest[0], strings.NewReader("")) })
	refused(t, err, fault.DigestMismatch)
	h.wantMissing("other", []string{"private"}, "private")
	_, _, err = h.Tree(t.Context(), "other", "", manifest)
	refused(t, err, fault.ContentNotFound)

	manifest[0].Size--
	_, _, err = h.Tree(t.Context(), "acme", "", manifest)
	refused(t, err, fault.ContentNotFound)
}

func TestEachUserHasItsOwnContentsAfterARestart(t *testing.T) {
	h := newHost(t)
	manifest := filetree.FromMap(files{"a": "private"}).Manifest
	for _, user := range []string{"ada", "bob"} {
		upload := h.NewUpload("acme", user, 99)
		_, err := upload.Add(manifest[0], strings.NewReader("private"))
		must(t, errors.Join(err, upload.Commit(t.Context())))
		upload.End()
	}
	h.wantFreed(never, 0)
	h.restart()
	for user, wantMissing := range map[string]int{"ada": 0, "bob": 0, "eve": 1, "": 1} {
		missing, err := h.Missing(t.Context(), "acme", user, hashes([]string{"private"}))
		if len(missing) != wantMissing || err != nil {
			t.Errorf("user %q lacks %d contents: %v", user, len(missing), err)
		}
	}
}

func TestCacheDropsTheLeastRecentlyUsedOfItsOwnTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t)
		all := []string{"aaa", "bbb", "ccc", "ddd"}
		must(t, h.upload("other", 9, "bbb"))
		for _, content := range all[:3] {
			must(t, h.upload("acme", 9, content))
			time.Sleep(time.Second)
		}
		h.wantMissing("acme", all[:1])
		refused(t, h.upload("acme", 9, "12345", "67890"), fault.QuotaExceeded)
		must(t, h.upload("acme", 9, "ddd"))
		h.restart()
		h.wantMissing("acme", all, "bbb")
		h.wantMissing("other", []string{"bbb"})
	})
}

func TestUnusedContentExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t)
		must(t, h.upload("acme", 99, "used", "unused"))
		time.Sleep(contentLifetime - time.Minute)
		h.wantMissing("acme", []string{"used"})
		h.wantFreed(never, 0)
		h.restart()
		time.Sleep(time.Hour)
		h.wantMissing("acme", []string{"used", "unused"}, "unused")
		h.wantFreed(never, 1)
	})
}
