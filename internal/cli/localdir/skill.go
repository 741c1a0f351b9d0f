package localdir

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skill"
)

// SkillFolder is a local skill, or a folder of skills, ready to be uploaded.
type SkillFolder struct {
	// Name is the folder's own name.
	Name string
	// Tree may lack hashes, and can be read until Close.
	Tree    filetree.Tree
	Skipped []filetree.Skipped

	unpacked Spool
	// reader has read the folder at dir, which is a real path. It is nil for an archive.
	reader *skillReader
	dir    string
}

// Close removes what was unpacked from an archive.
func (f *SkillFolder) Close() error { return f.unpacked.Close() }

// ReadSkills describes a folder, the folder of a SKILL.md, or an archive, without
// tools' own files such as .git and node_modules. A link to elsewhere in the git
// repository around a folder is replaced by its content, unless git ignores that.
// Other links stay links.
func ReadSkills(ctx context.Context, name string) (*SkillFolder, error) {
	dir, err := filepath.Abs(name)
	if err != nil {
		return nil, err
	}
	stem, isArchive := archiveStem(dir)
	switch info, err := os.Stat(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fault.New(fault.SourceNotFound, "there is no folder %s: check the path", name)
	case err != nil:
		return nil, err
	case info.Mode().IsRegular() && isArchive:
		return readArchive(ctx, dir, stem, info.Size())
	case !info.IsDir() && !skill.IsFile(dir):
		return nil, fault.New(fault.InvalidSource,
			"%s is a file of no known kind: name a skill's folder, its SKILL.md, or a .zip, .skill or .tar.gz", name)
	case !info.IsDir():
		dir = filepath.Dir(dir)
	}
	diskPath, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	reader := &skillReader{rules: newIgnoreRules(enclosingRepository(diskPath)), diskPaths: map[string]string{}}
	if err := reader.readFolder(".", diskPath, false); err != nil {
		return nil, err
	}
	manifest, err := filetree.NewManifest(reader.entries, limits())
	open := func(entry filetree.Entry) (io.ReadCloser, error) { return os.Open(reader.diskPaths[entry.Path]) }
	folder := &SkillFolder{
		Name:    filepath.Base(dir),
		Tree:    filetree.Tree{Manifest: manifest, Open: open},
		Skipped: reader.skipped,
		reader:  reader,
		dir:     diskPath,
	}
	return folder, errors.Join(err, reader.rules.err)
}

// IsToolFile reports whether a file or folder of this name is a tool's own, and no part of a skill.
func IsToolFile(name string) bool {
	switch name {
	case "node_modules", "__pycache__", ".venv", ".pytest_cache", ".DS_Store":
		return true
	}
	return isRepository(name)
}

// skillReader lists a skill's files on the disk.
type skillReader struct {
	rules     *ignoreRules
	entries   []filetree.Entry
	diskPaths map[string]string // an entry's path to its file on disk
	skipped   []filetree.Skipped
	open      []string // the folders being read, outermost first
}

// readFolder adds the contents of a folder on disk under a name. linked says that
// a link led there, so that the relative links in it would no longer work.
func (r *skillReader) readFolder(name, diskPath string, linked bool) error {
	r.open = append(r.open, diskPath)
	defer func() { r.open = r.open[:len(r.open)-1] }()
	items, err := os.ReadDir(diskPath)
	if err != nil {
		return err
	}
	for _, item := range items {
		itemPath := filepath.Join(diskPath, item.Name())
		if IsToolFile(item.Name()) || (linked && r.rules.ignores(itemPath, item.IsDir())) {
			continue
		}
		if err := r.read(path.Join(name, item.Name()), itemPath, linked); err != nil {
			return err
		}
	}
	return nil
}

func (r *skillReader) read(name, diskPath string, linked bool) error {
	if err := limits().Check(len(r.entries)+len(r.skipped)+1, 0); err != nil {
		return err
	}
	if _, err := filetree.CleanPath(name); err != nil {
		r.skipped = append(r.skipped, filetree.Skipped{Path: name, Why: "its name is too long or not UTF-8"})
		return nil
	}
	info, err := os.Lstat(diskPath)
	if err != nil {
		return err
	}
	switch info.Mode().Type() {
	case 0:
		r.entries = append(r.entries, filetree.Entry{Path: name, Mode: info.Mode(), Size: info.Size()})
		r.diskPaths[name] = diskPath
	case fs.ModeDir:
		r.entries = append(r.entries, filetree.Entry{Path: name, Kind: filetree.Dir, Mode: info.Mode()})
		return r.readFolder(name, diskPath, linked)
	case fs.ModeSymlink:
		return r.readLink(name, diskPath, linked)
	default:
		r.skipped = append(r.skipped, filetree.Skipped{Path: name, Why: filetree.ErrSpecial.Error(), Special: true})
	}
	return nil
}

func (r *skillReader) readLink(name, diskPath string, linked bool) error {
	target, err := os.Readlink(diskPath)
	if err != nil {
		return err
	}
	staysInside := !linked && !path.IsAbs(target) && filepath.IsLocal(path.Join(path.Dir(name), target))
	if end, ok := r.follow(diskPath); ok && !staysInside {
		return r.read(name, end, true)
	}
	if linked {
		r.skipped = append(r.skipped, filetree.Skipped{
			Path: name,
			Why:  "a link that loops, dangles or leaves the repository",
		})
	} else {
		r.entries = append(r.entries, filetree.Entry{Path: name, Kind: filetree.Link, Target: target})
	}
	return nil
}

// follow returns where a link ends, if that is a part of the repository that may
// be sent. It refuses a folder that holds one being read, which would loop.
func (r *skillReader) follow(link string) (string, bool) {
	end, err := filepath.EvalSymlinks(link)
	if err != nil {
		return "", false
	}
	info, err := os.Stat(end)
	relative, inRepository := beneath(r.rules.top, end)
	if err != nil || !inRepository || ProtectRepositories.covers(relative) || r.rules.ignores(end, info.IsDir()) {
		return "", false
	}
	return end, !slices.ContainsFunc(r.open, func(folder string) bool {
		_, loops := beneath(end, folder)
		return loops
	})
}
