package localdir

import (
	"io"
	"os"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/textfile"
)

const (
	gitFolder = ".git"
	gitConfig = ".git/config"

	maxGitConfigBytes = 4 << 20

	// identityEnd closes the identity that withIdentity adds. If the script makes git
	// add a key to that section, the identity no longer matches, and so is not cut off.
	identityEnd = "# The identity above is from skillctl.\n"
)

// NoRepository is what git says where it finds none.
const NoRepository = "not a git repository"

func inGit(name string) bool { return name == gitFolder || strings.HasPrefix(name, gitFolder+"/") }

// Git says how much of the repository around a folder a script gets.
type Git int

const (
	// NoGit sends none of it.
	NoGit Git = iota
	// GitHistory sends a copy that has no hooks and no credentials. Changes to it are never kept.
	GitHistory
	// GitAsItIs sends the folder's own .git with all its settings. Where that
	// is not the whole repository, as in a linked work tree, it is GitHistory.
	GitAsItIs
)

// sendsOwnGit reports whether the folder's .git goes as a part of the folder.
func (g Git) sendsOwnGit(root *os.Root) bool {
	info, err := root.Lstat(gitFolder)
	_, alternatesErr := root.Lstat(gitFolder + "/objects/info/alternates")
	borrowsObjects := alternatesErr == nil
	return g == GitAsItIs && err == nil && info.IsDir() && !borrowsObjects
}

// overlay returns the entries of both trees. Where both have a path, top wins.
func overlay(base, top filetree.Tree) filetree.Tree {
	open := func(entry filetree.Entry) (io.ReadCloser, error) {
		if _, found := top.Manifest.Find(entry.Path); found {
			return top.Open(entry)
		}
		return base.Open(entry)
	}
	return filetree.Tree{Manifest: base.Manifest.Apply(top.Manifest, nil), Open: open}
}

// withIdentity adds the user's name and address to a tree's .git/config, since a
// container has no ~/.gitconfig. They come first, so that the repository's own win.
func withIdentity(tree filetree.Tree, identity string) filetree.Tree {
	return editConfig(tree, func(config string) string {
		// git accepts a byte-order mark only at the very start.
		return identity + string(textfile.Decode([]byte(config)))
	})
}

// withoutIdentity undoes withIdentity in settings that the script changed, unless it changed the identity.
func withoutIdentity(tree filetree.Tree, identity string) filetree.Tree {
	return editConfig(tree, func(config string) string { return strings.TrimPrefix(config, identity) })
}

// editConfig rewrites a tree's .git/config, unless it is missing or too large.
func editConfig(tree filetree.Tree, edit func(string) string) filetree.Tree {
	entry, _ := tree.Manifest.Find(gitConfig)
	config, err := tree.ReadFile(gitConfig, maxGitConfigBytes)
	if err != nil || len(config) == maxGitConfigBytes {
		return tree
	}
	edited := filetree.FromMap(map[string]string{gitConfig: edit(string(config))})
	edited.Manifest[0].Mode = entry.Mode
	return overlay(tree, edited)
}

// reportCommits adds a notice of whether the script's commits were kept. It also
// shortens the report, by listing git's objects and logs as one folder each.
func (r *Report) reportCommits(changed filetree.Tree, staysInSession bool) {
	isOfGit := func(change Withheld) bool { return inGit(change.Path) }
	committed := slices.ContainsFunc(changed.Manifest.Under(gitFolder+"/objects"), func(entry filetree.Entry) bool {
		if entry.Kind != filetree.File || !isLooseObject(entry.Path) {
			return false
		}
		const kind = "commit "
		start, _ := readChanged(changed, entry, int64(len(kind)))
		return string(start) == kind
	})
	if committed {
		text := "the script's commit was kept"
		if staysInSession {
			text = "the script's commit stays in the session: its changes to files are uncommitted in the folder"
		} else if slices.ContainsFunc(r.Withheld, isOfGit) {
			text = "the script's commit was not kept: its changes to files are uncommitted here"
		}
		r.Notices = append(r.Notices, Notice{Text: text})
	}
	if staysInSession {
		r.Withheld = slices.DeleteFunc(r.Withheld, isOfGit)
	}

	brief := func(name string) string {
		for _, bulk := range []string{gitFolder + "/objects", gitFolder + "/logs"} {
			if strings.HasPrefix(name, bulk+"/") {
				return bulk
			}
		}
		return name
	}
	for i := range r.Withheld {
		r.Withheld[i].Path = brief(r.Withheld[i].Path)
	}
	for i := range r.Written {
		r.Written[i] = brief(r.Written[i])
	}
	r.Withheld, r.Written = slices.Compact(r.Withheld), slices.Compact(r.Written)
}
