package localdir

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/catalog/source/archive"
	"github.com/skilld/skilld/internal/filetree"
)

// maxUnpackedBytes keeps a small archive that expands without end from filling this host's disk.
const maxUnpackedBytes = 1 << 30

// archiveStem returns an archive's name without its folder and extension.
func archiveStem(name string) (string, bool) {
	name = filepath.Base(name)
	for _, extension := range []string{".zip", ".skill", ".tar.gz", ".tgz"} {
		if stem := len(name) - len(extension); stem >= 0 && strings.EqualFold(name[stem:], extension) {
			return name[:stem], true
		}
	}
	return "", false
}

// readArchive unpacks an archive of skills into a spool. stem names it, unless its top folder does.
func readArchive(ctx context.Context, name, stem string, size int64) (*SkillFolder, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	folder := &SkillFolder{Name: stem}
	add := func(entry filetree.Entry, content io.Reader) error {
		if slices.ContainsFunc(strings.Split(entry.Path, "/"), IsToolFile) {
			return nil
		}
		return folder.unpacked.add(entry, content)
	}
	bounds := filetree.Limits{Entries: maxEntries, Bytes: maxUnpackedBytes}
	folder.Skipped, err = archive.Walk(ctx, io.NewSectionReader(file, 0, size), bounds, add)
	if err == nil {
		folder.Tree, err = folder.unpacked.Tree()
	}
	if err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	folder.unwrap()
	return folder, nil
}

// unwrap removes the top folder from all paths, if one folder holds everything.
func (f *SkillFolder) unwrap() {
	wrapped := f.Tree
	if len(wrapped.Manifest) == 0 {
		return
	}
	top, _, _ := strings.Cut(wrapped.Manifest[0].Path, "/")
	if len(wrapped.Manifest.Under(top)) < len(wrapped.Manifest) {
		return
	}
	f.Name = top
	for i := range f.Tree.Manifest {
		f.Tree.Manifest[i].Path = f.Tree.Manifest[i].Path[len(top)+1:]
	}
	f.Tree.Open = func(entry filetree.Entry) (io.ReadCloser, error) {
		entry.Path = top + "/" + entry.Path
		return wrapped.Open(entry)
	}
}
