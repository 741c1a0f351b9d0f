package filetree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/fault"
)

// Skipped names something that was left out of a tree, and why.
type Skipped struct {
	Path string
	// Why is for people.
	Why string
	// Special marks a pipe, socket or device, which has no content to lose.
	Special bool
}

// ScanOptions bounds and filters a scan.
type ScanOptions struct {
	Limits Limits
	// Ignore, if set, leaves out a path and all beneath it. A folder is asked
	// about before its contents.
	Ignore func(name string, isDir bool) bool
	// Only, if set, leaves out what it refuses and all beneath, without a look at it.
	Only func(name string) bool
	// Hash stands in for HashFile, such as to use a cache.
	Hash func(ctx context.Context, cursor *Cursor, file Entry) (Hash, error)
}

// Scan describes the folder at root, hashing each file. Links are recorded and
// never followed. What a manifest cannot hold, or cannot be read, is skipped.
// The tree reads from root, which must stay open while it is in use.
func Scan(ctx context.Context, root *os.Root, options ScanOptions) (Tree, []Skipped, error) {
	cursor, err := NewCursor(root)
	if err != nil {
		return Tree{}, nil, err
	}
	defer cursor.Close()
	names, err := cursor.List(".")
	if err != nil {
		return Tree{}, nil, err
	}
	s := &scanner{ScanOptions: options, cursor: cursor}
	if s.Hash == nil {
		s.Hash = HashFile
	}
	if err := s.visitAll(ctx, ".", names); err != nil {
		return Tree{}, nil, err
	}
	s.manifest.sort()
	open := func(entry Entry) (io.ReadCloser, error) { return OpenFile(root, entry.Path) }
	return Tree{Manifest: s.manifest, Open: open}, s.skipped, nil
}

type scanner struct {
	ScanOptions
	cursor   *Cursor
	manifest Manifest
	skipped  []Skipped
	bytes    int64
}

func (s *scanner) visitAll(ctx context.Context, dir string, names []string) error {
	for _, name := range names {
		if err := s.visit(ctx, path.Join(dir, name)); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (s *scanner) visit(ctx context.Context, name string) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if s.Only != nil && !s.Only(name) {
		return nil
	}
	entry, err := s.cursor.Stat(name)
	isDir := entry.Kind == Dir
	if err != nil { // Ignore must still learn that a path with a bad name is a folder.
		stat, _ := s.cursor.Lstat(name)
		isDir = stat.Mode&unix.S_IFMT == unix.S_IFDIR
	}
	if s.Ignore != nil && s.Ignore(name, isDir) {
		return nil
	}
	s.bytes += entry.Size
	if err := s.Limits.Check(len(s.manifest)+len(s.skipped)+1, s.bytes); err != nil {
		return err
	}
	if err == nil && entry.Kind == File {
		entry.Hash, err = s.Hash(ctx, s.cursor, entry)
	}
	var children []string
	if err == nil {
		s.manifest = append(s.manifest, entry)
		if isDir {
			children, err = s.cursor.List(name)
		}
	}
	if err != nil {
		s.skipped = append(s.skipped, Skipped{
			Path: strings.ToValidUTF8(name, "\uFFFD"), Why: whySkipped(err), Special: errors.Is(err, ErrSpecial),
		})
	}
	return s.visitAll(ctx, name, children)
}

// HashFile reads a file that a cursor has described, and returns its hash.
func HashFile(ctx context.Context, cursor *Cursor, file Entry) (Hash, error) {
	err := cursor.hash(ctx, &file)
	return file.Hash, err
}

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
