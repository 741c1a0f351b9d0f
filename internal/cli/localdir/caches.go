package localdir

import (
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
)

// withoutCaches drops the changes to caches, which tools write only for their own
// next run, and to new Python virtual environments, which it also returns. If the
// script moved a file of the user's into one, that file is kept.
// own is what a session has kept from earlier runs.
func (c Changes) withoutCaches(changed, sent, own filetree.Manifest) (kept filetree.Manifest, virtualEnvs []string) {
	if c.Protection != ProtectNothing {
		virtualEnvs = newVirtualEnvs(changed, sent)
	}
	isVirtualEnv := map[string]bool{}
	for _, dir := range append(newVirtualEnvs(own, sent), virtualEnvs...) {
		isVirtualEnv[dir] = true
	}
	// When changes to .git are written back, its index must be too, or it would not fit a new commit.
	keepsGit := c.Protection == ProtectNothing && !c.gitIsCopy
	isDropped := func(entry filetree.Entry) bool {
		if !inGit(entry.Path) || keepsGit {
			return isCache(entry) || inVirtualEnv(entry.Path, isVirtualEnv)
		}
		// git updates the time of an object that it would have written again.
		old, _ := sent.Find(entry.Path)
		return isGitCache(entry.Path) || old.Undated() == entry.Undated()
	}
	if !slices.ContainsFunc(changed, isDropped) {
		return changed, nil
	}
	moved := map[content]bool{}
	remaining := sent.Apply(changed, c.Deleted)
	for _, entry := range sent {
		now, _ := remaining.Find(entry.Path)
		isUsers := hasContent(entry) && !inGit(entry.Path) && !isCache(entry)
		if isUsers && contentOf(now) != contentOf(entry) {
			moved[contentOf(entry)] = true
		}
	}
	kept = slices.DeleteFunc(slices.Clone(changed), func(entry filetree.Entry) bool {
		return isDropped(entry) && !moved[contentOf(entry)]
	})
	return kept, virtualEnvs
}

const (
	virtualEnvNotice        = "these virtual environments work only in the container, and were not kept"
	sessionVirtualEnvNotice = "these virtual environments work only in the container, and stay in the session"
)

// newVirtualEnvs returns the Python virtual environments that a script made.
// Their links to the container's interpreter would be withheld, and a later run
// would then mistake what is left for a working one.
func newVirtualEnvs(changed, sent filetree.Manifest) (dirs []string) {
	for _, entry := range changed {
		if dir, found := strings.CutSuffix(entry.Path, "/pyvenv.cfg"); found && len(sent.Under(dir)) == 0 {
			python, _ := changed.Find(dir + "/bin/python")
			if python.Kind == filetree.Link {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// inVirtualEnv reports whether a path is a part of a virtual environment. Other
// files that a script put in its folder are not.
func inVirtualEnv(name string, isVirtualEnv map[string]bool) bool {
	for dir := range filetree.Parents(name) {
		if isVirtualEnv[dir] {
			child, _, _ := strings.Cut(name[len(dir)+1:], "/")
			own := []string{
				"pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "etc", ".gitignore", ".lock", "CACHEDIR.TAG",
			}
			return slices.Contains(own, child)
		}
	}
	return isVirtualEnv[name]
}

// isCache reports whether an entry is a part of Python's or its tools' caches.
func isCache(entry filetree.Entry) bool {
	isBytecodeFolder := entry.Kind == filetree.Dir && path.Base(entry.Path) == "__pycache__"
	isBytecode := path.Base(path.Dir(entry.Path)) == "__pycache__" && path.Ext(entry.Path) == ".pyc"
	if isBytecodeFolder || isBytecode {
		return true
	}
	return slices.ContainsFunc(strings.Split(entry.Path, "/"), func(name string) bool {
		return name == ".pytest_cache" || name == ".mypy_cache" || name == ".ruff_cache"
	})
}

// isGitCache reports whether a path is git's scratch, or a file that git rewrites even when it only reads.
func isGitCache(name string) bool {
	rest, found := strings.CutPrefix(name, gitFolder+"/")
	if !found {
		return false
	}
	switch rest {
	case "index", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "gc.log":
		return true
	}
	isSubmoduleIndex := strings.HasPrefix(rest, "modules/") && path.Base(rest) == "index"
	return isSubmoduleIndex || path.Ext(rest) == ".lock" ||
		strings.HasPrefix(rest, "sharedindex.") || strings.HasPrefix(rest, "objects/info/")
}
