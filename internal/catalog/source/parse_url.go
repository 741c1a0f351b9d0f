package source

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/skill"
)

const (
	skillsShHost = "skills.sh"
	packsDir     = "p"
	wellKnownDir = ".well-known"
	indexFile    = "index.json"
)

// parseURL tells from a URL's shape what kind of source it is.
func (p parser) parseURL(text string) (Spec, error) {
	u, err := url.Parse(text)
	if err != nil {
		// The parser's own error repeats the URL, with any password in it.
		return Spec{}, invalid("the source is not a well-formed URL: check its host, port and percent signs")
	}
	dropAzureUser(u)
	loc, err := locationOf(u)
	if err != nil {
		return Spec{}, err
	}
	bare := strings.TrimPrefix(loc.host, "www.")
	if bare == gitHubHost || bare == gitLabHost || bare == skillsShHost {
		loc.host = bare
	}
	switch {
	case loc.host == skillsShHost && len(loc.segments) > 1 && loc.segments[0] == packsDir:
		return packSpec(loc)
	case loc.host == skillsShHost:
		return p.skillsShSpec(loc.segments)
	case loc.scheme != "ssh" && p.isPage(loc):
		return p.pageSpec(loc)
	case loc.scheme != "ssh" && isDownload(loc.last()) && (!p.onGitHub(loc) || isRelease(loc)):
		spec, err := plainSpec(skill.FromDownload, loc)
		spec.alternatives = p.possibleRepositories(loc)
		return spec, err
	}
	rest, name := cutSkill(strings.Join(loc.segments, "/"))
	loc.segments = splitPath(rest)
	spec, err := p.rootSpec(loc)
	if name != "" {
		spec.each(func(interpretation *Spec) { interpretation.Skill, interpretation.pathMayBeName = name, false })
	}
	return spec, err
}

// rootSpec reads the URL of a whole repository or site.
func (p parser) rootSpec(loc location) (Spec, error) {
	// OWNER/REPO, and perhaps a path in it, unless that ends like another repository's URL.
	namesRepo := len(loc.segments) == 2 || (len(loc.segments) > 2 && !strings.HasSuffix(loc.last(), ".git"))
	switch {
	case loc.scheme == "ssh":
		return p.gitSpec(loc)
	case slices.Contains(loc.segments, wellKnownDir):
		return wellKnownSpec(loc)
	case p.onGitHub(loc) && namesRepo:
		spec, err := p.gitHubRepo(loc.with(loc.segments[:2]...))
		spec.Path, spec.pathMayBeName = folderOf(loc.segments[2:]), true
		return spec, err
	case slices.Contains(loc.segments, azureMark):
		return p.azureSpec(loc)
	case strings.HasSuffix(loc.last(), ".git"):
		return p.gitSpec(loc)
	case loc.host == gitLabHost || (loc.host == p.gitLab.host && len(loc.segments) >= 2):
		return p.gitLabSpec(loc)
	case loc.host == gitHubHost:
		return Spec{}, invalid("the URL names no repository: give https://github.com/OWNER/REPO")
	default:
		spec, err := wellKnownSpec(loc)
		spec.alternatives = p.possibleRepositories(loc)
		return spec, err
	}
}

func isDownload(name string) bool { return archiveSuffix.MatchString(name) || skill.IsFile(name) }

func isRelease(loc location) bool { return len(loc.segments) > 3 && loc.segments[2] == "releases" }

// onGitHub reports whether a URL is on github.com, or on the host that is configured in its place.
func (p parser) onGitHub(loc location) bool {
	return loc.host == gitHubHost || (loc.host == p.gitHub.host && len(p.gitHub.segments) == 0)
}

// pageView reads the URL of a web page about a ref, such as OWNER/REPO/tree/main.
// It returns the index of the segment that names the view ("tree"), and the
// number of segments that name the repository. Both are zero for any other URL.
func (p parser) pageView(loc location) (view, repository int) {
	views := []string{"tree", "blob", "raw", "archive", "commit"}
	// GitLab puts "/-/" between the repository and the view.
	dash := slices.Index(loc.segments, "-")
	if dash >= 2 && dash+2 < len(loc.segments) && slices.Contains(views, loc.segments[dash+1]) {
		return dash + 1, dash
	}
	if !p.onGitHub(loc) {
		views = views[:2]
	}
	if len(loc.segments) > 3 && slices.Contains(views, loc.segments[2]) {
		return 2, 2
	}
	return 0, 0
}

func (p parser) isPage(loc location) bool {
	view, _ := p.pageView(loc)
	return view > 0
}

// pageSpec reads the URL of a git host's web page. A ref's archive is fetched
// through git too, which downloads less and shows which refs hold the commit.
func (p parser) pageSpec(loc location) (Spec, error) {
	view, repository := p.pageView(loc)
	rest := loc.segments[view+1:]
	spec, err := p.gitSpec(loc.with(withGitSuffix(loc.segments[:repository])...))
	switch onGitLab := view != repository; {
	case loc.segments[view] == "archive" && onGitLab:
		spec.Ref = strings.Join(rest[:len(rest)-1], "/")
	case loc.segments[view] == "archive" || loc.segments[view] == "commit":
		spec.Ref = archiveSuffix.ReplaceAllString(strings.Join(rest, "/"), "")
	case loc.segments[view] != "tree" && archiveSuffix.MatchString(loc.last()):
		// An archive that is committed to the repository.
		raw := loc.with(slices.Concat(loc.segments[:view], []string{"raw"}, rest)...)
		if loc.host == gitHubHost {
			segments := slices.Concat(loc.segments[:view], rest)
			raw = location{scheme: "https", host: "raw.githubusercontent.com", segments: segments}
		}
		return plainSpec(skill.FromDownload, raw)
	default:
		spec.refAndPath = folderOf(rest)
	}
	return spec, err
}

// skillsShSpec reads a page of skills.sh, whose path is a search result's id.
func (p parser) skillsShSpec(segments []string) (spec Spec, err error) {
	if len(segments) > 1 && segments[0] == "site" && strings.Contains(segments[1], ".") {
		segments = segments[1:]
	}
	switch {
	case len(segments) > 0 && strings.Contains(segments[0], ".") && segments[0] != skillsShHost:
		var loc location
		if loc, err = locationOf(&url.URL{Scheme: "https", Host: segments[0]}); err == nil {
			spec, err = wellKnownSpec(loc)
		}
		spec.Skill = strings.Join(segments[1:], "/")
	case len(segments) >= 2:
		spec, err = p.gitHubRepo(p.gitHub.with(slices.Concat(p.gitHub.segments, segments[:2])...))
		spec.Skill, spec.skillIsSlug = strings.Join(segments[2:], "/"), true
	default:
		err = invalid("the URL names no repository: give https://skills.sh/OWNER/REPO/SKILL")
	}
	return spec, err
}

// packSpec reads skills.sh/p/ID, a pack of skills, which has a well-known index beneath it.
func packSpec(loc location) (Spec, error) {
	rest, name := cutSkill(strings.Join(loc.segments, "/"))
	spec, err := wellKnownSpec(loc.with(splitPath(rest)...))
	spec.Skill = cmp.Or(name, spec.Skill)
	return spec, err
}

func withGitSuffix(segments []string) []string {
	segments = slices.Clone(segments)
	last := &segments[len(segments)-1]
	*last = strings.TrimSuffix(*last, ".git") + ".git"
	return segments
}

func (p parser) gitHubRepo(loc location) (Spec, error) {
	for _, name := range loc.segments {
		if !plainName.MatchString(name) {
			return Spec{}, invalid("%.100q is not the name of an owner or repository: give owner/repo", name)
		}
	}
	return p.gitSpec(loc.with(withGitSuffix(loc.segments)...))
}

func (p parser) gitLabSpec(loc location) (Spec, error) {
	if dash := slices.Index(loc.segments, "-"); dash >= 0 {
		loc = loc.with(loc.segments[:dash]...)
	}
	if len(loc.segments) < 2 {
		return Spec{}, invalid("the source names no repository: give gitlab:GROUP/REPO")
	}
	return p.gitSpec(loc.with(withGitSuffix(loc.segments)...))
}

// gitSpec returns the spec of a repository. Its canonical source has no ".git".
func (p parser) gitSpec(loc location) (Spec, error) {
	if len(loc.segments) == 0 || strings.HasPrefix(loc.segments[0], "-") {
		return Spec{}, invalid("the source names no repository: give its path after the host")
	}
	if loc.scheme == "ssh" {
		loc.user = cmp.Or(loc.user, "git")
	}
	loc = loc.with(loc.segments...)
	named := loc.with(slices.Clone(loc.segments)...)
	named.segments[len(named.segments)-1] = strings.TrimSuffix(loc.last(), ".git")
	if n := len(named.segments); n > 1 && named.last() == "" {
		named.segments = named.segments[:n-1]
	}
	source, err := named.source()
	if p.onGitHub(loc) {
		source = strings.ToLower(source)
	}
	return Spec{kind: skill.FromGit, remote: loc.url(), source: source}, err
}

// plainSpec returns the spec of a source that is not a repository.
func plainSpec(kind skill.OriginKind, loc location) (Spec, error) {
	source, err := loc.source()
	return Spec{kind: kind, remote: loc.url(), source: source}, err
}

// wellKnownSpec takes a site, or a URL within the site's index folder.
func wellKnownSpec(loc location) (Spec, error) {
	site, inside := loc.segments, []string(nil)
	if i := slices.Index(site, wellKnownDir); i >= 0 {
		site, inside = site[:i], site[i+1:]
	}
	spec, err := plainSpec(skill.FromWellKnown, loc.with(site...))
	spec.remote = *spec.remote.JoinPath(wellKnownDir, "agent-skills", indexFile)
	if len(inside) > 1 && inside[1] != indexFile {
		spec.Skill = inside[1]
	}
	return spec, err
}
