package toolkit

import (
	"context"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// locate turns a model's path into a clean one, and says where its file is. The path is
// relative to the working folder, "" for that itself, or absolute in a session's /tmp.
// A model may give it as a script or the agent's host would print it.
func (c *Conversation) locate(ctx context.Context, name string) (place, string, error) {
	inside := func(dir string) (string, bool) {
		rest, found := strings.CutPrefix(name+"/", dir+"/")
		return strings.Trim(rest, "/"), found
	}
	rest, found := inside(protocol.WorkspaceDir)
	if local, ok := c.folder.(*localFolder); ok {
		if inProject, ok := inside(local.project.Dir); ok {
			rest, found = inProject, true
		}
	}
	if found {
		name = rest
	} else if rest, found = inside("~"); found {
		name = protocol.HomeDir + "/" + rest
	}
	if _, found := inside(protocol.SkillsDir); found {
		return nil, "", fault.New(fault.InvalidPath,
			"%.200q is a skill's own file: it cannot be changed, and read_skill_resource reads it", name)
	}
	if _, found := inside(protocol.TempDir); found {
		return c.locateInSession(ctx, name)
	}
	if cleaned := path.Clean(name); cleaned == "." || cleaned == "/" {
		return c.folder, "", nil
	}
	if path.IsAbs(name) {
		return nil, "", fault.New(fault.InvalidPath,
			"%.200q is outside the working folder: give a path relative to that", name)
	}
	name, err := filetree.CleanPath(name)
	if strings.HasPrefix(name+"/", outputFolder+"/") {
		return c.outputs, name, err
	}
	return c.folder, name, err
}

func (c *Conversation) locateInSession(ctx context.Context, name string) (place, string, error) {
	switch caller, err := c.whoami(ctx); {
	case err != nil:
		return nil, "", err
	case !caller.GetSessions():
		return nil, "", fault.New(fault.InvalidPath,
			"%.200q is outside the working folder, and only that lasts from one run to the next: keep files there", name)
	}
	name, err := filetree.CleanPath(name[1:])
	return c.session, "/" + name, err
}

// find is locate for a path that may be spelled otherwise than its file is named.
func (c *Conversation) find(ctx context.Context, given string) (place, string, error) {
	where, name, err := c.locate(ctx, given)
	if err != nil || !hasOtherSpellings(name) {
		return where, name, err
	}
	if _, err := where.stat(ctx, name); !errors.Is(err, fault.FileNotFound) {
		return where, name, nil // If this failed, so will the call.
	}
	name, err = respell(name, func(dir string) ([]string, error) { return where.names(ctx, dir) })
	return where, name, err
}

// findFile is find for a path that must name a file.
func (c *Conversation) findFile(ctx context.Context, given string) (place, string, error) {
	where, name, err := c.find(ctx, given)
	if err == nil && name == "" {
		err = errIsTop()
	}
	return where, name, err
}

// asTyped returns a name as a model writes it after reading it. macOS names files with
// decomposed accents, and screenshots with a narrow space.
func asTyped(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Zs, r) {
			return ' '
		}
		return r
	}, norm.NFC.String(name))
}

func hasOtherSpellings(name string) bool {
	return strings.ContainsFunc(name, func(r rune) bool { return r == ' ' || r > unicode.MaxASCII })
}

// respell replaces each element of a path that its folder lacks with the one entry there that
// looks the same. namesIn lists a folder, and gets "" for the top.
func respell(name string, namesIn func(dir string) ([]string, error)) (string, error) {
	elements := strings.Split(name, "/")
	for i, element := range elements {
		if !hasOtherSpellings(element) {
			continue
		}
		names, err := namesIn(strings.Join(elements[:i], "/"))
		if errors.Is(err, fault.FileNotFound) {
			break
		} else if err != nil {
			return "", err
		}
		typed := asTyped(element)
		alike := slices.DeleteFunc(names, func(other string) bool { return asTyped(other) != typed })
		switch {
		case len(alike) == 1:
			elements[i] = alike[0]
		case len(alike) > 1 && !slices.Contains(alike, element):
			for i, other := range alike {
				alike[i] = strconv.QuoteToASCII(other)
			}
			return "", fault.New(fault.ChoiceNeeded, "several names look like %.200q: give one exactly, as %s",
				element, strings.Join(few(alike), " or "))
		}
	}
	return strings.Join(elements, "/"), nil
}

// childNames returns the names directly in a folder, given the paths beneath it. The top is "".
func childNames(dir string, paths []string) (names []string) {
	for _, name := range paths {
		if rest, found := strings.CutPrefix(name, strings.TrimPrefix(dir+"/", "/")); found {
			child, _, _ := strings.Cut(rest, "/")
			names = append(names, child)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
