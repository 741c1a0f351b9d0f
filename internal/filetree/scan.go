package filetree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/skilld/skilld/fault"
)

// Skipped names something that was left out of a tree, and why.
type Skipped struct {
	Path string
	Why  string
}

// ScanOptions bounds and filters a scan.
type ScanOptions struct {
	Limits Limits
	// Ignore, if set, leaves out a path and all beneath it. A folder is asked
	// about before its contents.
	Ignore func(name string, isDir bool) bool
}

// Scan describes the folder at root, hashing each file. Links are recorded and
// never followed. What a manifest cannot hold, or cannot be read, is skipped.
// The tree reads from root, which must stay open while it is in use.
func Scan(root *os.Root, options ScanOptions) (Tree, []Skipped, error) {
	var (
		manifest Manifest
		skipped  []Skipped
		total    int64
	)
	skip := func(name, why string) {
		skipped = append(skipped, Skipped{strings.ToValidUTF8(name, "\uFFFD"), why})
	}
	err := fs.WalkDir(root.FS(), ".", func(name string, item fs.DirEntry, err error) error {
		if name == "." {
			return err
		}
		if err != nil {
			skip(name, "unreadable")
			return nil
		}
		if options.Ignore != nil && options.Ignore(name, item.IsDir()) {
			return skipBeneath(item)
		}
		entry, err := Stat(root, name)
		total += entry.Size
		if err := options.Limits.Check(len(manifest)+len(skipped)+1, total); err != nil {
			return err
		}
		if err == nil {
			entry.Hash, err = hashFile(root, entry)
		}
		if err != nil {
			skip(name, whySkipped(err))
			return skipBeneath(item)
		}
		manifest = append(manifest, entry)
		return nil
	})
	if err != nil {
		return Tree{}, nil, err
	}
	manifest.sort()
	open := func(entry Entry) (io.ReadCloser, error) { return OpenFile(root, entry.Path) }
	return Tree{Manifest: manifest, Open: open}, skipped, nil
}

func skipBeneath(item fs.DirEntry) error {
	if item.IsDir() {
		return fs.SkipDir
	}
	return nil
}

// ErrSpecial marks a pipe, socket or device.
var ErrSpecial = errors.New("not a file, folder or link")

func whySkipped(err error) string {
	switch {
	case errors.Is(err, ErrSpecial):
		return ErrSpecial.Error()
	case errors.Is(err, fault.InvalidPath):
		return "its name is too long or not UTF-8"
	default:
		return "unreadable"
	}
}

// Stat describes what is at a path, without its hash and without following a link.
func Stat(root *os.Root, name string) (Entry, error) {
	if _, err := CleanPath(name); err != nil {
		return Entry{}, err
	}
	info, err := root.Lstat(name)
	if err != nil {
		return Entry{}, err
	}
	entry := Entry{Path: name, Mode: info.Mode(), Size: info.Size()}
	switch info.Mode().Type() {
	case 0:
	case fs.ModeDir:
		entry.Kind = Dir
	case fs.ModeSymlink:
		entry.Kind = Link
		if entry.Target, err = root.Readlink(name); err != nil {
			return Entry{}, err
		}
	default:
		return Entry{}, fmt.Errorf("%s: %w", name, ErrSpecial)
	}
	return entry.Clean()
}

// OpenFile opens a regular file for reading. It does not block on a pipe that
// has taken the file's place.
func OpenFile(root *os.Root, name string) (*os.File, error) {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, ErrSpecial), err, file.Close())
	}
	return file, nil
}

func hashFile(root *os.Root, entry Entry) (Hash, error) {
	if entry.Kind != File {
		return Hash{}, nil
	}
	file, err := OpenFile(root, entry.Path)
	if err != nil {
		return Hash{}, err
	}
	defer file.Close()
	hash, _, err := HashReader(io.LimitReader(file, entry.Size))
	return hash, err
}
