package filetree_test

import (
	"errors"
	"io/fs"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/test/kit/filetreetest"
)

var unlimited = filetree.Limits{Entries: math.MaxInt, Bytes: math.MaxInt64}

func TestMain(m *testing.M) { filetreetest.Seeded(m) }

// Grants and lock files hold digests, so this value can never change. It is
// the SHA-256 of the documented encoding, computed outside Go.
func TestDigestIsFixed(t *testing.T) {
	manifest, err := filetree.NewManifest([]filetree.Entry{
		{Path: "scripts/run.sh", Mode: 0o755, Size: 3, Hash: filetree.HashOf([]byte("ls\n"))},
		{Path: "./SKILL.md", Mode: 0o644, Hash: filetree.HashOf(nil)},
		{Path: "empty", Kind: filetree.Dir, Mode: 0o700},
		{Path: "связь", Kind: filetree.Link, Target: "../x"},
	}, unlimited)
	const want = "sha256:7c0d262ba36861508209c2fbbb308a2fe278503d605b6d55844a2de3cc1a75c5"
	if err != nil || manifest.Digest().String() != want {
		t.Errorf("got %s, %v", manifest.Digest(), err)
	}
}

func TestManifestsSurviveEncoding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := filetreetest.Manifests().Draw(t, "manifest")
		got, err := filetree.Decode(want.Encode())
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}

func TestApplyingADiffGivesTheLaterTree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before := filetreetest.WithFolders(filetreetest.Manifests().Draw(t, "before"))
		after := filetreetest.WithFolders(filetreetest.Manifests().Draw(t, "after"))
		if got := before.Apply(filetree.Diff(before, after)); !slices.Equal(got, after) {
			t.Fatalf("got %v", got)
		}
	})
}

// Where folders are only implied, a folder may keep an entry that the later tree lacks.
func TestApplyingADiffGivesTheLaterFilesAndLinks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, after := filetreetest.Manifests().Draw(t, "before"), filetreetest.Manifests().Draw(t, "after")
		got := slices.DeleteFunc(before.Apply(filetree.Diff(before, after)), func(entry filetree.Entry) bool {
			_, listed := after.Find(entry.Path)
			return !listed && entry.Kind == filetree.Dir && len(after.Under(entry.Path)) > 0
		})
		if !slices.Equal(got, after) {
			t.Fatalf("got %v", got)
		}
	})
}

func TestApplyKeepsAManifestValidAndChangesWin(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, changed := filetreetest.Manifests().Draw(t, "before"), filetreetest.Manifests().Draw(t, "changed")
		repeated := changed[:rapid.IntRange(0, len(changed)).Draw(t, "repeated")]
		shuffled := rapid.Permutation([]filetree.Entry(slices.Concat(changed, repeated))).Draw(t, "order")
		got := before.Apply(shuffled, rapid.SliceOf(filetreetest.Paths()).Draw(t, "deleted"))
		if checked, err := filetree.NewManifest(got, unlimited); err != nil || !slices.Equal(checked, got) {
			t.Fatalf("got %v, %v", got, err)
		}
		for _, entry := range changed {
			if found, _ := got.Find(entry.Path); found != entry {
				t.Fatalf("%v became %v", entry, found)
			}
		}
	})
}

func TestNewManifestRefuses(t *testing.T) {
	type entries = []filetree.Entry
	link := filetree.Entry{Path: "a", Kind: filetree.Link, Target: "/etc"}
	for name, test := range map[string]struct {
		entries entries
		want    fault.Reason
	}{
		"twice":            {entries{{Path: "a"}, {Path: "./a"}}, fault.InvalidPath},
		"beneath a file":   {entries{{Path: "a"}, {Path: "a.b"}, {Path: "a/b"}}, fault.InvalidPath},
		"beneath a link":   {entries{link, {Path: "a/b/c"}}, fault.InvalidPath},
		"parent":           {entries{{Path: "a/../../b"}}, fault.InvalidPath},
		"absolute":         {entries{{Path: "/a"}}, fault.InvalidPath},
		"long name":        {entries{{Path: strings.Repeat("n", 256)}}, fault.InvalidPath},
		"no target":        {entries{{Path: "a", Kind: filetree.Link}}, fault.InvalidPath},
		"negative size":    {entries{{Path: "a", Size: -1}}, fault.InvalidArgument},
		"unknown kind":     {entries{{Path: "a", Kind: 9}}, fault.InvalidArgument},
		"sizes that wrap":  {entries{{Path: "a", Size: 5}, {Path: "b", Size: math.MaxInt64}}, fault.TooLarge},
		"too many entries": {entries{{Path: "a"}, {Path: "b"}, {Path: "c"}, {Path: "d"}}, fault.TooLarge},
	} {
		if _, err := filetree.NewManifest(test.entries, filetree.Limits{Entries: 3, Bytes: math.MaxInt64}); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func FuzzCleanPath(f *testing.F) {
	for _, seed := range []string{"a", "./a//b/", "../a", "a/..", "/a", ".", "", "a\x00b", "\xff", "...", "文/ é"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		cleaned, err := filetree.CleanPath(name)
		if err != nil {
			if !errors.Is(err, fault.InvalidPath) {
				t.Fatalf("%q: %v", name, err)
			}
			return
		}
		again, err := filetree.CleanPath(cleaned)
		if err != nil || again != cleaned || !fs.ValidPath(cleaned) || cleaned == "." || strings.ContainsRune(cleaned, 0) {
			t.Fatalf("%q became %q, then %q, %v", name, cleaned, again, err)
		}
	})
}

func FuzzDecode(f *testing.F) {
	encoded := filetree.FromMap(map[string]string{"a": "x", "b/c": ""}).Manifest.Encode()
	f.Add(encoded)
	f.Add(encoded[:len(encoded)-1])
	f.Add([]byte("skilld-tree-1\nl\x00777\x000\x00target\x00a\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		manifest, err := filetree.Decode(data)
		if err != nil {
			if fault.ReasonOf(err) != fault.StoreCorrupt {
				t.Fatal(err)
			}
			return
		}
		if again, err := filetree.Decode(manifest.Encode()); err != nil || !slices.Equal(again, manifest) {
			t.Fatalf("%v became %v, %v", manifest, again, err)
		}
	})
}
