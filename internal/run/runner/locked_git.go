package runner

import (
	"regexp"
	"slices"
	"strings"
)

// controlsGit reports whether a file, by its path below .git, holds commands or
// points git at another folder's. No path means that .git itself is a file.
func controlsGit(below []string) bool {
	if len(below) == 0 {
		return true
	}
	if isRef(below) || strings.HasSuffix(below[len(below)-1], ".sample") {
		return false
	}
	return slices.ContainsFunc(below, func(segment string) bool {
		return slices.Contains([]string{"hooks", "commondir", "config.worktree", "rebase-merge", "sequencer"}, segment)
	})
}

// isRef tells a branch that is named "config" or "hooks" from the real thing.
func isRef(below []string) bool { return below[0] == "refs" || below[0] == "logs" }

var (
	gitSection = regexp.MustCompile(`^\[([a-z]+)(?: "[^"\\]*")?\]$`)
	gitKey     = regexp.MustCompile(`^([a-z]+) *=[^\\]*$`)
	// plainGitKey matches the keys that init, clone and checkout write. It lists what is allowed,
	// because too many of git's other keys can name a program.
	plainGitKey = regexp.MustCompile(`^(core\.(repositoryformatversion|filemode|bare|logallrefupdates` +
		`|ignorecase|precomposeunicode|symlinks|autocrlf)` +
		`|extensions\.(objectformat|refstorage)|remote\.(url|fetch)|branch\.(remote|merge)|user\.(name|email)|gc\.auto)$`)
)

func isPlainGitConfig(text string) bool {
	var section string
	for line := range strings.Lines(strings.ToLower(text)) {
		line = strings.Trim(line, " \t\r\n")
		if header := gitSection.FindStringSubmatch(line); header != nil {
			section = header[1]
			continue
		}
		key := gitKey.FindStringSubmatch(line)
		isPlain := key != nil && plainGitKey.MatchString(section+"."+key[1])
		if line != "" && !isPlain {
			return false
		}
	}
	return true
}
