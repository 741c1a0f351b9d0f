package policy

import (
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skill"
)

// Grant gives rights to the skills that come from one place, or to one
// version. It never looks at a skill's name, which the installer chooses.
// Exactly one of Source, Folder and Digest is set, or none in a grant that is Open.
type Grant struct {
	// Where tells the operator where the grant is written, such as "line 12".
	Where string

	Source SourcePattern
	// Ref is a branch or tag whose commits are trusted, as the default branch's are.
	Ref string
	// Folder is the absolute path of a served folder, or of one skill in it.
	Folder string
	// Skill is a path within Source or Folder, or that path's last element.
	Skill  string
	Digest filetree.Hash

	Network []HostRule
	// Credentials keep their values outside the container, and Secrets put them inside.
	Credentials []Binding
	Secrets     []string
	// Open gives Network and Credentials to all of the tenant's own code and sessions too, whichever
	// skill they name: a caller who may run code beside one skill could always name that one.
	Open bool
	// Env lists the variables that a caller may set for a locked run.
	Env []string
	// Workspace lets a run hold this grant's secrets in a shared workspace.
	Workspace bool

	Ceiling  Limits
	Defaults Limits
	Packages Packages
	Image    string
}

// Packages are requirements that the operator adds to a skill's own.
type Packages struct {
	Python []string
	NPM    []string
}

// matchOrigin says whether the grant applies to a version from an origin, or else why not.
func (g *Grant) matchOrigin(origin *skill.Origin, digest filetree.Hash) matchResult {
	var result matchResult
	inFolder := g.Folder == origin.Source || g.Folder == path.Join(origin.Source, origin.Path)
	switch {
	case !g.namesSkills():
		return otherSource
	case !g.Digest.IsZero():
		if g.Digest == digest {
			return applies
		}
		return otherDigest
	case g.Folder == "":
		result = g.Source.matchOrigin(origin, g.Ref)
	case origin.Kind == skill.FromFolder && inFolder:
		result = applies
	}
	if result != otherSource && !g.coversPath(origin) {
		return otherSkill
	}
	return result
}

func (g *Grant) namesSkills() bool {
	return !g.Digest.IsZero() || g.Folder != "" || g.Source.NamesHost() || !g.Open
}

func (g *Grant) coversPath(origin *skill.Origin) bool {
	switch {
	case g.Skill == "":
		return true
	case origin.Path == "":
		// The skill is the whole source, and so goes by the source's name.
		return g.Skill == "." || g.Skill == path.Base(origin.Source)
	default:
		return g.Skill == origin.Path || g.Skill == path.Base(origin.Path)
	}
}

// String says which grant this is: what it binds to, and where it is written.
func (g *Grant) String() string {
	var text strings.Builder
	if g.Open {
		text.WriteString("open ")
	}
	text.WriteString("grant for ")
	if g.Skill != "" {
		text.WriteString(g.Skill + " in ")
	}
	switch {
	case !g.namesSkills():
		text.WriteString("own code and sessions")
	case !g.Digest.IsZero():
		text.WriteString(shortDigest(g.Digest))
	case g.Folder != "":
		text.WriteString(g.Folder)
	default:
		text.WriteString(SourceRule{Pattern: g.Source, Ref: g.Ref}.String())
	}
	if g.Where != "" {
		text.WriteString(" (" + g.Where + ")")
	}
	return text.String()
}

func shortDigest(digest filetree.Hash) string { return "sha256:" + digest.Hex()[:12] }

// Has reports whether a requirement is in either list, spelled the same.
func (p Packages) Has(requirement string) bool {
	return slices.Contains(p.Python, requirement) || slices.Contains(p.NPM, requirement)
}
