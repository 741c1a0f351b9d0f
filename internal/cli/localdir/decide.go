package localdir

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
)

// planner decides, entry by entry from the top down, which changes to make and which to withhold.
type planner struct {
	*applier
	// making holds the new folders, each with the step that will make it.
	making map[string]*step
	// refused holds the paths whose change was withheld, so that all beneath them is too.
	refused map[string]Why
	// spellings holds the deleted paths by their folded form.
	spellings map[string]string
}

// planChanges plans or withholds each new or different entry.
func (a *applier) planChanges(ctx context.Context) {
	p := &planner{applier: a, making: map[string]*step{}, refused: map[string]Why{}, spellings: map[string]string{}}
	for _, name := range a.Deleted {
		p.spellings[foldPath(name)] = name
	}
	for _, entry := range withParents(a.Changed.Manifest) {
		if ctx.Err() != nil {
			return
		}
		if why := p.decide(ctx, entry); why != "" {
			p.refused[entry.Path] = why
			a.withhold(entry, why)
		}
	}
}

// withParents gives an entry to each folder that the manifest only implies.
func withParents(manifest filetree.Manifest) filetree.Manifest {
	var implied filetree.Manifest
	added := map[string]bool{".": true}
	for _, entry := range manifest {
		for dir := path.Dir(entry.Path); !added[dir]; dir = path.Dir(dir) {
			if _, listed := manifest.Find(dir); !listed {
				implied = append(implied, filetree.Entry{Path: dir, Kind: filetree.Dir, Mode: 0o755})
			}
			added[dir] = true
		}
	}
	return manifest.Apply(implied, nil)
}

// decide plans an entry's change, or says why it must not be made. It compares
// three states of the path: as it was sent, as the script left it, and as it is now.
func (p *planner) decide(ctx context.Context, entry filetree.Entry) Why {
	parent := path.Dir(entry.Path)
	before, sent := p.Before.Manifest.Find(entry.Path)
	_, listed := p.Changed.Manifest.Find(entry.Path) // false for a folder that is only implied
	if p.gitIsCopy && inGit(entry.Path) {
		return GitCopy
	}
	current, err := item{}, fs.ErrNotExist
	if p.making[parent] == nil && p.refused[parent] == "" {
		current, err = p.describe(ctx, entry.Path)
	}
	absent := errors.Is(err, fs.ErrNotExist)
	untouched := err == nil && sent && isUntouched(current.Entry, before)
	same := err == nil && contentOf(current.Entry) == contentOf(entry)
	if same && !sent && p.isOtherSpelling(current) {
		return InTheWay
	}
	switch {
	case same && untouched && listed:
		return p.decideAttributes(entry, current)
	// The folder has this content already. That does not hold for a sent file that
	// changed here too: if two runs each add one to a count, the second is still lost.
	case same && (!sent || p.Overwrite || entry.Kind == filetree.Dir):
		p.present = append(p.present, contentOf(entry))
		return ""
	case sent && listed && !p.Overwrite && before.Undated() == entry.Undated():
		return "" // The script changed only the time, and the file has changed here since.
	}
	if why := p.forbids(entry.Path); why != "" {
		return why
	}
	switch {
	case p.refused[parent] != "":
		return p.refused[parent]
	case absent && (!sent || (before.Kind == filetree.Dir && entry.Kind == filetree.Dir)):
		p.addStep(entry, nil)
	case untouched && current.Kind == filetree.Dir:
		old, why := p.wholeFolder(ctx, current)
		if why != "" {
			return why
		}
		p.addStep(entry, old)
	case untouched, p.Overwrite && listed && err == nil && current.Kind != filetree.Dir:
		p.addStep(entry, []item{current})
	case sent:
		return ChangedLocally
	default:
		return InTheWay
	}
	return ""
}

// isUntouched reports whether an entry is as it was sent. It ignores the time,
// since an editor may save a file unchanged.
func isUntouched(current, before filetree.Entry) bool {
	bothFolders := current.Kind == filetree.Dir && before.Kind == filetree.Dir
	return bothFolders || current.Undated() == before.Undated()
}

// isOtherSpelling reports whether a new path leads to a deleted one, as after
// `mv readme README` on a file system that ignores letter case.
func (p *planner) isOtherSpelling(current item) bool {
	deleted, found := p.spellings[foldPath(current.Path)]
	if _, sent := p.Before.Manifest.Find(deleted); !found || !sent {
		return false
	}
	stat, err := p.second.Lstat(deleted)
	return err == nil && stat.Ino == current.Inode
}

// decideAttributes is decide for an entry whose content has not changed.
func (p *planner) decideAttributes(entry filetree.Entry, current item) Why {
	p.present = append(p.present, contentOf(entry))
	entry.Mode = modeFor(entry, current.Entry)
	redated := entry.Kind != filetree.Dir && entry.Modified != 0 && entry.Modified != current.Modified
	if entry.Mode == current.Mode && !redated {
		return ""
	}
	switch why := p.forbids(entry.Path); {
	case why == "", why == Protected && entry.Mode == current.Mode: // A new time is harmless even on a protected file.
		p.attributeChanges = append(p.attributeChanges, attributeChange{current, entry})
	case entry.Mode != current.Mode && entry.Kind != filetree.Dir:
		return why
	}
	return ""
}

// forbids says why nothing may be done at a path, if that is so.
func (a *applier) forbids(name string) Why {
	switch {
	case slices.ContainsFunc(strings.Split(name, "/"), isReserved):
		return Reserved
	case a.protectedPaths.covers(name):
		return Protected
	case a.isDatabaseInUse(name):
		return InUse
	}
	return ""
}

// addStep adds an entry to the step that makes its folder, or else gives it a step of its own.
func (p *planner) addStep(entry filetree.Entry, old []item) {
	owner := p.making[path.Dir(entry.Path)]
	if owner == nil {
		owner = &step{Path: entry.Path, Staged: stagedName(entry.Path), Old: old}
		p.steps = append(p.steps, owner)
	}
	owner.New = append(owner.New, item{Entry: entry})
	if entry.Kind == filetree.Dir {
		p.making[entry.Path] = owner
	}
}

// wholeFolder returns a folder and everything in it, if all of that may be deleted.
func (p *planner) wholeFolder(ctx context.Context, top item) ([]item, Why) {
	all := []item{top}
	for _, entry := range p.Before.Manifest.Under(top.Path) {
		current, why := p.decideDeletion(ctx, entry)
		if why != "" {
			return nil, why
		}
		if current.Path != "" {
			all = append(all, current)
		}
	}
	// If the disk has more entries than these, the folder holds something that was not sent.
	onDisk := 0
	for _, each := range all {
		if each.Kind == filetree.Dir {
			names, err := p.List(each.Path)
			if err != nil {
				return nil, InTheWay
			}
			onDisk += len(names)
		}
	}
	if onDisk != len(all)-1 {
		return nil, InTheWay
	}
	return all, ""
}

// planDeletions plans or withholds each deletion. It skips the contents of a folder
// that a file replaces, since the step that replaces the folder removes them.
func (a *applier) planDeletions(ctx context.Context) {
	if len(a.Deleted) == 0 {
		return
	}
	gone, replaced := map[string]bool{}, map[string]bool{}
	for _, name := range a.Deleted {
		gone[name] = true
	}
	for _, entry := range a.Before.Manifest {
		parent := path.Dir(entry.Path)
		changed, isChanged := a.Changed.Manifest.Find(entry.Path)
		if gone[parent] {
			gone[entry.Path] = true
		}
		if replaced[parent] || (isChanged && changed.Kind != filetree.Dir) {
			replaced[entry.Path] = true
		}
		if !gone[entry.Path] || replaced[entry.Path] || ctx.Err() != nil {
			continue
		}
		if stillNeeded := isChanged || len(a.Changed.Manifest.Under(entry.Path)) > 0; stillNeeded {
			continue
		}
		if current, why := a.decideDeletion(ctx, entry); why != "" {
			a.withholdDeletion(entry, why)
		} else if current.Path != "" {
			a.removals = append(a.removals, current)
		}
	}
}

// decideDeletion returns the item to delete, or says why it must stay. Both are empty if it is gone already.
func (a *applier) decideDeletion(ctx context.Context, entry filetree.Entry) (item, Why) {
	current, err := a.describe(ctx, entry.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return item{}, ""
	}
	if why := a.forbids(entry.Path); why != "" {
		return item{}, why
	}
	if err != nil || !isUntouched(current.Entry, entry) {
		return item{}, ChangedLocally
	}
	return current, ""
}
