package toolkit

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/cli/localdir"
	"github.com/skilld/skilld/internal/skill"
)

// maxSkillFiles bounds a skill that the model wrote, each of whose files takes a call to read.
const maxSkillFiles = 500

// installed is what both ways to install return.
type installed interface {
	GetSkills() []*skilldv1.Skill
	GetProblems() []*skilldv1.SkillProblem
}

func (c *Conversation) installSkill(ctx context.Context, r request) (Result, error) {
	source := r.text("skill_id")
	r.progress("installing " + shortLine(source))
	var (
		result installed
		err    error
	)
	if source == "." || strings.HasPrefix(source, "./") || path.IsAbs(source) {
		result, err = c.installFolder(ctx, source)
	} else {
		result, err = c.daemon.Skills.Install(ctx, &skilldv1.InstallRequest{Source: source})
		if errors.Is(err, fault.ChoiceNeeded) {
			err = fault.New(fault.ChoiceNeeded,
				"name one skill in skill_id, by its name or path, as owner/repo@skill or URL#ref@skill: %v", err)
		}
	}
	if err != nil {
		return Result{}, err
	}
	list := newSkillList()
	for _, skill := range result.GetSkills() {
		if skill.GetPendingReview() {
			list.note("%s was fetched, but cannot be used until an operator approves it. Tell the user.",
				quote(skill.GetName()))
			continue
		}
		list.add(listedSkill{ID: skill.GetName(), Installed: true, Description: skill.GetDescription()})
		list.note("Installed. Call load_skill with skill_id %s.", quote(skill.GetName()))
	}
	var problems []string
	for _, problem := range result.GetProblems() {
		problems = append(problems, problem.GetSkill()+" was passed over: "+problem.GetMessage())
	}
	list.warn(problems)
	return list.result()
}

// mayUpload reports whether the model may install a skill that it wrote. Its scripts are the
// model's own code, so a tenant that forbids that forbids this.
func mayUpload(caller *skilldv1.Caller) bool { return caller.GetUpload() && caller.GetOwnCode() }

// installFolder uploads a skill from the working folder.
func (c *Conversation) installFolder(ctx context.Context, given string) (installed, error) {
	if caller, err := c.whoami(ctx); err != nil {
		return nil, err
	} else if !mayUpload(caller) {
		return nil, fault.New(fault.PolicyDenied, "this tenant may not install a skill that you wrote: "+
			"that takes install.upload and own_code, which the operator sets")
	}
	where, dir, err := c.findWritable(ctx, given)
	if err != nil {
		return nil, err
	}
	if skill.IsFile(dir) {
		dir = strings.TrimSuffix(dir[:len(dir)-len(path.Base(dir))], "/")
	}
	var entries []*skilldv1.File
	room, hasSkill := int64(maxCopyBytes), false
	for entry, err := range where.list(ctx, dir) {
		if err != nil {
			return nil, err
		}
		name := strings.TrimPrefix(entry.GetPath(), dir+"/")
		isLeftOut := func(element string) bool { return element == outputFolder || localdir.IsToolFile(element) }
		if entry.GetPath() == dir || slices.ContainsFunc(strings.Split(name, "/"), isLeftOut) {
			continue
		}
		entry.Path, hasSkill = name, hasSkill || skill.IsFile(name)
		if entries, room = append(entries, entry), room-entry.GetSize(); room < 0 || len(entries) > maxSkillFiles {
			return nil, fault.New(fault.TooLarge,
				"%.200q has over %d files or %s: put only the skill in a folder of its own",
				given, maxSkillFiles, size(maxCopyBytes))
		}
	}
	if !hasSkill {
		return nil, fault.New(fault.FileNotFound,
			"%.200q is no folder with a SKILL.md: write one, with a name and a description in its frontmatter", given)
	}
	// The files are read first, since a caller may have room for only one call at a time.
	files := make([]client.File, len(entries))
	for i, entry := range entries {
		var data []byte
		if entry.GetSize() > 0 {
			if data, _, err = reader(ctx, where, path.Join(dir, entry.GetPath()))(0, entry.GetSize()); err != nil {
				return nil, err
			}
		}
		entry.Size, entry.Digest = int64(len(data)), ""
		files[i] = inMemory(entry, data)
	}
	// A skill with no name of its own takes its folder's.
	return c.daemon.UploadSkill(ctx, &skilldv1.InstallRequest{Source: path.Base(path.Join("skill", dir))}, files)
}
