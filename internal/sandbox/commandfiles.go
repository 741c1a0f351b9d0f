package sandbox

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// sendFiles puts all but the working folder in place.
func (c *command) sendFiles() error {
	s := c.session
	for _, dependencies := range c.Streamed {
		if _, has := s.streamed[dependencies.Digest]; has {
			continue
		}
		tree, release, err := dependencies.Tree(context.WithoutCancel(c.ctx))
		if err != nil {
			return err
		}
		s.streamed[dependencies.Digest] = bytesInMemory(tree.Manifest)
		err = s.conn.place(dependencies.StreamedDir(), nil, tree.Walk)
		if release(); err != nil {
			return err
		}
	}
	if len(s.files.changed) > 0 {
		s.forgetSkills() // undoing a change may remove a file of theirs
	}
	if err := s.conn.update(&s.files, c.Files); err != nil || c.SkillDir == "" {
		return err
	}
	return c.sendSkill()
}

// skillVersion is a skill's content at one folder. The same content may be installed under two names.
type skillVersion struct {
	dir    string
	digest filetree.Hash
}

// forgetSkills has each skill sent whole at its next use. It keeps their paths, so that a later
// version can still remove them.
func (s *Session) forgetSkills() {
	s.lastSkill = skillVersion{}
	for _, files := range s.skills {
		for i := range files {
			files[i].Modified = -1
		}
	}
}

// sendSkill sends those of a skill's files that the container lacks, and removes its last version's.
// Skills of one repository may share files, which then are those of the skill that ran last.
func (c *command) sendSkill() error {
	s, prefix, version := c.session, c.skillRoot()[1:]+"/", skillVersion{c.SkillDir, c.SkillDigest}
	if version == s.lastSkill {
		return nil
	}
	files := slices.Clone(c.Skill.Manifest)
	for i := range files {
		files[i].Path = prefix + files[i].Path
	}
	isOwn := func(name string) bool { _, found := c.Files.Manifest.Find(name); return found }
	_, remove := filetree.Diff(s.skills[c.SkillDir], files)
	remove = slices.DeleteFunc(remove, func(name string) bool {
		return isOwn(name) || len(c.Files.Manifest.Under(name)) > 0
	})
	// A file is left out if the session has written its own there, or every skill that has it agrees.
	send := slices.DeleteFunc(slices.Clone(files), func(entry filetree.Entry) bool {
		placed, differs := false, entry.Kind == filetree.File && entry.Hash.IsZero()
		for _, other := range s.skills {
			if held, found := other.Find(entry.Path); found {
				placed, differs = true, differs || held != entry
			}
		}
		return placed && !differs || isOwn(entry.Path)
	})
	s.skills[c.SkillDir], s.lastSkill = files, version
	return s.conn.place(protocol.SessionDir, remove, filetree.Tree{
		Manifest: send,
		Open: func(entry filetree.Entry) (io.ReadCloser, error) {
			entry.Path = strings.TrimPrefix(entry.Path, prefix)
			return c.Skill.Open(entry)
		},
	}.Walk)
}
