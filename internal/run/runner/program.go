package runner

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/script"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/skill"
)

const (
	cachedCopyBytes = 32 << 20
	// entryBytes is about what a copy holds for each file, beside its path.
	entryBytes = 384
)

// weighCopy estimates a cached copy's memory. It counts no content, since
// a copy reads that from the store.
func weighCopy(tree filetree.Tree) (bytes int) {
	for _, entry := range tree.Manifest {
		bytes += entryBytes + len(entry.Path) + len(entry.Target)
	}
	return bytes
}

// runnableCopy returns a skill's files as a container needs them, with scripts repaired.
func runnableCopy(stored filetree.Tree) (filetree.Tree, error) {
	repaired, err := script.Runnable(stored)
	if err != nil {
		return filetree.Tree{}, err
	}
	return skill.WithSpellings(repaired)
}

// chooseProgram sets the command line, unless that depends on the working folder.
func (r *run) chooseProgram(ctx context.Context) (err error) {
	var cached bool
	if r.skillCopy, cached = r.runner.copies.Get(r.skill.Digest); !cached && r.Skill != "" {
		if r.skillCopy, err = filetree.ReadUntilDone(ctx, r.skill.Tree, runnableCopy); err != nil {
			return err
		}
		r.runner.copies.Add(r.skill.Digest, r.skillCopy)
	}
	layout, top := r.skill.Layout, skill.Dir(r.skill.Name)
	r.arranged = r.skillCopy
	if layout.Path != "" {
		top = sandbox.SkillsDir
		if r.arranged, err = layout.Arrange(r.skillCopy); err != nil {
			return err
		}
	}
	switch r.Program.Kind {
	case Script:
		if stored, ok := layout.Stored(r.skill.Tree.Manifest, r.Program.Name); ok {
			r.Program.Name = stored
		}
		if r.Program.Name, err = script.Resolve(r.skill.Tree, r.Program.Name); err != nil {
			return err
		}
		belowTop := strings.TrimPrefix(layout.File(r.Program.Name), top+"/")
		r.argv, err = script.Command(r.arranged, top, belowTop, r.Args)
	case Module:
		r.argv, err = script.Module(r.skill.Tree, r.Program.Name, r.Args)
	case Command:
		r.argv = append([]string{r.Program.Name}, r.Args...)
	}
	return err
}

// chooseWorkspaceFile sets the command line for a file of the working folder.
func (r *run) chooseWorkspaceFile() error {
	if r.Program.Kind != WorkspaceFile {
		return nil
	}
	name, err := filetree.CleanPath(strings.TrimPrefix(r.Program.Name, sandbox.WorkspaceDir+"/"))
	if err != nil {
		return err
	}
	tree, ok := r.treeWith(name)
	if !ok {
		return fault.New(fault.ScriptNotFound,
			"the working folder has no file %q: put it in the workspace, or send it with the run", name)
	}
	r.argv, err = script.Command(tree, sandbox.WorkspaceDir, name, r.Args)
	return err
}

// environ returns the script's variables. A later one wins, so the caller's
// come before those that skilld must be able to rely on.
func (r *run) environ() []string {
	dir := r.skill.Layout.Dir()
	variables := map[string]string{}
	for _, pair := range slices.Concat(r.installerVariables(), r.environment.Env) {
		name, value, _ := strings.Cut(pair, "=")
		variables[name] = value
	}
	if r.Skill == "" {
		dir = ""
	}
	importPath := slices.Concat([]string{dir}, r.environment.PythonPath, []string{r.Env["PYTHONPATH"]})
	for _, folder := range r.environment.OwnFolders {
		importPath = append(importPath, r.skill.Layout.File(folder))
	}
	loader := variables["NODE_OPTIONS"]
	maps.Copy(variables, r.Env)
	if loader != "" && r.Env["NODE_OPTIONS"] != "" {
		variables["NODE_OPTIONS"] += " " + loader
	}
	if r.policy.Locked {
		maps.Copy(variables, lockedVariables())
		// PYTHONSAFEPATH also drops the script's own folder from Python's path.
		if r.Program.Kind == Script {
			importPath = slices.Insert(importPath, 0, path.Dir(r.skill.Layout.File(r.Program.Name)))
		}
	}
	// An empty element would stand for the current folder.
	variables["PYTHONPATH"] = strings.Join(slices.DeleteFunc(importPath, func(s string) bool { return s == "" }), ":")
	if r.Skill != "" {
		variables["SKILL_DIR"], variables["CLAUDE_SKILL_DIR"] = dir, dir
		variables["CLAUDE_PLUGIN_ROOT"] = r.skill.Layout.PluginRoot()
	}

	pairs := make([]string, 0, len(variables))
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		pairs = append(pairs, name+"="+variables[name])
	}
	return slices.Concat(pairs, r.credentials.placeholders(), r.secrets.pairs)
}
