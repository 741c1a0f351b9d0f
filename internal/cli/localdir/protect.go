package localdir

import (
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skill"
)

// fold returns one form for all the spellings that some file system treats as the
// same name: macOS ignores letter case, Unicode form and invisible characters,
// and FAT and NTFS ignore trailing dots and spaces.
func fold(name string) string {
	// This runs for every element of every changed path, so skip the Unicode tables for ASCII.
	if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		name = skill.Key(name)
	}
	return strings.TrimRight(strings.ToLower(name), ". ")
}

func foldPath(name string) string {
	var folded strings.Builder
	for element := range strings.SplitSeq(name, "/") {
		folded.WriteString(fold(element) + "/")
	}
	return folded.String()
}

func isGit(name string) bool {
	folded := fold(name)
	return folded == ".git" || folded == "git~1" // its short name on FAT and NTFS
}

// isRepository reports whether a name holds a repository's hooks and settings.
func isRepository(name string) bool {
	return isGit(name) || slices.Contains([]string{".hg", ".svn", ".jj"}, fold(name))
}

// isProtected reports whether tools on the host run or obey, unasked, a file of
// this name or what is in a folder of this name.
func isProtected(name string) bool {
	switch folded := fold(name); folded {
	case // git, its hook managers, and what a push sets off
		".gitignore", ".gitattributes", ".gitmodules", ".gitconfig", ".githooks", ".husky",
		".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", ".github", ".gitlab-ci.yml",
		// shells, and what they load on entering a folder
		".envrc", ".direnv", ".env", "mise.toml", ".mise.toml", "mise.local.toml", ".tool-versions",
		".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases",
		".zshrc", ".zshenv", ".zprofile", ".zlogin", ".ssh", ".config",
		// package managers' settings, which can name programs and registries
		".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", ".cargo",
		// agents
		".mcp.json", ".agents", ".agent", "agents.md", "agents.override.md",
		".claude", ".claude.json", ".claude-plugin", "claude.md", "claude.local.md",
		".codex", ".cursor", ".cursorrules", ".gemini", "gemini.md", ".qwen", "qwen.md",
		".opencode", "opencode.json", "opencode.jsonc", ".windsurf", ".windsurfrules",
		".cline", ".clinerules", ".roo", ".roomodes", ".kilocode", ".kiro", ".continue", ".junie",
		".goose", ".goosehints", ".amazonq", ".augment", ".factory", ".openhands", ".trae",
		".aider.conf.yml", "skills-lock.json", "skilld.lock",
		// editors and debuggers
		".vscode", ".idea", ".zed", ".fleet", ".helix", ".devcontainer", ".devcontainer.json",
		".vim", ".vimrc", ".exrc", ".nvimrc", ".nvim.lua", ".emacs", ".emacs.d", ".dir-locals.el",
		".gdbinit", ".lldbinit":
		return true
	default:
		return isRepository(name) || path.Ext(folded) == ".code-workspace"
	}
}

// Protection says which paths are withheld.
type Protection int

const (
	// ProtectAll withholds whatever tools on the host run or obey by themselves,
	// and links that lead to such a file or out of the folder.
	ProtectAll Protection = iota
	// ProtectRepositories withholds only repositories' own folders, and links
	// that lead to one or out of the folder. It suits a skill, which an agent
	// is meant to obey.
	ProtectRepositories
	// ProtectNothing withholds nothing. Even so, nothing is written through a link.
	ProtectNothing
)

// covers reports whether any element of a path is protected.
func (p Protection) covers(name string) bool {
	for element := range strings.SplitSeq(name, "/") {
		if (p == ProtectAll && isProtected(element)) || (p == ProtectRepositories && isRepository(element)) {
			return true
		}
	}
	return false
}

// protectedPaths finds the protected paths of one folder. Beside those that their names
// give away, there are links' targets, bare repositories and installed packages.
type protectedPaths struct {
	Changes
	folder *folder
	// aliases holds the folded paths at which protected links end, as when
	// CLAUDE.md is a link to docs/rules.md.
	aliases   []string
	installed map[string]bool // caches isInstalledPackage, by folder
}

func newProtectedPaths(changes Changes, folder *folder) *protectedPaths {
	p := &protectedPaths{Changes: changes, folder: folder, installed: map[string]bool{}}
	for _, entry := range changes.Before.Manifest {
		if entry.Kind == filetree.Link && changes.Protection.covers(entry.Path) {
			if target, ok := resolve(entry.Path, folder.readLink); ok {
				p.aliases = append(p.aliases, foldPath(target))
			}
		}
	}
	return p
}

func (p *protectedPaths) covers(name string) bool {
	if p.Protection == ProtectNothing {
		return false
	}
	isAlias := func(alias string) bool { return strings.HasPrefix(foldPath(name), alias) }
	return p.Protection.covers(name) || slices.ContainsFunc(p.aliases, isAlias) ||
		p.isBareRepository(name) || p.isInstalledPackage(name)
}

// isBareRepository reports whether a file would make git take its folder for
// a repository, and so obey the settings there, though it is not named .git.
func (p *protectedPaths) isBareRepository(name string) bool {
	if fold(path.Base(name)) != "head" {
		return false
	}
	entry, _ := p.Changed.Manifest.Find(name)
	if entry.Kind != filetree.File {
		return entry.Kind == filetree.Link
	}
	const commitDigits = 40
	start, _ := p.Changed.ReadFile(name, commitDigits)
	isCommit := len(start) == commitDigits && strings.Trim(string(start), "0123456789abcdefABCDEF") == ""
	return isCommit || strings.HasPrefix(string(start), "ref:")
}

func holdsPackages(name string) bool {
	folded := fold(name)
	return folded == "node_modules" || folded == "site-packages" || folded == ".venv"
}

func inPackages(name string) bool {
	return slices.ContainsFunc(strings.Split(name, "/"), holdsPackages)
}

// isInstalledPackage reports whether a path lies among packages that the user
// installed here and that were not sent. The host loads them, and git shows no change.
func (p *protectedPaths) isInstalledPackage(name string) bool {
	for dir := range filetree.Parents(name + "/") {
		if !holdsPackages(path.Base(dir)) {
			continue
		}
		if _, known := p.installed[dir]; !known {
			_, sent := p.Before.Manifest.Find(dir)
			_, err := p.folder.root.Lstat(dir)
			p.installed[dir] = err == nil && (!sent || p.Before.partial[dir])
		}
		if p.installed[dir] {
			return true
		}
	}
	return false
}
