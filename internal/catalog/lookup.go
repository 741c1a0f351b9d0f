package catalog

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/catalog/search"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/internal/skillstore"
)

const (
	maxSuggestions = 3
	// maxTypedBytes has room for a search result's id as well as a name.
	maxTypedBytes = 1024
	// installedPrefix begins the id of a local search result whose name, such as
	// "socket.io", Install would take for a source.
	installedPrefix = "installed:"
)

// lookUp returns the records that a typed name means, in the view's order.
func (c *Catalog) lookUp(tenant, name string) ([]match, error) {
	v, err := c.view(tenant)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(name) == "" || len(name) > maxTypedBytes {
		return nil, fault.New(fault.InvalidArgument,
			"the skill's name is empty or too long: give one that `skillctl list` shows")
	}
	if matches := v.named(skill.Key(name)); len(matches) > 0 {
		return matches, nil
	}
	candidates := v.withSlug(name)
	if len(candidates) == 0 {
		candidates = c.installedFrom(v, name)
	}
	switch len(candidates) {
	case 0:
		advice := suggest(name, v.names(), "search for it, and install it")
		return nil, fault.New(fault.SkillNotFound, "there is no skill %.80q: %s", name, advice)
	case 1:
		return v.named(skill.Key(candidates[0])), nil
	default:
		return nil, fault.New(fault.ChoiceNeeded, "%.80q fits several skills: name one of %s", name, quoted(candidates))
	}
}

// shows reports whether the tenant may know of a record, which may be nil.
func (s visibleSet) shows(record *skillstore.Record) bool {
	return record != nil && (record.Current() != nil || !s.foreign)
}

// named returns the records that have a key, in the view's order.
func (v view) named(key string) []match {
	var matches []match
	for _, set := range v {
		if record := set.Get(key); set.shows(record) {
			matches = append(matches, match{set, skillstore.Entry{Key: key, Record: record}})
		}
	}
	return matches
}

// withSlug returns the names whose slug is typed. What is typed must be a slug
// itself but for case and separators, or "Отчёт v2" would find "Проверка v2".
func (v view) withSlug(typed string) []string {
	slug := skill.Slug(typed)
	if slug == "" || strings.ContainsFunc(typed, func(r rune) bool { return r > '~' || r == '/' }) {
		return nil
	}
	var names []string
	for _, set := range v {
		for _, record := range set.WithSlug(slug) {
			name := record.Head().Name
			same := func(known string) bool { return skill.Key(known) == skill.Key(name) }
			if set.shows(record) && !slices.ContainsFunc(names, same) {
				names = append(names, name)
			}
		}
	}
	return names
}

// installedFrom returns the names of what was installed under a search result's
// id, which a model is apt to use again.
func (c *Catalog) installedFrom(v view, id string) []string {
	if name, marked := strings.CutPrefix(id, installedPrefix); marked && len(v.named(skill.Key(name))) > 0 {
		return []string{name}
	}
	if !strings.Contains(id, "/") {
		return nil
	}
	spec, err := c.fetcher.Parse(id)
	if err != nil {
		return nil
	}
	wanted := cmp.Or(spec.Skill, spec.Path)
	var names []string
	for found := range v.usable("") {
		version := found.Current()
		if version.Origin.Source != spec.Source() || wanted == "" {
			continue
		}
		if version.Origin.Path == wanted || skill.Slug(ownName(version)) == wanted {
			names = append(names, version.Name)
		}
	}
	return names
}

func (v view) names() iter.Seq[string] {
	return func(yield func(string) bool) {
		for found := range v.usable("") {
			if !yield(found.Current().Name) {
				return
			}
		}
	}
}

// lookUpInstalled returns a record that the tenant may change.
func (c *Catalog) lookUpInstalled(tenant, name string) (match, error) {
	matches, err := c.lookUp(tenant, name)
	if err != nil {
		return match{}, err
	}
	if i := slices.IndexFunc(matches, func(m match) bool { return m.installed && !m.foreign }); i >= 0 {
		return matches[i], nil
	}
	if matches[0].foreign {
		return match{}, fault.New(fault.ReadOnlySkill,
			"skill %q is shared with all tenants: only the operator can change it", matches[0].Head().Name)
	}
	return match{}, fault.New(fault.ReadOnlySkill,
		"skill %q is served from a folder on the daemon's host: change it there", matches[0].Head().Name)
}

// approvedVersion chooses the current version, or an approved one by its digest.
func approvedVersion(matches []match, digest filetree.Hash) (Skill, error) {
	for _, found := range matches {
		version := found.Current()
		if !digest.IsZero() {
			version = found.Approved(digest)
		}
		if version != nil {
			return found.skill(version), nil
		}
	}
	if waiting, ok := pendingVersion(matches, digest); ok {
		return Skill{}, reviewPending(&waiting.Version)
	}
	return Skill{}, noVersion(matches[0].Record, digest)
}

// anyVersion prefers the version that waits for review, since that is the one a reviewer wants.
func anyVersion(matches []match, digest filetree.Hash) (Skill, error) {
	if waiting, ok := pendingVersion(matches, digest); ok {
		return waiting, nil
	}
	return approvedVersion(matches, digest)
}

func pendingVersion(matches []match, digest filetree.Hash) (Skill, bool) {
	for _, found := range matches {
		if !found.foreign && found.Pending != nil && (digest.IsZero() || found.Pending.Digest == digest) {
			return found.skill(found.Pending), true
		}
	}
	return Skill{}, false
}

func reviewPending(version *skillstore.Version) error {
	return fault.New(fault.ReviewPending,
		"version %s of skill %q waits for review: ask the operator to approve it", version.Digest, version.Name)
}

func noVersion(record *skillstore.Record, digest filetree.Hash) error {
	return fault.New(fault.VersionNotFound,
		"skill %q has no version %s: load it again to get the current one", record.Head().Name, digest)
}

// suggest names what may have been meant, or else gives other advice.
func suggest(typed string, names iter.Seq[string], otherwise string) string {
	if near := search.Suggest(typed, names, maxSuggestions); len(near) > 0 {
		return fmt.Sprintf("did you mean %s?", quoted(near))
	}
	return otherwise
}

func quoted(names []string) string {
	var texts []string
	for _, name := range names {
		texts = append(texts, strconv.Quote(name))
	}
	return strings.Join(texts, " or ")
}

// ownName returns the name that the author gave, whatever the installer calls it.
func ownName(version *skillstore.Version) string { return cmp.Or(version.OwnName, version.Name) }

func approvedOrWaiting(matches []match, digest filetree.Hash) (Skill, error) {
	if approved, err := approvedVersion(matches, digest); err == nil {
		return approved, nil
	}
	return anyVersion(matches, digest)
}
