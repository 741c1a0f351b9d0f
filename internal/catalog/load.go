package catalog

import (
	"context"
	"errors"
	"math"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/environment"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/internal/skillstore"
)

const maxReadBytes = 3 << 20

// Pinned is one version of a skill, with its contents.
type Pinned struct {
	Skill
	*Contents
}

// FilePart is a range of one of a skill's files.
type FilePart struct {
	Content []byte
	// Size is the whole file's.
	Size int64
	// Digest is the version's.
	Digest filetree.Hash
}

// Inspection is what a reviewer sees of a version.
type Inspection struct {
	Skill      Skill
	Scripts    []Script
	Report     skill.Report
	Companions []Companion
	// Packages are like "python pandas".
	Packages []string
}

// Companion is a file that came with a skill from elsewhere in its source.
type Companion struct {
	// Path is where it is stored, and Relative is the way to it from the skill's folder.
	Path, Relative string
}

// Pin returns an approved version of a skill, the current one if digest is
// zero, and keeps its files until release is called.
func (c *Catalog) Pin(
	ctx context.Context, tenant, name string, digest filetree.Hash,
) (pinned *Pinned, release func(), err error) {
	return c.pin(ctx, tenant, name, digest, approvedVersion)
}

// ReadFile returns up to limit bytes of a pinned version's file from an offset, and none from past its
// end. A limit of zero, or over 3 MiB, means 3 MiB.
func (c *Catalog) ReadFile(pinned *Pinned, path string, offset, limit int64) (*FilePart, error) {
	limit, err := callersNumber("limit", limit, maxReadBytes, maxReadBytes)
	if err != nil {
		return nil, err
	}
	if offset, err = callersNumber("offset", offset, 0, math.MaxInt64); err != nil {
		return nil, err
	}
	entry, err := pinned.file(path)
	if err != nil {
		return nil, err
	}
	offset = min(offset, entry.Size)
	part := &FilePart{Content: make([]byte, min(limit, entry.Size-offset)), Size: entry.Size, Digest: pinned.Digest}
	if err := c.store.ReadAt(entry, part.Content, offset); err != nil {
		return nil, err
	}
	return part, nil
}

// Inspect reports on a version without running it: that with the digest or, if
// it is zero, the one that waits for review, or else the current one.
func (c *Catalog) Inspect(ctx context.Context, tenant, name string, digest filetree.Hash) (*Inspection, error) {
	pinned, release, err := c.pin(ctx, tenant, name, digest, anyVersion)
	if err != nil {
		return nil, err
	}
	defer release()
	report, err := skill.Inspect(ctx, pinned.Tree)
	if err != nil {
		return nil, err
	}
	inspection := &Inspection{Skill: pinned.Skill, Scripts: pinned.Scripts, Report: report}
	if inspection.Packages, err = environment.Packages(ctx, pinned.Tree); err != nil {
		return nil, err
	}
	for _, entry := range pinned.Tree.Manifest.Under(skill.CompanionDir) {
		inspection.Companions = append(inspection.Companions, Companion{entry.Path, pinned.Layout.Relative(entry.Path)})
	}
	return inspection, nil
}

// versionChooser picks the version that a digest means among the records of one name.
type versionChooser func([]match, filetree.Hash) (Skill, error)

func (c *Catalog) pin(
	ctx context.Context, tenant, name string, digest filetree.Hash, choose versionChooser,
) (*Pinned, func(), error) {
	for {
		matches, err := c.lookUp(tenant, name)
		if err != nil {
			return nil, nil, err
		}
		chosen, err := choose(matches, digest)
		if err != nil {
			return nil, nil, err
		}
		release, err := c.store.Hold(chosen.Digest)
		if errors.Is(err, skillstore.ErrRemoved) {
			continue // The record changed since the look-up.
		} else if err != nil {
			return nil, nil, err
		}
		contents, err := c.contentsOf(ctx, &chosen)
		if err != nil {
			release()
			return nil, nil, err
		}
		return &Pinned{chosen, contents}, release, nil
	}
}

// file finds one of the version's files. It also takes the absolute paths that the instructions give a model.
func (p *Pinned) file(path string) (filetree.Entry, error) {
	manifest := p.Tree.Manifest
	if stored, ok := p.Layout.Stored(manifest, path); ok {
		path = stored
	}
	path = strings.TrimPrefix(path, p.Layout.Dir()+"/")
	path, err := filetree.CleanPath(strings.TrimPrefix(path, skill.Dir(p.Name)+"/"))
	if err != nil {
		return filetree.Entry{}, err
	}
	entry, ok := manifest.Find(path)
	if !ok && path == skill.FileName {
		entry, ok = skill.FindFile(manifest)
	}
	if !ok {
		entry, ok = skill.FindAnyCase(manifest, path)
	}
	if ok {
		return entry, nil
	}
	paths := func(yield func(string) bool) {
		for _, entry := range manifest {
			if !yield(entry.Path) {
				return
			}
		}
	}
	return filetree.Entry{}, fault.New(fault.FileNotFound, "skill %q has no file %.200q: %s",
		p.Name, path, suggest(path, paths, "load the skill to see its files"))
}

// PinForReview is Pin for a reviewer, who also gets the version that waits if no approved one fits.
func (c *Catalog) PinForReview(
	ctx context.Context, tenant, name string, digest filetree.Hash,
) (pinned *Pinned, release func(), err error) {
	return c.pin(ctx, tenant, name, digest, approvedOrWaiting)
}

// Version describes the version that PinForReview would pin.
func (c *Catalog) Version(tenant, name string, digest filetree.Hash) (Skill, error) {
	matches, err := c.lookUp(tenant, name)
	if err != nil {
		return Skill{}, err
	}
	return approvedOrWaiting(matches, digest)
}
