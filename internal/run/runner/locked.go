package runner

import (
	"bytes"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/script"
	"github.com/skilld/skilld/internal/skill"
)

// A run with network or secrets is locked. The caller fills its working folder,
// so the image's tools must not take code from there by themselves. Variables
// turn that off where a tool has a switch, and a screen keeps the rest out.

const (
	maxGitConfigBytes = 64 << 10
	maxNamedLeftOut   = 5
)

func lockedVariables() map[string]string {
	return map[string]string{
		"PYTHONSAFEPATH": "1",
		// Any folder can pose as a bare repository or as a remote, with hooks of its own.
		"GIT_CONFIG_COUNT": "2",
		"GIT_CONFIG_KEY_0": "safe.bareRepository", "GIT_CONFIG_VALUE_0": "explicit",
		"GIT_CONFIG_KEY_1": "protocol.file.allow", "GIT_CONFIG_VALUE_1": "never",
	}
}

// screen decides which entries of the working folder a locked run gets.
type screen struct {
	// scripts has the paths of the skill's scripts, and folders those above them.
	scripts, folders map[string]bool
	// aliases are the paths that must lead to the skill.
	aliases []string
	// leftOut names the first few entries that were not allowed.
	leftOut []string
}

// startable lists a skill's files under each relative path by which its code may start them.
func startable(layout skill.Layout, files filetree.Manifest) (all filetree.Manifest) {
	if layout.Path == "" {
		return files
	}
	for _, entry := range files {
		for _, entry.Path = range layout.Starts(entry.Path) {
			all = append(all, entry)
		}
	}
	return all
}

func newScreen(files filetree.Manifest) *screen {
	s := &screen{scripts: map[string]bool{}, folders: map[string]bool{}}
	for _, entry := range files {
		executable := entry.Kind == filetree.File && entry.Mode&0o111 != 0
		if executable && (path.Ext(entry.Path) == "" || script.Interpreter(entry.Path, nil) != "") {
			s.scripts[entry.Path] = true
			for dir := path.Dir(entry.Path); dir != "."; dir = path.Dir(dir) {
				s.folders[dir] = true
			}
		}
	}
	return s
}

// allows reports whether a locked run may have an entry. Each case below that does not
// return leaves it out. read is called only for the few files whose content decides.
func (s *screen) allows(entry filetree.Entry, read func() ([]byte, error)) (bool, error) {
	segments := strings.Split(entry.Path, "/")
	name, link := entry.Path, entry.Kind == filetree.Link
	switch git := slices.Index(segments, ".git"); {
	case slices.Contains(segments, "node_modules"):
		name = path.Join(segments[:slices.Index(segments, "node_modules")+1]...)
	case path.Base(name) == ".npmrc":
	// A skill that starts its helper by a relative path would get the caller's.
	case s.scripts[name] && entry.Kind != filetree.Dir, link && s.folders[name]:
	case slices.ContainsFunc(s.aliases, func(alias string) bool { return displaces(entry, alias) }):
	// Through such a link, the skill would read its own secrets or overwrite its own code.
	case link && leadsOut(entry):
	case git < 0 || entry.Kind == filetree.Dir:
		return true, nil
	case link || controlsGit(segments[git+1:]):
	case path.Base(name) != "config" || isRef(segments[git+1:]):
		return true, nil
	case entry.Size <= maxGitConfigBytes:
		if text, err := read(); err != nil || isPlainGitConfig(string(text)) {
			return true, err
		}
	}
	if len(s.leftOut) < maxNamedLeftOut && !slices.Contains(s.leftOut, name) {
		s.leftOut = append(s.leftOut, name)
	}
	return false, nil
}

// displaces reports whether an entry would keep a link from being made at a path.
func displaces(entry filetree.Entry, link string) bool {
	atOrBeneath := strings.HasPrefix(entry.Path+"/", link+"/")
	replacesParent := entry.Kind != filetree.Dir && strings.HasPrefix(link, entry.Path+"/")
	return atOrBeneath || replacesParent
}

// leadsOut reports whether a link may lead out of the working folder. It allows ".."
// only at a target's start, since after another link that could lead anywhere.
func leadsOut(link filetree.Entry) bool {
	steps, up := strings.Split(link.Target, "/"), 0
	for up < len(steps) && steps[up] == ".." {
		up++
	}
	return path.IsAbs(link.Target) || up > strings.Count(link.Path, "/") || slices.Contains(steps[up:], "..")
}

// screening passes on to visit what the screen allows.
func (s *screen) screening(visit filetree.Visit) filetree.Visit {
	return func(entry filetree.Entry, content io.Reader) error {
		allowed, err := s.allows(entry, func() ([]byte, error) {
			text, err := io.ReadAll(content)
			content = bytes.NewReader(text)
			return text, err
		})
		if err != nil || !allowed {
			return err
		}
		return visit(entry, content)
	}
}

// screenFolder sets what the container gets of the workspace and the inputs.
// What it leaves out stays in the workspace.
func (r *run) screenFolder() error {
	if !r.policy.Locked {
		return nil
	}
	r.screen = newScreen(startable(r.skill.Layout, r.skillCopy.Manifest))
	r.screen.aliases = r.aliases
	whole := r.snapshot.Tree
	var kept filetree.Manifest
	for _, entry := range whole.Manifest {
		read := func() ([]byte, error) { return whole.ReadFile(entry.Path, entry.Size) }
		allowed, err := r.screen.allows(entry, read)
		if err != nil {
			return err
		}
		if allowed {
			kept = append(kept, entry)
		}
	}
	if len(kept) < len(whole.Manifest) {
		// A container that was prepared under the snapshot's key has the unscreened files.
		r.snapshot.Tree.Manifest, r.snapshot.Key = kept, ""
	}
	return nil
}

func (r *run) walkScreenedInputs(visit filetree.Visit) error {
	if r.screen != nil {
		visit = r.screen.screening(visit)
	}
	return r.walkInputs(visit)
}

func (r *run) noticeLeftOut() {
	if r.screen != nil && len(r.screen.leftOut) > 0 {
		r.notice("this skill holds network or secrets, so it was not given files "+
			"that could run as code or lead out of the working folder, such as %.200q", r.screen.leftOut)
	}
}
