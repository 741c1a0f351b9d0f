// Package filetreetest generates trees for property tests.
package filetreetest

import (
	"flag"
	"io"
	"io/fs"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/skilld/skilld/internal/filetree"
)

// Seeded is a TestMain that gives property tests the same cases on every run,
// unless -rapid.seed asks for others.
func Seeded(m *testing.M) {
	Seed()
	m.Run()
}

// Seed is Seeded for a TestMain that runs the tests itself.
func Seed() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

// Paths are made of few names, so that they often clash. Some of the names
// sort on either side of the slash.
func Paths() *rapid.Generator[string] {
	name := rapid.SampledFrom([]string{"a", "a", "b", "a.b", "a0", "文 é\n"})
	return rapid.Map(rapid.SliceOfN(name, 1, 3), func(names []string) string { return strings.Join(names, "/") })
}

// Entries are clean, and a file's bytes are those that Content gives.
func Entries() *rapid.Generator[filetree.Entry] {
	return rapid.Custom(func(t *rapid.T) filetree.Entry {
		entry := filetree.Entry{Path: Paths().Draw(t, "path"), Kind: filetree.Kind(rapid.Uint8Max(2).Draw(t, "kind"))}
		switch entry.Kind {
		case filetree.File:
			entry.Mode = rapid.SampledFrom([]fs.FileMode{0o644, 0o755, 0o400}).Draw(t, "mode")
			entry.Size = rapid.Int64Range(0, 5).Draw(t, "size")
			entry.Hash, _, _ = filetree.HashReader(Content(entry))
		case filetree.Dir:
			entry.Mode = rapid.SampledFrom([]fs.FileMode{0o755, 0o700}).Draw(t, "mode")
		case filetree.Link:
			entry.Mode = fs.ModePerm
			entry.Target = rapid.SampledFrom([]string{"a", ".", "../nowhere", "/nowhere"}).Draw(t, "target")
		}
		return entry
	})
}

// Content returns the bytes of a generated entry.
func Content(entry filetree.Entry) io.Reader {
	return strings.NewReader(strings.Repeat("x", int(entry.Size)))
}

// Manifests are valid, and leave most folders implied.
func Manifests() *rapid.Generator[filetree.Manifest] {
	return rapid.Map(rapid.SliceOfN(Entries(), 0, 12), func(entries []filetree.Entry) (manifest filetree.Manifest) {
		for _, entry := range entries {
			manifest = manifest.Apply(filetree.Manifest{entry}, nil)
		}
		return manifest
	})
}

// WithFolders gives each implied folder an entry, as a scan would.
func WithFolders(manifest filetree.Manifest) filetree.Manifest {
	for _, entry := range manifest {
		for parent := range filetree.Parents(entry.Path) {
			if _, ok := manifest.Find(parent); !ok {
				manifest = manifest.Apply(filetree.Manifest{{Path: parent, Kind: filetree.Dir, Mode: 0o755}}, nil)
			}
		}
	}
	return manifest
}
