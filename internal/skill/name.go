package skill

import (
	"path"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

const (
	// FileName is the name that the format gives a skill's instructions.
	FileName = "SKILL.md"
	// MaxNameBytes bounds a name, far above the format's 64 characters.
	MaxNameBytes = 255

	maxFolderBytes = 100
)

var plainName = lazyPattern(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// Slug returns the form of a name that skills.sh uses in its ids. It is empty
// for a name with no ASCII letter or digit.
func Slug(name string) string {
	kept := strings.Map(func(r rune) rune {
		switch {
		case 'a' <= r && r <= 'z', '0' <= r && r <= '9':
			return r
		case r == '-', r == '_', unicode.IsSpace(r):
			return ' '
		}
		return -1
	}, strings.ToLower(name))
	return strings.Join(strings.Fields(kept), "-")
}

// Key returns the form in which names are compared. Two names have one key if they
// differ only in letter case, Unicode form, spacing or invisible characters.
func Key(name string) string {
	return norm.NFKC.String(cases.Fold().String(norm.NFKC.String(tidyName(name))))
}

// Folder returns one path element for a name, safe in a path, an argument and
// a shell: the name itself if it is plain enough, else its slug. Where the slug
// loses letters, a short hash keeps different names apart.
func Folder(name string) string {
	if len(name) <= maxFolderBytes && plainName().MatchString(name) {
		return name
	}
	slug := Slug(name)
	losesLetters := strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII && unicode.IsLetter(r) })
	if slug != "" && len(slug) <= maxFolderBytes && !losesLetters {
		return slug
	}
	if slug == "" {
		slug = "skill"
	}
	suffix := "-" + filetree.HashOf([]byte(Key(name))).Hex()[:8]
	return slug[:min(len(slug), maxFolderBytes-len(suffix))] + suffix
}

// Dir returns the path of a skill's folder inside a container.
func Dir(name string) string { return skillsDir + "/" + Folder(name) }

// CheckName refuses a name chosen by a caller that Parse could not have returned.
func CheckName(name string) error {
	if name == "" || len(name) > MaxNameBytes || name != tidyName(name) {
		return fault.New(fault.InvalidArgument,
			"%.80q cannot be a skill's name: use 1 to %d bytes of visible text, with single spaces between words",
			name, MaxNameBytes)
	}
	return nil
}

// IsFile reports whether a path names a skill's instructions, in any letter case.
func IsFile(name string) bool { return strings.EqualFold(path.Base(name), FileName) }

// FindFile returns the instructions at the top of a skill's folder. Of several
// that differ in letter case it prefers SKILL.md.
func FindFile(manifest filetree.Manifest) (filetree.Entry, bool) {
	if entry, ok := manifest.Find(FileName); ok && entry.Kind == filetree.File {
		return entry, true
	}
	for _, entry := range manifest {
		if entry.Kind == filetree.File && strings.EqualFold(entry.Path, FileName) {
			return entry, true
		}
	}
	return filetree.Entry{}, false
}

// tidyName makes a name one line of visible text, so that no two names look
// alike through characters that nobody can see or type.
func tidyName(name string) string {
	visible := strings.Map(func(r rune) rune {
		if !unicode.IsSpace(r) && invisible(r) {
			return -1
		}
		return r
	}, name)
	return strings.Join(strings.Fields(visible), " ")
}
