package localdir

import (
	"io"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
)

// mirror describes a session's workspace that follows a local folder. Before each run, the
// workspace is made equal to the folder but for what only the session has. So a run starts
// as it would with no session, and the write-back's promises hold for it too.
//
// Its entries are as scripts get them. A mirror is a value: its manifests never change.
type mirror struct {
	// Follows means that the workspace is known to follow this folder, and not another.
	Follows bool
	// Revision is the workspace's. If it is empty, the rest is only what the workspace once had.
	Revision string
	// Base holds what follows the folder. A withheld change is here too, so that the next run undoes it.
	Base filetree.Manifest
	// Own holds what stays in the session: caches, installed packages, changes to a copy of
	// .git, and files in whose place the folder has one that is not sent.
	Own filetree.Manifest
	// Unconfirmed holds what was sent with runs whose results did not come.
	Unconfirmed filetree.Manifest
	// RealGit means that .git is the folder's own, and follows it like any other file.
	RealGit bool
	// Head is the branch and commit at which the last copy of the repository was made.
	Head string
}

// plan returns what to send and to remove so that the workspace follows the folder, and the mirror after that.
func (m mirror) plan(folder filetree.Tree, realGit bool) (send filetree.Manifest, remove []string, next mirror) {
	if m.RealGit != realGit {
		// The real repository must never get a commit whose parent only a copy has.
		m, remove = m.without([]string{gitFolder}), []string{gitFolder}
		m.RealGit, m.Head = realGit, ""
	}
	head, branch := headOf(folder)
	moved := !realGit && head != "" && head != m.Head
	isAhead := slices.ContainsFunc(m.Own.Under(gitFolder), func(entry filetree.Entry) bool {
		return entry.Kind != filetree.Dir && !isGitCache(entry.Path)
	})
	if moved {
		// The user's own commit or checkout wins. The session's commits are still in its reflog.
		if _, found := m.Own.Find(branch); found {
			remove = append(remove, branch)
		}
		m.Head = head
	}
	base := m.Base
	for _, entry := range folder.Manifest {
		for len(base) > 0 && base[0].Path < entry.Path {
			remove, base = m.appendGone(remove, base[0], folder.Manifest), base[1:]
		}
		differs := len(base) == 0 || !isSame(base[0], entry)
		if len(base) > 0 && base[0].Path == entry.Path {
			base = base[1:]
		}
		if !realGit && inGit(entry.Path) && !strings.HasPrefix(entry.Path, gitFolder+"/objects") {
			// The index and HEAD must go on fitting what the session has committed.
			_, isOwn := m.Own.Find(entry.Path)
			isHeld := isAhead && (isOwn || entry.Path == gitFolder+"/index")
			differs = moved || (differs && !isHeld)
		}
		if differs {
			send = append(send, entry)
		}
	}
	for _, entry := range base {
		remove = m.appendGone(remove, entry, folder.Manifest)
	}
	next = m.without(remove)
	next.Base = next.Base.Apply(send, nil)
	next.Own = withoutPaths(next.Own.Apply(send, nil), send)
	return send, remove, next
}

// appendGone adds an entry that the folder no longer has to the paths to remove. Nothing is
// removed from a copy of .git, since the session's commits may need it.
func (m mirror) appendGone(remove []string, entry filetree.Entry, folder filetree.Manifest) []string {
	isCovered := len(remove) > 0 && strings.HasPrefix(entry.Path, remove[len(remove)-1]+"/")
	if isCovered || (inGit(entry.Path) && !m.RealGit) || len(folder.Under(entry.Path)) > 0 {
		return remove
	}
	return append(remove, entry.Path)
}

// isSame ignores a folder's time, which changes with its contents.
func isSame(a, b filetree.Entry) bool {
	return a == b || (a.Kind == filetree.Dir && a.Undated() == b.Undated())
}

// headOf returns what a copy of a repository has checked out, and the path of that branch's file.
func headOf(tree filetree.Tree) (head, branch string) {
	text, _ := tree.ReadFile(gitFolder+"/HEAD", maxGitConfigBytes)
	name, isBranch := strings.CutPrefix(strings.TrimSpace(string(text)), "ref: ")
	if !isBranch {
		return name, ""
	}
	refs, _ := tree.ReadFile(gitFolder+"/packed-refs", MaxBytes)
	for line := range strings.Lines(string(refs)) {
		if strings.HasSuffix(line, " "+name+"\n") {
			return line, path.Join(gitFolder, name)
		}
	}
	return name, path.Join(gitFolder, name)
}

// without returns the mirror after some paths, and all beneath them, were removed.
func (m mirror) without(paths []string) mirror {
	if len(paths) > 0 {
		m.Base = m.Base.Apply(nil, withAllBeneath(m.Base, paths))
		m.Own = m.Own.Apply(nil, withAllBeneath(m.Own, paths))
	}
	return m
}

func withoutPaths(manifest, others filetree.Manifest) filetree.Manifest {
	return slices.DeleteFunc(slices.Clone(manifest), func(entry filetree.Entry) bool {
		_, found := others.Find(entry.Path)
		return found
	})
}

// after returns the mirror once the workspace has had some changes. The write-back was offered
// some of them, and took those that its report says. sent is the folder before that.
func (m mirror) after(changed filetree.Manifest, offered Changes, sent filetree.Manifest, report Report) mirror {
	deleted := offered.Deleted
	follows := map[string]bool{}
	for _, name := range report.Written {
		follows[name] = true
	}
	for _, change := range report.Withheld {
		follows[change.Path] = change.Why != InTheWay && !inPackages(change.Path)
	}
	var base, own filetree.Manifest
	holdsOwn := map[string]bool{}
	for _, entry := range slices.Backward(changed) { // A folder comes after its contents.
		_, wasSent := sent.Find(entry.Path)
		isOwn := !wasSent && !follows[entry.Path]
		if entry.Kind == filetree.Dir {
			_, wasOffered := offered.Changed.Manifest.Find(entry.Path)
			isOwn = !wasSent && (holdsOwn[entry.Path] || !wasOffered || inPackages(entry.Path))
		}
		if inGit(entry.Path) {
			isOwn = !m.RealGit
		}
		if !isOwn {
			base = append(base, entry)
			continue
		}
		own = append(own, entry)
		for parent := range filetree.Parents(entry.Path) {
			holdsOwn[parent] = true
		}
	}
	slices.Reverse(base)
	slices.Reverse(own)
	// What git itself removes from a copy, as when it packs objects, need not be sent again.
	packed := m.Base.Under(gitFolder)
	if m = m.without(deleted); !m.RealGit && len(deleted) > 0 && !slices.Contains(deleted, gitFolder) {
		m.Base = m.Base.Apply(packed, nil)
	}
	outsideGit := slices.DeleteFunc(slices.Clone(own), func(entry filetree.Entry) bool { return inGit(entry.Path) })
	if len(outsideGit) > 0 {
		m.Base = withoutPaths(m.Base, outsideGit)
	}
	m.Base, m.Own = m.Base.Apply(base, nil), withoutPaths(m.Own.Apply(changed, nil), base)
	return m
}

// movedOntoOwn finds the files that a run moved onto identical ones that only the session has.
// The run reports only that the source is gone, yet the move must be judged as a whole. It
// returns each such target, with the way to its content in the folder.
func (m mirror) movedOntoOwn(before filetree.Tree, changed filetree.Manifest, deleted []string) filetree.Tree {
	type version struct {
		hash     filetree.Hash
		modified filetree.Time
	}
	sources := map[version]filetree.Entry{}
	touched := map[string]bool{}
	for _, name := range deleted {
		touched[name] = true
	}
	for _, entry := range changed {
		touched[entry.Path] = touched[entry.Path] || entry.Kind != filetree.Dir
	}
	for name, is := range touched {
		if !is || len(m.Own) == 0 {
			continue
		}
		old, _ := before.Manifest.Find(name)
		for _, entry := range append(before.Manifest.Under(name), old) {
			if entry.Size > 0 {
				sources[version{entry.Hash, entry.Modified}] = entry
			}
		}
	}
	var targets filetree.Manifest
	for _, entry := range m.Own {
		if _, found := sources[version{entry.Hash, entry.Modified}]; found && !isWithin(entry.Path, touched) {
			targets = append(targets, entry)
		}
	}
	open := func(entry filetree.Entry) (io.ReadCloser, error) {
		return before.Open(sources[version{entry.Hash, entry.Modified}])
	}
	return filetree.Tree{Manifest: targets, Open: open}
}
