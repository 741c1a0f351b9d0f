// Package localdir owns a client's dealings with folders on its own host:
// reading one to send, and writing into one what came from a script or a
// skill, which is untrusted.
//
//   - run.go runs a script on a folder, and uses all the rest. project.go keeps
//     a folder from one run to the next.
//   - scan.go, ignore.go, links.go and git.go choose what is sent. index.go,
//     hashes.go and the watcher spare looking at what has not changed.
//   - mirror.go keeps a session's workspace in step with the folder, reconcile.go
//     brings it back in step, and remember.go keeps the mirror between commands.
//   - spool.go holds what comes back, and apply.go writes it back.
//   - decide.go, protect.go, database.go and onlycopy.go choose what is withheld.
//   - staging.go and step.go write the rest, and journal.go and recover.go finish
//     a write-back that was cut off.
//   - skill.go, archive.go and companions.go read a skill to upload, and export.go writes one.
package localdir

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/cli/localdir/history"
	"github.com/skilld/skilld/internal/filetree"
)

// These stop a mistaken path, such as a home folder, early. The daemon's own
// limits are lower.
const (
	maxEntries = 500_000
	// MaxBytes bounds the files that are read or received at once.
	MaxBytes = 16 << 30
)

func limits() filetree.Limits { return filetree.Limits{Entries: maxEntries, Bytes: MaxBytes} }

// Open opens a folder that the user named.
func Open(dir string) (*os.Root, error) {
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fault.New(fault.FileNotFound, "there is no folder %s: check the path", dir)
	case err == nil && !info.IsDir():
		return nil, fault.New(fault.InvalidPath, "%s is not a folder: name the folder that holds it", dir)
	}
	return os.OpenRoot(dir)
}

// Snapshot is the part of a project's folder that a script may see.
type Snapshot struct {
	filetree.Tree
	// Skipped lists what cannot be sent, such as a socket; ignored files are not in it.
	Skipped []filetree.Skipped
	// Notices says what became of an earlier write-back that was cut off.
	Notices []Notice

	written scriptFiles // what earlier scripts wrote here
	// partial holds the ignored folders of which only a part is in the tree.
	partial map[string]bool
}

// Scan describes a project's folder. It leaves out .git, and what git ignores
// unless git tracks it or it is still as a script wrote it. First it finishes
// any write-back that was cut off.
func Scan(ctx context.Context, root *os.Root) (Snapshot, error) {
	return scan(ctx, root, scanOptions{cache: &hashCache{}})
}

// scanOptions adjusts a scan. Only cache is required.
type scanOptions struct {
	cache   *hashCache
	withGit bool
	// only and hashes say which paths to look at, and which files to hash. Default: all.
	only, hashes func(name string) bool
	// onFolder is told of a folder before it is listed, and onHardLink of a file that has other names.
	onFolder, onHardLink func(name string)
	// tracked keeps git's answer for later scans.
	tracked *map[string]bool
}

func scan(ctx context.Context, root *os.Root, options scanOptions) (Snapshot, error) {
	location, err := locationOf(root)
	if err != nil {
		return Snapshot{}, err
	}
	snapshot := Snapshot{partial: map[string]bool{}}
	if snapshot.Notices, err = recoverEarlier(ctx, root); err != nil {
		return snapshot, err
	}
	snapshot.written = loadWritten(location)
	s := &selection{
		Snapshot: &snapshot, root: root, dir: location.real, scanOptions: options, rules: rulesFor(location.real),
		writtenPaths: pathsAndParents(snapshot.written.paths()), excepted: map[string]bool{},
	}
	s.tracked = cmp.Or(s.tracked, new(map[string]bool))
	s.isTracked = func(name string) bool {
		if *s.tracked == nil {
			*s.tracked = pathsAndParents(history.Tracked(ctx, location.real))
		}
		return (*s.tracked)[name]
	}

	tree, skipped, err := filetree.Scan(ctx, root,
		filetree.ScanOptions{Limits: limits(), Only: s.only, Ignore: s.ignore, Hash: s.hash})
	tree.Manifest = slices.DeleteFunc(tree.Manifest, s.isEditedByUser)
	snapshot.Tree, snapshot.Skipped = tree, append(snapshot.Skipped, skipped...)
	return snapshot, errors.Join(err, s.rules.err)
}

// selection decides what is in a snapshot.
type selection struct {
	*Snapshot
	scanOptions
	root  *os.Root
	dir   string
	rules *ignoreRules
	// isTracked asks git on first use, which is only if something is ignored.
	isTracked    func(name string) bool
	writtenPaths map[string]bool
	// excepted holds the ignored paths that are scanned anyway, because git tracks them or
	// a script wrote them.
	excepted map[string]bool
}

func (s *selection) ignore(name string, isDir bool) bool {
	leftOut := s.leavesOut(name, isDir)
	if isDir && !leftOut && s.onFolder != nil {
		s.onFolder(name)
	}
	return leftOut
}

// hash hashes the files that are wanted, and those for which the hash decides whether they are sent.
func (s *selection) hash(ctx context.Context, cursor *filetree.Cursor, file filetree.Entry) (filetree.Hash, error) {
	if s.onHardLink != nil {
		if stat, err := cursor.Lstat(file.Path); err == nil && stat.Nlink > 1 {
			s.onHardLink(file.Path)
		}
	}
	if s.hashes != nil && !s.hashes(file.Path) && !s.writtenPaths[file.Path] {
		return filetree.Hash{}, nil
	}
	return s.cache.hash(ctx, cursor, file)
}

// leavesOut reports whether the scan skips a path.
func (s *selection) leavesOut(name string, isDir bool) bool {
	switch base := path.Base(name); {
	case s.withGit && inGit(name):
		return false
	case isGit(base), name == journalName:
		return true
	case isReserved(base):
		// While there is a journal, the file belongs to a write-back that is under way.
		if _, err := s.root.Lstat(journalName); err != nil {
			s.Skipped = append(s.Skipped, filetree.Skipped{Path: name, Why: "left by a write-back that was cut off"})
		}
		return true
	case !s.excepted[path.Dir(name)] && !s.rules.ignores(filepath.Join(s.dir, name), isDir):
		return false
	case s.writtenPaths[name] || s.isTracked(name):
		s.excepted[name] = true
		return false
	}
	s.markPartial(name)
	return true
}

// isEditedByUser reports whether the user has changed an ignored file since a script
// wrote it. It may then hold a secret, so it is not sent.
func (s *selection) isEditedByUser(entry filetree.Entry) bool {
	if !s.excepted[entry.Path] || entry.Kind == filetree.Dir || s.written.has(entry) || s.isTracked(entry.Path) {
		return false
	}
	s.markPartial(entry.Path)
	return true
}

// markPartial notes that the ignored folders above a path are not sent whole.
func (s *selection) markPartial(leftOut string) {
	for dir := path.Dir(leftOut); s.excepted[dir] && !s.partial[dir]; dir = path.Dir(dir) {
		s.partial[dir] = true
	}
}

func pathsAndParents(paths []string) map[string]bool {
	all := map[string]bool{".": true}
	for _, name := range paths {
		for ; !all[name]; name = path.Dir(name) {
			all[name] = true
		}
	}
	return all
}

// Files returns a tree in the form that the client sends.
func Files(tree filetree.Tree) []client.File {
	files := make([]client.File, len(tree.Manifest))
	for i, entry := range tree.Manifest {
		files[i] = client.File{
			Info: filestream.ToProto(entry),
			Open: func() (io.ReadCloser, error) { return tree.Open(entry) },
		}
	}
	return files
}
