package toolkit

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

const (
	defaultSearchLimit = 10
	maxSearchLimit     = 50
	maxWarnings        = 5
)

// skillList is the structured output of listing, searching and installing.
type skillList struct {
	Skills []listedSkill `json:"skills"`
	Notes  []string      `json:"notes,omitempty" jsonschema:"What was left out, and what to do next."`

	bytes int // the size of its text so far
}

type listedSkill struct {
	ID          string `json:"skill_id" jsonschema:"What load_skill takes if the skill is installed, and otherwise install_skill."`
	Installed   bool   `json:"installed"`
	Description string `json:"description,omitempty"`
	Installs    int64  `json:"installs,omitempty" jsonschema:"How often the public directory saw it installed."`
}

func newSkillList() *skillList { return &skillList{Skills: []listedSkill{}} }

// add adds a skill if the page has room for it, and reports whether it had.
func (l *skillList) add(listed listedSkill) bool {
	listed.Description = shortLine(listed.Description)
	if l.bytes += len(listed.line()); l.bytes > pageBytes {
		return false
	}
	l.Skills = append(l.Skills, listed)
	return true
}

func (l *skillList) note(format string, args ...any) {
	l.Notes = append(l.Notes, fmt.Sprintf(format, args...))
}

func (l *skillList) warn(warnings []string) {
	for _, warning := range warnings[:min(len(warnings), maxWarnings)] {
		l.note("Note: %s", safeLine(warning))
	}
}

func (s listedSkill) line() string {
	text := "- " + quote(s.ID)
	if !s.Installed {
		text += fmt.Sprintf(" (not installed; %d installs)", s.Installs)
	}
	if s.Description != "" {
		text += ": " + safeLine(s.Description)
	}
	return text
}

func (l *skillList) result() (Result, error) {
	var lines []string
	for _, listed := range l.Skills {
		lines = append(lines, listed.line())
	}
	return structured(strings.Join(append(lines, l.Notes...), "\n"), l)
}

func (c *Conversation) listSkills(ctx context.Context, r request) (Result, error) {
	list, seen := newSkillList(), int64(0)
	for skill, err := range c.daemon.AllSkills(ctx) {
		if err != nil {
			return Result{}, err
		}
		if skill.GetHiddenFromModel() {
			continue
		}
		listed := listedSkill{ID: skill.GetName(), Installed: true, Description: skill.GetDescription()}
		if seen >= r.number("offset") && !list.add(listed) {
			list.note("Cut: there are more. Use search_skills, or call again with offset %d.", seen)
			break
		}
		seen++
	}
	if len(list.Skills) == 0 {
		list.note("Nothing to list: %d skills are installed. search_skills finds others.", seen)
	}
	return list.result()
}

func (c *Conversation) searchSkills(ctx context.Context, r request) (Result, error) {
	limit := cmp.Or(r.number("limit"), defaultSearchLimit)
	found, err := c.daemon.Skills.Search(ctx, &skilldv1.SearchRequest{
		Query: r.text("query"),
		Limit: int32(min(limit, maxSearchLimit)),
	})
	if err != nil {
		return Result{}, err
	}
	list, anyInstalled, anyRemote := newSkillList(), false, false
	for _, hit := range found.GetResults() {
		listed := listedSkill{
			ID:          hit.GetId(),
			Installed:   hit.GetInstalled(),
			Description: hit.GetDescription(),
			Installs:    hit.GetInstalls(),
		}
		if listed.Installed {
			listed.ID = hit.GetName()
		}
		if !list.add(listed) {
			break
		}
		anyInstalled = anyInstalled || listed.Installed
		anyRemote = anyRemote || !listed.Installed
	}
	switch shown := len(list.Skills); {
	case shown == 0:
		list.note("No skill matches. Try fewer or other words.")
	case shown < len(found.GetResults()), shown == maxSearchLimit && limit > maxSearchLimit:
		list.note("Cut at %d results. A narrower query finds others.", shown)
	}
	if anyInstalled {
		list.note("Call load_skill to use an installed skill.")
	}
	if anyRemote && c.offers(ctx, "install_skill") {
		list.note("One that is not installed needs install_skill first.")
	} else if anyRemote {
		list.note("You cannot install skills. If you need one, ask the user to install it.")
	}
	list.warn(found.GetWarnings())
	return list.result()
}
