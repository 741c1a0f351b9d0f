package runner

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/script"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/skill"
)

// findAliases sets the other paths that must lead to the skill, such as .claude/skills/NAME.
// Its scripts, or the caller, name them because they expect an agent to have installed it there.
func (r *run) findAliases(ctx context.Context) error {
	if r.Skill == "" {
		return nil
	}
	paths, cached := r.runner.installedPaths.Get(r.skill.Digest)
	if !cached {
		var err error
		if paths, err = filetree.ReadUntilDone(ctx, r.skill.Tree, script.InstalledPaths); err != nil {
			return err
		}
		r.runner.installedPaths.Add(r.skill.Digest, paths)
	}
	paths = slices.Clip(paths)
	texts := append([]string{r.Program.Name}, r.Args...)
	if r.Program.Kind == WorkspaceFile {
		name := path.Clean(strings.TrimPrefix(r.Program.Name, sandbox.WorkspaceDir+"/"))
		if tree, ok := r.treeWith(name); ok {
			code, err := tree.ReadFile(name, maxOwnCodeBytes)
			if err != nil {
				return err
			}
			texts = append(texts, string(code))
		}
	}
	for _, text := range texts {
		paths = append(paths, script.InstalledPathsIn(text)...)
	}
	names := []string{r.skill.Name, skill.Folder(r.skill.Name), r.skill.OwnName, r.skill.Folder}
	r.aliases = script.Aliases(paths, append(names, r.skill.Layout.Siblings(r.skill.Tree.Manifest)...))
	return nil
}
