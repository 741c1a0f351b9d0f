package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/disk"
)

// folder keeps objects as files. It needs neither locks nor renames, since a name is written once
// and is not read until it is whole.
type folder struct {
	// root is one level below the operator's folder, so that it is absent while that is not mounted.
	root string
}

func openFolder(dir string) (*folder, error) {
	root := filepath.Join(dir, "blobs")
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	return &folder{root}, errors.Join(disk.Sync(dir), disk.Sync(filepath.Dir(dir)))
}

func (f *folder) Close() {}

// explain keeps a folder that has gone away from passing for an object that is lost.
func (f *folder) explain(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		if _, rootErr := os.Stat(f.root); rootErr != nil {
			return fmt.Errorf("%s is gone: mount it again", f.root)
		}
	}
	return disk.Classify(err)
}

func (f *folder) Put(_ context.Context, name string, content *io.SectionReader) error {
	path := filepath.Join(f.root, name)
	if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return f.explain(err)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return f.explain(err)
	}
	_, err = filetree.Copy(file, content)
	// Whoever made the subfolder may not have synced its name yet.
	return f.explain(errors.Join(err, file.Sync(), file.Close(), disk.Sync(filepath.Dir(path)), disk.Sync(f.root)))
}

func (f *folder) Get(_ context.Context, name string, to io.Writer) error {
	file, err := os.Open(filepath.Join(f.root, name))
	if err != nil {
		return f.explain(err)
	}
	defer file.Close()
	_, err = filetree.Copy(to, file)
	return err
}

func (f *folder) Size(_ context.Context, name string) (int64, error) {
	info, err := os.Stat(filepath.Join(f.root, name))
	if err != nil {
		return 0, f.explain(err)
	}
	return info.Size(), nil
}

func (f *folder) Delete(_ context.Context, name string) error {
	if err := f.explain(os.Remove(filepath.Join(f.root, name))); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
