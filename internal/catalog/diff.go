package catalog

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skill"
)

const (
	maxDiffedFileBytes = 1 << 20
	// maxDiffBytes bounds the text of all files' diffs together.
	maxDiffBytes = 2 << 20
)

// ReviewDiff is how a version that waits for review differs from the current one.
type ReviewDiff struct {
	Waiting Skill
	// Current is nil if no version was approved.
	Current *Skill
	Files   []FileDiff
}

// FileDiff is how one path differs.
type FileDiff struct {
	Path, Change string
	// Diff is a unified diff. Omitted says why there is none, though the bytes differ.
	Diff, Omitted string
}

// DiffReview compares the version of a skill that waits for review with the current one.
func (c *Catalog) DiffReview(ctx context.Context, tenant, name string) (*ReviewDiff, error) {
	waiting, release, err := c.pin(ctx, tenant, name, filetree.Hash{}, anyVersion)
	if err != nil {
		return nil, err
	}
	defer release()
	if !waiting.Pending {
		return nil, fault.New(fault.VersionNotFound,
			"no version of skill %q waits for review: list the reviews to see which do", waiting.Name)
	}
	current, release, err := c.PinForReview(ctx, tenant, name, filetree.Hash{})
	if err != nil {
		return nil, err
	}
	defer release()
	result := &ReviewDiff{Waiting: waiting.Skill}
	var before filetree.Tree
	if !current.Pending {
		result.Current, before = &current.Skill, current.Tree
	}
	changed, paths := filetree.Diff(before.Manifest, waiting.Tree.Manifest)
	for _, entry := range changed {
		paths = append(paths, entry.Path)
	}
	slices.Sort(paths)
	room := maxDiffBytes
	for _, path := range slices.Compact(paths) {
		file, err := diffFile(before, waiting.Tree, path, room)
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return nil, err
		}
		result.Files, room = append(result.Files, file), room-len(file.Diff)
	}
	return result, nil
}

func diffFile(before, after filetree.Tree, path string, room int) (FileDiff, error) {
	old, was := before.Manifest.Find(path)
	now, is := after.Manifest.Find(path)
	file := FileDiff{Path: path, Change: "changed"}
	switch {
	case !was:
		file.Change = "added"
	case !is:
		file.Change = "removed"
	case old.Mode != now.Mode:
		file.Change += fmt.Sprintf(", mode %o to %o", old.Mode, now.Mode)
	}
	if now.Target != "" {
		file.Change += fmt.Sprintf(", a link to %+q", now.Target)
	}
	if old.Hash == now.Hash {
		return file, nil
	}
	if max(old.Size, now.Size) > maxDiffedFileBytes {
		file.Omitted = fmt.Sprintf("it is over %d MiB", maxDiffedFileBytes>>20)
		return file, nil
	}
	var texts [2][]byte
	for i, tree := range []filetree.Tree{before, after} {
		if entry, _ := tree.Manifest.Find(path); entry.Size > 0 {
			content, err := tree.ReadFile(path, maxDiffedFileBytes)
			if err != nil {
				return file, err
			}
			if bytes.IndexByte(content, 0) >= 0 {
				file.Omitted = "it is not text"
				return file, nil
			}
			texts[i] = content
		}
	}
	// The first three lines only name the file.
	if lines := bytes.SplitAfterN(diff.Diff("a", texts[0], "b", texts[1]), []byte("\n"), 4); len(lines) == 4 {
		file.Diff = skill.Reveal(string(lines[3]))
	}
	if len(file.Diff) > room {
		file.Diff, file.Omitted = "", "the diff is too long"
	}
	return file, nil
}
