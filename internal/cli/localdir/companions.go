package localdir

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/catalog/source/companion"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skill"
)

// AddCompanions adds to each skill the files that it names elsewhere in the git
// repository around the folder, as an install from that repository would. What
// git ignores stays behind. It returns what was named and left out.
func (f *SkillFolder) AddCompanions(ctx context.Context) (leftOut []filetree.Skipped, err error) {
	// The daemon does this itself when it gets the whole repository.
	if f.reader == nil || f.dir == f.reader.rules.top {
		return nil, nil
	}
	repository := repositoryOnDisk{f.reader}
	skills := f.listSkills(repository)
	ownFiles := map[string]int{} // Companions are appended after these.
	for dir, one := range skills {
		ownFiles[dir] = len(one.Names)
	}
	if err := companion.Gather(ctx, repository, slices.Collect(maps.Values(skills)), limits()); err != nil {
		return nil, err
	}
	for _, dir := range slices.Sorted(maps.Keys(skills)) {
		one := skills[dir]
		var added filetree.Manifest
		for i := ownFiles[dir]; i < len(one.Names); i++ {
			entry, name := one.Entries[i], path.Join(dir, one.Names[i])
			f.reader.diskPaths[name] = repository.diskPathOf(entry.Path)
			entry.Path = name
			added = append(added, entry)
		}
		if len(added) > 0 {
			f.Tree.Manifest = f.Tree.Manifest.Apply(added, nil)
		}
		f.Tree = one.WithLayout(f.Tree, dir)
		leftOut = append(leftOut, one.LeftOut...)
	}
	return leftOut, f.reader.rules.err
}

// listSkills returns each skill in the folder with its own files, by the skill's path in the folder.
func (f *SkillFolder) listSkills(repository repositoryOnDisk) map[string]*companion.Skill {
	skills := map[string]*companion.Skill{}
	for _, entry := range f.Tree.Manifest {
		dir := path.Dir(entry.Path)
		if skill.IsFile(entry.Path) && !strings.Contains("/"+dir, "/"+skill.AddedDir+"/") {
			skills[dir] = &companion.Skill{Dir: repository.nameOf(filepath.Join(f.dir, dir))}
		}
	}
	for _, entry := range f.Tree.Manifest {
		for _, dir := range append(slices.Collect(filetree.Parents(entry.Path)), ".") {
			if one := skills[dir]; one != nil && entry.Kind == filetree.File {
				one.Add(strings.TrimPrefix(entry.Path, dir+"/"), repository.entryOf(entry, f.reader.diskPaths))
			}
		}
	}
	return skills
}

// repositoryOnDisk is a companion.Source for the git work tree around a skill. The
// path of each of its entries is relative to the top, with links resolved.
type repositoryOnDisk struct{ *skillReader }

func (r repositoryOnDisk) diskPathOf(name string) string { return filepath.Join(r.rules.top, name) }

func (r repositoryOnDisk) nameOf(diskPath string) string {
	name, _ := beneath(r.rules.top, diskPath)
	return name
}

func (r repositoryOnDisk) entryOf(entry filetree.Entry, diskPaths map[string]string) filetree.Entry {
	entry.Path = r.nameOf(diskPaths[entry.Path])
	return entry
}

func (r repositoryOnDisk) Stat(name string) companion.Kind {
	if !filepath.IsLocal(name) || slices.ContainsFunc(strings.Split(name, "/"), IsToolFile) {
		return companion.Nothing
	}
	end, ok := r.follow(r.diskPathOf(name))
	switch info, err := os.Stat(end); {
	case !ok || err != nil:
		return companion.Nothing
	case info.IsDir():
		return companion.Folder
	default:
		return companion.File
	}
}

func (r repositoryOnDisk) List(_ context.Context, name string) (files companion.Files, err error) {
	end, ok := r.follow(r.diskPathOf(name))
	if !ok {
		return files, nil
	}
	reader := &skillReader{rules: r.rules, diskPaths: map[string]string{}}
	err = reader.read(name, end, true)
	for _, entry := range reader.entries {
		if entry.Kind == filetree.File {
			files.Add(entry.Path, r.entryOf(entry, reader.diskPaths))
		}
	}
	return files, err
}

func (r repositoryOnDisk) Load(_ context.Context, files []filetree.Entry) error {
	for _, file := range files {
		if _, err := r.Read(file, 0); err != nil {
			return fault.New(fault.InvalidSkill, "%q cannot be read: check its permissions", file.Path).Because(err)
		}
	}
	return nil
}

func (r repositoryOnDisk) Read(file filetree.Entry, limit int64) ([]byte, error) {
	content, err := os.Open(r.diskPathOf(file.Path))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(content, limit))
	return data, errors.Join(err, content.Close())
}
