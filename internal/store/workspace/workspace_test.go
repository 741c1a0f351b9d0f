package workspace

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/filetreetest"
)

func TestMain(m *testing.M) {
	filetreetest.Seed()
	databasetest.Main(m)
}

type files = map[string]string

var roomy = Limits{Workspace: 1 << 30, Tenant: 1 << 30}

// host is a store on a real data folder.
type host struct {
	*Store
	t      testing.TB
	dir    string
	folder *database.Folder
}

func newHost(t testing.TB) *host { return openHost(t, t.TempDir()) }

func openHost(t testing.TB, dir string) *host {
	t.Helper()
	folder := databasetest.Open(t, dir)
	return &host{Store: New(folder), t: t, dir: dir, folder: folder}
}

func (h *host) list(tenant string) []Info {
	h.t.Helper()
	infos, err := h.List(h.t.Context(), tenant)
	must(h.t, err)
	return infos
}

func (h *host) usage(tenant string) int64 {
	h.t.Helper()
	bytes, err := h.Usage(tenant)
	must(h.t, err)
	return bytes
}

func (h *host) wantNoLeases() {
	h.t.Helper()
	if leases := databasetest.Leases(h.t, h.leases); leases != 0 {
		h.t.Errorf("%d leases remain", leases)
	}
}

func (h *host) restart() {
	must(h.t, h.folder.Close())
	*h = *openHost(h.t, h.dir)
}

func (h *host) put(tenant, name string, limits Limits, content files) error {
	_, err := h.Put(h.t.Context(), tenant, name, limits, filetree.FromMap(content).Walk)
	return err
}

func (h *host) want(tenant, name string, want files) {
	h.t.Helper()
	got, err := h.Get(h.t.Context(), tenant, name, "")
	tree, release := got.Tree, got.Release
	must(h.t, err)
	defer release()
	if got := read(h.t, tree); !maps.Equal(got, want) {
		h.t.Errorf("%s/%s holds %v, want %v", tenant, name, got, want)
	}
}

func read(t testing.TB, tree filetree.Tree) files {
	t.Helper()
	found := files{}
	must(t, tree.Walk(func(entry filetree.Entry, content io.Reader) error {
		data, err := io.ReadAll(content)
		found[entry.Path] = string(data)
		return err
	}))
	return found
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t testing.TB, err error, want fault.Reason) {
	t.Helper()
	if fault.ReasonOf(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestOverlayEqualsApplyingOneByOne(t *testing.T) {
	databasetest.NeedsSQLite(t)
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			before := filetreetest.Manifests().Draw(t, "before")
			added := rapid.SliceOfN(filetreetest.Entries(), 0, 8).Draw(t, "added")
			want := before
			for _, entry := range added {
				want = want.Apply(filetree.Manifest{entry}, nil)
			}
			if got := overlay(before, added); !slices.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}

func TestCommitsOfEveryKindOfEntrySurviveARestart(outer *testing.T) {
	h := newHost(outer)
	var want filetree.Manifest
	rapid.Check(outer, func(t *rapid.T) {
		writer, err := h.Begin(t.Context(), "acme", "w", roomy)
		must(outer, err)
		for _, entry := range rapid.SliceOfN(filetreetest.Entries(), 0, 6).Draw(t, "added") {
			if entry.Kind != filetree.Dir {
				entry.Modified = filetree.Time(rapid.Int64Min(1).Draw(t, "modified"))
			}
			want = want.Apply(filetree.Manifest{entry}, nil)
			entry.Hash = filetree.Hash{}
			must(outer, writer.Add(entry, filetreetest.Content(entry)))
		}
		deleted := rapid.SliceOfN(filetreetest.Paths(), 0, 3).Draw(t, "deleted")
		want = want.Apply(nil, deleted)
		info, err := writer.Commit(t.Context(), deleted)
		writer.End()
		must(outer, err)
		if rapid.Bool().Draw(t, "restart") {
			h.restart()
		}
		snapshot, err := h.Snapshot(t.Context(), "acme", "w")
		must(outer, err)
		defer snapshot.Release()
		// The store dates the folders.
		same := func(got, want filetree.Entry) bool {
			return got == want || got.Kind == filetree.Dir && got.Modified != 0 && got.Undated() == want
		}
		if !slices.EqualFunc(snapshot.Tree.Manifest, want, same) || info.Entries != len(want) || h.usage("acme") != want.Bytes() {
			t.Fatalf("got %v, %+v; want %v", snapshot.Tree.Manifest, info, want)
		}
	})
	if problems, err := h.Verify(outer.Context()); err != nil || len(problems) > 0 {
		outer.Errorf("verify: %v, %v", problems, err)
	}
}

func TestKeyChangesWithContentAlone(t *testing.T) {
	h := newHost(t)
	key := func(tenant string) string {
		snapshot, err := h.Snapshot(t.Context(), tenant, "w")
		must(t, err)
		snapshot.Release()
		return snapshot.Key
	}
	keys := map[string]bool{key("acme"): true, key("other"): true}
	must(t, h.put("acme", "w", roomy, files{"a": "1"}))
	first := key("acme")
	must(t, h.put("acme", "w", roomy, files{"a": "1"}))
	h.restart()
	if again := key("acme"); again != first {
		t.Errorf("%s became %s", first, again)
	}
	keys[first] = true
	must(t, h.put("acme", "w", roomy, files{"a": "2"}))
	keys[key("acme")] = true
	must(t, errors.Join(h.Remove(t.Context(), "acme", "w"), h.put("acme", "w", roomy, files{"a": "3"})))
	if keys[key("acme")] = true; len(keys) != 5 {
		t.Errorf("five states have the keys %v", keys)
	}
}

func TestLostAndBrokenChangesLeaveTheWorkspaceAsItWas(t *testing.T) {
	h := newHost(t)
	must(t, h.put("acme", "w", roomy, files{"a": "old"}))
	for name, finish := range map[string]func(*Writer){
		"lost": func(*Writer) {},
		"broken": func(writer *Writer) {
			_ = writer.Add(filetree.Entry{Path: "b", Size: 1}, iotest.ErrReader(io.ErrClosedPipe))
			if _, err := writer.Commit(t.Context(), nil); !errors.Is(err, io.ErrClosedPipe) {
				t.Errorf("commit gave %v", err)
			}
		},
	} {
		for _, workspace := range []string{"w", name} {
			writer, err := h.Begin(t.Context(), "acme", workspace, roomy)
			must(t, err)
			must(t, filetree.FromMap(files{"a": "new"}).Walk(writer.Add))
			finish(writer)
			writer.End()
		}
	}
	h.want("acme", "w", files{"a": "old"})
	if infos := h.list("acme"); len(infos) != 1 {
		t.Errorf("left behind: %+v", infos)
	}
	h.wantNoLeases()
}

func TestFullDatabaseLeavesTheWorkspaceAsItWas(t *testing.T) {
	databasetest.NeedsSQLite(t)
	h := newHost(t)
	must(t, h.put("acme", "w", roomy, files{"a": "old"}))
	_, err := h.db.Exec(t.Context(), "PRAGMA max_page_count = 1")
	must(t, err)
	many := files{}
	for i := range 200 {
		many[fmt.Sprint("file", i)] = "x"
	}
	refused(t, h.put("acme", "w", roomy, many), fault.DiskFull)
	h.want("acme", "w", files{"a": "old"})
	if usage := h.usage("acme"); usage != 3 {
		t.Errorf("usage is %d", usage)
	}
}

func TestTenantsAreApart(t *testing.T) {
	h := newHost(t)
	must(t, h.put("acme", "w", roomy, files{"a": "private"}))
	_, err := h.Get(t.Context(), "other", "w", "")
	refused(t, err, fault.WorkspaceNotFound)
	_, err = h.RemoveFiles(t.Context(), "other", "w", nil)
	refused(t, err, fault.WorkspaceNotFound)
	refused(t, h.Remove(t.Context(), "other", "w"), fault.WorkspaceNotFound)
	if len(h.list("other")) > 0 || h.usage("other") != 0 {
		t.Error("the other tenant has something")
	}
	must(t, h.put("other", "w", roomy, files{"a": "own"}))
	h.want("acme", "w", files{"a": "private"})
}

func TestGetAndRemoveTakeAPathAndAllBeneathIt(t *testing.T) {
	h := newHost(t)
	must(t, h.put("acme", "w", roomy, files{"src/a": "1", "src/deep/b": "2", "src.txt": "3", "z": "4"}))
	got, err := h.Get(t.Context(), "acme", "w", "./src/")
	tree, release := got.Tree, got.Release
	must(t, err)
	defer release()
	_, err = h.Get(t.Context(), "acme", "w", "sr")
	refused(t, err, fault.FileNotFound)
	_, err = h.RemoveFiles(t.Context(), "acme", "w", []string{"z", "nothing"})
	refused(t, err, fault.FileNotFound)
	_, err = h.RemoveFiles(t.Context(), "acme", "w", []string{"src/a", "src/", "src"})
	must(t, err)
	h.want("acme", "w", files{"src.txt": "3", "z": "4"})
	if got := read(t, tree); !maps.Equal(got, files{"src/a": "1", "src/deep/b": "2"}) {
		t.Errorf("got %v", got)
	}
}

func TestPutRefusesBadInputAndLosesNothing(t *testing.T) {
	h := newHost(t)
	kept := files{"src/a": "1", "note": "2"}
	must(t, h.put("acme", "w", roomy, kept))
	for _, name := range []string{"src", "note/b", "../b", "/b"} {
		refused(t, h.put("acme", "w", roomy, files{"fine": "x", name: "x"}), fault.InvalidPath)
	}
	for _, name := range []string{"", "a/", "a b", "w\n", strings.Repeat("w", 129)} {
		refused(t, h.put("acme", name, roomy, nil), fault.InvalidArgument)
	}
	// A caller cannot spell another user's workspace, or a session's files.
	for _, name := range []string{"a/b", SessionFiles("w")} {
		_, err := StoredName("", name)
		refused(t, err, fault.InvalidArgument)
	}
	h.want("acme", "w", kept)
}

func TestQuotas(t *testing.T) {
	h := newHost(t)
	limits := Limits{Workspace: 10, Tenant: 15}
	must(t, h.put("acme", "a", limits, files{"x": "12345", "y": "12345"}))
	refused(t, h.put("acme", "a", limits, files{"z": "1"}), fault.QuotaExceeded)
	refused(t, h.put("acme", "b", limits, files{"x": "123456"}), fault.QuotaExceeded)
	must(t, h.put("acme", "b", limits, files{"x": "12345"}))
	must(t, h.put("other", "a", limits, files{"x": "1234567890"}))

	// Past a quota that was lowered, a workspace can shrink but not grow.
	lowered := Limits{Workspace: 1, Tenant: -5}
	must(t, h.put("acme", "a", lowered, files{"x": "1234"}))
	refused(t, h.put("acme", "a", lowered, files{"x": "12345"}), fault.QuotaExceeded)
	must(t, h.Remove(t.Context(), "acme", "b"))
	if usage := h.usage("acme"); usage != 9 {
		t.Errorf("usage is %d", usage)
	}
}

func TestStagingIsBoundedBeforeBytesAreRead(t *testing.T) {
	h := newHost(t)
	add := func(name string, size int64, content io.Reader) error {
		writer, err := h.Begin(t.Context(), "acme", name, Limits{Workspace: 10, Tenant: 10})
		must(t, err)
		t.Cleanup(writer.End)
		return writer.Add(filetree.Entry{Path: "f", Size: size}, content)
	}
	unread := iotest.ErrReader(errors.New("content was read"))
	refused(t, add("giant", 1<<62, unread), fault.QuotaExceeded)
	must(t, errors.Join(add("a", 10, strings.NewReader("1234567890")), add("b", 10, strings.NewReader("1234567890"))))
	refused(t, add("c", 1, unread), fault.QuotaExceeded)
}

func TestManifestCacheDropsTheLeastRecentlyUsed(t *testing.T) {
	var cache manifestCache
	a, b, c := commitID{id: 1}, commitID{id: 2}, commitID{id: 3}
	cache.put(a, nil, manifestCacheBytes/3)
	cache.put(b, nil, manifestCacheBytes/3)
	cache.get(a)
	cache.put(c, nil, manifestCacheBytes/3)
	if _, kept := cache.get(b); kept || len(cache.index) != 2 {
		t.Errorf("b kept: %v, of %d", kept, len(cache.index))
	}
}

// BenchmarkFollowUp changes one file, beside the same in a workspace of one file.
func BenchmarkFollowUp(b *testing.B) {
	for _, count := range []int{1, 2000, 20_000} {
		b.Run(fmt.Sprint(count, " files"), func(b *testing.B) {
			h, content := newHost(b), files{}
			for i := range count {
				content[fmt.Sprintf("src/package%d/file%d.py", i/20, i)] = "same"
			}
			must(b, h.put("acme", "w", roomy, content))
			for i := 0; b.Loop(); i++ {
				writer, err := h.Begin(b.Context(), "acme", "w", roomy)
				must(b, err)
				snapshot, err := h.Snapshot(b.Context(), "acme", "w")
				must(b, errors.Join(err, filetree.FromMap(files{"out": fmt.Sprint(i)}).Walk(writer.Add)))
				_, err = writer.Commit(b.Context(), nil)
				must(b, err)
				snapshot.Release()
				writer.End()
			}
		})
	}
}
