package cli

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
	"github.com/skilld/skilld/internal/cli/localdir"
	"github.com/skilld/skilld/internal/cli/lockfile"
	"github.com/skilld/skilld/internal/skill"
)

func (a *app) lockCommand() *cobra.Command {
	name, withPackages := lockfile.Name, false
	command := &cobra.Command{
		Use:   "lock [SKILL]...",
		Short: "Write skilld.lock, which pins skills' commits and digests",
		Long: `Write skilld.lock, from which ` + "`skillctl sync`" + ` installs the same bytes on another
host. It lists the named skills, or all that came from a remote source.`,
		Example: `  skillctl lock
  skillctl lock --packages
  skillctl lock pdf docx --file team.lock`,
		ValidArgsFunction: a.completeFrom(a.skillNames),
		RunE: a.call(func(ctx context.Context, args []string) error {
			skills, err := a.lockableSkills(ctx, args)
			if err != nil {
				return err
			}
			locked := make([]lockfile.Skill, len(skills))
			for i, version := range skills {
				origin := version.GetOrigin()
				locked[i] = lockfile.Skill{
					Name: version.GetName(), Digest: version.GetDigest(),
					Source: origin.GetUrl(), Ref: origin.GetRef(), Path: origin.GetPath(), Commit: origin.GetCommit(),
				}
			}
			if !withPackages {
				keepPackages(name, locked)
			} else if err := a.resolvePackages(ctx, locked); err != nil {
				return err
			}
			write := func(file io.Writer) error { return lockfile.Write(file, locked) }
			if err := replaceFile(name, 0o644, write); err != nil {
				return err
			}
			return a.show(&skilldv1.ListSkillsResponse{Skills: skills}, func() {
				a.printf("pinned %s in %s", describe.Count(len(skills), "skill"), name)
			})
		}),
	}
	command.Flags().Var(flagOf(&name, parsePath), "file", "write to `FILE` (default skilld.lock)")
	command.Flags().BoolVar(&withPackages, "packages", false,
		"also pin the versions of the skills' packages, building them if need be")
	return command
}

// lockableSkills returns the named skills, or with no names all that came from a remote source.
func (a *app) lockableSkills(ctx context.Context, names []string) ([]*skilldv1.Skill, error) {
	var lockable []*skilldv1.Skill
	for _, name := range names {
		loaded, err := a.daemon.Skills.LoadSkill(ctx, &skilldv1.LoadSkillRequest{Skill: name})
		if err != nil {
			return nil, err
		}
		if loaded.GetSkill().GetOrigin().GetUrl() == "" {
			return nil, fault.New(fault.InvalidSource,
				"%q came from a local folder, which another host cannot fetch: install it from a repository", name)
		}
		lockable = append(lockable, loaded.GetSkill())
	}
	if len(names) > 0 {
		return lockable, nil
	}
	all, err := collect(a.daemon.AllSkills(ctx), 0)
	if err != nil {
		return nil, err
	}
	var local []string
	for _, version := range all {
		if version.GetOrigin().GetUrl() == "" {
			local = append(local, version.GetName())
		} else {
			lockable = append(lockable, version)
		}
	}
	// An empty list would replace a project's lock file with nothing.
	if len(lockable) == 0 {
		return nil, fault.New(fault.SkillNotFound,
			"no installed skill came from a remote source, so there is nothing to pin: install some first")
	}
	if len(local) > 0 {
		a.noticef("not pinned, because they came from local folders: %s", listPaths(local))
	}
	return lockable, nil
}

func (a *app) syncCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "sync [FILE | DIR]",
		Short: "Install what a project's skilld.lock or skills-lock.json names",
		Long: `Install what a lock file names. In a folder (default: this one) it takes
skilld.lock, and from skills-lock.json the skills that skilld.lock lacks.

skilld.lock pins commits and digests, and other bytes are refused.
skills-lock.json pins no commit: what the source has now is installed, and a hash
that differs is reported. Either makes the exit code 1. Nothing is removed.`,
		Example: `  skillctl sync
  skillctl sync ../project/skills-lock.json`,
		Args: takes(0, 1),
		RunE: a.call(func(ctx context.Context, args []string) error {
			fileOrDir, err := parsePath(append(args, ".")[0])
			if err != nil {
				return usageError{err}
			}
			dir, locked, err := readLocks(fileOrDir)
			if err != nil {
				return err
			}
			response, err := a.sync(ctx, dir, locked)
			if err != nil {
				return err
			}
			if err := a.show(response, func() { a.printInstalled(response.GetSkills(), false) }); err != nil {
				return err
			}
			a.warnOfSkills(response.GetSkills())
			return a.reportProblems(response.GetProblems())
		}),
	}
}

// readLocks reads a lock file or a folder's lock files, and returns their folder too.
func readLocks(fileOrDir string) (string, []lockfile.Skill, error) {
	root, err := localdir.Open(fileOrDir)
	if err != nil {
		skills, err := lockfile.Read(fileOrDir)
		return filepath.Dir(fileOrDir), skills, err
	}
	defer root.Close()
	var all []lockfile.Skill
	found, seen := false, map[string]bool{}
	for _, name := range []string{lockfile.Name, lockfile.SkillsCLIName} {
		skills, err := lockfile.Read(filepath.Join(fileOrDir, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return "", nil, err
		}
		found = true
		for _, locked := range skills {
			if key := skill.Key(locked.Name); !seen[key] {
				seen[key] = true
				all = append(all, locked)
			}
		}
	}
	if !found {
		return "", nil, fault.New(fault.FileNotFound, "the folder %q has no %s or %s: write one with `skillctl lock`",
			fileOrDir, lockfile.Name, lockfile.SkillsCLIName)
	}
	return fileOrDir, all, nil
}

// sync installs each skill of a lock file. One that fails is listed among the problems, and the others go on.
func (a *app) sync(ctx context.Context, dir string, skills []lockfile.Skill) (*skilldv1.InstallResponse, error) {
	present := map[string]*skilldv1.Skill{}
	for version, err := range a.daemon.AllSkills(ctx) {
		if err != nil {
			return nil, err
		}
		present[version.GetName()] = version
	}
	all := &skilldv1.InstallResponse{}
	for _, locked := range skills {
		synced, err := a.syncOne(ctx, dir, locked, present[locked.Name])
		all.Skills = append(all.Skills, synced...)
		if err == nil && len(synced) == 1 {
			err = a.pinPackages(ctx, synced[0], locked)
		}
		if ctx.Err() != nil || errors.Is(err, fault.DaemonUnreachable) {
			return nil, errors.Join(err, ctx.Err())
		}
		if err != nil {
			all.Problems = append(all.Problems, &skilldv1.SkillProblem{
				Skill:   locked.Name,
				Reason:  string(fault.ReasonOf(err)),
				Message: err.Error(),
			})
		}
	}
	return all, nil
}

// syncOne installs one skill of a lock file. present is the installed skill of that name, if any.
func (a *app) syncOne(
	ctx context.Context, dir string, locked lockfile.Skill, present *skilldv1.Skill,
) ([]*skilldv1.Skill, error) {
	if isPinned(present, locked) {
		present.Action = skilldv1.InstallAction_INSTALL_ACTION_UNCHANGED
		return []*skilldv1.Skill{present}, nil
	}
	response, err := a.install(ctx, installRequestFor(locked, dir), locked.Local)
	// With no commit pinned, the skill may have moved within its source.
	notAtPath := errors.Is(err, fault.SkillNotFound) || errors.Is(err, fault.ChoiceNeeded)
	if notAtPath && locked.Digest == "" && locked.Path != "" {
		locked.Path = ""
		response, err = a.install(ctx, installRequestFor(locked, dir), locked.Local)
	}
	if err == nil && locked.FolderHash != "" && len(response.GetSkills()) == 1 {
		err = a.compareFolderHash(ctx, response.GetSkills()[0], locked.FolderHash)
	}
	return response.GetSkills(), err
}

// isPinned reports whether a version is the one that a lock file names. It compares
// the source too, because grants depend on it.
func isPinned(version *skilldv1.Skill, locked lockfile.Skill) bool {
	origin := version.GetOrigin()
	sameSource := origin.GetUrl() == locked.Source && origin.GetRef() == locked.Ref
	return version != nil && version.GetDigest() == locked.Digest && sameSource
}

// installRequestFor returns the request that installs a skill of the lock file in dir.
func installRequestFor(locked lockfile.Skill, dir string) *skilldv1.InstallRequest {
	request := &skilldv1.InstallRequest{
		Source: describe.WithRef(locked.Source, locked.Ref),
		Commit: locked.Commit,
		Digest: locked.Digest,
	}
	if locked.Local {
		request.Source = locked.Source
		if !filepath.IsAbs(locked.Source) {
			request.Source = filepath.Join(dir, locked.Source)
		}
	}
	if locked.Digest != "" {
		request.Alias = locked.Name
	}
	switch {
	case locked.Path != "" && locked.Path != ".":
		request.Skills = []string{locked.Path}
	case locked.Path == "" && locked.Digest == "":
		request.Skills = []string{locked.Name}
	}
	return request
}

// compareFolderHash checks an installed skill against the hash in skills-lock.json.
func (a *app) compareFolderHash(ctx context.Context, installed *skilldv1.Skill, want string) error {
	if installed.GetPendingReview() {
		return fault.New(fault.ReviewPending, "its hash cannot be checked before it is approved: sync again then")
	}
	var received localdir.Spool
	defer received.Close()
	request := &skilldv1.ExportSkillRequest{Skill: installed.GetName(), Digest: installed.GetDigest()}
	if _, err := a.daemon.ExportSkill(ctx, request, received.Add); err != nil {
		return err
	}
	files, err := received.Tree()
	if err != nil {
		return err
	}
	if same, err := lockfile.HasFolderHash(files, want); same || err != nil {
		return err
	}
	got, err := lockfile.FolderHash(files)
	if err != nil {
		return err
	}
	return fault.New(fault.DigestMismatch,
		"installed, but its hash differs from the lock file's (%s, not %s): "+
			"the source has changed, so look it over with `skillctl inspect`", got, want)
}
