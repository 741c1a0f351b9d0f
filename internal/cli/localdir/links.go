package localdir

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
)

// maxLinkSteps is Linux's own bound on the links in one path.
const maxLinkSteps = 40

// resolve returns the path at which a link ends, or false if it leaves the
// folder or loops. readLink gives the target of a path that is a link.
func resolve(link string, readLink func(name string) (string, bool)) (string, bool) {
	at, ahead := path.Dir(link), []string{path.Base(link)}
	for steps := 0; len(ahead) > 0; {
		next := path.Join(at, ahead[0])
		ahead = ahead[1:]
		if next == ".." {
			return "", false
		}
		target, isLink := readLink(next)
		if !isLink {
			at = next
			continue
		}
		elements := slices.DeleteFunc(strings.Split(target, "/"), func(e string) bool { return e == "" || e == "." })
		// Refuse "a/..", since where it leads depends on what a later run makes of "a".
		isClean := slices.Equal(elements, strings.Split(path.Clean(target), "/"))
		turnsBack := !isClean && slices.Contains(elements, "..")
		steps++
		if steps > maxLinkSteps || path.IsAbs(target) || turnsBack {
			return "", false
		}
		ahead = append(elements, ahead...)
	}
	return at, true
}

// readLink reads a link on the disk, for resolve.
func (f *folder) readLink(name string) (string, bool) {
	target, err := f.root.Readlink(name)
	return f.location.relativeTarget(name, target), err == nil
}

// withholdUnsafeLinks withholds each new link that leads out of the folder or to a
// protected file. It follows links as they will be once all the steps are taken,
// since one may lead through another.
func (a *applier) withholdUnsafeLinks() {
	if a.Protection == ProtectNothing {
		return
	}
	coming := map[string]filetree.Entry{}
	for _, step := range a.steps {
		for _, staged := range step.New {
			coming[staged.Path] = staged.Entry
		}
	}
	a.withholdEntries(func(_ *step, link *item) Why {
		if link.Kind != filetree.Link {
			return ""
		}
		passesProtected := false
		_, inside := resolve(link.Path, func(name string) (string, bool) {
			passesProtected = passesProtected || a.protectedPaths.covers(name)
			if entry, ok := coming[name]; ok {
				return a.location.relativeTarget(name, entry.Target), entry.Kind == filetree.Link
			}
			return a.readLink(name)
		})
		if !inside || passesProtected {
			return UnsafeLink
		}
		return ""
	})
}

// DanglingNotice introduces a Report's Dangling links.
const DanglingNotice = "these links lead out of the folder or to an ignored file, so scripts cannot follow them"

// linksToSend rewrites each link that reaches into the folder by its path on this
// host, so that it leads to the container's copy. It also lists the links that
// work here and will dangle there.
func linksToSend(location location, manifest filetree.Manifest) (sent filetree.Manifest, dangling []string) {
	var relinked filetree.Manifest
	for i := range manifest {
		link := &manifest[i]
		if link.Kind != filetree.Link {
			continue
		}
		target := link.Target
		if !path.IsAbs(target) && !filepath.IsLocal(path.Join(path.Dir(link.Path), target)) {
			target = path.Join(location.real, path.Dir(link.Path), target) // It may lead back into the folder.
		}
		if inside, ok := location.inContainer(target); ok {
			relinked = append(relinked, *link)
			relinked[len(relinked)-1].Target = inside
		}
		if end, err := filepath.EvalSymlinks(filepath.Join(location.real, link.Path)); err == nil {
			name, inside := beneath(location.real, end)
			_, found := manifest.Find(name)
			if !inside || (!found && name != ".") {
				dangling = append(dangling, link.Path)
			}
		}
	}
	return manifest.Apply(relinked, nil), dangling
}

// receiveLinks undoes linksToSend in the entries that came back.
func receiveLinks(location location, before, sent, changed filetree.Manifest) {
	// The keys are a link's path and target as sent, or the target alone if it may be moved.
	original := map[string]string{}
	for i := range sent {
		if link := &sent[i]; link.Target != before[i].Target {
			original[link.Path+"\x00"+link.Target] = before[i].Target
			if path.IsAbs(before[i].Target) {
				original[link.Target] = before[i].Target // An absolute target holds wherever the link is moved.
			}
		}
	}
	for i, link := range changed {
		if link.Kind == filetree.Link {
			unmoved, moved := original[link.Path+"\x00"+link.Target], original[link.Target]
			changed[i].Target = cmp.Or(unmoved, moved, location.onHost(link.Target))
		}
	}
}
