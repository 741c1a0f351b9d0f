package toolkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/skill"
)

// maxInstructionBytes, with the list of files, stays under the 50,000 characters
// past which Claude Code takes a tool's result out of the conversation.
const maxInstructionBytes = 39 << 10

func (c *Conversation) loadSkill(ctx context.Context, r request) (Result, error) {
	loaded, err := c.daemon.Skills.LoadSkill(ctx, &skilldv1.LoadSkillRequest{Skill: r.text("skill_id")})
	if err != nil {
		return Result{}, err
	}
	if loaded.GetSubagent() && c.options.Model != nil && !c.options.LoadForked {
		text := fmt.Sprintf("The skill %s works in a subagent. Call use_skill with it and the task.",
			quote(loaded.GetSkill().GetName()))
		return Result{Text: text}, nil
	}
	return Result{Text: c.pinAndRender(ctx, loaded)}, nil
}

// pinAndRender pins a skill's version, and returns its instructions for the model.
func (c *Conversation) pinAndRender(ctx context.Context, loaded *skilldv1.LoadSkillResponse) string {
	c.pins.set(loaded.GetSkill().GetName(), loaded.GetSkill().GetDigest())
	return strings.Join(append([]string{cutInstructions(loaded)}, c.describeHere(ctx, loaded)...), "\n")
}

// cutInstructions shortens a long body, and keeps the list of files after it.
func cutInstructions(loaded *skilldv1.LoadSkillResponse) string {
	text := loaded.GetInstructions()
	end := skill.BodyEnd(text, loaded.GetFolder())
	if end <= maxInstructionBytes {
		return text
	}
	kept := text[:wholeRunes([]byte(text[:maxInstructionBytes]))]
	// The model reads on in SKILL.md itself, where offsets are lower by all that
	// rendering added. Overestimating that only repeats some text, and skips none.
	openingTag, _, _ := strings.Cut(kept, "\n")
	// Each path that rendering put in starts with pathStart, and grew by at most the folder's length.
	pathStart, _, _ := strings.Cut(loaded.GetFolder(), "+")
	addedByPaths := strings.Count(kept, pathStart) * len(loaded.GetFolder())
	addedByEscapes := strings.Count(kept, "&lt;") * len("&lt;")
	added := len(openingTag) + 1 + addedByPaths + addedByEscapes
	name := skill.FileName
	for _, file := range loaded.GetFiles() {
		if strings.EqualFold(file.GetPath(), skill.FileName) {
			name = file.GetPath()
			break
		}
	}
	return fmt.Sprintf("%s\n\n[Cut: %s more. To read on, call read_skill_resource with path %s and offset %d.]%s",
		kept, size(int64(end-len(kept))), quote(name), max(len(kept)-added, 0), text[end:])
}

// skillFolder matches the ways in which a skill's instructions name its folder.
// The daemon resolves the others, such as a path under /skills/NAME+source.
const skillFolder = `^(/skills/[^/+]+|\$\{?(CLAUDE_)?SKILL_DIR\}?|\{baseDir\})/`

func (c *Conversation) readSkillResource(ctx context.Context, r request) (Result, error) {
	request := &skilldv1.ReadSkillFileRequest{
		Skill: r.text("skill_id"),
		Path:  regexp.MustCompile(skillFolder).ReplaceAllString(r.text("path"), ""),
	}
	digest, err := c.pinned(ctx, request.GetSkill())
	if err != nil {
		return Result{}, err
	}
	request.Digest = digest
	read := func(offset, limit int64) ([]byte, int64, error) {
		request.Offset, request.Limit = offset, min(limit, 3<<20)
		part, err := c.daemon.Skills.ReadSkillFile(ctx, request)
		request.Digest = cmp.Or(part.GetDigest(), request.GetDigest())
		return part.GetContent(), part.GetSize(), err
	}
	result, err := showFile(ctx, request.GetPath(), r.number("offset"), read)
	if errors.Is(err, fault.FileNotFound) && hasOtherSpellings(request.GetPath()) {
		if request.Path, err = c.respellInSkill(ctx, request); err == nil {
			result, err = showFile(ctx, request.GetPath(), r.number("offset"), read)
		}
	}
	if errors.Is(err, fault.FileNotFound) {
		err = fault.New(fault.FileNotFound,
			"%v. load_skill lists the skill's files; those that scripts write are read with read_workspace_file", err)
	}
	return result, err
}

// respellInSkill returns the path of the skill's file that looks like the one in a request.
func (c *Conversation) respellInSkill(ctx context.Context, request *skilldv1.ReadSkillFileRequest) (string, error) {
	loaded, err := c.daemon.Skills.LoadSkill(ctx,
		&skilldv1.LoadSkillRequest{Skill: request.GetSkill(), Digest: request.GetDigest()})
	var paths []string
	for _, file := range loaded.GetFiles() {
		paths = append(paths, file.GetPath())
	}
	return respell(request.GetPath(), func(dir string) ([]string, error) { return childNames(dir, paths), err })
}
