package localdir

import (
	"context"
	"os"
	"path"
	"slices"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

// WriteSkill makes dir hold exactly a skill's files, apart from tools' own files
// such as .git. Unless replace is set, it refuses a folder that holds anything else.
func WriteSkill(ctx context.Context, dir string, files filetree.Tree, replace bool) (Report, error) {
	if info, err := os.Lstat(dir); err == nil && !info.IsDir() {
		return Report{}, fault.New(fault.InvalidPath,
			"%s is a link or a file, and nothing is written through one: remove it first", dir)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return Report{}, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Report{}, err
	}
	defer root.Close()
	if _, err := recoverEarlier(ctx, root); err != nil {
		return Report{}, err
	}
	ignore := func(name string, _ bool) bool { return IsToolFile(path.Base(name)) }
	before, _, err := filetree.Scan(ctx, root, filetree.ScanOptions{Limits: limits(), Ignore: ignore})
	if err != nil {
		return Report{}, err
	}
	differs := func(entry filetree.Entry) bool {
		wanted, ok := files.Manifest.Find(entry.Path)
		return entry.Kind != filetree.Dir && (!ok || wanted.Hash != entry.Hash)
	}
	if i := slices.IndexFunc(before.Manifest, differs); i >= 0 && !replace {
		return Report{}, fault.New(fault.NameTaken,
			"%s is there already, and its %q is not the skill's: add --force to replace the folder",
			dir, before.Manifest[i].Path)
	}
	_, deleted := filetree.Diff(before.Manifest, files.Manifest)
	return Apply(ctx, root, Changes{
		Before:     Snapshot{Tree: before},
		Changed:    files,
		Deleted:    deleted,
		Protection: ProtectRepositories,
		Overwrite:  replace,
	})
}
