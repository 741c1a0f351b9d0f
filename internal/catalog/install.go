package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/catalog/source"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/internal/skillstore"
)

// InstallRequest says what to install, and from where.
type InstallRequest struct {
	Source string
	// Skills and All choose as source.Choice does.
	Skills []string
	All    bool
	// ListOnly previews what the source holds.
	ListOnly bool
	// Alias renames the one skill.
	Alias string
	// Commit and Digest pin what a lock file names.
	Commit string
	Digest filetree.Hash
}

// InstallResult has the skills that were installed or previewed, and those that could not be.
type InstallResult struct {
	Skills   []Skill
	Problems []Problem
}

// candidate is a version that has been read from a source.
type candidate struct {
	skillstore.Version
	tree filetree.Tree
	// ownWarnings are the version's warnings without the one that lists its companions.
	ownWarnings []string
}

// Install fetches a source and installs the chosen skills as one step.
func (c *Catalog) Install(ctx context.Context, tenant string, request InstallRequest) (*InstallResult, error) {
	owner, err := c.policy().Owner(tenant)
	if err != nil {
		return nil, err
	}
	present, err := c.alreadyInstalled(tenant, request)
	if err != nil {
		return nil, err
	}
	if present != nil {
		found, err := approvedVersion(present, filetree.Hash{})
		if err != nil {
			return nil, err
		}
		if !request.ListOnly {
			found.Action = Unchanged
		}
		return &InstallResult{Skills: []Skill{found}}, nil
	}
	spec, err := c.fetcher.Parse(request.Source)
	if err != nil {
		return nil, err
	}
	spec.Commit = request.Commit
	snapshot, end, err := c.fetch(ctx, owner, spec)
	if err != nil {
		return nil, err
	}
	defer end()
	return c.installFrom(ctx, owner, snapshot, request)
}

// alreadyInstalled returns the records that a request names if its source is the id
// of a local search result. A name never stands in for a real source, or a skill
// called "acme/skills" could keep that repository from being installed.
func (c *Catalog) alreadyInstalled(tenant string, request InstallRequest) ([]match, error) {
	name, marked := strings.CutPrefix(request.Source, installedPrefix)
	wantsOtherVersion := request.Alias != "" || !request.Digest.IsZero()
	if len(name) > maxTypedBytes || wantsOtherVersion || !marked && c.isSource(name) {
		return nil, nil
	}
	v, err := c.uncheckedView(tenant)
	return v.named(skill.Key(name)), err
}

// CanonicalSource returns the place that a typed source means, which holds no password, or else nothing.
func (c *Catalog) CanonicalSource(text string) string {
	spec, err := c.fetcher.Parse(text)
	if err != nil {
		return ""
	}
	return spec.Source()
}

func (c *Catalog) isSource(text string) bool {
	if !strings.ContainsAny(text, "./:") {
		return false
	}
	_, err := c.fetcher.Parse(text)
	return err == nil
}

// fetch returns a snapshot, which can be read until end is called.
func (c *Catalog) fetch(
	ctx context.Context, owner *policy.Tenant, spec source.Spec,
) (snapshot *source.Snapshot, end func(), err error) {
	release, err := c.admit(ctx, admission.Work{Tenant: owner.Name, Kind: admission.Fetch})
	if err != nil {
		return nil, nil, err
	}
	access := source.Access{
		Allow: owner.AllowSource, NamesHost: owner.NamesHost,
		Credentials: map[string]source.Credential{},
	}
	for _, reading := range spec.Interpretations() {
		access.Refs = append(access.Refs, c.policy().TrustedRefs(owner, reading.Source())...)
	}
	for host, credential := range owner.Install.Credentials {
		access.Credentials[host] = source.Credential(credential)
	}
	if snapshot, err = c.fetcher.Fetch(ctx, spec, access); err != nil {
		release()
		return nil, nil, err
	}
	return snapshot, func() {
		defer release()
		if err := snapshot.Close(); err != nil {
			c.log.Warn("a fetch's files were not removed", zap.Error(err))
		}
	}, nil
}

// installFrom installs or previews the skills that a request chooses from a fetch or an upload.
func (c *Catalog) installFrom(
	ctx context.Context, owner *policy.Tenant, snapshot *source.Snapshot, request InstallRequest,
) (*InstallResult, error) {
	chosen := snapshot.Skills()
	if !request.ListOnly || len(request.Skills) > 0 || len(chosen) == 0 {
		var err error
		if chosen, err = snapshot.Select(source.Choice{Names: request.Skills, All: request.All}); err != nil {
			return nil, err
		}
	}
	for _, found := range chosen {
		if err := owner.AllowOrigin(found.Origin); err != nil {
			return nil, err
		}
	}
	candidates, problems, err := readAll(ctx, snapshot, chosen)
	if err != nil {
		return nil, err
	}
	if len(candidates) == 0 {
		return nil, problems[0].Err
	}
	if err := cmp.Or(request.applyTo(candidates), request.checkDistinct(candidates)); err != nil {
		return nil, err
	}
	v, err := c.uncheckedView(owner.Name)
	if err != nil {
		return nil, err
	}
	if request.All && len(request.Skills) == 0 && !request.ListOnly {
		var taken []Problem
		if candidates, taken = v.withoutTaken(candidates); len(candidates) == 0 {
			return nil, taken[0].Err
		}
		problems = append(problems, taken...)
	}
	result := &InstallResult{Problems: problems}
	if request.ListOnly {
		for _, candidate := range candidates {
			candidate.InstallTime = time.Time{}
			result.Skills = append(result.Skills, Skill{Version: candidate.Version})
		}
	} else if result.Skills, err = c.commit(ctx, owner, candidates, v.checkName()); err != nil {
		return nil, err
	}
	// The source's own warnings belong to no skill and are not stored. The first skill carries them to the caller.
	result.Skills[0].Warnings = slices.Concat(result.Skills[0].Warnings, snapshot.Warnings())
	return result, nil
}

// withoutTaken passes over the skills whose names another source has, since a
// caller who takes all of a source cannot rename one. The commit checks the rest again.
func (v view) withoutTaken(candidates []candidate) (free []candidate, taken []Problem) {
	allowed, own := v.checkName(), v.own()
	for _, one := range candidates {
		if err := allowed(&one.Version, own.Get(skill.Key(one.Name))); err != nil {
			taken = append(taken, Problem{one.Name, err})
		} else {
			free = append(free, one)
		}
	}
	return free, taken
}

// applyTo checks and applies the options that speak of one skill.
func (r InstallRequest) applyTo(candidates []candidate) error {
	if r.Alias == "" && r.Digest.IsZero() {
		return nil
	}
	if len(candidates) > 1 {
		return fault.New(fault.InvalidArgument,
			"a new name or a digest is for one skill, and %d were chosen: choose one with --skill", len(candidates))
	}
	only := &candidates[0]
	if !r.Digest.IsZero() && only.Digest != r.Digest && !only.narrowTo(r.Digest) {
		return fault.New(fault.DigestMismatch,
			"skill %q has the digest %s at its source, not %s: check the source, and lock it again if the change is meant",
			only.Name, only.Digest, r.Digest)
	}
	if r.Alias == "" {
		return nil
	}
	only.rename(r.Alias)
	return skill.CheckName(r.Alias)
}

// checkDistinct refuses two skills of one name, of which only the last would stay.
func (r InstallRequest) checkDistinct(candidates []candidate) error {
	paths := map[string]string{}
	for _, one := range candidates {
		key := skill.Key(one.Name)
		if other, taken := paths[key]; taken && !r.ListOnly {
			return fault.New(fault.NameTaken,
				"the skills at %q and %q are both named %q: install them one by one, the second with --as",
				other, one.Origin.Path, one.Name)
		}
		paths[key] = one.Origin.Path
	}
	return nil
}

// narrowTo drops what the install added to the skill, if the digest is that of
// its own files alone, as in a lock file from before skills had companions.
func (c *candidate) narrowTo(digest filetree.Hash) bool {
	own := slices.DeleteFunc(slices.Clone(c.tree.Manifest), func(entry filetree.Entry) bool {
		return strings.HasPrefix(entry.Path, skill.AddedDir+"/")
	})
	if own.Digest() != digest {
		return false
	}
	c.tree.Manifest, c.Digest, c.Files, c.Bytes = own, digest, len(own), own.Bytes()
	c.Warnings = append(c.ownWarnings,
		"the digest pins only the skill's own folder, so nothing else of its source came with it: update it, and lock it again")
	return true
}

func (c *candidate) rename(name string) {
	if name != c.Name {
		c.Name, c.OwnName = name, c.Name
	}
}

// readAll reads the chosen skills. One that is at fault itself is a problem,
// and any other failure is an error.
func readAll(
	ctx context.Context, snapshot *source.Snapshot, chosen []source.Found,
) (candidates []candidate, problems []Problem, err error) {
	readable := slices.DeleteFunc(slices.Clone(chosen), func(found source.Found) bool { return found.Err != nil })
	if err := snapshot.Prefetch(ctx, readable); err != nil {
		return nil, nil, err
	}
	for _, found := range chosen {
		read, err := readOne(ctx, snapshot, found)
		switch {
		case err == nil:
			candidates = append(candidates, read)
		case found.Err != nil, isSkillsFault(err):
			problems = append(problems, Problem{found.Name, err})
		default:
			return nil, nil, err
		}
	}
	return candidates, problems, nil
}

func isSkillsFault(err error) bool {
	return errors.Is(err, fault.InvalidSkill) || errors.Is(err, fault.InvalidPath) || errors.Is(err, fault.TooLarge)
}

func readOne(ctx context.Context, snapshot *source.Snapshot, found source.Found) (candidate, error) {
	if found.Err != nil {
		return candidate{}, found.Err
	}
	tree, warnings, err := snapshot.Tree(ctx, found)
	if err != nil {
		return candidate{}, err
	}
	doc, err := skill.Read(tree, found.Folder)
	if err != nil {
		return candidate{}, err
	}
	ownWarnings := FirstWarnings(slices.Concat(doc.Warnings, warnings.Others), maxWarnings)
	return candidate{tree: tree, ownWarnings: ownWarnings, Version: skillstore.Version{
		Name: doc.Name, Digest: tree.Manifest.Digest(), Origin: found.Origin, Folder: strings.Clone(found.Folder),
		InstallTime: time.Now(), Files: len(tree.Manifest), Bytes: tree.Manifest.Bytes(),
		Description: Shorten(doc.Description, maxListedText), WhenToUse: Shorten(doc.WhenToUse, maxListedText),
		HiddenFromModel: doc.HiddenFromModel,
		Warnings:        FirstWarnings(slices.Concat(doc.Warnings, warnings.All()), maxWarnings),
	}}, nil
}
